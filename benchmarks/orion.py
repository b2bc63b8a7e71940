"""Times slotwise beside Orion, on Orion's own networks, and prints a Markdown table. Exits 1 if a result falls short.

python -m benchmarks.orion [NAME ...] [--least 2] [--inputs 20] [--environment FOLDER] [--reuse]

Both get the same weights and held-out images. An error is the largest of any score, and slotwise is compiled with
Orion's as its tolerance. A time is the median CPU time of an evaluation on one thread; ours also reads the request and
writes the result. A ratio is Orion's time over ours. Keys are those that a server needs: Orion's in Lattigo's format,
and ours as we send them.

Needs Linux and psutil. The first run also needs `python3.11` on PATH, and installs Orion and PyTorch, which take 6 GB.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from platformdirs import user_cache_path

import slotwise as sw
from benchmarks.peers import install_peer
from benchmarks.processes import THREAD_VARIABLES, read_cpu_ms, run_apart

NETWORKS = ("mlp", "lola", "lenet")
REQUIREMENTS = "orion-fhe==1.0.2 torch==2.3.1 torchvision==0.18.1 numpy<2 onnx scikit-learn"
ORION_HEAP = "4GiB"  # a soft limit, which only LeNet nears; Go would otherwise let its heap double


@dataclass(frozen=True)
class Figures:
    """One compiler's measurements on one network. The time and the error leave out the inputs that it `refused`."""

    eval_ms: float
    error: float
    key_bytes: int
    refused: int = 0


def measure_orion(environment: Path, stem: Path, inputs: int, reuse: bool) -> Figures:
    """Runs a network in Orion, which leaves the model and its data at `stem` for slotwise."""
    report, log = stem.with_suffix(".json"), stem.with_suffix(".log")
    if not (reuse and report.exists()):
        install_peer("Orion", REQUIREMENTS, environment)
        stem.parent.mkdir(exist_ok=True)
        report.unlink(missing_ok=True)
        peer = Path(__file__).with_name("orion_peer.py")
        command = [environment / "bin/python", "-I", peer, stem.name, stem.parent, str(inputs)]
        with log.open("w") as output:
            done = subprocess.run(command, env=os.environ | {"GOMEMLIMIT": ORION_HEAP}, stdout=output, stderr=output)
        if done.returncode:
            sys.exit(f"Orion failed on {stem.name}, with status {done.returncode}. Its output is in {log}.")
    return Figures(**json.loads(report.read_text()))


def measure_slotwise(stem: Path, tolerance: float) -> Figures:
    data = np.load(stem.with_suffix(".npz"))
    samples = [[image] for image in data["samples"][:, None]]
    program = sw.compile(stem.with_suffix(".onnx"), samples=samples, backend="lattigo", tolerance=tolerance)
    client = program.client()
    server = program.server(keys := client.evaluation_keys(), threads=1)
    server.run(client.encrypt(*samples[0]))  # so that no timed call encodes the weights
    engines, times, errors, refused = psutil.Process().children(recursive=True), [], [], 0
    for image, expected in zip(data["inputs"][:, None], data["expected"], strict=True):
        try:
            request = client.encrypt(image)
        except sw.Error as refusal:
            print(f"{stem.name}: refused: {refusal}", file=sys.stderr)
            refused += 1
            continue
        start = read_cpu_ms(engines)
        result = server.run(request)
        times.append(read_cpu_ms(engines) - start)
        errors.append(np.abs(client.decrypt(result) - expected).max())
    if not times:
        sys.exit(f"slotwise refused every input of {stem.name}.")
    return Figures(median(times), float(np.max(errors)), len(keys), refused)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(NETWORKS)}; all by default")
    parser.add_argument("--least", type=float, default=0, help="least ratio on any network")
    parser.add_argument("--inputs", type=int, default=20, help="held-out images to evaluate")
    parser.add_argument(
        "--environment",
        type=Path,
        default=user_cache_path("slotwise") / "orion",
        help="folder of Orion's virtual environment and saved results (default: %(default)s)",
    )
    parser.add_argument("--reuse", action="store_true", help="take Orion's last results and inputs, where it has any")
    args = parser.parse_args()
    if unknown := set(args.names) - set(NETWORKS):
        parser.error(f"no network is called {', '.join(sorted(unknown))}; choose from {', '.join(NETWORKS)}")
    if args.inputs < 1:
        parser.error("--inputs must be at least 1")

    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))  # read at a process's start, so each side gets a new one
    print(
        "| Network | Orion, ms | slotwise, ms | Ratio | Orion's error | Our error | Orion's keys, MB | Our keys, MB "
        "| Refused |"
    )
    print("|---" * 9 + "|", flush=True)
    faults = []
    for name in args.names or NETWORKS:
        stem = args.environment / "results" / name
        theirs = measure_orion(args.environment, stem, args.inputs, args.reuse)
        ours = run_apart(measure_slotwise, stem, theirs.error)
        ratio = theirs.eval_ms / ours.eval_ms
        print(
            f"| `{name}` | {theirs.eval_ms:.1f} | {ours.eval_ms:.1f} | {ratio:.2f}x | {theirs.error:.2g} "
            f"| {ours.error:.2g} | {theirs.key_bytes / 1e6:.1f} | {ours.key_bytes / 1e6:.1f} | {ours.refused} |",
            flush=True,
        )
        if ratio < args.least:
            faults.append(f"{name}: the ratio is {ratio:.2f}, and needs to be {args.least:g}")
        if not ours.error <= theirs.error:
            faults.append(f"{name}: our error is above Orion's")
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
