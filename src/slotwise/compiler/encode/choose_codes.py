"""Gives each test the codes of its arguments. They follow from dtypes and bounds, and from the kinds of tests alone."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple, cast

import numpy as np
from xdsl.ir import Operation, SSAValue

from slotwise.compiler.encode.comparisons import PairTest, Test, ThresholdTest
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.fhe.codes import Code, FloatBits, to_keys
from slotwise.specs import Spec

_TERMS_PER_ELEMENT = 4  # of a selection, that take as long to compile as one element does
_INT64 = np.iinfo(np.int64)


class Radix(NamedTuple):
    """Limits on the base of a code."""

    largest: int  # if it has several digits
    largest_single: int  # if it has one


class Coding(NamedTuple):
    """The code that one test reads, and how it reads it."""

    code: Code
    highest: int = 0  # the key, of those that it must hold
    spreads: bool = False  # whether the client makes the broadcasts of a pair


def choose_codes(
    tests: Mapping[Operation, Test], specs: Mapping[SSAValue, Spec], radix: Radix, spreads: bool
) -> dict[Operation, Coding]:
    """Returns the code for each test, given the spec of each argument.

    Against constants it has the fewest digits that keep to the radix: more planes to send, for fewer rounds.
    """
    ordered = {test.trail.root for test in tests.values() if isinstance(test, ThresholdTest) and not test.is_equality}

    def choose(test: Test) -> Coding:
        if isinstance(test, ThresholdTest):
            return _code_for_thresholds(specs[test.trail.root], radix, test.trail.root in ordered)
        return _code_for_pair(test, specs, spreads) if isinstance(test, PairTest) else Coding(test.code)

    return {op: choose(test) for op, test in tests.items()}


def _code_for_thresholds(spec: Spec, radix: Radix, is_ordered: bool) -> Coding:
    lowest, highest = _find_end_keys(spec, float_bits := _count_float_bits(spec))
    count, digits = highest - lowest + 1, 1
    while (radix.largest_single if digits == 1 else radix.largest**digits) < count:
        digits *= 2
    base = next(base for base in range(2, max(radix) + 1) if base**digits >= count)
    return Coding(
        Code("thermometer" if is_ordered or base == 2 else "one-hot", base, digits, lowest, float_bits), highest
    )


def _code_for_pair(test: PairTest, specs: Mapping[SSAValue, Spec], spreads: bool) -> Coding:
    """Returns one binary code for both sides. A public side is clipped to a key just beyond the secret's."""
    sides = [specs[each.root] for each in (test.first, test.second) if each.root in specs and specs[each.root].secret]
    widths = [_count_float_bits(spec) or 64 for spec in sides] + [64] * (len(sides) == 1)
    float_bits = cast(FloatBits, max(widths) * test.first.is_float)
    keys = [key for spec in sides for key in _find_end_keys(spec, float_bits)]
    lowest, highest = max(min(keys) - (len(sides) == 1), _INT64.min), min(max(keys) + (len(sides) == 1), _INT64.max)
    bits = max((highest - lowest).bit_length(), 1)
    # The digits are one block or three, and a block is a power of two.
    digits = min(count for shift in range(7) for count in (1 << shift, 3 << shift) if count >= bits)
    spreads = spreads and any(side.is_broadcast_to(test.shape) for side in (test.first, test.second))
    return Coding(Code("thermometer", 2, digits, lowest, float_bits), highest, spreads)


def count_bits(tests: Mapping[Operation, Test], codings: Mapping[Operation, Coding]) -> int:
    """Returns about the elements of the codes and of the tensors computed from them, which compiling goes through."""
    sent, computed = {}, 0
    for op, test in tests.items():
        code, size = codings[op].code, math.prod(shape_of(op.results[0].type))
        index = test.first.index if isinstance(test, PairTest) else test.trail.index
        sent[code, index.shape] = code.planes * code.digits * index.size
        computed += code.digits * size * max(code.planes // _TERMS_PER_ELEMENT * (code.digits > 1), 1)
    return sum(sent.values()) + computed


def _count_float_bits(spec: Spec) -> FloatBits:
    return cast(FloatBits, 8 * spec.dtype.itemsize * (spec.dtype.kind == "f"))


def _find_end_keys(spec: Spec, float_bits: FloatBits) -> list[int]:
    """Returns the keys of the least and the greatest element that the argument takes."""
    lows, highs = spec.accepted_range()
    keys: list[int] = to_keys([lows.min(), highs.max()], float_bits).tolist()
    return keys
