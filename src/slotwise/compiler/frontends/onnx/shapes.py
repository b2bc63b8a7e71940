"""Implements in NumPy ONNX's constants, its shape ops, and the ops that only move elements."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from slotwise.base.arrays import Array
from slotwise.base.limits import require_shape
from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.numpy.rules.lookups import take
from slotwise.compiler.frontends.numpy.size_limits import require_result_fits
from slotwise.compiler.frontends.onnx.dtypes import to_dtype
from slotwise.compiler.frontends.onnx.graph import Context, Ops, choose_option, require_integers, require_known
from slotwise.errors import UnsupportedError

_PAD_MODES: dict[str, Any] = {mode: mode for mode in ("constant", "reflect", "edge", "wrap")}


def _constant(**given: Any) -> Array:
    ((kind, value),) = given.items()
    if kind == "sparse_value" or kind.startswith("value_string"):
        raise UnsupportedError(f"a constant with {kind} is not supported", "Export it as a dense tensor.")
    return np.asarray(value, None if kind == "value" else np.float32 if "float" in kind else np.int64)


def _constant_of_shape(shape: Tensor, value: Tensor = None) -> Array:
    require_shape(sizes := require_integers(shape, "a shape"))
    return np.zeros(sizes, np.float32) if value is None else np.full(sizes, value.reshape(()))


def _range(start: Tensor, limit: Tensor, delta: Tensor, stash_type: int = 1) -> Tensor:
    """Counts from `start`. The length is found in double precision, as in the runtimes."""
    choose_option("stash_type", stash_type, {1: None})
    start, limit, delta = (require_known(each, "a range").reshape(()) for each in (start, limit, delta))
    require_shape([count := max(math.ceil((limit.item() - start.item()) / delta.item()), 0)])
    return start + np.arange(count, dtype=start.dtype) * delta


def _tile(x: Tensor, repeats: Tensor) -> Tensor:
    require_result_fits(np.tile, x.shape, counts := require_integers(repeats, "a number of repeats"))
    return np.tile(x, counts)


def _reshape(x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    sizes = require_integers(shape, "a shape")
    return x.reshape([x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(sizes)])


def _flatten(x: Tensor, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _squeeze(x: Tensor, axes: Tensor = None) -> Tensor:
    chosen = None if axes is None else require_integers(axes, "an axis")
    if chosen == () and 1 in x.shape:
        raise UnsupportedError("runtimes disagree on an empty list of axes", "Name the axes, or leave out the list.")
    return np.squeeze(x, chosen)


def _slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor = None, steps: Tensor = None) -> Tensor:
    starts, ends = require_integers(starts, "the start of a slice"), require_integers(ends, "the end of a slice")
    axes = range(len(starts)) if axes is None else require_integers(axes, "an axis")
    steps = [1] * len(starts) if steps is None else require_integers(steps, "the step of a slice")
    key = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        key[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(key)]


def _split(
    context: Context, x: Tensor, split: Tensor = None, axis: int = 0, num_outputs: int = 0
) -> tuple[Tensor, ...]:
    count = len(context.node.outputs)
    sizes = [-(-x.shape[axis] // count)] * count if split is None else require_integers(split, "the size of a part")
    if num_outputs not in (0, count) or (split is not None and (len(sizes), sum(sizes)) != (count, x.shape[axis])):
        raise ValueError("the parts do not match the outputs and the axis")
    return tuple(np.split(x, np.cumsum(sizes)[:-1], axis))


def _pad(
    x: Tensor, pads: Tensor, constant: Tensor = None, axes: Tensor = None, mode: str = "constant", value: float = 0
) -> Tensor:
    """Pads each axis. A negative width crops."""
    widths = np.zeros((x.ndim, 2), int)
    widths[slice(None) if axes is None else [*require_integers(axes, "an axis")]] = (
        require_known(pads, "padding").reshape(2, -1).T
    )
    crops, fill = np.maximum(-widths, 0), value if constant is None or not constant.size else constant.reshape(())
    require_result_fits(np.pad, x.shape, widths + crops)
    if mode == "constant":
        return _crop(np.pad(x, widths + crops, constant_values=fill), crops)
    return np.pad(_crop(x, crops), widths + crops, choose_option("mode", mode, _PAD_MODES))


def _crop(x: Tensor, crops: Array) -> Tensor:
    return x[tuple(slice(before, size - after) for (before, after), size in zip(crops, x.shape, strict=True))]


def _gather_elements(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    axis = normalize_axis_index(axis, x.ndim)
    reached = tuple(slice(None if number == axis else size) for number, size in enumerate(indices.shape))
    if x[reached].shape != (*indices.shape[:axis], x.shape[axis], *indices.shape[axis + 1 :]):
        raise ValueError("there are more indices than elements on another axis")
    return np.take_along_axis(x[reached], indices, axis)


def _gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    indices = require_known(indices, "an index")
    return x[(*np.indices(indices.shape[:-1], sparse=True)[:batch_dims], *np.moveaxis(indices, -1, 0))]


def _depth_to_space(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    (n, _, height, width), block = x.shape, (blocksize, blocksize)
    modes = {"DCR": ((*block, -1), (3, 4, 1, 5, 2)), "CRD": ((-1, *block), (1, 4, 2, 5, 3))}
    channels, order = choose_option("mode", mode, modes)
    blocks = x.reshape(n, *channels, height, width).transpose(0, *order)
    return blocks.reshape(n, -1, height * blocksize, width * blocksize)


def _space_to_depth(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    n, channels, height, width = x.shape
    blocks = x.reshape(n, channels, height // blocksize, blocksize, width // blocksize, blocksize)
    order = choose_option("mode", mode, {"DCR": (3, 5, 1), "CRD": (1, 3, 5)})
    return blocks.transpose(0, *order, 2, 4).reshape(n, -1, height // blocksize, width // blocksize)


def _reverse_sequences(x: Tensor, lengths: Tensor, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    """Reverses the first elements of each sequence, as many as its length."""
    ends, times = require_known(lengths, "the length of a sequence")[:, None], np.arange(x.shape[time_axis])
    if {batch_axis, time_axis} != {0, 1} or len(ends) != x.shape[batch_axis] or ends.min() < 0:
        raise ValueError("it takes a length for each sequence, and the batch and the time on the first two axes")
    key = (np.arange(len(ends))[:, None], np.where(times < ends, ends - 1 - times, times))
    return np.moveaxis(np.moveaxis(x, batch_axis, 0)[key], 0, batch_axis)


def _compress(x: Tensor, condition: Tensor, axis: int | None = None) -> Tensor:
    return np.take(x, np.flatnonzero(require_known(condition, "the choice of elements to keep")), axis)


def _eye_like(context: Context, x: Tensor, k: int = 0, dtype: int = 0) -> Array:
    rows, columns = x.shape
    return np.eye(rows, columns, k).astype(to_dtype(dtype) if dtype else context.input_dtypes[0])


OPS: Ops = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Size": lambda x: np.array(x.size, np.int64),
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": lambda x, axes: np.expand_dims(x, require_integers(axes, "an axis")),
    "Transpose": lambda x, perm=None: np.transpose(x, perm),
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, require_integers(shape, "a shape"))),
    "Tile": _tile,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Slice": _slice,
    "Pad": _pad,
    "Gather": lambda x, indices, axis=0: take(x, indices, axis),
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "Trilu": lambda x, k=None, upper=1: (np.triu if upper else np.tril)(x, *require_integers(k or 0, "a diagonal")),
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
    "ReverseSequence": _reverse_sequences,
    "Compress": _compress,
}
OPS_IN_CONTEXT: Ops = {"Split": _split, "EyeLike": _eye_like}
