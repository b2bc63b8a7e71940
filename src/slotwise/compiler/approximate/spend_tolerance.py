"""Moves error from curves that can spare it to those that it saves a level, for the least predicted time.

Every curve starts with an equal share of the tolerance. But a level halves an error at least, so most fits could do
with less than their share at the same depth, and another may need only a little more to do with a level less. One long
series may also take far fewer levels than a composition, which only the price of the whole program can tell.

The shares add up to what they did, so the promise is the same.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation

from slotwise.compiler.approximate.error_budget import Allotment
from slotwise.compiler.approximate.fitters import Fitter, SmoothFitter
from slotwise.compiler.approximate.polynomial_fits import Fit
from slotwise.fhe.approximant import Stage

Series = Mapping[Operation, tuple[Stage, ...]]

_MOST_CURVES = 12
_MOST_SHARES = 3.0  # that one curve may take
_PROOF_SLACK = 1.03  # on an error that is only estimated
_WORTH_CHANGING = 0.9  # the new time over the old. Both leave out the noise, and a longer series has more.


class _Option(NamedTuple):
    """One way to fit a curve."""

    stages: tuple[Stage, ...]
    share: float  # its error, over the one that was allotted
    depth: int  # of its one series, or 0 for the fit as it is


def spend_tolerance(
    allotment: Allotment, fitters: Mapping[Operation, Fitter], most_degree: int, predict_ms: Callable[[Series], float]
) -> Allotment | None:
    """Returns faster fits, if there are any. Their errors have yet to be measured or bounded together."""
    current = {op: _Option(_list_stages(fit), 1.0, 0) for op, fit in allotment.fits.items()}
    smooth = {op: each for op, each in fitters.items() if isinstance(each, SmoothFitter) and allotment.fits[op].depth}
    if not 0 < len(smooth) <= _MOST_CURVES:
        return None
    most_shares = min(len(smooth), _MOST_SHARES)

    @cache
    def find_option(op: Operation, depth: int) -> _Option | None:
        error = smooth[op].estimate_series_error(depth, most_shares * allotment.errors[op])
        share = _PROOF_SLACK * error / allotment.errors[op]
        return _Option((make_dense_stage(depth),), share, depth) if share <= most_shares else None

    def price(chosen: Mapping[Operation, _Option]) -> float:
        return predict_ms({op: each.stages for op, each in chosen.items()})

    moves = []
    for op in smooth:
        depth = min(allotment.fits[op].depth - 1, most_degree.bit_length())
        while depth and (option := find_option(op, depth)):
            moves.append((op, option))
            depth -= 1
    best = current
    while options := [
        each for op, move in moves if (each := _balance_shares(best | {op: move}, allotment, smooth, find_option))
    ]:
        if price(cheapest := min(options, key=price)) >= price(best):
            break
        best = cheapest
    if best is current:
        return None

    fits, errors = dict(allotment.fits), dict(allotment.errors)
    changed = {op: best[op] for op in smooth if best[op].depth}
    spare = len(changed) / sum(each.share for each in changed.values())
    for op, option in changed.items():
        errors[op] *= min(option.share * spare, most_shares)
        if not (fit := smooth[op].try_series(errors[op], (1 << option.depth) - 1)):
            return None
        fits[op] = fit
    is_faster = predict_ms({op: _list_stages(fit) for op, fit in fits.items()}) < _WORTH_CHANGING * price(current)
    return allotment._replace(fits=fits, errors=errors) if is_faster else None


@cache
def make_dense_stage(depth: int, source: int = 0) -> Stage:
    """Returns a series that has every term of this depth, to be priced. Equal coefficients would cancel."""
    return Stage(1 / (np.pi + np.arange(1 << depth)), source)


def _list_stages(fit: Fit) -> tuple[Stage, ...]:
    return fit.approximant.stages if fit.approximant else ()


def _balance_shares(
    chosen: dict[Operation, _Option],
    allotment: Allotment,
    smooth: Mapping[Operation, SmoothFitter],
    find_option: Callable[[Operation, int], _Option | None],
) -> dict[Operation, _Option] | None:
    """Returns the choice with its shares within the total, by as few other fits as must use all of their depth."""
    if sum(chosen[op].share for op in smooth) <= len(smooth):
        return chosen
    single = (op for op in smooth if not chosen[op].depth and len(chosen[op].stages) == 1)
    donors = {op: option for op in single if (option := find_option(op, allotment.fits[op].depth)) and option.share < 1}
    for op in sorted(donors, key=lambda each: donors[each].share):
        chosen = chosen | {op: donors[op]}
        if sum(chosen[each].share for each in smooth) <= len(smooth):
            return chosen
    return None
