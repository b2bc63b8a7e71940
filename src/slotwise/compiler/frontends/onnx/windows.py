"""ONNX's convolutions and poolings, in any number of dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

import numpy as np

from slotwise.base.arrays import Array
from slotwise.compiler.frontends.onnx.graph import Ops, Tensor, option
from slotwise.errors import UnsupportedError

Sizes = Sequence[int] | None


@dataclass(frozen=True)
class _Slide:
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
    def places(self) -> Array:
        """The index that each tap of each window reads. It is out of range in the padding."""
        room = self.before + self.size + self.after - self.span
        starts = np.arange(0, room + (self.stride if self.rounds_up else 1), self.stride) - self.before
        if self.rounds_up and starts.size and starts[-1] >= self.size:
            starts = starts[:-1]
        if not starts.size:
            raise ValueError("the window is larger than the input")
        return starts[:, None] + self.dilation * np.arange(self.taps)

    def inside(self, with_padding: bool = False) -> Array:
        places = self.places
        return places < self.size + self.after if with_padding else (places >= 0) & (places < self.size)


def _slides(
    x: Tensor,
    kernel_shape: Sequence[int],
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[_Slide]:
    ones = [1] * (rank := x.ndim - 2)
    extra_before = option("auto_pad", auto_pad, {"NOTSET": None, "VALID": None, "SAME_UPPER": 0, "SAME_LOWER": 1})
    widths = np.reshape(pads or [0] * 2 * rank, (2, rank)).tolist()
    slides = []
    for size, taps, stride, dilation, before, after in zip(
        x.shape[2:], kernel_shape, strides or ones, dilations or ones, *widths, strict=True
    ):
        if extra_before is not None:
            total = max(0, (size - 1) // stride * stride + (taps - 1) * dilation + 1 - size)
            before, after = (total + extra_before) // 2, (total + 1 - extra_before) // 2
        slides.append(_Slide(size, taps, stride, dilation, before, after, bool(ceil_mode)))
    return slides


def _windows(x: Tensor, places: Sequence[Array]) -> Tensor:
    """A gather with the axes batch, channel, positions and taps. A place that is out of range reads a zero."""
    rank, key = len(places), []
    for axis, (own, size) in enumerate(zip(places, x.shape[2:], strict=True)):
        others = [other for other in range(2 * rank) if other % rank != axis]
        key.append(np.expand_dims(np.where((own >= 0) & (own < size), own, size), others))
    padded: Tensor = np.pad(x, [(0, 0)] * 2 + [(0, 1)] * rank)
    return padded[(..., *key)]


def per_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (x.ndim - 2))


def _filtered(x: Tensor, places: Sequence[Array], weights: Tensor, bias: Tensor) -> Tensor:
    """The weights' axes are group, filter, channel and taps."""
    groups, _, channels = weights.shape[:3]
    if x.shape[1] != groups * channels:
        raise ValueError(f"the weights are for {groups * channels} channels")
    windows, rank = _windows(x, places), len(places)
    at, taps = ascii_uppercase[:rank], ascii_uppercase[rank : 2 * rank]
    if groups == 1:
        y = np.einsum(f"nc{at}{taps},fc{taps}->nf{at}", windows, weights[0], optimize=True)
    else:
        grouped = windows.reshape(len(x), groups, -1, *windows.shape[2:])
        y = np.einsum(f"ngc{at}{taps},gfc{taps}->ngf{at}", grouped, weights)
        y = y.reshape(len(x), -1, *y.shape[3:])
    return y if bias is None else y + per_channel(bias, y)


def _convolution(
    x: Tensor, weights: Tensor, bias: Tensor = None, group: int = 1, kernel_shape: Sizes = None, **options: Any
) -> Tensor:
    places = [slide.places for slide in _slides(x, weights.shape[2:], **options)]
    return _filtered(x, places, weights.reshape(group, -1, *weights.shape[1:]), bias)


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
    slides, places = _slides(x, weights.shape[2:], **options), []
    for slide, extra in zip(slides, output_padding or [0] * len(slides), strict=True):
        outputs = np.arange(slide.before, (slide.size - 1) * slide.stride + slide.span + extra - slide.after)
        read, between = np.divmod(outputs[:, None] - slide.dilation * np.arange(slide.taps), slide.stride)
        places.append(np.where(between, -1, read))
    return _filtered(x, places, weights.reshape(group, -1, *weights.shape[1:]).swapaxes(1, 2), bias)


def _average_pool(x: Tensor, count_include_pad: int = 0, **options: Any) -> Tensor:
    slides = _slides(x, **options)
    counts = np.ones(())
    for slide in slides:
        counts = np.multiply.outer(counts, slide.inside(bool(count_include_pad)).sum(axis=1))
    return _windows(x, [slide.places for slide in slides]).sum(axis=tuple(range(-len(slides), 0))) / counts


def _max_pool(x: Tensor, storage_order: int = 0, **options: Any) -> Tensor:
    """One axis at a time, which takes fewer comparisons. A tap in the padding repeats one that is not."""
    for axis, slide in enumerate(_slides(x, **options), 2):
        places, inside = slide.places, slide.inside()
        first = np.take_along_axis(places, inside.argmax(axis=1, keepdims=True), 1)
        x = np.take(x, np.where(inside, places, first), axis).max(axis=axis + 1)
    return x


OPS: Ops = {
    "Conv": _convolution,
    "ConvTranspose": _transposed_convolution,
    "AveragePool": _average_pool,
    "MaxPool": _max_pool,
    "GlobalAveragePool": lambda x: x.mean(axis=tuple(range(2, x.ndim)), keepdims=True),
    "GlobalMaxPool": lambda x: x.max(axis=tuple(range(2, x.ndim)), keepdims=True),
}
