"""Adds to the refusal of a program that does not fit the ways out that only the whole pipeline knows of.

Each is another value for one option. It is named once the program has compiled with that value, or else the advice
says that it has not been tried.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from slotwise.base.formatting import format_option
from slotwise.compiler.does_not_fit import DoesNotFit, Reason
from slotwise.errors import CapacityError
from slotwise.fhe.capabilities import DEFAULT_BACKEND, LIBRARIES
from slotwise.fhe.costs import load_costs
from slotwise.fhe.parameters import MAX_LOG_QP, Ring, Scheme
from slotwise.fhe.target import Target


def advise(
    failure: DoesNotFit,
    target: Target,
    tolerance: float,
    fits: Callable[[Target, float], bool],
    *,
    computes_floats: bool,
    returns_integers: bool,
) -> CapacityError:
    """Returns the refusal, with each tolerance, scheme and backend for which the program `fits`."""
    # The noise model names a tolerance for all results, but that of an integer is fixed.
    has_exact_results = returns_integers and failure.reason is Reason.PRECISION and not failure.blamed_op
    if has_exact_results:
        failure = _reword(failure, "Use fewer products in a row or tighter bounds: an integer result must be exact.")
    if computes_floats and (failure.blamed_op or has_exact_results):  # a looser tolerance shortens a polynomial
        failure = suggest_tolerance(failure, tolerance, lambda looser: fits(target, looser))
    if not computes_floats:
        failure = suggest_scheme(failure, target, lambda other: fits(other, tolerance))
    return suggest_backend(failure, target, lambda other: fits(other, tolerance)).refusal


def suggest_tolerance(failure: DoesNotFit, tolerance: float, fits: Callable[[float], bool]) -> DoesNotFit:
    """Names the tightest power of ten over `tolerance` at which the program `fits`, if there is one.

    The loosest is tried first, since that may well fail too.
    """
    fits_power = cache(lambda power: fits(10.0**power))
    powers = range(first := math.floor(math.log10(tolerance) + 1.001), max(first + 3, 1))
    if not fits_power(powers[-1]):
        return failure
    reachable = 10.0 ** powers[bisect_left(powers, True, key=fits_power)]
    return _reword(failure, f"A tolerance of {reachable:g} can be met. {failure.refusal.way_out}")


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
