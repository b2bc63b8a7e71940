"""Chooses a degree for each curve, for the least predicted time at which the labels are kept.

What each curve's error does to the scores is measured once. From the least degrees, the curve that removes the most
error for the time that it adds is then raised, again and again. That gives a chain of ever more exact programs, and the
first that keeps the labels is found by bisection. Errors do not quite add up, so each curve then tries a step down.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np
from xdsl.ir import Operation

from slotwise.compiler.agreement.trials import Degrees, Trial, Trials

Places = tuple[int, ...]  # for each group of curves, a place in their lists of degrees

_MAX_GROUPS = 8  # of neighbouring curves, which are raised together
_PROBED_PLACE = 2
_MOST_STEPS_DOWN = 8  # that are tried
_LONGEST_STRIDE = 2  # places. One may gain nothing, as an even term does for an odd curve.


def choose_degrees(
    trials: Trials,
    probes: Trials,
    degree_lists: Mapping[Operation, Sequence[int]],
    predict_ms: Callable[[Degrees], float],
) -> Trial:
    """Returns the cheapest trial that meets the goal, or else the most exact. `probes` has a few of the samples."""
    ops, size = list(degree_lists), -(-len(degree_lists) // _MAX_GROUPS)
    groups = [ops[start : start + size] for start in range(0, len(ops), size)]

    def list_degrees(places: Places) -> Degrees:
        pairs = zip(groups, places, strict=True)
        return {op: degree_lists[op][min(place, len(degree_lists[op]) - 1)] for group, place in pairs for op in group}

    score_errors = _estimate_score_errors(probes, groups, degree_lists)
    price = cache(lambda places: predict_ms(list_degrees(places)))
    run = cache(lambda places: trials.fit(list_degrees(places)))

    @cache
    def passes(places: Places) -> bool:
        share = trials.goal.share
        return run(places).expected_share >= share and trials.measure(run(places)).cautious_share >= share

    def score_error(places: Places) -> float:
        return sum(each[place] for each, place in zip(score_errors, places, strict=True))

    chain = _list_chain([*map(len, score_errors)], score_error, price)
    # High degrees are slow to try and seldom needed, so the search gallops up from the least.
    start, end = 0, min(len(groups), len(chain) - 1)
    while not passes(chain[end]):
        if end == len(chain) - 1:
            return run(chain[end])
        start, end = end + 1, min(end + len(groups), len(chain) - 1)
    best, needed = chain[bisect_left(chain, True, start, end, key=passes)], set[int]()

    def rate_saving(group: int) -> float:
        lower = _move(best, group, -1)
        return math.log(price(best) / price(lower)) / max(score_error(lower) - score_error(best), 1e-300)

    for _ in range(_MOST_STEPS_DOWN):
        if not (options := [at for at, place in enumerate(best) if place and at not in needed and rate_saving(at) > 0]):
            break
        if passes(lower := _move(best, group := max(options, key=rate_saving), -1)):
            best = lower
        else:
            needed.add(group)
    return run(best)


def _estimate_score_errors(
    probes: Trials, groups: Sequence[Sequence[Operation]], degree_lists: Mapping[Operation, Sequence[int]]
) -> list[list[float]]:
    """Returns for each group and each place about what its errors add to the scores' mean square error."""
    errors, score_errors = probes.list_errors(degree_lists), []
    for group in groups:
        places = range(max(len(degree_lists[op]) for op in group))
        shares = [
            np.mean([errors[op][min(at, len(errors[op]) - 1)] / errors[op][_PROBED_PLACE] for op in group])
            for at in places
        ]
        probed = probes.measure_score_error({op: degree_lists[op][_PROBED_PLACE] for op in group})
        score_errors.append([probed * float(share) for share in shares])
    return score_errors


def _list_chain(
    lengths: Sequence[int], score_error: Callable[[Places], float], price: Callable[[Places], float]
) -> list[Places]:
    """Returns choices from the least degrees up. Each takes the step that removes the most error for its time."""
    chain = [tuple(0 for _ in lengths)]

    def rate(places: Places) -> float:
        return (score_error(chain[-1]) - score_error(places)) / max(math.log(price(places) / price(chain[-1])), 1e-3)

    while moves := [
        _move(chain[-1], group, stride)
        for group, length in enumerate(lengths)
        for stride in range(1, min(_LONGEST_STRIDE + 1, length - chain[-1][group]))
    ]:
        chain.append(max(moves, key=rate))
    return chain


def _move(places: Places, group: int, stride: int) -> Places:
    return (*places[:group], places[group] + stride, *places[group + 1 :])
