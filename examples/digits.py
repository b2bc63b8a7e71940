"""Trains a small network on handwritten digits, then classifies held-out images while they are encrypted.

The images are scikit-learn's copy of the UCI optical digits, by E. Alpaydin and C. Kaynak.
"""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable

import numpy as np
from rich.console import Console
from rich.progress import track
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import slotwise as sw

PIXELS, HIDDEN, DIGITS = 64, 32, 10
BRIGHTEST = 16
SHAPES = [(PIXELS, HIDDEN), (HIDDEN,), (HIDDEN, DIGITS), (DIGITS,)]
WEIGHT_DECAY = 3e-3


def unflatten(flat: np.ndarray) -> list[np.ndarray]:
    ends = np.cumsum([np.prod(shape) for shape in SHAPES])
    return [part.reshape(shape) for part, shape in zip(np.split(flat, ends[:-1]), SHAPES, strict=True)]


def train(images: np.ndarray, labels: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Trains a network of one hidden layer, and returns the function that gives an image's ten scores.

    The activation is the square, which is cheap because encrypted numbers can only be added and multiplied.
    """
    x, wanted = images.reshape(-1, PIXELS) / BRIGHTEST, np.eye(DIGITS)[labels]

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        w1, b1, w2, b2 = unflatten(flat)
        hidden = x @ w1 + b1
        log_chances = log_softmax(hidden**2 @ w2 + b2, axis=1)
        at_scores = (np.exp(log_chances) - wanted) / len(x)
        at_hidden = at_scores @ w2.T * 2 * hidden
        parts = [x.T @ at_hidden, at_hidden.sum(axis=0), (hidden**2).T @ at_scores, at_scores.sum(axis=0)]
        loss = -(log_chances * wanted).sum() / len(x) + WEIGHT_DECAY / 2 * flat @ flat
        return loss, np.concatenate([part.ravel() for part in parts]) + WEIGHT_DECAY * flat

    start = np.random.default_rng(0).normal(0, 0.1, sum(np.prod(shape) for shape in SHAPES))
    w1, b1, w2, b2 = unflatten(
        minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": 150}).x
    )

    def scores(image: np.ndarray) -> np.ndarray:
        hidden = image.ravel() @ (w1 / BRIGHTEST) + b1
        return hidden**2 @ w2 + b2

    return scores


def demo(backend: str, count: int, console: Console) -> int:
    """Classifies `count` encrypted images, and returns how many get the same label as without encryption."""
    digits = load_digits()
    known, held_out, known_labels, labels = train_test_split(
        digits.images, digits.target, test_size=360, random_state=0
    )
    with console.status("Training"):
        scores = train(known, known_labels)
    console.print(f"Trained a {PIXELS}-{HIDDEN}-{DIGITS} network on {len(known)} images.")

    with console.status("Compiling"):
        image = sw.Secret((8, 8), "float64", (0, BRIGHTEST))
        program = sw.compile(scores, image, samples=[[each] for each in known], backend=backend)
    stats = program.stats
    console.print(
        f"Compiled it in {stats['compile_s']:.1f} s: {stats['scheme'].upper()} at ring degree {stats['ring_degree']}, "
        f"depth {stats['depth']}, {stats['rotations']} rotations."
    )

    start = time.perf_counter()
    with console.status("Making keys"):
        program(known[0])
    console.print(f"Set up {backend}, keys and a first run included, in {time.perf_counter() - start:.1f} s.")

    start, images = time.perf_counter(), held_out[:count]
    encrypted = np.array([program(each) for each in track(images, "Classifying encrypted images", console=console)])
    seconds = time.perf_counter() - start
    clear = np.array([scores(each) for each in images])
    error = np.abs(encrypted - clear).max()
    agreeing = int((encrypted.argmax(axis=1) == clear.argmax(axis=1)).sum())
    for name, each in (("encrypted", encrypted), ("in the clear", clear)):
        console.print(f"Accuracy {name}: {(each.argmax(axis=1) == labels[:count]).mean():.1%}")
    console.print(f"The labels agree on {agreeing} of {count} images; scores differ by {error:.1e} at most.")
    console.print(
        f"Time: {seconds:.1f} s, or {1e3 * seconds / count:.0f} ms an image to encrypt, evaluate and decrypt."
    )
    return agreeing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="lattigo", choices=["lattigo", "seal", "simulate"])
    parser.add_argument("--images", type=int, default=100, help="how many held-out images to classify, up to 360")
    arguments = parser.parse_args()
    if not 1 <= arguments.images <= 360:
        parser.error("--images must be between 1 and 360")
    try:
        agreeing = demo(arguments.backend, arguments.images, Console(highlight=False, soft_wrap=True))
    except sw.Error as error:
        sys.exit(str(error))
    if agreeing < 0.99 * arguments.images:
        sys.exit("Fewer than 99 in 100 labels agree.")


if __name__ == "__main__":
    main()
