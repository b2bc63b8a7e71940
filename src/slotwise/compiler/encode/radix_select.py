"""Finds a few positions of a sort of many integers of a wide range, as two digits.

Counting how many elements exceed each value of the first digit gives the result's, as counting gives a whole value of a
small range. The *candidates* are the elements that share it. Counting among those, on top of all that lie beyond them,
gives the second. That is twice the root of the range in comparisons for each element, where ranks take n.
"""

from __future__ import annotations

import math

import numpy as np
from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.ir import SSAValue

from slotwise.base.arrays import Array, element_numbers
from slotwise.compiler.encode.sort_builder import SortBuilder
from slotwise.compiler.ir.dialects.nonlinear import DigitOp
from slotwise.compiler.ir.dialects.values import shape_of


def choose_base(low: float, high: float) -> int:
    """Returns the least base in which two digits hold the range."""
    return math.isqrt(int(high - low)) + 1


def select_by_digits(builder: SortBuilder, value: SSAValue, positions: Array) -> SSAValue:
    """Emits the elements at these positions along the last axis."""
    (low, high), count = builder.bounds(value), shape_of(value.type)[-1]
    base = choose_base(low, high)
    *rows, step, element = range(len(shape_of(value.type)) + 1)
    by_step, by_element, of_planes = [*rows, step], [*rows, element], [*rows, step, element]

    def read_planes(unit: int) -> SSAValue:
        numbers = {"lowest": int(low), "unit": unit, "base": base}
        properties = {name: IntegerAttr(number, i64) for name, number in numbers.items()}
        digit = builder.elementwise(DigitOp.name, [value], i64, properties)
        return builder.test("gt", builder.spread(digit, -2, base - 1), builder.integers(np.arange(base - 1)[:, None]))

    def select(position: int) -> SSAValue:
        upper = builder.test("gt", above, enough := builder.integers(count - 1 - position))
        is_zero, is_step, is_next = _list_indicators(builder, upper)
        matches = builder.contract(
            [builder.arithmetic("sub", is_next, is_step), first], [by_step, of_planes], by_element
        )
        candidates = builder.assume(builder.arithmetic("add", matches, is_zero), 0, 1)
        among = builder.contract([candidates, second], [by_element, of_planes], by_step)
        beyond = builder.spread(builder.contract([is_step, above], [by_step, by_step], rows), -1, 1)
        lower = builder.test("gt", builder.assume(builder.arithmetic("add", among, beyond), 0, count), enough)
        return builder.sum(builder.arithmetic("add", builder.scale(upper, base), lower), -1)

    first, second = read_planes(base), read_planes(1)
    above = builder.sum(first, -1)
    # One position at a time, since a matrix times a vector finds far better layouts than two matrices do.
    found = [*map(select, positions.tolist())]
    joined = builder.gather(found, np.moveaxis(element_numbers((len(found), *shape_of(found[0].type))), 0, -1))
    return builder.assume(builder.arithmetic("add", joined, builder.integers(low)), low, high)


def _list_indicators(builder: SortBuilder, exceeds: SSAValue) -> tuple[SSAValue, SSAValue, SSAValue]:
    """Takes a digit in a thermometer code. Returns whether it is 0, and for each step v whether it is v, and v + 1."""
    numbers = element_numbers(shape_of(exceeds.type))
    padded = np.pad(numbers, [(0, 0)] * (numbers.ndim - 1) + [(1, 1)], constant_values=-1)
    earlier, later, first = (
        builder.gather([exceeds], each) for each in (padded[..., :-2], padded[..., 2:], numbers[..., :1])
    )
    earlier = builder.arithmetic("add", earlier, builder.integers(np.arange(numbers.shape[-1]) == 0))
    pairs = (builder.integers(1), first), (earlier, exceeds), (exceeds, later)
    is_zero, is_step, is_next = (builder.arithmetic("sub", *pair) for pair in pairs)
    return is_zero, is_step, is_next
