"""Implements ONNX's Resize in NumPy, by the nearest element or by linear interpolation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from slotwise.base.arrays import Array
from slotwise.base.limits import require_shape
from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.onnx.graph import Context, Ops, choose_option, require_integers, require_known
from slotwise.errors import UnsupportedError

# Where the outputs lie among the inputs, from their numbers, the scale and the number of inputs.
_COORDINATES: dict[str, Callable[[Array, float, int], Array]] = {
    "half_pixel": lambda at, scale, size: (at + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda at, scale, size: (at + 0.5) / scale - 0.5 if len(at) > 1 else at,
    "align_corners": lambda at, scale, size: at * (size - 1) / max(len(at) - 1, 1),
    "asymmetric": lambda at, scale, size: at / scale,
}
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _resize_in_opset(context: Context, x: Tensor, *inputs: Tensor, **attributes: Any) -> Tensor:
    """Resizes. Opset 10 takes only scales, aligns the first elements, and rounds up on an axis that shrinks."""
    if context.node.opset >= 11:
        return _resize(x, *inputs, **attributes)
    return _resize(x, scales=inputs[0], nearest_mode=None, coordinate_transformation_mode="asymmetric", **attributes)


def _resize(
    x: Tensor,
    roi: Tensor = None,
    scales: Tensor = None,
    sizes: Tensor = None,
    axes: Sequence[int] = (),
    mode: str = "nearest",
    nearest_mode: str | None = "round_prefer_floor",
    coordinate_transformation_mode: str = "half_pixel",
    keep_aspect_ratio_policy: str = "stretch",
    antialias: int = 0,
    cubic_coeff_a: float = 0.0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
) -> Tensor:
    """Resizes one axis at a time.

    Coordinates are in single precision, as in the runtimes, since that decides which element is the nearest.
    """
    choose_option("antialias", antialias, {0: None})
    choose_option("keep_aspect_ratio_policy", keep_aspect_ratio_policy, {"stretch": None})
    coordinates = choose_option("coordinate_transformation_mode", coordinate_transformation_mode, _COORDINATES)
    is_nearest = choose_option("mode", mode, {"nearest": True, "linear": False})
    axes, sizes = axes or range(x.ndim), sizes if sizes is not None and sizes.size else None
    old = np.take(x.shape, axes).astype(np.float32)
    factors = (require_known(scales, "a scale") if sizes is None else require_known(sizes, "a size") / old).astype(
        np.float32
    )
    new = require_integers(old * factors if sizes is None else sizes, "a size")
    require_shape([x.size // int(old.prod()), *new])
    keeps_shape = new == tuple(old)
    for axis, factor, count in zip(axes, factors, new, strict=True):
        if factor == 1:
            continue
        size = x.shape[axis]
        at = coordinates(np.arange(count, dtype=np.float32), factor, size).clip(0, size - 1)
        if is_nearest:
            at = choose_option("nearest_mode", nearest_mode or ("ceil" if factor < 1 else "floor"), _ROUNDINGS)(at)
        if keeps_shape and (at != np.arange(size)).any():
            raise UnsupportedError("runtimes disagree on scales that change no size", "Leave out this Resize.")
        x = _interpolate(x, at, axis) if (at % 1).any() else np.take(x, at.astype(int), axis)
    return x


def _interpolate(x: Tensor, at: Array, axis: int) -> Tensor:
    if x.dtype.kind != "f":
        raise UnsupportedError(
            "runtimes disagree on how a linear Resize rounds integers", "Cast them to float before the Resize."
        )
    below, fraction = np.divmod(at.astype(float), 1)
    neighbours = np.minimum(below.astype(int)[:, None] + [0, 1], x.shape[axis] - 1)
    blend = np.einsum(
        "...ok,ok->...o", np.moveaxis(x, axis, -1)[..., neighbours], np.stack([1 - fraction, fraction], 1)
    )
    return np.moveaxis(blend, -1, axis)


OPS_IN_CONTEXT: Ops = {"Resize": _resize_in_opset}
