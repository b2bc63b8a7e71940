"""Trains an LSTM and a transformer layer in PyTorch, and runs each encrypted. Exits 1 if a result falls short.

python -m benchmarks.torch_models [NAME ...] [--tolerance 0.25] [--simulated 297] [--encrypted 1]

Both read one of scikit-learn's digits as a sequence of eight rows of pixels, and give ten scores. Held-out digits are
simulated, and the first also go encrypted from a bundle's client to a server, through files. Each party has a process
of its own, one after another. An error is the largest of any score, against PyTorch. The server's time is the median
CPU time of a request on one thread, and the first one includes encoding the weights.

Needs Linux, psutil and the `torch` extra. Both programs bootstrap, which takes minutes and many gigabytes.
"""

from __future__ import annotations

import argparse
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil
import torch
from sklearn.datasets import load_digits
from torch import nn

import slotwise as sw
from benchmarks.processes import THREAD_VARIABLES, read_cpu_ms, read_peak_gb, run_apart

STEPS, PIXELS, WIDTH, CLASSES = 8, 8, 16, 10
TRAINING_DIGITS, HELD_OUT_DIGITS, EPOCHS, BATCH = 1500, 297, 30, 50


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(PIXELS, WIDTH, batch_first=True)
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(rows)[0][:, -1])


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(PIXELS, WIDTH)
        self.positions = nn.Parameter(torch.randn(STEPS, WIDTH) / 2)
        self.encoder = nn.TransformerEncoderLayer(WIDTH, nhead=2, dim_feedforward=2 * WIDTH, batch_first=True)
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return self.head(self.encoder(self.embed(rows) + self.positions).mean(1))


MODELS = {"lstm": Recurrent, "transformer": Transformer}


def load_sequences() -> tuple[torch.Tensor, torch.Tensor]:
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    return torch.from_numpy(digits.images[order] / 16).float(), torch.from_numpy(digits.target[order])


def train(name: str, sequences: torch.Tensor, labels: torch.Tensor) -> nn.Module:
    torch.manual_seed(0)
    module = MODELS[name]()
    optimizer = torch.optim.Adam(module.parameters(), lr=0.01, weight_decay=1e-3)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(sequences)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(sequences[rows]), labels[rows]).backward()
            optimizer.step()
    return module.eval()


def count_faults(title: str, results: list[np.ndarray | None], expected: np.ndarray, tolerance: float) -> int:
    """Prints how the results compare with PyTorch's, and returns how many are out of tolerance. None is a refusal."""
    pairs = [(got[0], wanted) for got, wanted in zip(results, expected, strict=False) if got is not None]
    errors = [np.abs(got - wanted).max() for got, wanted in pairs]
    print(
        f"  {title}: {len(results)} digits, {len(results) - len(pairs)} refused, "
        f"{sum(got.argmax() != wanted.argmax() for got, wanted in pairs)} labels changed, "
        f"largest error {max(errors, default=0):.2g}",
        flush=True,
    )
    return sum(not error <= tolerance for error in errors) if pairs else len(results)


def call_or_refuse(function: Callable[[Any], Any], argument: Any) -> Any:
    try:
        return function(argument)
    except sw.Error as refusal:
        print(f"  refused: {refusal.cause}", file=sys.stderr)
        return None


def compile_model(name: str, folder: Path, tolerance: float, simulated: int) -> int:
    """Trains, compiles and simulates a model, and saves it with the held-out digits. Returns the number of faults."""
    sequences, labels = load_sequences()
    samples, held_out = sequences[:TRAINING_DIGITS], sequences[TRAINING_DIGITS:].numpy()
    module = train(name, samples, labels[:TRAINING_DIGITS])
    expected = module(sequences[TRAINING_DIGITS:]).detach().numpy()
    np.savez(folder / "held_out.npz", inputs=held_out, expected=expected)
    accuracy = np.mean(expected.argmax(1) == labels[TRAINING_DIGITS:].numpy())
    print(f"{name}: {accuracy:.1%} right in the clear, with scores up to {np.abs(expected).max():.1f}", flush=True)

    start = time.process_time()
    program = sw.compile(module, samples=samples, tolerance=tolerance)
    seconds, stats = time.process_time() - start, program.stats
    print(f"  compiled in {seconds:.0f} s: depth {stats['depth']}, {stats['bootstraps']} bootstraps", flush=True)
    program.save(folder / "program")
    program.save_bundle(folder / "bundle")
    if not simulated:
        return 0
    program = sw.compile(module, samples=samples, tolerance=tolerance, backend="simulate")
    return count_faults(
        "simulated", [call_or_refuse(program, x) for x in held_out[:simulated, None]], expected, tolerance
    )


def encrypt_digits(folder: Path, count: int) -> None:
    client, start = sw.load(folder / "bundle").client(), time.perf_counter()
    size = (folder / "keys").write_bytes(client.evaluation_keys())
    print(f"  keys: {size / 1e9:.2f} GB, made in {time.perf_counter() - start:.0f} s and {total_peak_gb():.1f} GB")
    client.save(folder / "secret")
    for number, digit in enumerate(np.load(folder / "held_out.npz")["inputs"][:count, None]):
        (folder / f"request_{number}").write_bytes(client.encrypt(digit))


def serve_digits(folder: Path, count: int) -> None:
    server = sw.load(folder / "program").server((folder / "keys").read_bytes(), threads=1)
    engines, times = psutil.Process().children(recursive=True), []
    for number in range(count):
        request, start = (folder / f"request_{number}").read_bytes(), read_cpu_ms(engines)
        result = server.run(request)
        times.append(read_cpu_ms(engines) - start)
        (folder / f"result_{number}").write_bytes(result)
    print(f"  request: {len(request) / 1e6:.1f} MB, result: {len(result) / 1e6:.1f} MB")
    print(f"  server: {median(times) / 1e3:.1f} s on one thread, in {total_peak_gb():.1f} GB")


def decrypt_digits(folder: Path, count: int, tolerance: float) -> int:
    client = sw.load(folder / "bundle").client(folder / "secret")
    results = [call_or_refuse(client.decrypt, (folder / f"result_{number}").read_bytes()) for number in range(count)]
    return count_faults("encrypted", results, np.load(folder / "held_out.npz")["expected"], tolerance)


def total_peak_gb() -> float:
    """Returns the sum of the most memory that this process and each of its engines have held."""
    return sum(read_peak_gb(each.pid) for each in (psutil.Process(), *psutil.Process().children(recursive=True)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(MODELS)}; both by default")
    parser.add_argument("--tolerance", type=float, default=0.25, help="of each score")
    parser.add_argument("--simulated", type=int, default=HELD_OUT_DIGITS, help="held-out digits to simulate")
    parser.add_argument("--encrypted", type=int, default=1, help="held-out digits to run encrypted")
    args = parser.parse_args()
    if unknown := set(args.names) - set(MODELS):
        parser.error(f"no model is called {', '.join(sorted(unknown))}; choose from {', '.join(MODELS)}")
    if not all(0 <= count <= HELD_OUT_DIGITS for count in (args.simulated, args.encrypted)):
        parser.error(f"--simulated and --encrypted must be from 0 to {HELD_OUT_DIGITS}")

    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    faults = 0
    for name in args.names or MODELS:
        with TemporaryDirectory() as temporary:
            faults += run_apart(compile_model, name, folder := Path(temporary), args.tolerance, args.simulated)
            if args.encrypted:
                run_apart(encrypt_digits, folder, args.encrypted)
                run_apart(serve_digits, folder, args.encrypted)
                faults += run_apart(decrypt_digits, folder, args.encrypted, args.tolerance)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
