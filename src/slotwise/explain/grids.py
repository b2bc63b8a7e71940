"""Draws a layout as SVG: a cell for each slot, in the colour of the element that it holds."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Sequence
from colorsys import hls_to_rgb
from itertools import islice
from typing import NamedTuple

import numpy as np
from markupsafe import Markup
from PIL import Image, ImageColor

from slotwise.base.arrays import Array, Shape
from slotwise.base.formatting import format_count
from slotwise.explain.templates import load_template
from slotwise.fhe.layout import power_of_two
from slotwise.fhe.packing import Packing

_WIDTH = 512
_MOST_CIPHERTEXTS = 4
_MOST_LABELLED = 64  # slots of a period. Of a longer one, only an excerpt has labels.
_COLUMNS, _CELL_HEIGHT = 16, 24  # of the cells with labels
_CAPTION, _GAP = 16, 6
_HUES = 255
# From red to violet, and light enough for black text. The last is for a slot that is not in use.
_PALETTE = [
    *(
        "#{:02x}{:02x}{:02x}".format(*(round(255 * part) for part in hls_to_rgb(0.8 * at / _HUES, 0.68, 0.72)))
        for at in range(_HUES)
    ),
    "#e9ebee",
]


class _Caption(NamedTuple):
    y: int
    text: str


class _Cell(NamedTuple):
    x: int
    y: int
    colour: str
    label: str


class _Map(NamedTuple):
    y: int
    height: int
    png: str


def describe_packing(packing: Packing) -> str:
    index, layout = packing.layout.index(packing.slots), packing.layout
    used = sum(int((held >= 0).sum()) for held in index.values()) if layout.most_copies > 1 else layout.size
    repeats = packing.slots // index.width
    parts = [format_count(len(index), "ciphertext")]
    if (copies := used / math.prod(layout.shape)) > 1:
        parts.append(f"{copies:.3g} copies of each element")
    parts.append(f"{used:,} of {format_count(len(index) * index.width, 'slot')} in use")
    return ", ".join(parts) + (f", repeated {repeats:,} times" if repeats > 1 else "")


def draw_grid(packing: Packing) -> Markup:
    """Draws one period of each of the first ciphertexts."""
    shape, places = packing.layout.shape, packing.layout.index(packing.slots)
    index = np.stack([*islice(places.values(), _MOST_CIPHERTEXTS)])
    colours = np.where(index < 0, _HUES, index.astype(np.int64) * _HUES // math.prod(shape))
    captions, cells, maps, y = list[_Caption](), list[_Cell](), list[_Map](), 0

    def add_caption(text: str) -> None:
        nonlocal y
        captions.append(_Caption(y + _CAPTION - 4, text))
        y += _CAPTION

    def add_labelled_cells(number: int, slots: Sequence[int]) -> None:
        nonlocal y
        for at, slot in enumerate(slots):
            corner = at % _COLUMNS * (_WIDTH // _COLUMNS), y + at // _COLUMNS * _CELL_HEIGHT
            cells.append(
                _Cell(*corner, _PALETTE[colours[number, slot]], _format_label(int(index[number, slot]), shape))
            )
        y += -(-len(slots) // _COLUMNS) * _CELL_HEIGHT + _GAP

    period = index.shape[1]
    for number in range(len(index)):
        if packing.ciphertexts > 1:
            add_caption(f"ciphertext {number}")
        if period <= _MOST_LABELLED:
            add_labelled_cells(number, range(period))
        else:
            columns = min(max(power_of_two(math.isqrt(4 * period)), 32), _WIDTH // 2)
            maps.append(
                _Map(y, period // columns * (_WIDTH // columns), _encode_png(colours[number].reshape(-1, columns)))
            )
            y += maps[-1].height + _GAP
    if more := packing.ciphertexts - len(index):
        add_caption(f"and {format_count(more, 'more ciphertext')}")
    if period > _MOST_LABELLED:
        text, slots = _choose_excerpt(index[0])
        add_caption(("ciphertext 0, " if packing.ciphertexts > 1 else "") + text)
        add_labelled_cells(0, slots)
    sizes = {"width": _WIDTH, "height": y, "cell": (_WIDTH // _COLUMNS, _CELL_HEIGHT)}
    return Markup(
        load_template("grid.svg").render(
            sizes, title=describe_packing(packing), captions=captions, cells=cells, maps=maps
        )
    )


def _choose_excerpt(held: Array) -> tuple[str, Sequence[int]]:
    """Returns two rows of slots, or where those would be nearly empty, the first slots in use."""
    used = np.flatnonzero(held >= 0).tolist()
    start = min(used[0] // _COLUMNS * _COLUMNS, len(held) - 2 * _COLUMNS)
    if len(used) > 4 and used[4] >= start + 2 * _COLUMNS:
        return f"the slots in use: {', '.join(map(str, used[:4]))} and so on", used[:_COLUMNS]
    return f"slots {start} to {start + 2 * _COLUMNS - 1}", range(start, start + 2 * _COLUMNS)


def _format_label(element: int, shape: Shape) -> str:
    """Returns an element's indices if they are sure to fit a cell, or else its row-major number."""
    if element < 0:
        return ""
    axes = [size for size in shape if size > 1] or [1]
    if len(",".join(str(size - 1) for size in axes)) > 5:
        return str(element)
    return ",".join(map(str, np.unravel_index(element, axes)))


def _encode_png(colours: Array) -> str:
    image = Image.fromarray(colours.astype(np.uint8))
    image.putpalette([part for colour in _PALETTE for part in ImageColor.getrgb(colour)])
    image.save(data := io.BytesIO(), "PNG")
    return base64.b64encode(data.getvalue()).decode()
