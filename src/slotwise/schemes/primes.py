"""Finds primes of the forms that the number-theoretic transform and modulus switching need."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cache
from itertools import count

from tenseal import sealapi

from slotwise.schemes.parameters import MAX_PRIME_BITS

_LIMIT = 1 << MAX_PRIME_BITS


@cache
def _is_prime(number: int) -> bool:
    return 2 < number < _LIMIT and bool(sealapi.Modulus(number).is_prime())


def primes_below(bits: float, step: int) -> Iterator[int]:
    """The primes under `2**bits` that are 1 modulo `step`, largest first."""
    return filter(_is_prime, range((int(2**bits) - 2) // step * step + 1, 1, -step))


def primes_above(least: int, step: int) -> Iterator[int]:
    """The primes over `least` that are 1 modulo `step` and that a library can take, smallest first."""
    return filter(_is_prime, range(-(-least // step) * step + 1, _LIMIT, step))


def nearest_prime(target: float, step: int, taken: Collection[int]) -> int:
    """The prime nearest to `target` that is 1 modulo `step` and not yet taken."""
    middle = round(min(target, _LIMIT) / step)
    candidates = ((middle + sign * distance) * step + 1 for distance in count() for sign in (-1, 1))
    return next(number for number in candidates if number not in taken and _is_prime(number))
