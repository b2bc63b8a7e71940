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

Rungs = tuple[int, ...]  # the place of each group on its curves' ladders

_MAX_GROUPS = 8  # of neighbouring curves, which are raised together
_PROBED_RUNG = 2
_MOST_STEPS_DOWN = 8  # that are tried
_LONGEST_STRIDE = 2  # rungs. One may gain nothing, as an even term does for an odd curve.


def choose_degrees(
    trials: Trials, probes: Trials, ladders: Mapping[Operation, Sequence[int]], predict_ms: Callable[[Degrees], float]
) -> Trial:
    """Returns the cheapest trial that meets the goal, or else the most exact. `probes` has a few of the samples."""
    ops, size = list(ladders), -(-len(ladders) // _MAX_GROUPS)
    groups = [ops[start : start + size] for start in range(0, len(ops), size)]

    def list_degrees(rungs: Rungs) -> Degrees:
        pairs = zip(groups, rungs, strict=True)
        return {op: ladders[op][min(rung, len(ladders[op]) - 1)] for group, rung in pairs for op in group}

    damages, price = _estimate_damages(probes, groups, ladders), cache(lambda rungs: predict_ms(list_degrees(rungs)))
    run = cache(lambda rungs: trials.fit(list_degrees(rungs)))

    @cache
    def passes(rungs: Rungs) -> bool:
        share = trials.goal.share
        return run(rungs).expected_share >= share and trials.measure(run(rungs)).cautious_share >= share

    def damage(rungs: Rungs) -> float:
        return sum(each[rung] for each, rung in zip(damages, rungs, strict=True))

    chain = _list_chain([*map(len, damages)], damage, price)
    # High degrees are slow to try and seldom needed, so the search gallops up from the least.
    start, end = 0, min(len(groups), len(chain) - 1)
    while not passes(chain[end]):
        if end == len(chain) - 1:
            return run(chain[end])
        start, end = end + 1, min(end + len(groups), len(chain) - 1)
    best, needed = chain[bisect_left(chain, True, start, end, key=passes)], set[int]()

    def rate_saving(group: int) -> float:
        lower = _move(best, group, -1)
        return math.log(price(best) / price(lower)) / max(damage(lower) - damage(best), 1e-300)

    for _ in range(_MOST_STEPS_DOWN):
        if not (options := [at for at, rung in enumerate(best) if rung and at not in needed and rate_saving(at) > 0]):
            break
        if passes(lower := _move(best, group := max(options, key=rate_saving), -1)):
            best = lower
        else:
            needed.add(group)
    return run(best)


def _estimate_damages(
    probes: Trials, groups: Sequence[Sequence[Operation]], ladders: Mapping[Operation, Sequence[int]]
) -> list[list[float]]:
    """Returns for each group and each rung about what its errors add to the scores' mean square error."""
    errors, damages = probes.list_errors(ladders), []
    for group in groups:
        rungs = range(max(len(ladders[op]) for op in group))
        shares = [
            np.mean([errors[op][min(at, len(errors[op]) - 1)] / errors[op][_PROBED_RUNG] for op in group])
            for at in rungs
        ]
        probed = probes.measure_damage({op: ladders[op][_PROBED_RUNG] for op in group})
        damages.append([probed * float(share) for share in shares])
    return damages


def _list_chain(
    lengths: Sequence[int], damage: Callable[[Rungs], float], price: Callable[[Rungs], float]
) -> list[Rungs]:
    chain = [tuple(0 for _ in lengths)]

    def rate(rungs: Rungs) -> float:
        return (damage(chain[-1]) - damage(rungs)) / max(math.log(price(rungs) / price(chain[-1])), 1e-3)

    while moves := [
        _move(chain[-1], group, stride)
        for group, length in enumerate(lengths)
        for stride in range(1, min(_LONGEST_STRIDE + 1, length - chain[-1][group]))
    ]:
        chain.append(max(moves, key=rate))
    return chain


def _move(rungs: Rungs, group: int, stride: int) -> Rungs:
    return (*rungs[:group], rungs[group] + stride, *rungs[group + 1 :])
