"""Adds to the refusal of a program that does not fit the ways out that only the whole pipeline knows of.

Each is another value for one option. It is named once the program has compiled with that value, or else the advice
says that it has not been tried. A program that bootstraps gets the same advice, when it is explained.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from slotwise.base.formatting import format_count, format_duration, format_option
from slotwise.compiler.compiled import Compiled
from slotwise.compiler.does_not_fit import DoesNotFit, Reason
from slotwise.errors import CapacityError, Error
from slotwise.fhe.capabilities import DEFAULT_BACKEND, LIBRARIES
from slotwise.fhe.costs import load_costs
from slotwise.fhe.parameters import MAX_LOG_QP, Ring, Scheme
from slotwise.fhe.target import Target

_USUAL_AGREEMENT = 0.99
_MOST_CURVES = 12  # of a program that is compiled again only to explain it


class AdvisedOptions(NamedTuple):
    """The options that advice may change."""

    target: Target
    tolerance: float
    agreement: float | None


class PendingRefusal(NamedTuple):
    """A refusal without its ways out. `advise` adds them by compiling again, so call it only to raise the result."""

    refusal: Error
    advise: Callable[[], Error]


Recompile = Callable[[AdvisedOptions], Compiled | None]  # gives None where the program is refused


def advise(
    failure: DoesNotFit, asked: AdvisedOptions, recompile: Recompile, *, computes_floats: bool, returns_integers: bool
) -> CapacityError:
    """Returns the refusal, with each tolerance, agreement, scheme and backend with which the program compiles."""

    def fits(target: Target) -> bool:
        return recompile(asked._replace(target=target)) is not None

    if asked.agreement is not None:
        return suggest_backend(suggest_less_agreement(failure, asked, recompile), asked.target, fits).refusal
    # The noise model names a tolerance for all results, but that of an integer is fixed.
    has_exact_results = returns_integers and failure.reason is Reason.PRECISION and not failure.blamed_op
    if has_exact_results:
        failure = _reword(failure, "Use fewer products in a row or tighter bounds: an integer result must be exact.")
    if computes_floats and (failure.blamed_op or has_exact_results):  # a looser tolerance shortens a polynomial
        offers = [_offer_tolerance(asked, recompile), _offer_agreement(asked, recompile) if failure.blamed_op else ""]
        failure = _reword(failure, " ".join([*filter(None, offers), failure.refusal.way_out]))
    if not computes_floats:
        failure = suggest_scheme(failure, asked.target, fits)
    return suggest_backend(failure, asked.target, fits).refusal


def list_ways_around_bootstraps(compiled: Compiled, asked: AdvisedOptions, recompile: Recompile) -> list[str]:
    """Returns a sentence for a looser tolerance and one for agreement, where they spare the program its bootstraps."""
    curves = len(compiled.accuracy.fits) if compiled.accuracy else 0
    curves += len(compiled.agreement.degrees) if compiled.agreement else 0
    if not (compiled.circuit.parameters.bootstrapping and 0 < curves <= _MOST_CURVES):
        return []
    without = asked._replace(target=replace(asked.target, library=replace(asked.target.library, bootstraps=False)))
    offers = [_offer_tolerance(without, recompile)] if asked.agreement is None else []
    return [*filter(None, [*offers, _offer_agreement(without, recompile)])]


def suggest_less_agreement(failure: DoesNotFit, asked: AdvisedOptions, recompile: Recompile) -> DoesNotFit:
    """Replaces the way out with one that speaks of agreement, since the user gave no tolerance to loosen."""
    is_too_deep = failure.reason in (Reason.MODULUS, Reason.PRECISION)
    way_out = "Ask for less agreement, or use fewer layers." if is_too_deep else failure.refusal.way_out
    return _reword(failure, f"{_offer_agreement(asked, recompile)} {way_out}".lstrip())


def _offer_tolerance(asked: AdvisedOptions, recompile: Recompile) -> str:
    """Names the tightest power of ten over the tolerance at which the program compiles, if there is one.

    The loosest is tried first, since that may well fail too.
    """
    compile_at = cache(lambda power: recompile(asked._replace(tolerance=10.0**power)))
    powers = range(first := math.floor(math.log10(asked.tolerance) + 1.001), max(first + 3, 1))
    if not compile_at(powers[-1]):
        return ""
    power = powers[bisect_left(powers, True, key=lambda each: compile_at(each) is not None)]
    return f"A tolerance of {10.0**power:g} can be met, {_describe_cost(compile_at(power))}."


def _offer_agreement(asked: AdvisedOptions, recompile: Recompile) -> str:
    """Names the usual agreement in place of a tolerance, or else one that lets ten times as many labels change."""
    share = _USUAL_AGREEMENT if asked.agreement is None else min(round(10 * asked.agreement - 9, 9), _USUAL_AGREEMENT)
    if share < 0.5 or not (compiled := recompile(asked._replace(agreement=share))):
        return ""
    opening = "If only the labels matter, an" if asked.agreement is None else "An"
    return f"{opening} agreement of {share:g} can be met, {_describe_cost(compiled)}."


def _describe_cost(compiled: Compiled | None) -> str:
    assert compiled
    bootstraps = compiled.circuit.counts()["bootstraps"]
    work = f"with {format_count(bootstraps, 'bootstrap')}" if bootstraps else f"at depth {compiled.depth}"
    return f"in about {format_duration(compiled.predicted_ms)} {work}"


def suggest_scheme(failure: DoesNotFit, target: Target, fits: Callable[[Target], bool]) -> DoesNotFit:
    """Names the scheme that lacks the limit which a program on integers has met, if the program `fits` that."""
    scheme: Scheme = "ckks" if failure.reason is Reason.TABLE else "bfv" if target.scheme == "bgv" else "bgv"
    if not fits(replace(target, scheme=scheme)):
        return failure
    return _reword(failure, f"{failure.refusal.way_out} Or use {format_option('scheme', scheme)}.")


def suggest_backend(failure: DoesNotFit, target: Target, fits: Callable[[Target], bool]) -> DoesNotFit:
    """Names the default backend, if that has more room than the target's library and the program `fits` it."""
    library, default = target.library, LIBRARIES[DEFAULT_BACKEND]
    advantages = []
    if failure.reason in (Reason.MODULUS, Reason.PRECISION):
        if target.scheme == "ckks" and default.bootstraps and not library.bootstraps:
            advantages.append("bootstraps, and so has no limit on depth")
        if (bits := MAX_LOG_QP[library.max_ring_degree]) < (default_bits := MAX_LOG_QP[default.max_ring_degree]):
            advantages.append(f"holds {default_bits} bits of modulus, where this backend holds {bits}")
    if failure.reason is Reason.LIMIT and target.scheme == "bfv" and library.bfv_plain_bits < default.bfv_plain_bits:
        advantages.append(f"holds results of {default.bfv_plain_bits} bits in BFV")
    ring = Ring(default.max_ring_degree)
    # Placing the bootstraps of a deep program takes minutes, so that is not tried for the sake of a refusal.
    is_untried = target.scheme == "ckks" and failure.reason is Reason.MODULUS
    if not advantages or not (
        is_untried or fits(replace(target, ring=ring, library=default, costs=load_costs(DEFAULT_BACKEND)))
    ):
        return failure
    pointer = f"Or use the default, {format_option('backend', DEFAULT_BACKEND)}, which {'. It also '.join(advantages)}."
    caveat = " Whether it meets the tolerance at this depth has not been tried." if is_untried else ""
    return _reword(failure, f"{failure.refusal.way_out} {pointer}{caveat}")


def _reword(failure: DoesNotFit, way_out: str) -> DoesNotFit:
    return replace(failure, refusal=CapacityError(failure.refusal.cause, way_out, failure.refusal.location))
