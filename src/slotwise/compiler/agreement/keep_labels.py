"""Takes a function in normal form, and returns the cheapest approximation of it that keeps a share of its labels.

Each continuous curve of floats becomes a short polynomial for each unit. What results is the program from then on:
its comparisons are approximated, and its noise bounded, to a tolerance that is too small to change many labels.
Where no short polynomials will do, the whole function is approximated to that tolerance.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from slotwise.base.arrays import Array, peak
from slotwise.compiler.agreement.choose_degrees import choose_degrees
from slotwise.compiler.agreement.labels import Agreement, Goal, find_distinct_rows, split_rows
from slotwise.compiler.agreement.pool_first import pool_first
from slotwise.compiler.agreement.refit_weights import DenseLayer
from slotwise.compiler.agreement.sample_rows import SampleRows
from slotwise.compiler.agreement.stacked_runs import count_elements, stack_samples
from slotwise.compiler.agreement.trials import Degrees, Trials
from slotwise.compiler.agreement.unit_fits import is_even
from slotwise.compiler.agreement.write_fits import MOST_WITH_JUNK, write_fits
from slotwise.compiler.analysis.intervals import Interval, all_intervals
from slotwise.compiler.analysis.ranges import Arguments
from slotwise.compiler.analysis.row_index import RowIndex
from slotwise.compiler.analysis.rows import BatchAxis
from slotwise.compiler.analysis.units import number_units
from slotwise.compiler.approximate.approximate import (
    Approximation,
    approximate_functions,
    fit_polynomials,
    prepare_for_curves,
    result_tolerances,
)
from slotwise.compiler.approximate.curves import Curve, Kink, Skeleton
from slotwise.compiler.approximate.demands import Demands
from slotwise.compiler.approximate.domains import observe_samples
from slotwise.compiler.approximate.isolate_curves import isolate_curves
from slotwise.compiler.approximate.near_ties import find_whole_results
from slotwise.compiler.approximate.polynomial_fits import evaluate_with_limits
from slotwise.compiler.approximate.spend_tolerance import make_dense_stage
from slotwise.compiler.costs.curve_prices import CurvePrices
from slotwise.compiler.does_not_fit import DoesNotFit, Reason
from slotwise.compiler.ir.dialects.functions import dependents, only_generic, secret_values, terminator
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.normalize.defer_factors import can_defer
from slotwise.fhe.approximant import Stage
from slotwise.fhe.target import Target
from slotwise.specs import Bounds

_DEPTHS = range(7)  # that a fit may have
_SQUARE = Stage(np.array([0.0, 0.0, 1.0]))
_KEPT_STAGES = tuple(make_dense_stage(4, source) for source in range(3))  # as a rule, of a curve that jumps
_MOST_ROWS = 8000
_LARGEST_ARRAY, _MOST_ELEMENTS = 2e7, 2e8  # of one value on all the samples that are used, and of all values
_PROBED_ROWS = 256
_HARD_SAMPLES, _OTHER_SAMPLES = 32, 96  # that the later stages follow
_RANGE_SAMPLES = 64  # samples that show about where a curve's argument lies
_JUMP, _JUMP_POINTS = 0.01, 1 << 14  # of a curve's values, between two neighbours among so many points


class CheaperProgram(NamedTuple):
    """An approximation that keeps the share of labels, and the share that was measured."""

    approximation: Approximation
    demands: Demands  # with the tolerance that was chosen, and the samples that matter from here on
    agreement: Agreement


def keep_labels(
    original: FuncOp, demands: Demands, dtypes: Sequence[np.dtype[Any]], goal: Goal, target: Target
) -> CheaperProgram | DoesNotFit | None:
    """Returns the cheaper program, or None if the function has no continuous curve of floats."""
    pool_first(function := prepare_for_curves(original, demands))
    before = all_intervals(function, demands.specs)
    skeleton, fitted = _isolate_continuous_curves(function, before, demands.samples)
    if not fitted:
        return None
    batch = demands.batch()
    samples = _limit_samples(skeleton, demands.samples, batch, goal)
    units = number_units(skeleton.ops, secret_values(skeleton.function), bool(batch.rows))
    seen, unseen = split_rows(find_distinct_rows(samples, batch), goal)
    layers = _find_last_layers(skeleton, fitted)
    tables = _list_row_tables(skeleton, [*fitted, *layers], batch)
    rows = {op: SampleRows(units[op.results[0]].ravel(), table, seen, unseen) for op, table in tables.items()}
    whole = {*find_whole_results(skeleton), *(number for number, dtype in enumerate(dtypes) if dtype.kind != "f")}
    trials = Trials(skeleton, stack_samples(samples), rows, layers, goal, whole)

    degree_lists = _list_degree_choices(skeleton, {op: rows[op] for op in fitted})
    demands = replace(demands, tolerance=trials.tolerance)
    if len(goal.degrees) == len(degree_lists):
        pairs = zip(degree_lists.items(), goal.degrees, strict=True)
        trial = trials.fit({op: min(each[-1:] + [at for at in each if at >= least]) for (op, each), least in pairs})
    else:
        trial = choose_degrees(trials, _take_probes(trials, seen), degree_lists, _price_degrees(skeleton, target))
    tolerances = result_tolerances(dtypes, demands.tolerance)
    if len(trial.fits) < len(fitted) or (agreement := trials.measure(trial)).share < goal.share:
        if goal.degrees:
            return DoesNotFit(
                Reason.APPROXIMATION, goal.refuse_shortfall(agreement.share if len(trial.fits) == len(fitted) else 0)
            )
        return _keep_to_tolerance(original, demands, tolerances, trials)

    hardest = np.argsort(-np.max(trial.range_usages, axis=0), kind="stable")[:_HARD_SAMPLES]
    followed = [samples[number] for number in dict.fromkeys([*hardest, *range(len(samples))[:_OTHER_SAMPLES]])]
    demands = replace(demands, samples=followed)
    stale = {skeleton.origins.get(value) for value in dependents(op.results[0] for op in fitted)}
    still_true = {value: bounds for value, bounds in before.items() if value not in stale}
    outcome = fit_polynomials(write_fits(skeleton, trial, units), demands, still_true, tolerances)
    return outcome if isinstance(outcome, DoesNotFit) else CheaperProgram(outcome, demands, agreement)


def _keep_to_tolerance(
    original: FuncOp, demands: Demands, tolerances: Array, trials: Trials
) -> CheaperProgram | DoesNotFit:
    """Approximates the function as for a tolerance, where no short polynomials keep its labels."""
    if isinstance(outcome := approximate_functions(original, demands, tolerances), DoesNotFit):
        return outcome
    assert outcome.accuracy
    agreement = trials.measure_polynomials(outcome.accuracy.skeleton, outcome.accuracy.fits)
    if agreement.share < trials.goal.share:
        return DoesNotFit(Reason.APPROXIMATION, trials.goal.refuse_shortfall(agreement.share))
    return CheaperProgram(outcome, demands, agreement)


def _isolate_continuous_curves(
    function: FuncOp, intervals: Mapping[SSAValue, Interval], samples: Sequence[Arguments]
) -> tuple[Skeleton, list[Operation]]:
    """Returns the skeleton and the curves to fit. An expression that jumps is taken apart, down to its comparisons."""
    unfused: set[Operation] = set()
    while True:
        skeleton = isolate_curves(function, True, intervals, unfused)
        curves = {op: curve for op, curve in skeleton.curves.items() if not (curve.is_step or curve.of_integers)}
        seen = observe_samples(skeleton, samples[:_RANGE_SAMPLES]) if curves else {}
        jumping = [op for op, curve in curves.items() if _jumps(curve, seen[op].bounds())]
        if not (parts := {part for op in jumping for part in curves[op].parts}):
            return skeleton, [op for op in curves if op not in jumping]
        unfused |= parts


def _jumps(curve: Curve, ends: Bounds) -> bool:
    if isinstance(curve.exact, Kink) or not curve.is_sharp:
        return False
    values = evaluate_with_limits(curve.exact, np.linspace(*ends, _JUMP_POINTS))
    return not peak(np.diff(values)) < _JUMP * np.ptp(values)


def _limit_samples(skeleton: Skeleton, samples: Sequence[Arguments], batch: BatchAxis, goal: Goal) -> list[Arguments]:
    """Returns the samples in a fixed random order, and only as many as memory and a budget of work allow."""
    sizes, rows = count_elements(skeleton), batch.rows or 1
    affordable = min(_LARGEST_ARRAY / max(sizes), _MOST_ELEMENTS / sum(sizes), _MOST_ROWS / rows)
    count = math.ceil(max(affordable, (4 * goal.needed_rows + _PROBED_ROWS) / rows))
    return [samples[number] for number in np.random.default_rng(0).permutation(len(samples))[:count]]


def _find_last_layers(skeleton: Skeleton, fitted: Sequence[Operation]) -> dict[Operation, DenseLayer]:
    """Returns the dense layers that come after a fitted curve, and before none."""
    secrets, inexact = secret_values(skeleton.function), dependents(op.results[0] for op in fitted)
    layers = {op: layer for op in skeleton.ops if op.results[0] in inexact and (layer := DenseLayer.of(op, secrets))}
    arguments = {op.operands[0] for op in fitted}
    return {op: layer for op, layer in layers.items() if dependents(op.results).isdisjoint(arguments)}


def _list_row_tables(skeleton: Skeleton, ops: Sequence[Operation], batch: BatchAxis) -> dict[Operation, Array]:
    """Returns the elements that each row of a call has in the result of each op."""
    function = skeleton.replace_curves(lambda builder, op, x: x, [op.results[0] for op in ops])
    index, pinned = RowIndex(function, batch), terminator(only_generic(function).body.block).operands
    return dict(zip(ops, map(index.table_of, pinned[len(skeleton.results) :]), strict=True))


def _list_degree_choices(skeleton: Skeleton, rows: Mapping[Operation, SampleRows]) -> dict[Operation, list[int]]:
    """Returns each curve's highest degree at each depth. It is one more where weights can take the last coefficient."""
    secrets, degree_lists = secret_values(skeleton.function), {}
    outputs = {curve: result for result, (_, _, curve) in skeleton.paired_extremes.items()}
    for op, each in rows.items():
        output = outputs.get(op, op.results[0])
        is_monic = can_defer(output, each.fitted_units.reshape(shape_of(output.type)) + 1.0, secrets)
        degree_lists[op] = [max((1 << depth) - (not is_monic), 1) for depth in _DEPTHS]
    return degree_lists


def _price_degrees(skeleton: Skeleton, target: Target) -> Callable[[Degrees], float]:
    """Returns the predicted time of any degrees. A pool's argument lies among junk, so a long series must mask it."""
    prices, pools = CurvePrices(skeleton.function, target), {each[2] for each in skeleton.paired_extremes.values()}

    @cache
    def list_stages(op: Operation, degree: int) -> tuple[Stage, ...]:
        if (depth := (degree - 1).bit_length()) <= 1:
            return (_SQUARE,) * depth
        masks = [make_dense_stage(1)] * (op in pools and degree > MOST_WITH_JUNK)
        terms = make_dense_stage(depth).coefficients * (np.arange(1 << depth) % 2 < 2 - is_even(skeleton.curves[op]))
        return (*masks, Stage(np.trim_zeros(terms, "b"), len(masks)))

    def predict_ms(degrees: Degrees) -> float:
        series = {op: list_stages(op, degrees[op]) if op in degrees else _KEPT_STAGES for op in skeleton.curves}
        return prices.predict_ms(series)

    return predict_ms


def _take_probes(trials: Trials, seen: Array) -> Trials:
    """Returns trials on a few of the samples. All their rows are fitted on, since no label is counted there."""
    count = math.ceil(_PROBED_ROWS / seen.shape[1])
    every = np.ones_like(seen[:count])
    rows = {op: replace(each, seen=every, unseen=every) for op, each in trials.rows.items() if op not in trials.layers}
    return replace(trials, arguments=[each[:count] for each in trials.arguments], rows=rows, layers={})
