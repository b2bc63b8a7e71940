"""Writes the circuits that compare coded arguments.

Each digit first gives two bits: whether it is *greater* than the other side's, and whether it is *equal*. Neighbours
then merge, in log2(digits) rounds of `greater_high + equal_high * greater_low` and `equal_high * equal_low`.

Against constants, a digit's bits are selected from its planes by weights. Those are opaque, so the layouts and the keys
are the same for every threshold. Against another variable, both sides are in binary.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import IntegerAttr, i1, i64
from xdsl.ir import SSAValue

from slotwise.base.arrays import Array, element_numbers
from slotwise.compiler.encode.casts import emit_cast
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.dialects.nonlinear import OpaqueOp, OrderKeyOp
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.fhe.codes import Code


class Order(NamedTuple):
    """Two bits for each element: whether one side is greater than the other, and whether they are equal."""

    greater: SSAValue
    equal: SSAValue


class Selection(NamedTuple):
    """Tests on keys, each of which gives `base + sign * (key > point)`, or the same with `==`."""

    points: Array
    signs: Array
    bases: Array
    is_equality: bool

    @staticmethod
    def stack(parts: Sequence[Selection]) -> Selection:
        """Joins selections of one kind and shape along a new first axis."""
        points, signs, bases = (np.stack(each) for each in zip(*(part[:3] for part in parts), strict=True))
        return Selection(points, signs, bases, parts[0].is_equality)


def emit_threshold_tests(
    builder: TensorBuilder, coded: SSAValue, code: Code, index: Array, tests: Selection
) -> SSAValue:
    """Returns the bits of the tests on these elements of a coded argument, in the shape that both broadcast to."""
    index = index[None]
    shape = np.broadcast_shapes(index.shape, tests.points.shape)
    # The argument's own axes come last, so that its code needs only to repeat.
    axes = sorted((axis for axis, size in enumerate(shape) if size > 1), key=lambda axis: index.shape[axis] > 1)
    side, digit, plane = range(len(shape), len(shape) + 3)

    def list_axes(array: Array) -> list[int]:
        return [axis for axis, size in enumerate(array.shape[-len(shape) :]) if size > 1]

    def spread(array: Array, leading: int) -> SSAValue:
        """Returns a constant with some leading axes and those of the tests, as a value with the result's axes."""
        value = _emit_opaque(builder, array)
        numbers = np.broadcast_to(element_numbers(array.shape), array.shape[:leading] + shape)
        others = (axis for axis in range(len(shape)) if axis not in axes)
        ordered = numbers.transpose(*range(leading), *(leading + axis for axis in (*axes, *others)))
        return builder.gather([value], ordered.reshape(ordered.shape[: leading + len(axes)]))

    weights, constants = _weigh_planes(code, tests)
    planes = builder.gather(
        [coded], element_numbers(shape_of(coded.type)).reshape(code.planes, code.digits, -1)[..., index.squeeze()]
    )
    factor = _emit_opaque(builder, weights.reshape(weights.shape[:3] + tests.points.squeeze().shape))
    labels = [[plane, digit, *list_axes(index)], [side, plane, digit, *list_axes(tests.points)]]
    selected = builder.contract([planes, factor], labels, [side, digit, *axes])
    equal = take(builder, selected, -1)
    equal = builder.arithmetic("add", equal, spread(constants, 1)) if code.kind == "thermometer" else equal
    order = merge_digits(builder, Order(take(builder, selected, 0), equal))
    bits = builder.arithmetic("add", order.equal if tests.is_equality else order.greater, spread(tests.bases, 0))
    numbers = element_numbers(shape_of(bits.type)).transpose(np.argsort(axes))
    return builder.gather([bits], numbers.reshape(shape))


def read_all_planes(
    builder: TensorBuilder, coded: SSAValue, code: Code, index: Array, tests: Selection
) -> SSAValue | None:
    """Returns what `emit_threshold_tests` does, if the tests are the planes themselves: one for each value in turn."""
    points = tests.points
    is_each_value = code.digits == 1 and points.ravel().tolist() == [*range(code.lowest, code.lowest + code.planes)]
    if (
        not is_each_value
        or tests.is_equality != (code.kind == "one-hot")
        or tests.bases.any()
        or (tests.signs != 1).any()
    ):
        return None
    return read_planes(builder, coded, points - code.lowest, index[None])


def read_planes(builder: TensorBuilder, coded: SSAValue, planes: Array, index: Array) -> SSAValue:
    """Returns these planes of these elements, from a code of one digit."""
    numbers = element_numbers(shape := shape_of(coded.type))
    return builder.gather([coded], np.asarray(numbers.reshape(shape[0], -1)[planes, index]))


def _weigh_planes(code: Code, tests: Selection) -> tuple[Array, Array]:
    """Returns the weights as `[side, plane, digit, ...]`, and what `equal` then lacks, as `[digit, ...]`.

    The sides are `greater` and `equal`, where those are needed. A result is linear in all the digits of `greater`, and
    in any one of `equal`, so the signs go there.
    """
    digits = code.split_digits(tests.points)
    planes = np.arange(code.planes).reshape(-1, *[1] * digits.ndim)
    here, signs = (planes == digits).astype(np.int8), np.ones(digits.shape, np.int8)
    signs[0] = tests.signs if tests.is_equality else 1
    equal = signs * (here if code.kind == "one-hot" else (planes == digits - 1) - here)
    sides = [equal] if tests.is_equality else [here * tests.signs.astype(np.int8), equal][: code.digits]
    return np.array(sides), signs * (digits == 0)


def emit_pair_order(builder: TensorBuilder, a: SSAValue, b: SSAValue, is_real: bool) -> Order:
    """Returns the order of two tensors in binary, each as `[digit, ...]`."""
    one = builder.constant(np.ones(()), i64)
    surplus = builder.arithmetic("sub", builder.arithmetic("add", a, b), one)
    if is_real:  # one more product, in forms whose intervals stay within 1, as the noise model needs
        greater = builder.arithmetic("mul", a, builder.arithmetic("sub", one, b))
        return merge_digits(builder, Order(greater, builder.arithmetic("mul", surplus, surplus)))
    both = builder.arithmetic("mul", a, b)
    equal = builder.arithmetic("sub", builder.arithmetic("add", both, both), surplus)
    return merge_digits(builder, Order(builder.arithmetic("sub", a, both), equal))


def emit_public_digits(builder: TensorBuilder, value: SSAValue, code: Code, highest: int) -> SSAValue:
    """Returns a public value in binary, as `[digit, ...]`. It is clipped to the code's keys, up to `highest`."""
    if code.float_bits:
        keys = builder.elementwise(OrderKeyOp.name, [value], i64, {"bits": IntegerAttr(code.float_bits, i64)})
    else:
        keys = emit_cast(builder, value, i64)
    lowest, most = (builder.constant(np.asarray(end), i64) for end in (code.lowest, highest))
    clipped = builder.arithmetic("min", builder.arithmetic("max", keys, lowest), most)
    shifts = builder.constant(code.significance.reshape(-1, *[1] * len(shape_of(value.type))), i64)
    shifted = builder.elementwise("arith.shrui", [builder.arithmetic("sub", clipped, lowest), shifts])
    return builder.elementwise("arith.extui", [builder.elementwise("arith.trunci", [shifted], i1)], i64)


def merge_digits(builder: TensorBuilder, order: Order) -> Order:
    """Merges the digits along the first axis, which are in the order of `Code.significance`."""

    def select(places: Array | int) -> Order:
        return Order(*(take(builder, each, places) for each in order))

    def merge(low: Order, high: Order) -> Order:
        carried = builder.arithmetic("mul", high.equal, low.greater)
        return Order(builder.arithmetic("add", high.greater, carried), builder.arithmetic("mul", high.equal, low.equal))

    def merge_all(parts: Sequence[Order]) -> Order:
        half = len(parts) // 2
        return merge(merge_all(parts[:half]), merge_all(parts[half:])) if half else parts[0]

    count = shape_of(order.equal.type)[0]
    blocks = count // (count & -count)
    while count > blocks:
        halves = np.arange(count).reshape(blocks, 2, -1)
        order, count = merge(select(halves[:, 0].ravel()), select(halves[:, 1].ravel())), count // 2
    return merge_all([select(block) for block in range(blocks)])


def take(builder: TensorBuilder, value: SSAValue, places: Array | int) -> SSAValue:
    """Appends `value[places]`."""
    return builder.gather([value], np.asarray(element_numbers(shape_of(value.type))[places]))


def _emit_opaque(builder: TensorBuilder, values: Array) -> SSAValue:
    return builder.elementwise(OpaqueOp.name, [builder.constant(values, i64)])
