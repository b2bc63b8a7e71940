"""Chooses BGV and BFV parameters in one ring: the cheapest that decrypt correctly, with the smallest primes."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from xdsl.dialects.func import FuncOp

from slotwise.compiler.costs.tally import Moduli
from slotwise.compiler.does_not_fit import DoesNotFit, Reason
from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.rlwe_types import state_of
from slotwise.compiler.parameters.integer_noise import noise_budget
from slotwise.compiler.parameters.lowerings import CostProfile, Lowering
from slotwise.compiler.parameters.requirements import IntegerRequirement, Parameterized
from slotwise.compiler.parameters.retyping import apply_parameters, find_true_states
from slotwise.compiler.parameters.schedule import Rescaling, depth, keeps_levels
from slotwise.errors import CapacityError
from slotwise.fhe.costs import NARROW_BITS
from slotwise.fhe.parameters import MAX_PRIME_BITS, Parameters, Switching
from slotwise.fhe.primes import PICKED_MARGIN, predict_special_prime, primes_above, primes_below
from slotwise.fhe.target import Target


def choose_plain_modulus(largest: float, ring_degree: int) -> int | DoesNotFit:
    """Returns the least plaintext modulus with slots that holds results up to `largest` either way.

    The other primes must exceed it, which is what limits it.
    """
    most = 2.0 ** (MAX_PRIME_BITS - 3)
    if modulus := largest < most and next(primes_above(2 * math.ceil(largest) + 1, 2 * ring_degree), 0):
        return modulus
    refusal = CapacityError(
        f"an integer result may reach {largest:.3g} before it wraps, and the limit is {most:.3g}",
        "Give the arguments tighter bounds, or compute in floats with a tolerance that suits so large a result.",
    )
    return DoesNotFit(Reason.LIMIT, refusal)


def choose_integer_parameters(
    packed: FuncOp, target: Target, requirement: IntegerRequirement
) -> Parameterized | DoesNotFit:
    """Returns a new `rlwe` function with the cheapest BGV or BFV parameters that decrypt correctly."""
    t, products = choose_plain_modulus(requirement.largest, target.ring.degree), depth(packed)
    if isinstance(t, DoesNotFit):
        return t
    if target.scheme == "bfv" and t.bit_length() > target.library.bfv_plain_bits:
        refusal = CapacityError(
            f"the results take {t.bit_length()} bits, and BFV holds {target.library.bfv_plain_bits} on this backend",
            "Give the arguments tighter bounds.",
        )
        return DoesNotFit(Reason.LIMIT, refusal)
    best: tuple[float, FuncOp, Parameters] | None = None
    for rescale in list_rescalings(target, products) if keeps_levels(packed) else ("never",):
        lowering = Lowering.of(packed, target, rescale)
        found = find_cheapest_primes(lowering, t, partial(_try_digit_width, lowering), best[0] if best else math.inf)
        if found and not (best and best[0] <= found[0]):
            best = found[0], lowering.function, found[1]
    if best:
        _, function, parameters = best
        apply_parameters(
            function, parameters, find_true_states(function, parameters, lambda value: state_of(value).scale)
        )
        return Parameterized(function)
    chain = f"{products} products in a row" if keeps_levels(packed) else "the products of all its calls"
    refusal = CapacityError(
        f"the program is too deep: {chain}, on results of {t.bit_length()} bits, do not fit the largest ring",
        "Use fewer products in a row or tighter bounds.",
    )
    return DoesNotFit(Reason.MODULUS, refusal)


def list_rescalings(target: Target, products: int) -> tuple[Rescaling, ...]:
    """Returns the ways to rescale that are worth a try.

    A few products may fit without. Rescaling also needs primes that are 1 modulo t, and a large t leaves none.
    """
    return ("each", "never") if target.scheme == "bgv" and products > 1 else ("never",)


def _try_digit_width(lowering: Lowering, parameters: Parameters, width: int, switches: bool) -> bool:
    """Gives the function digits of this width, and tells whether it then decrypts correctly."""
    rlwe.set_digit_bits(lowering.function, lambda state: width)
    return noise_budget(lowering.function, parameters, lowering.target.library, switches) > 0


def find_cheapest_primes(
    profile: CostProfile, t: int, decrypts: Callable[[Parameters, int, bool], bool], ceiling: float = math.inf
) -> tuple[float, Parameters] | None:
    """Returns the least price and its parameters, unless none can be under the ceiling.

    `decrypts` judges parameters with a width of digits, with or without the noise of key switches. Its last call is
    for those that are returned.
    """
    target, least_bits = profile.target, t.bit_length() + 1

    def prime_sizes(base: int, special: int) -> range:
        count = profile.top + base
        if special and target.library.picks_special:
            special_bits = min(MAX_PRIME_BITS, (target.budget + count * PICKED_MARGIN) // (count + 1))
            return range(least_bits, special_bits - PICKED_MARGIN + 1)
        # A modulus of one prime may be larger than its special prime, which takes what is left.
        return range(least_bits, min(MAX_PRIME_BITS, target.budget // (count + special * (count > 1))) + 1)

    def try_primes(bits: int, base: int, decomposition: _Decomposition, switches: bool = True) -> Parameters | None:
        parameters = _pick_primes(target, t, bits, base, profile.top, decomposition.switching)
        return parameters if parameters and decrypts(parameters, decomposition.width(bits), switches) else None

    for base in range(1, target.budget // least_bits - profile.top + 1):
        if (bit_range := prime_sizes(base, 0)) and try_primes(
            bit_range[-1], base, _Decomposition(Switching(0)), switches=False
        ):
            break
        whole_budget = bit_range and bit_range[-1] < MAX_PRIME_BITS and not profile.top
        if whole_budget or profile.list_shapes([base])[0].price >= ceiling:
            return None
    else:
        return None

    def price(bits: int, base: int, decomposition: _Decomposition) -> float:
        primes, special = [bits] * (profile.top + base), bits * decomposition.switching.special
        return profile.tally.price(
            target, Moduli(primes, special, decomposition.switching, lambda state: decomposition.width(bits), base)
        )

    options = [
        (bit_range, count, decomposition)
        for least, count, special in profile.list_shapes(range(base, base + 3))
        if least < ceiling
        for bit_range in _split_by_width(prime_sizes(count, special), target)
        for decomposition in _list_decompositions(profile, count, special)
    ]
    for bit_range, count, decomposition in sorted(options, key=lambda option: price(option[0][-1], *option[1:])):
        fits = partial(try_primes, base=count, decomposition=decomposition)
        # The largest primes may leave the special one too little, so primes of one size are tried first.
        even = target.budget // (profile.top + count + decomposition.switching.special)
        if largest := next((bits for bits in sorted({min(even, bit_range[-1]), bit_range[-1]}) if fits(bits)), 0):
            bits = bit_range.start + bisect_left(
                range(bit_range.start, largest), True, key=lambda bits: bool(fits(bits))
            )
            parameters = fits(bits)
            assert parameters
            return price(bits, count, decomposition), parameters
    return None


def _split_by_width(sizes: range, target: Target) -> list[range]:
    """Returns the ranges of a prime's bits that have prices of their own. The wider holds the other."""
    narrow = range(sizes.start, min(sizes.stop, NARROW_BITS + 1))
    return [each for each in dict.fromkeys([sizes, narrow if target.library.favours_narrow else sizes]) if each]


class _Decomposition(NamedTuple):
    """A way to switch keys, for primes of any one size."""

    switching: Switching
    parts: int = 1  # the digits of a prime

    def width(self, bits: int) -> int:
        """Returns the bits of a digit for primes of so many bits, or 0 if a digit is a whole prime."""
        return -(-bits // self.parts) if self.parts > 1 else 0


def _list_decompositions(profile: CostProfile, base: int, special: int) -> list[_Decomposition]:
    """Returns the ways to switch keys with so many base and special primes.

    A special prime is about as large as the others, so it hides whole ones.
    """
    splits = profile.tally.shifts and not special
    counts = range(1, 1 + (len(profile.target.library.list_digit_widths([MAX_PRIME_BITS], special)) if splits else 1))
    unrounded = [_Decomposition(Switching(special), parts) for parts in counts]
    return unrounded + [
        _Decomposition(Switching(0, rounds=True), parts) for parts in counts[1:] if profile.top + base == 1
    ]


def _pick_primes(target: Target, t: int, bits: int, kept: int, dropped: int, switching: Switching) -> Parameters | None:
    """Returns parameters whose primes have up to so many bits, if there are enough of those.

    The dropped ones are 1 modulo t, which leaves the message as it is when they are divided out.
    """
    order, (special, rounds) = 2 * target.ring.degree, switching
    wanted = kept if target.scheme == "bfv" and target.library.bfv_product_is_scaled else dropped
    neutral = list(islice(primes_below(bits, order * t), wanted))

    def largest_primes(bits: int, count: int, taken: Sequence[int]) -> list[int]:
        return list(islice((prime for prime in primes_below(bits, order) if prime > t and prime not in taken), count))

    room = (target.budget - bits * (kept + dropped)) // max(special, 1)
    picked = special and target.library.picks_special
    specials = () if picked else (*largest_primes(max(min(bits, room), 1), special, neutral),)
    primes = (*largest_primes(bits, kept + dropped - len(neutral), [*neutral, *specials]), *neutral)
    if picked and primes:
        specials = (*filter(None, [predict_special_prime(target.scheme, target.ring.degree, t, primes, room)]),)
    if len(neutral) < dropped or len(primes) < kept + dropped or len(specials) < special:
        return None
    return Parameters(target.scheme, target.ring, primes, specials, t, target.public_key, rounds)
