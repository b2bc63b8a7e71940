"""Groups the elements of each secret value into *units*: those that the same weights compute.

A unit is a neuron of a dense layer, or a channel of a convolution, in every row of a batch. Its elements have much the
same distribution, and a factor for each unit can go into the weights.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from functools import reduce

import numpy as np
from xdsl.ir import Operation, SSAValue

from slotwise.base.arrays import Array, Shape, compact, element_numbers, take
from slotwise.compiler.analysis.linear_ops import takes_level
from slotwise.compiler.ir.building.folding import constant_of
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import shape_of


def number_units(ops: Iterable[Operation], secrets: Collection[SSAValue], has_rows: bool) -> dict[SSAValue, Array]:
    """Returns the unit of each element, counted from 0. Those of an argument are its columns."""
    units: dict[SSAValue, Array] = {}
    for op in (op for op in ops if op.results and op.results[0] in secrets):
        for value in (each for each in op.operands if each in secrets and each not in units):
            shape = shape_of(value.type)
            units[value] = np.broadcast_to(element_numbers(shape[has_rows:][-1:]), shape)
        units[op.results[0]] = np.broadcast_to(_number_result(op, units, secrets), shape_of(op.results[0].type))
    return units


def _number_result(op: Operation, units: Mapping[SSAValue, Array], secrets: Collection[SSAValue]) -> Array:
    if isinstance(op, GatherOp):
        if len(op.sources) == 1:
            return _renumber(take(units[op.sources[0]].ravel(), op.index, -1))
        parts = [(units[each] if each in units else np.zeros(shape_of(each.type), int)).ravel() for each in op.sources]
        numbers = np.concatenate([part * len(parts) + at for at, part in enumerate(parts)])
        return _renumber(take(numbers, op.index, -1))
    if isinstance(op, ContractOp):
        kept, pairs = len(shape_of(op.result.type)), [*zip(op.factors, op.labels, strict=True)]
        weights = [labels for value, labels in pairs if value not in secrets]
        if weights and takes_level(op, secrets) and min(weights[0], default=kept) < kept:
            return element_numbers(_keep_axes(op, weights[0]))
        return reduce(
            _combine, (_take_first_terms(op, units[value], labels) for value, labels in pairs if value in units)
        )
    constants = (compact(each) for each in map(constant_of, op.operands) if each is not None)
    return reduce(
        _combine, [*(compact(units[each]) for each in op.operands if each in units), *map(_renumber, constants)]
    )


def _keep_axes(op: ContractOp, labels: list[int]) -> Shape:
    """Returns the result's shape, with length 1 along the axes that a factor with these labels lacks."""
    return tuple(size if axis in labels else 1 for axis, size in enumerate(shape_of(op.result.type)))


def _take_first_terms(op: ContractOp, units: Array, labels: list[int]) -> Array:
    grid = np.indices(_keep_axes(op, labels), sparse=True)
    return _renumber(np.asarray(units[tuple(grid[label] if label < len(grid) else 0 for label in labels)]))


def _combine(a: Array, b: Array) -> Array:
    return _renumber(a * (b.max() + 1) + b)


def _renumber(keys: Array) -> Array:
    return np.asarray(np.unique(keys, return_inverse=True)[1]).reshape(keys.shape)
