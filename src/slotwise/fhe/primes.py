"""Finds primes of the forms that the number-theoretic transform and modulus switching need."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cache
from itertools import accumulate, count

from slotwise.fhe.parameters import MAX_PRIME_BITS, Scheme

PICKED_MARGIN = 4  # bits of a picked special prime over the others. With fewer, the library would take two.
_LIMIT = 1 << MAX_PRIME_BITS
_BASES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)


@cache
def is_prime(number: int) -> bool:
    """Returns whether it is an odd prime that a library can take, by a Miller-Rabin test that is exact under 2^64."""
    if not 2 < number < _LIMIT or any(number % base == 0 for base in _BASES):
        return number in _BASES[1:]
    twos = ((number - 1) & (1 - number)).bit_length() - 1
    for base in _BASES:
        power = pow(base, number >> twos, number)
        squares = accumulate(range(1, twos), lambda last, _: last * last % number, initial=power)
        if power != 1 and number - 1 not in squares:
            return False
    return True


def primes_below(bits: float, step: int) -> Iterator[int]:
    """Returns the primes under `2**bits` that are 1 modulo `step`, largest first."""
    return filter(is_prime, range((int(2**bits) - 2) // step * step + 1, 1, -step))


def primes_above(least: int, step: int) -> Iterator[int]:
    """Returns the primes over `least` that are 1 modulo `step` and that a library can take, smallest first."""
    return filter(is_prime, range(-(-least // step) * step + 1, _LIMIT, step))


def nearest_prime(target: float, step: int, taken: Collection[int]) -> int:
    """Returns the prime nearest to `target` that is 1 modulo `step` and not yet taken."""
    middle = round(min(target, _LIMIT) / step)
    candidates = ((middle + sign * distance) * step + 1 for distance in count() for sign in (-1, 1))
    return next(number for number in candidates if number not in taken and is_prime(number))


def predict_special_prime(
    scheme: Scheme, degree: int, t: int, primes: Collection[int], most: float, least: int = 0
) -> int:
    """Returns the special prime of a library that picks its own, with at least and at most so many bits, or else 0."""
    step = 2 * degree * (t % 2**32 if scheme == "bgv" else 1)  # OpenFHE keeps only that much of t here
    for bits in range(max(least, max(primes).bit_length() + PICKED_MARGIN), min(int(most), MAX_PRIME_BITS) + 1):
        if (prime := next((each for each in primes_below(bits, step) if each not in primes), 0)).bit_length() == bits:
            return prime
    return 0
