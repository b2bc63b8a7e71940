"""Trains the network in digits_cnn.onnx, and exports it. Needs torch, onnxscript and scikit-learn.

It is an ordinary network: nothing in it is chosen for encryption.
"""

from pathlib import Path

import onnx
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    split = train_test_split(digits.images[:, None].astype("float32"), digits.target, test_size=360, random_state=0)
    images, held_out, labels, held_out_labels = map(torch.from_numpy, split)
    network = nn.Sequential(
        *(nn.Conv2d(1, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.AvgPool2d(2)),
        *(nn.Conv2d(8, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.AvgPool2d(2)),
        *(nn.Flatten(), nn.Linear(64, 10)),
    )
    optimiser = torch.optim.Adam(network.parameters(), lr=5e-3, weight_decay=1e-3)
    for _ in range(30):
        for batch in torch.randperm(len(images)).split(64):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
            optimiser.step()
    network.eval()
    print(f"Held-out accuracy: {(network(held_out).argmax(1) == held_out_labels).float().mean():.1%}")

    path = Path(__file__).with_name("digits_cnn.onnx")
    torch.onnx.export(network, (images[:2],), path, dynamic_shapes=[{0: "batch"}], external_data=False)
    model = onnx.load(path)
    for node in model.graph.node:
        node.ClearField("metadata_props")  # stack traces, which hold local paths
    onnx.save(model, path)


if __name__ == "__main__":
    main()
