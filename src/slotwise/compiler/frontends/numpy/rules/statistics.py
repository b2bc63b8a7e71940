"""Traces means, variances and correlations."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from slotwise.compiler.frontends.numpy.composite import DType, composes
from slotwise.compiler.frontends.numpy.rules.reductions import axes_of
from slotwise.compiler.frontends.numpy.traced import Traced


def _count_terms(a: Traced, axis: Any, where: Any) -> Any:
    if where is True:
        return math.prod(a.shape[each] for each in axes_of(a, axis))
    # The mask is not broadcast first, so that one division serves all the columns.
    mask = a.lift(where).rearrange(lambda numbers: np.array(numbers, ndmin=a.ndim))
    repeats = math.prod(a.shape[each] // mask.shape[each] for each in axes_of(a, axis))
    return mask.sum(axis, float, keepdims=True) * repeats


@composes(np.mean, np.nanmean)
def _mean(dtype: DType, a: Traced, axis: Any = None, where: Any = True) -> Any:
    return a.sum(axis, dtype, keepdims=True, where=where) / _count_terms(a, axis, where)


@composes(np.var, np.nanvar)
def _var(
    dtype: DType, a: Traced, axis: Any = None, ddof: Any = 0, where: Any = True, mean: Any = None, correction: Any = 0
) -> Any:
    squares = (a - (a.lift(_mean(dtype, a, axis, where), dtype) if mean is None else mean)) ** 2
    return squares.sum(axis, dtype, keepdims=True, where=where) / (_count_terms(a, axis, where) - ddof - correction)


@composes(np.std, np.nanstd)
def _std(
    dtype: DType, a: Traced, axis: Any = None, ddof: Any = 0, where: Any = True, mean: Any = None, correction: Any = 0
) -> Any:
    return np.sqrt(a.lift(_var(dtype, a, axis, ddof, where, mean, correction), dtype))


@composes(np.average)
def _average(dtype: DType, a: Traced, axis: Any = None, weights: Traced | None = None, returned: bool = False) -> Any:
    if weights is None:
        mean, total = a.mean(axis), _count_terms(a, axis, True)
    else:
        aligned: Any = weights.astype(dtype)
        if weights.shape != a.shape:
            axes = axes_of(a, axis)
            aligned = np.expand_dims(
                aligned.transpose(np.argsort(axes)), [at for at in range(a.ndim) if at not in axes]
            )
        total = aligned.sum(axis)
        mean = (a * aligned).sum(axis) / total
    return (mean, np.full_like(mean, total)) if returned else mean


@composes(np.cov)
def _cov(
    dtype: DType,
    m: Traced,
    y: Traced | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
) -> Any:
    parts = (each if rowvar else each.T for each in (m, y) if each is not None)
    x = np.vstack([np.atleast_2d(part.astype(dtype)) for part in parts])
    ones = np.ones(x.shape[1])
    reliability = ones if aweights is None else ones * aweights
    weights = reliability if fweights is None else reliability * fweights
    centred = x - np.average(x, 1, weights, keepdims=True)
    lost_degrees = int(not bias) if ddof is None else ddof
    return (
        (centred * weights) @ centred.T / (weights.sum() - lost_degrees * (weights * reliability).sum() / weights.sum())
    )


@composes(np.corrcoef)
def _corrcoef(dtype: DType, x: Traced, y: Traced | None = None, rowvar: bool = True) -> Any:
    covariance = _cov(dtype, x, y, rowvar)
    scales = covariance.diagonal() ** -0.5
    return np.where(np.eye(len(scales), dtype=bool), 1, covariance * np.outer(scales, scales))
