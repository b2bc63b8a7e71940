"""Gives each unit of a ReLU or an `abs` its own range, where weights on both sides can take the factor.

`relu(x)` is `size * relu(x / size)`. With a size for each unit, all of them fill the range of one polynomial, and a
small unit has a small error. Nothing else changes: the same margins and checks hold for the scaled values.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from xdsl.dialects.builtin import f64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.base.arrays import Array
from slotwise.compiler.analysis.intervals import all_intervals
from slotwise.compiler.analysis.ranges import Arguments
from slotwise.compiler.analysis.units import number_units
from slotwise.compiler.approximate.domains import DEVIATIONS
from slotwise.compiler.approximate.expressions import FLOAT_EXTREMES
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.building.folding import remove_dead, uniform_value_of
from slotwise.compiler.ir.dialects.functions import only_generic, secret_values
from slotwise.compiler.ir.dialects.values import element_of, location_of, shape_of
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from slotwise.compiler.normalize.defer_factors import can_defer, defer_factors
from slotwise.compiler.normalize.fold_factors import find_free_scaling
from slotwise.specs import Spec

_KINKS = ("math.absf", *FLOAT_EXTREMES)
_SMALLEST = 1 / 16  # of the largest unit's size
_WORTH_SCALING = 0.8  # the root mean square of the units' sizes, over the largest
_MOST_SAMPLES, _LEAST_VALUES = 256, 32  # the second is of each unit
_SAMPLING_MARGIN = 3.0  # over the root of its count of values: the share by which a unit may be larger than it seems


def scale_units(function: FuncOp, specs: Sequence[Spec], samples: Sequence[Arguments]) -> None:
    """Divides each unit of a ReLU or an `abs` by its size, in place, and moves both factors into weights."""
    block, builder = only_generic(function).body.block, TensorBuilder(Block(), secret_values(function))
    if not (kinks := [op for op in block.ops if _is_between_weights(op, np.ones(()), builder.secrets)]):
        return
    units = number_units(block.ops, builder.secrets, has_rows=False)
    variables = {_find_variable(op, builder.secrets): units[op.results[0]] for op in kinks}
    sizes = _measure_sizes(function, variables, samples) if samples else _bound_sizes(function, variables, specs)
    for op in kinks:
        by_unit = sizes.get(variable := _find_variable(op, builder.secrets))
        if by_unit is None or not 0 < by_unit.max() < math.inf:
            continue
        shares = np.maximum(by_unit / by_unit.max(), _SMALLEST)
        factor = shares[variables[variable]]
        if np.mean(shares**2) > _WORTH_SCALING**2 or not _is_between_weights(op, factor, builder.secrets):
            continue
        scaling = find_free_scaling(Counter([variable]), 1 / factor, builder.secrets)
        assert scaling
        builder.block, builder.location = Block(), location_of(op)
        scaled = scaling.build(builder)
        operands = [scaled if each is variable else builder.constant(np.zeros(()), f64) for each in op.operands]
        value = builder.arithmetic("mul", builder.elementwise(op.name, operands), builder.constant(factor, f64))
        if (element := element_of(op.results[0].type)) != f64:
            value = builder.elementwise("arith.truncf", [value], element)
        Rewriter.inline_block(builder.block, InsertPoint.before(op))
        op.results[0].replace_all_uses_with(value)
        remove_dead(block)
        defer_factors(block, builder.secrets)


def _find_variable(op: Operation, secrets: set[SSAValue]) -> SSAValue:
    return next(each for each in op.operands if each in secrets)


def _is_between_weights(op: Operation, factor: Array, secrets: set[SSAValue]) -> bool:
    """Tells whether the op is a kink at zero, and earlier and later weights can take a factor that varies so."""
    if op.name not in _KINKS or sum(each in secrets for each in op.operands) != 1:
        return False
    if any(uniform_value_of(each) != 0 for each in op.operands if each not in secrets):
        return False
    [result], variable = op.results, _find_variable(op, secrets)
    return bool(find_free_scaling(Counter([variable]), 1 / factor, secrets)) and can_defer(
        result, np.broadcast_to(factor, shape_of(result.type)), secrets
    )


def _bound_sizes(function: FuncOp, units: Mapping[SSAValue, Array], specs: Sequence[Spec]) -> dict[SSAValue, Array]:
    intervals = all_intervals(function, specs)
    return {value: _take_largest(intervals[value].magnitude(), each) for value, each in units.items()}


def _measure_sizes(
    function: FuncOp, units: Mapping[SSAValue, Array], samples: Sequence[Arguments]
) -> dict[SSAValue, Array]:
    """Returns how far from zero each unit may get, for the values whose units have been seen often enough."""
    counts = {value: min(len(samples), _MOST_SAMPLES) * np.bincount(each.ravel()) for value, each in units.items()}
    sums = {value: np.zeros((3, *units[value].shape)) for value, each in counts.items() if each.min() >= _LEAST_VALUES}

    def record(value: SSAValue, array: Array) -> None:
        if (found := sums.get(value)) is not None:
            found[:] = found[0] + array, found[1] + array**2, np.maximum(found[2], np.abs(array))

    # The samples may be in the order of their classes.
    for number in np.random.default_rng(0).permutation(len(samples))[: _MOST_SAMPLES * bool(sums)]:
        with np.errstate(all="ignore"):
            evaluate(function, samples[number], record)
    sizes = {}
    for value, (*moments, peaks) in sums.items():
        means, squares = (np.bincount(units[value].ravel(), each.ravel()) / counts[value] for each in moments)
        reach = np.abs(means) + DEVIATIONS * np.sqrt(np.maximum(squares - means**2, 0))
        reach = np.maximum(reach, _take_largest(peaks, units[value]))
        sizes[value] = np.minimum(reach * (1 + _SAMPLING_MARGIN / np.sqrt(counts[value])), reach.max())
    return sizes


def _take_largest(values: Array, units: Array) -> Array:
    largest = np.zeros(units.max() + 1)
    np.maximum.at(largest, units.ravel(), values.ravel())
    return largest
