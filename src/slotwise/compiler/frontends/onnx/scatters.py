"""Implements in NumPy ONNX's ops that write into a copy of a tensor, at constant indices."""

from __future__ import annotations

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from slotwise.base.arrays import Array, element_numbers
from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.onnx.graph import Ops, choose_option, require_known
from slotwise.errors import UnsupportedError

_REDUCTIONS = {"none": None, "add": np.add, "mean": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _scatter(x: Tensor, places: Array, updates: Tensor, reduction: str) -> Tensor:
    """Combines each update with the element of `x` whose number stands at the same position in `places`."""
    if places.shape != updates.shape:
        raise ValueError(f"the indices are for updates of shape {places.shape}")
    combine, places = choose_option("reduction", reduction, _REDUCTIONS), places.ravel()
    counts = np.bincount(places, minlength=x.size)
    joined = np.concatenate([x.ravel(), updates.ravel()])  # so both are traced if either is
    if reduction == "mean" and joined.dtype.kind != "f":
        joined = joined.astype(np.int64)  # the sum may not fit where the mean does
    result, updates = joined[: x.size].copy(), joined[x.size :]
    if combine is not None:
        combine.at(result, places, updates)
    elif counts.max() > 1:
        raise UnsupportedError(
            "runtimes disagree on which of two updates to one element is kept", "Give each once, or name a reduction."
        )
    else:
        result[places] = updates
    if reduction == "mean":
        result = result / (counts + 1) if result.dtype.kind == "f" else result // (counts + 1)
    return result.reshape(x.shape)


def _scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "none") -> Tensor:
    indices = require_known(indices, "an index that is written through")
    key: list[Array] = [*np.indices(indices.shape, sparse=True)]
    key[axis] = indices
    return _scatter(x, element_numbers(x.shape)[tuple(key)], updates, reduction)


def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    indices = require_known(indices, "an index that is written through")
    # The new first axis gives the result the indices' shape even where each index is empty.
    key = (np.zeros(indices.shape[:-1], int), *np.moveaxis(indices, -1, 0))
    return _scatter(x, np.asarray(element_numbers(x.shape)[None][key]), updates, reduction)


def _tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor = None, axis: int = -2, mode: str = "linear"
) -> Tensor:
    """Writes each row's update into its cache, from that row's start on."""
    axis = normalize_axis_index(axis, cache.ndim)
    wraps = choose_option("mode", mode, {"linear": False, "circular": True})
    starts = np.zeros(len(cache), int) if starts is None else require_known(starts, "an index that is written through")
    if not axis or update.shape != (*cache.shape[:axis], update.shape[axis], *cache.shape[axis + 1 :]):
        raise ValueError("the update may differ from the cache only in the axis, which cannot be the first")
    if not wraps and starts.min() < 0:
        raise ValueError("an index is negative")
    indices = starts.reshape(len(cache), *[1] * (cache.ndim - 1)) + np.indices(update.shape)[axis]
    return _scatter_elements(cache, indices % cache.shape[axis] if wraps else indices, update, axis)


OPS: Ops = {
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "TensorScatter": _tensor_scatter,
}
