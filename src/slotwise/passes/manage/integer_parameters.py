"""Chooses BGV and BFV parameters at one ring degree: the fewest primes, then the smallest, that decrypt correctly."""

from __future__ import annotations

import math
from bisect import bisect_left
from itertools import islice

from xdsl.dialects.func import FuncOp

from slotwise.errors import CapacityError
from slotwise.passes.manage.integer_noise import noise_budget
from slotwise.passes.manage.retyping import RingTooSmallError, adopt, retyped, switches_keys, top_level
from slotwise.passes.manage.to_rlwe import depths, to_rlwe
from slotwise.schemes.parameters import MAX_LOG_QP, MAX_PRIME_BITS, Capabilities, Parameters, Scheme
from slotwise.schemes.primes import prime_above, primes_below


def plain_modulus(largest: float, ring_degree: int) -> int:
    """The least modulus with slots that holds results up to `largest` either way. The other primes must exceed it."""
    most = 2.0 ** (MAX_PRIME_BITS - 3)
    if modulus := largest < most and prime_above(2 * math.ceil(largest) + 1, 2 * ring_degree):
        return modulus
    raise CapacityError(
        f"an integer result may reach {largest:.3g} before it wraps, and the limit is {most:.3g}",
        "Give the arguments tighter bounds, or compute in floats.",
    )


def manage_integers(
    packed: FuncOp, scheme: Scheme, ring_degree: int, largest: float, library: Capabilities, public_key: bool
) -> FuncOp:
    """The `rlwe` function for a packed one whose results are at most `largest`."""
    blank = Parameters(scheme, ring_degree, (), (), plain_modulus(largest, ring_degree), public_key)
    depth = max(depths(packed).values())
    # Switching moduli needs primes that are 1 modulo t, and a large t leaves none.
    for switch_moduli in (True, False) if scheme == "bgv" and depth > 1 else (True,):
        function = to_rlwe(packed, scheme, switch_moduli)
        if parameters := _smallest(function, blank, library):
            return adopt(retyped(function, parameters, lambda state, factor: 1.0), parameters)
    bits = blank.plain_modulus.bit_length()
    other = ', or try scheme="bfv"' if scheme == "bgv" and bits > 32 else ""
    raise RingTooSmallError(
        f"the program is too deep: {depth} products in a row, on results of {bits} bits, do not fit the largest ring",
        f"Use fewer products in a row or tighter bounds{other}.",
    )


def _smallest(function: FuncOp, blank: Parameters, library: Capabilities) -> Parameters | None:
    dropped, budget = top_level(function), MAX_LOG_QP[blank.ring_degree]
    keys = switches_keys(function) or blank.public_key
    least_bits = blank.plain_modulus.bit_length() + 1
    for count in range(dropped + 1, budget // least_bits + 1):
        # SEAL sets the last of several primes aside for keys, whether there are keys or not.
        special = int(keys or count > 1)

        def fitting(bits: int, count: int = count, special: int = special) -> Parameters | None:
            parameters = _with_primes(blank, bits, count - dropped, dropped, special, library)
            return parameters if parameters and noise_budget(function, parameters, library) > 0 else None

        sizes = range(least_bits, min(MAX_PRIME_BITS, budget // (count + special)) + 1)
        if sizes and fitting(sizes[-1]):
            return fitting(sizes[bisect_left(sizes, True, hi=len(sizes) - 1, key=lambda bits: bool(fitting(bits)))])
    return None


def _with_primes(
    blank: Parameters, bits: int, kept: int, dropped: int, special: int, library: Capabilities
) -> Parameters | None:
    """Primes that are 1 modulo t leave the message as it is when they are divided out."""
    t, order = blank.plain_modulus, 2 * blank.ring_degree
    wanted = kept if blank.scheme == "bfv" and library.bfv_product_is_scaled else dropped
    neutral = list(islice(primes_below(bits, order * t), wanted))
    count = kept + dropped + special - len(neutral)
    others = list(islice((prime for prime in primes_below(bits, order) if prime > t and prime not in neutral), count))
    if len(neutral) < dropped or len(others) < count:
        return None
    return Parameters(
        blank.scheme, blank.ring_degree, (*others[special:], *neutral), (*others[:special],), t, blank.public_key
    )
