"""Implements ONNX's convolutions and poolings in NumPy, in any number of dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

import numpy as np

from slotwise.base.arrays import Array
from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.onnx.graph import Ops, choose_option
from slotwise.errors import UnsupportedError

Sizes = Sequence[int] | None


@dataclass(frozen=True)
class _WindowAxis:
    """How a window moves along one axis."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    rounds_up: bool

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def indices(self) -> Array:
        """The index that each tap of each window reads. It is out of range in the padding."""
        room = self.before + self.size + self.after - self.span
        starts = np.arange(0, room + (self.stride if self.rounds_up else 1), self.stride) - self.before
        if self.rounds_up and starts.size and starts[-1] >= self.size:
            starts = starts[:-1]
        if not starts.size:
            raise ValueError("the window is larger than the input")
        return starts[:, None] + self.dilation * np.arange(self.taps)

    @property
    def left_over(self) -> int:
        """How many elements lie past the last whole window."""
        return (self.before + self.size + self.after - self.span) % self.stride

    def is_inside(self, with_padding: bool = False) -> Array:
        indices = self.indices
        return indices < self.size + self.after if with_padding else (indices >= 0) & (indices < self.size)


def _window_axes(
    x: Tensor,
    kernel_shape: Sequence[int],
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[_WindowAxis]:
    ones = [1] * (rank := x.ndim - 2)
    extra_before = choose_option(
        "auto_pad", auto_pad, {"NOTSET": None, "VALID": None, "SAME_UPPER": 0, "SAME_LOWER": 1}
    )
    if auto_pad != "NOTSET" and any(pads or ()):
        raise UnsupportedError("runtimes disagree on pads beside auto_pad", "Give only one of them.")
    widths = np.reshape(pads or [0] * 2 * rank, (2, rank)).tolist()
    window_axes = []
    for size, taps, stride, dilation, before, after in zip(
        x.shape[2:], kernel_shape, strides or ones, dilations or ones, *widths, strict=True
    ):
        if extra_before is not None:
            total = max(0, (size - 1) // stride * stride + (taps - 1) * dilation + 1 - size)
            before, after = (total + extra_before) // 2, (total + 1 - extra_before) // 2
        window_axes.append(_WindowAxis(size, taps, stride, dilation, before, after, bool(ceil_mode)))
    return window_axes


def _filter_axes(x: Tensor, weights: Tensor, kernel_shape: Sizes, **options: Any) -> list[_WindowAxis]:
    if kernel_shape and tuple(kernel_shape) != weights.shape[2:]:
        raise ValueError(f"the weights do not have the kernel_shape {kernel_shape}")
    window_axes = _window_axes(x, weights.shape[2:], **options)
    _require_runtimes_agree(window_axes, {"SAME_UPPER": 2, "SAME_LOWER": 3}.get(options.get("auto_pad", "")))
    return window_axes


def _pooling_axes(x: Tensor, **options: Any) -> list[_WindowAxis]:
    window_axes = _window_axes(x, **options)
    most_left_over = {"SAME_UPPER": 1, "SAME_LOWER": 2, "VALID": 0 if options.get("ceil_mode") else None}
    _require_runtimes_agree(window_axes, most_left_over.get(options.get("auto_pad", "")))
    return window_axes


def _require_runtimes_agree(window_axes: Sequence[_WindowAxis], most_left_over: int | None) -> None:
    """Raises if `auto_pad` leaves so many elements over that onnxruntime moves the windows, or adds one."""
    if most_left_over is not None and any(window.left_over > most_left_over for window in window_axes):
        raise UnsupportedError(
            "runtimes disagree on where auto_pad puts these windows", "Give pads in place of auto_pad."
        )


def _require_no_empty_window(inside: Array) -> Array:
    """Returns which taps of each window count, if each has one that does."""
    if not inside.any(axis=1).all():
        raise UnsupportedError("a window of this pooling holds nothing but padding", "Use less padding.")
    return inside


def _gather_windows(x: Tensor, indices: Sequence[Array]) -> Tensor:
    """Gathers the windows, with the axes batch, channel, positions and taps. An index out of range reads a zero."""
    rank, key = len(indices), []
    for axis, (index, size) in enumerate(zip(indices, x.shape[2:], strict=True)):
        others = [other for other in range(2 * rank) if other % rank != axis]
        key.append(np.expand_dims(np.where((index >= 0) & (index < size), index, size), others))
    padded: Tensor = np.pad(x, [(0, 0)] * 2 + [(0, 1)] * rank)
    return padded[(..., *key)]


def _apply_filters(x: Tensor, indices: Sequence[Array], weights: Tensor, bias: Tensor) -> Tensor:
    """Sums each window times each filter, and adds the bias. The weights' axes are group, filter, channel and taps."""
    groups, _, channels = weights.shape[:3]
    if x.shape[1] != groups * channels:
        raise ValueError(f"the weights are for {groups * channels} channels")
    windows, rank = _gather_windows(x, indices), len(indices)
    at, taps = ascii_uppercase[:rank], ascii_uppercase[rank : 2 * rank]
    if groups == 1:
        y = np.einsum(f"nc{at}{taps},fc{taps}->nf{at}", windows, weights[0], optimize=True)
    else:
        grouped = windows.reshape(len(x), groups, -1, *windows.shape[2:])
        y = np.einsum(f"ngc{at}{taps},gfc{taps}->ngf{at}", grouped, weights)
        y = y.reshape(len(x), -1, *y.shape[3:])
    return y if bias is None else y + bias.reshape(y.shape[1], *[1] * rank)


def _convolution(
    x: Tensor, weights: Tensor, bias: Tensor = None, group: int = 1, kernel_shape: Sizes = None, **options: Any
) -> Tensor:
    indices = [window.indices for window in _filter_axes(x, weights, kernel_shape, **options)]
    return _apply_filters(x, indices, weights.reshape(group, -1, *weights.shape[1:]), bias)


def _transposed_convolution(
    x: Tensor,
    weights: Tensor,
    bias: Tensor = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    output_padding: Sizes = None,
    output_shape: Sizes = None,
    auto_pad: str = "NOTSET",
    **options: Any,
) -> Tensor:
    if output_shape or auto_pad not in ("NOTSET", "VALID"):
        raise UnsupportedError("output_shape and auto_pad are not supported here", "Give pads and output_padding.")
    window_axes, indices = _filter_axes(x, weights, kernel_shape, auto_pad=auto_pad, **options), []
    for window, extra in zip(window_axes, output_padding or [0] * len(window_axes), strict=True):
        outputs = np.arange(window.before, (window.size - 1) * window.stride + window.span + extra - window.after)
        read, between = np.divmod(outputs[:, None] - window.dilation * np.arange(window.taps), window.stride)
        indices.append(np.where(between, -1, read))
    return _apply_filters(x, indices, weights.reshape(group, -1, *weights.shape[1:]).swapaxes(1, 2), bias)


def _average_pool(x: Tensor, count_include_pad: int = 0, **options: Any) -> Tensor:
    window_axes = _pooling_axes(x, **options)
    counts = np.ones(())
    for window in window_axes:
        counts = np.multiply.outer(
            counts, _require_no_empty_window(window.is_inside(bool(count_include_pad))).sum(axis=1)
        )
    return (
        _gather_windows(x, [window.indices for window in window_axes]).sum(axis=tuple(range(-len(window_axes), 0)))
        / counts
    )


def _lp_pool(x: Tensor, p: int = 2, **options: Any) -> Tensor:
    windows = _gather_windows(_absolute_power(x, p), [window.indices for window in _pooling_axes(x, **options)])
    return windows.sum(axis=tuple(range(x.ndim, windows.ndim))) ** (1 / p)


def _global_lp_pool(x: Tensor, p: int = 2) -> Tensor:
    return _absolute_power(x, p).sum(axis=tuple(range(2, x.ndim)), keepdims=True) ** (1 / p)


def _absolute_power(x: Tensor, p: int) -> Tensor:
    return (abs(x) if p % 2 else x) ** p


def _max_pool(x: Tensor, storage_order: int = 0, **options: Any) -> Tensor:
    """Pools one axis at a time, which takes fewer comparisons. A tap in the padding repeats one that is not."""
    for axis, window in enumerate(_pooling_axes(x, **options), 2):
        indices, inside = window.indices, _require_no_empty_window(window.is_inside())
        first = np.take_along_axis(indices, inside.argmax(axis=1, keepdims=True), 1)
        x = np.take(x, np.where(inside, indices, first), axis).max(axis=axis + 1)
    return x


OPS: Ops = {
    "Conv": _convolution,
    "ConvTranspose": _transposed_convolution,
    "AveragePool": _average_pool,
    "MaxPool": _max_pool,
    "LpPool": _lp_pool,
    "GlobalLpPool": _global_lp_pool,
    "GlobalAveragePool": lambda x: x.mean(axis=tuple(range(2, x.ndim)), keepdims=True),
    "GlobalMaxPool": lambda x: x.max(axis=tuple(range(2, x.ndim)), keepdims=True),
}
