"""Lists the ways to approximate a program, from the one that it would take by itself to the shallowest.

None promises less than the old program did. They give up only margins that decide how often a client refuses a call.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from slotwise.base.arrays import Array
from slotwise.compiler.agreement.labels import ExactScores, Goal
from slotwise.compiler.analysis.ranges import Arguments
from slotwise.compiler.approximate.approximate import needs_approximation
from slotwise.compiler.approximate.demands import Demands, Rigor
from slotwise.compiler.approximate.near_ties import TIE_SHARES
from slotwise.compiler.approximate.spend_tolerance import Series
from slotwise.compiler.costs.curve_prices import CurvePrices
from slotwise.compiler.encode.variant import Variant
from slotwise.compiler.like.contract import Contract
from slotwise.fhe.target import Target

_NEARER = 0.75  # of a sample's distance from the mean


class Attempt(NamedTuple):
    """What the stage `approximate` is given for one try."""

    demands: Demands
    goal: Goal | None = None
    stand_ins: Sequence[Arguments] | None = None  # for the samples, to take the ranges of the fits from


def list_attempts(
    variant: Variant, demands: Demands, scores: ExactScores | None, contract: Contract, target: Target
) -> Iterator[Attempt]:
    """Yields the attempts in order. `demands` are on the program's arguments, and theirs are on the variant's."""
    checks, kinds = contract.signature.checks, {each.kind for each in contract.signature.checks.witnesses}
    usual = replace(
        variant.adapt(demands),
        specs=variant.list_form_specs(demands.specs),
        tie_share=TIE_SHARES[0],
        make_prices=lambda skeleton: CurvePrices(skeleton, target).predict_ms,
    )
    rigors = [usual, replace(usual, rigor=Rigor.CHECKED)] if checks.sampled else [usual]
    if scores:
        goal, old = replace(scores.goal, tolerance=usual.tolerance), contract.old and contract.old.agreement
        goals = [replace(goal, degrees=old.degrees), goal] if old and old.degrees else [goal]
        yield from (Attempt(each, goal) for goal in goals for each in rigors)
        return
    yield from map(Attempt, rigors)
    if target.scheme != "ckks" or not needs_approximation(variant.function):
        return
    yield Attempt(shallow := replace(rigors[-1], make_prices=lambda skeleton: _price_by_levels))
    if usual.samples and not checks.sampled:
        # The errors are proven, so the samples only say where a range is checked. Without any, none is.
        yield Attempt(shallow, stand_ins=_shrink_toward_mean(usual.samples) if "range" in kinds else [])
    if "tie" in kinds:
        yield from (Attempt(replace(shallow, tie_share=share)) for share in (*TIE_SHARES[1:], None))


def _price_by_levels(series: Series) -> float:
    """Prices polynomials so that any level less is worth having."""
    return 2.0 ** sum((len(stage.coefficients) - 1).bit_length() for stages in series.values() for stage in stages)


def _shrink_toward_mean(samples: Sequence[Arguments]) -> list[Arguments]:
    """Returns the samples with their floats nearer to the mean, which takes most of the margin off every range."""

    def shrink(column: Sequence[Array]) -> Sequence[Array]:
        if column[0].dtype.kind != "f" or all(each is column[0] for each in column):
            return column
        mean = sum(column) / len(column)
        return [mean + _NEARER * (each - mean) for each in column]

    return [*zip(*map(shrink, zip(*samples, strict=True)), strict=True)]
