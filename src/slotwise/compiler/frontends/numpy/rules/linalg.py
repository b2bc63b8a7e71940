"""Traces norms, special products, and the part of `np.linalg` that needs no pivot."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from slotwise.compiler.frontends.numpy.composite import DType, composes
from slotwise.compiler.frontends.numpy.dispatch import handles
from slotwise.compiler.frontends.numpy.rules.contractions import contract
from slotwise.compiler.frontends.numpy.traced import Traced, fold_constants, holds_traced
from slotwise.errors import UnsupportedError

_LARGEST_DETERMINANT = 6


@composes(np.linalg.vector_norm)
def _vector_norm(dtype: DType, x: Traced, axis: Any = None, ord: Any = 2) -> Any:
    real = x.astype(dtype)
    if ord == 0:
        return np.count_nonzero(x, axis)
    if abs(ord) == np.inf:
        return (np.max if ord > 0 else np.min)(abs(real), axis)
    return ((abs(real) if ord % 2 else real) ** ord).sum(axis) ** (1 / ord)


@composes(np.linalg.norm)
def _norm(dtype: DType, x: Traced, ord: Any = None, axis: Any = None) -> Any:
    if ord in (None, "fro", "f"):
        return _vector_norm(dtype, x, axis)
    if np.size(axis := tuple(range(x.ndim)) if axis is None else axis) == 1:
        return _vector_norm(dtype, x, axis, ord)
    if ord not in (1, -1, np.inf, -np.inf):
        raise UnsupportedError(
            f"the matrix norm of order {ord} needs singular values",
            "Use 'fro', 1 or np.inf, or do it after decrypting.",
        )
    summed, compared = axis if abs(ord) == 1 else axis[::-1]
    return (np.max if ord > 0 else np.min)(abs(x.astype(dtype)).sum(summed, keepdims=True), compared)


composes(np.linalg.matrix_norm)(lambda dtype, x, ord="fro": _norm(dtype, x, ord, (-2, -1)))


@composes(np.kron)
def _kron(dtype: DType, a: Traced, b: Traced) -> Any:
    rank = max(a.ndim, b.ndim)
    labels = [range(2 * (rank - a.ndim), 2 * rank, 2), range(2 * (rank - b.ndim) + 1, 2 * rank, 2)]
    return contract(a, [a, b], labels, sorted([*labels[0], *labels[1]]), dtype)


@composes(np.cross)
def _cross(
    dtype: DType, a: Traced, b: Traced, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis, axis, axis)
    x: Any = a.astype(dtype).moveaxis(axisa, -1)
    y: Any = b.astype(dtype).moveaxis(axisb, -1)
    if x.shape[-1] == y.shape[-1] == 2:
        return x[..., 0] * y[..., 1] - x[..., 1] * y[..., 0]
    x, y = (np.pad(each, [(0, 0)] * (each.ndim - 1) + [(0, 3 - each.shape[-1])]) for each in (x, y))
    return np.moveaxis(np.roll(x, -1, -1) * np.roll(y, 1, -1) - np.roll(x, 1, -1) * np.roll(y, -1, -1), -1, axisc)


@composes(np.linalg.cross)
def _linalg_cross(dtype: DType, x1: Traced, x2: Traced, axis: int = -1) -> Any:
    return _cross(dtype, x1, x2, axis=axis)


@composes(np.linalg.multi_dot)
def _multi_dot(dtype: DType, arrays: Sequence[Any]) -> Any:
    """Multiplies a chain of matrices.

    Neighbours that are not secret go first. The rest is a balanced tree, which is the shallowest.
    """
    factors: list[Any] = []
    for array in arrays:
        are_public = factors and not any(isinstance(each, Traced) and each.secret for each in (factors[-1], array))
        factors.append(np.dot(factors.pop(), array) if are_public else array)
    while len(factors) > 1:
        paired = [np.dot(*pair) for pair in zip(factors[::2], factors[1::2], strict=False)]
        factors = paired + factors[2 * len(paired) :]
    return factors[0]


@handles(np.linalg.matrix_power)
def _matrix_power(tracer: Traced, a: Traced, n: int) -> Any:
    identity = np.linalg.matrix_power(np.ones(a.shape, a.dtype), 0 * n)
    square, result = _inverse(tracer, a) if n < 0 else a, None
    for bit in range(abs(int(n)).bit_length()):
        square = square @ square if bit else square
        if abs(n) >> bit & 1:
            result = square if result is None else result @ square
    return tracer.lift(identity) if result is None else result


@composes(np.linalg.det)
def _det(dtype: DType, a: Traced) -> Any:
    """Computes the determinant by Laplace's expansion along the upper half of the rows.

    All minors of one size are computed at a time.
    """
    if (size := a.shape[-1]) > _LARGEST_DETERMINANT:
        raise UnsupportedError(
            f"a determinant, an inverse or a solution for a matrix of over {_LARGEST_DETERMINANT} rows needs pivots",
            "Make the matrix a constant, or do this outside the function.",
        )
    if size == 1:
        return a[..., 0, 0].astype(dtype)
    upper = list(combinations(range(size), half := size // 2))
    lower = [[column for column in range(size) if column not in chosen] for chosen in upper]
    minors = [
        _det(dtype, rows[..., columns].moveaxis(-2, -3))
        for rows, columns in ((a[..., :half, :], upper), (a[..., half:, :], lower))
    ]
    return np.vecdot(minors[0] * (-1.0) ** (np.sum(upper, 1) - sum(range(half))), minors[1])


@handles(np.linalg.inv)
def _inverse(tracer: Traced, a: Any) -> Any:
    if not holds_traced(a := fold_constants(a)):
        return np.linalg.inv(a)
    determinant, size = np.linalg.det(a)[..., None, None], a.shape[-1]
    if size == 1:
        return 1 / determinant
    others = np.array([np.delete(np.arange(size), each) for each in range(size)])
    minors = np.linalg.det(a[..., others[None, :, :, None], others[:, None, None, :]])
    return minors * ((-1) ** np.add.outer(*[np.arange(size)] * 2)).astype(minors.dtype) / determinant


@handles(np.linalg.solve)
def _solve(tracer: Traced, a: Any, b: Any) -> Any:
    """Multiplies `b` by the inverse of `a`. The inverse of a constant is found in double precision."""
    dtype = np.linalg.solve(np.eye(1, dtype=tracer.lift(a).dtype), np.ones(1, tracer.lift(b).dtype)).dtype
    return (_inverse(tracer, tracer.lift(a, np.dtype(float))) @ tracer.lift(b)).astype(dtype)
