"""Implements ONNX's Resize in NumPy, by the nearest element or by linear interpolation."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from slotwise.base.arrays import Array
from slotwise.base.limits import require_shape
from slotwise.compiler.frontends.onnx.graph import Ops, Tensor, choose_option, require_integers, require_known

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


def _resize(
    x: Tensor,
    roi: Tensor = None,
    scales: Tensor = None,
    sizes: Tensor = None,
    axes: Sequence[int] = (),
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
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
    rounding = choose_option(
        "mode", mode, {"nearest": choose_option("nearest_mode", nearest_mode, _ROUNDINGS), "linear": None}
    )
    axes = axes or range(x.ndim)
    old = np.take(x.shape, axes).astype(np.float32)
    factors = (require_known(scales, "a scale") if sizes is None else require_known(sizes, "a size") / old).astype(
        np.float32
    )
    new = require_integers(old * factors if sizes is None else sizes, "a size")
    require_shape([x.size // int(old.prod()), *new])
    for axis, factor, count in zip(axes, factors, new, strict=True):
        if factor != 1:
            size = x.shape[axis]
            at = coordinates(np.arange(count, dtype=np.float32), factor, size).clip(0, size - 1)
            x = np.take(x, rounding(at).astype(int), axis) if rounding else _interpolate(x, at, axis)
    return x


def _interpolate(x: Tensor, at: Array, axis: int) -> Tensor:
    below, fraction = np.divmod(at.astype(float), 1)
    neighbours = np.minimum(below.astype(int)[:, None] + [0, 1], x.shape[axis] - 1)
    blend = np.einsum(
        "...ok,ok->...o", np.moveaxis(x, axis, -1)[..., neighbours], np.stack([1 - fraction, fraction], 1)
    )
    return np.moveaxis(blend, -1, axis)


OPS: Ops = {"Resize": _resize}
