"""`argmax` and `argmin`, as a tournament in which each round compares all pairs within its groups."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from xdsl.dialects.builtin import i1

from slotwise.dialects.nonlinear import BeatsOp
from slotwise.frontends.numpy.composite import DType, composes
from slotwise.frontends.numpy.rules.reductions import axes_of, rows_of
from slotwise.frontends.numpy.traced import Traced

# A comparison is deep, so rounds are few. Their pairs cost only slots.
_MOST_PAIRS = 1 << 16
_LEAST_GROUP = 16


def _beats(a: Traced, b: Traced) -> Any:
    return a.from_bits(a.tape.elementwise(BeatsOp.name, [a.value, b.value], i1)) if a.dtype.kind == "f" else a > b


def _winners(groups: Any, largest: bool) -> Any:
    """One-hot along the last axis. An element must beat all before it, and none after it may beat it."""
    count = groups.shape[-1]
    first, second = np.triu_indices(count, 1)
    earlier, later = groups[..., first], groups[..., second]
    upsets = _beats(later, earlier) if largest else _beats(earlier, later)
    pair = np.zeros((count, count), int)
    pair[first, second] = pair[second, first] = np.arange(len(first))
    others = ~np.eye(count, dtype=bool)
    pairs, is_earlier = (each[others].reshape(count, -1) for each in (pair, ~np.tri(count, dtype=bool)))
    return (upsets[..., pairs] ^ is_earlier).all(-1)


def _position(largest: bool, dtype: DType, a: Traced, axis: Any = None) -> Any:
    values: Any = rows_of(a, axes_of(a, axis))
    places: Any = a.lift(np.broadcast_to(np.arange(values.shape[-1]), values.shape))
    while (count := values.shape[-1]) > 1:
        rounds = math.ceil(math.log(count, max(_LEAST_GROUP, _MOST_PAIRS // values.size)) - 1e-9)
        size = math.ceil(count ** (1 / rounds) - 1e-9)
        # The last group is filled with copies of the last element, which wins its ties with them.
        members = np.minimum(np.arange(-(-count // size) * size), count - 1).reshape(-1, size)
        values, places = values[..., members], places[..., members]
        winners = _winners(values, largest)
        places = (winners * places).sum(-1)
        # For integers, an extreme keeps the proven range, which a sum would widen.
        values = (winners * values).sum(-1) if a.dtype.kind == "f" else (np.max if largest else np.min)(values, -1)
    return places


composes(np.argmax, np.nanargmax)(partial(_position, True))
composes(np.argmin, np.nanargmin)(partial(_position, False))
