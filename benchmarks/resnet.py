"""Compiles ResNet-20 from an ONNX file, and checks it against onnxruntime. Exits 1 if a result falls short.

python -m benchmarks.resnet resnet20.onnx [--tolerance 0.1] [--samples 64] [--images 8] [--encrypted]

resnet_model.py makes the file. Held-out images are simulated, and --encrypted also runs the first on Lattigo, which
takes minutes and many gigabytes. Peak memory is read from /proc, so this needs Linux.
"""

from __future__ import annotations

import argparse
import os
import sys
import time

import numpy as np
import onnxruntime

import slotwise as sw
from benchmarks.processes import read_peak_gb
from benchmarks.resnet_images import images
from tests.support.suites import admit, make_runner

THREADS = 2


def report_result(name: str, got: np.ndarray, expected: np.ndarray, tolerance: float) -> bool:
    error = np.abs(got - expected).max()
    print(f"{name}: label {got.argmax()}, in the clear {expected.argmax()}, largest error {error:.2g}", flush=True)
    return bool(got.argmax() == expected.argmax() and error <= tolerance)


def simulate(program: sw.Program, name: str, image: np.ndarray, expected: np.ndarray, tolerance: float) -> bool:
    try:
        return report_result(name, program(image), expected, tolerance)
    except sw.Error as error:
        print(f"{name}: refused: {error}", flush=True)
        return False


def run_encrypted(program: sw.Program, image: np.ndarray) -> np.ndarray:
    """Returns the scores from Lattigo. The `simulate` backend compiles as for that, so its circuit runs as it is."""
    runner = make_runner(program, "lattigo", THREADS)
    arguments, start = admit(program, [image]), time.perf_counter()
    session = runner.open_session()
    print(f"set-up: {time.perf_counter() - start:.0f} s", flush=True)
    (scores,), times = runner.run(arguments)
    print(f"evaluation on {THREADS} threads: {times.eval_ms / 1e3:.0f} s")
    python, engine = map(read_peak_gb, (os.getpid(), session.server.worker.child.pid))
    print(f"peak memory: Python {python:.1f} GB, engine {engine:.1f} GB")
    return scores


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path")
    parser.add_argument("--tolerance", type=float, default=0.1, help="of each score")
    parser.add_argument("--samples", type=int, default=64, help="training images, which give the ranges")
    parser.add_argument("--images", type=int, default=8, help="held-out images to simulate")
    parser.add_argument("--encrypted", action="store_true")
    args = parser.parse_args()
    (training, _), (held_out, _) = images()
    clear = onnxruntime.InferenceSession(args.path)

    def expected(image: np.ndarray) -> np.ndarray:
        return clear.run(None, {clear.get_inputs()[0].name: image})[0]

    samples, cpu = [[image] for image in training[: args.samples, None]], time.process_time()
    spec = sw.Secret(samples[0][0].shape, "float32", (0, 1))
    program = sw.compile(args.path, spec, samples=samples, backend="simulate", tolerance=args.tolerance)
    cpu = time.process_time() - cpu
    print(f"compiled in {program.stats['compile_s']:.0f} s ({cpu:.0f} s of CPU) and {read_peak_gb(os.getpid()):.1f} GB")
    print(*(f"  {key}: {value}" for key, value in program.stats.items()), sep="\n", flush=True)
    tried = enumerate(held_out[: args.images, None])
    held = [simulate(program, f"image {number}", image, expected(image), args.tolerance) for number, image in tried]
    if args.encrypted:
        held.append(
            report_result(
                "image 0, encrypted", run_encrypted(program, held_out[:1]), expected(held_out[:1]), args.tolerance
            )
        )
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
