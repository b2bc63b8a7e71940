"""The images that ResNet-20 is trained and tried on: scikit-learn's digits, enlarged to CIFAR's size."""

from __future__ import annotations

import numpy as np
from scipy.ndimage import zoom
from sklearn.datasets import load_digits

HELD_OUT = 297

Labelled = tuple[np.ndarray, np.ndarray]


def images() -> tuple[Labelled, Labelled]:
    """The training set and the held-out one. An image is 3 x 32 x 32, from 0 to 1."""
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    grey = zoom(digits.images[order] / 16, (1, 4, 4), order=1).clip(0, 1)
    x, labels = np.stack([grey, grey**2, 1 - grey], axis=1).astype(np.float32), digits.target[order]
    return (x[HELD_OUT:], labels[HELD_OUT:]), (x[:HELD_OUT], labels[:HELD_OUT])
