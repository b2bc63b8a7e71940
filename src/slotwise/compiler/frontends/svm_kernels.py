"""The kernels of support vector machines, and squared distances, on traced rows and constant points."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from slotwise.base.arrays import Array
from slotwise.compiler.frontends.hints import Tensor, assume_range
from slotwise.errors import UnsupportedError

_SLACK = 1e-3  # of a range, for a distance of 0 that rounding has taken below it


class Kernel(NamedTuple):
    name: str  # as scikit-learn has it
    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 3
    farthest: float = 0.0  # the squared distance up to which an RBF must hold, if the samples are not to say

    def combine(self, x: Tensor, vectors: Array, weights: Array) -> Tensor:
        """Returns the kernel of each row and each support vector, times a matrix with a row for each of those."""
        if self.name == "linear":
            return x @ (vectors.T @ weights)
        if self.name == "rbf":
            root = self.gamma**0.5
            exponents, most = -square_distances(x * root, vectors * root), self.gamma * self.farthest
            return np.exp(assume_range(exponents, -most, _SLACK * most) if most else exponents) @ weights
        if self.name not in ("poly", "sigmoid"):
            way_out = "Fit it with the kernel 'linear', 'poly', 'rbf' or 'sigmoid'."
            raise UnsupportedError(f"the kernel {self.name!r} is not supported", way_out)
        products = x @ (self.gamma * vectors.T) + self.coef0
        return (products**self.degree if self.name == "poly" else np.tanh(products)) @ weights


def square_distances(x: Tensor, points: Array) -> Tensor:
    """Returns the squared distances, as `[row, point]`.

    They are taken about the points' mean, where the least cancels.
    """
    centre = points.mean(0)
    x, points = x - centre, points - centre
    return (x * x).sum(-1, keepdims=True) + (x @ (-2 * points.T) + (points * points).sum(-1))


def expand_dual_coefficients(coefficients: Array, counts: Array) -> Array:
    """Returns the weight of each support vector in each pair of classes, from libsvm's compact form.

    There, the vectors go by class, and a class has a row of coefficients for each of the others.
    """
    classes = np.repeat(np.arange(len(counts)), counts)
    firsts, seconds = np.triu_indices(len(counts), 1)
    of_first, of_second = (classes == side[:, None] for side in (firsts, seconds))
    return np.asarray((of_first * coefficients[seconds - 1] + of_second * coefficients[firsts]).T)
