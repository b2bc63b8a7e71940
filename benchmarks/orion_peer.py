"""Trains one of Orion's networks and times it in Orion. `benchmarks.orion` runs this in Orion's own environment.

python -I orion_peer.py NAME FOLDER INPUTS

It leaves NAME.onnx, NAME.npz (the samples, the inputs and their scores in the clear) and, last, NAME.json (the figures)
in FOLDER. Without -I, `import orion` would find the driver beside this file.

LeNet does not fit in 8 GB as Orion sets it up. So the diagonals are taken from sparse matrices, and only one layer has
its keys and encoded weights at a time. Neither changes the encrypted operations, and only those are timed.
"""

from __future__ import annotations

import copy
import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import orion
import orion.core.packing
import orion.models
import torch
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset

# Each network, log2 of its ring degree, and its levels. The first two have the parameters that Orion recommends. It has
# none for LeNet, which gets the same primes, enough levels not to bootstrap, and the ring that keeps those at 128 bits.
NETWORKS = {
    "mlp": (orion.models.MLP, 13, 5),
    "lola": (orion.models.LoLA, 13, 5),
    "lenet": (orion.models.LeNet, 14, 7),
}
TRAINING_IMAGES, SAMPLES, EPOCHS, BATCH = 1500, 256, 4, 50


def load_images() -> tuple[torch.Tensor, torch.Tensor]:
    """Returns scikit-learn's digits, shuffled and enlarged to MNIST's size, and their labels."""
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images = torch.from_numpy(digits.data[order] / 16).float().reshape(-1, 1, 8, 8)
    return torch.nn.functional.interpolate(images, (28, 28), mode="bilinear"), torch.from_numpy(digits.target[order])


def train(network: Any, images: torch.Tensor, labels: torch.Tensor) -> None:
    # Without smoothing, scores outgrow the 3 bits by which the first prime exceeds the scale.
    loss, optimizer = torch.nn.CrossEntropyLoss(label_smoothing=0.1), torch.optim.Adam(network.parameters())
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            loss(network(images[rows]), labels[rows]).backward()
            optimizer.step()
    network.eval()


def create_scheme(log_ring: int, levels: int) -> Any:
    ring = {"LogN": log_ring, "RingType": "ConjugateInvariant", "H": 8192}
    moduli = {"LogQ": [29] + [26] * levels, "LogP": [29, 29], "LogScale": 26}
    # By default Orion debugs, which decrypts after every layer.
    return orion.init_scheme({"ckks_params": ring | moduli, "orion": {"debug": False, "io_mode": "none"}})


def diagonalize(matrix: Any, slots: int, method: str, is_last: bool) -> tuple[dict[Any, Any], int]:
    """Returns a matrix's nonzero diagonals and the rotations that sum its output, as Orion's own function does.

    Slot s of diagonal d holds the entry at row s % height and column (s + d) % slots.
    """
    assert max(matrix.shape) <= slots, "Each layer of these networks is one block."
    height = 2 ** (matrix.shape[0] - 1).bit_length() if method == "hybrid" and not is_last else slots
    rows, columns = matrix.nonzero()
    offsets = (columns - rows) % height
    present, positions = np.unique(offsets, return_inverse=True)
    table = np.full((len(present), slots), 0.0, object)  # Orion lists every slot, and this way all zeros are one object
    table[positions, (columns - offsets) % slots] = np.ravel(matrix[rows, columns])
    return {(0, 0): dict(zip(present.tolist(), table, strict=True))}, (slots // height).bit_length() - 1


def measure(scheme: Any, network: Any, samples: torch.Tensor, inputs: torch.Tensor) -> tuple[np.ndarray, float, int]:
    """Returns the decrypted scores, the median milliseconds of CPU for an input, and the bytes of a server's keys."""
    transforms, slots = scheme.lt_evaluator, scheme.params.get_slots()
    encode_layer = transforms.generate_transforms
    transforms.generate_transforms = lambda layer: {}  # put off until the layer's turn
    orion.core.packing.diagonalize = diagonalize
    orion.fit(network, DataLoader(TensorDataset(samples), batch_size=1))
    level = orion.compile(network)
    network.he()

    values = [orion.encrypt(orion.encode(image, level)) for image in inputs.split(1)]
    seconds, galois_elements = np.zeros(len(values)), set()
    for node in scheme.traced.graph.nodes:
        if node.op != "call_module":
            continue
        layer = network.get_submodule(node.target)
        if is_linear := hasattr(layer, "diagonals"):
            layer.transform_ids, layer.diagonals = encode_layer(layer), {}
        for index, value in enumerate(values):
            start = time.process_time()
            values[index] = layer(value)
            seconds[index] += time.process_time() - start
        if is_linear:
            galois_elements |= transforms.saved_rotation_keys
            galois_elements |= {pow(5, slots >> (i + 1), 4 * slots) for i in range(layer.output_rotations)}
            transforms.delete_transforms(layer.transform_ids)
            transforms.remove_rotation_keys()
            layer.transform_ids, transforms.saved_rotation_keys = {}, set()

    # Orion makes more keys than it uses. This counts the rotations in use, and one key to relinearize, all of one size.
    key, _ = scheme.backend.GenerateAndSerializeRotationKey(5)
    scores = np.array([np.ravel(value.decrypt().decode()) for value in values])
    return scores, 1e3 * float(np.median(seconds)), (len(galois_elements - {1}) + 1) * len(key)


def main(name: str, folder: str, count: str) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    make, log_ring, levels = NETWORKS[name]
    network, (images, labels) = make(), load_images()
    train(network, images[:TRAINING_IMAGES], labels[:TRAINING_IMAGES])

    stem, samples, inputs = Path(folder, name), images[:SAMPLES], images[TRAINING_IMAGES:][: int(count)]
    expected = copy.deepcopy(network).double()(inputs.double()).detach().numpy()
    torch.onnx.export(network, inputs[:1], f"{stem}.onnx", opset_version=17)
    np.savez(f"{stem}.npz", samples=samples.numpy(), inputs=inputs.numpy(), expected=expected)

    scores, eval_ms, key_bytes = measure(create_scheme(log_ring, levels), network, samples, inputs)
    figures = {"eval_ms": eval_ms, "error": float(np.abs(scores - expected).max()), "key_bytes": key_bytes}
    stem.with_suffix(".json").write_text(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
