"""Adds to the refusal of a program that does not fit the ways out that only the whole pipeline knows of."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from slotwise.compiler.does_not_fit import DoesNotFit
from slotwise.errors import CapacityError


def suggest_tolerance(failure: DoesNotFit, tolerance: float, fits: Callable[[float], bool]) -> DoesNotFit:
    """Names the tightest power of ten over `tolerance` at which the program `fits`, if there is one.

    The loosest is tried first, since that may well fail too.
    """
    fits_power = cache(lambda power: fits(10.0**power))
    powers = range(first := math.floor(math.log10(tolerance) + 1.001), max(first + 3, 1))
    if not fits_power(powers[-1]):
        return failure
    reachable, error = 10.0 ** powers[bisect_left(powers, True, key=fits_power)], failure.refusal
    way_out = f"A tolerance of {reachable:g} can be met. {error.way_out}"
    return replace(failure, refusal=CapacityError(error.cause, way_out, error.location))
