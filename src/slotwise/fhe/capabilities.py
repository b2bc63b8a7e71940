"""How one library differs from another. Passes ask these tables, and never for a backend by name."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from slotwise.errors import InputError

DEFAULT_BACKEND = "lattigo"

_FEWEST_BITS = 8
_SPECIAL_COUNTS = (0, 1, 2, 3, 4, 6, 8)
_MOST_PARTS = 6


class Aliasing(Enum):
    """Which operand's storage an op may write its result to."""

    NONE = auto()
    ANY = auto()
    # The library offers the op only in place, so an operand that is still needed must be copied first.
    ONLY_FIRST = auto()
    ONLY_EITHER = auto()  # the same, for an op whose operands may be swapped


@dataclass(frozen=True, eq=False)
class Capabilities:
    """What one FHE library can do, and how its noise differs. The compiler calls one of these a `library`."""

    max_ring_degree: int
    # Whether residues are lifted to (-q/2, q/2) when keys or moduli are switched. Lifting them to [0, q) adds a
    # constant polynomial, whose noise gathers in a few slots.
    centred_digits: bool
    centred_division: bool  # whether the division by the special primes rounds, or else leaves such a polynomial too
    generator: int  # slots are in the order of its powers
    hoists: bool  # whether the rotations of a ciphertext can share its digits
    extends: bool  # whether they can be multiplied and added before they are divided by the special primes
    # Whether keys may have several special primes, or none. Otherwise the last of several primes is always special.
    chooses_digits: bool
    # Whether it picks the special prime itself: the largest under a power of two, some bits above all the others.
    picks_special: bool
    # Whether a BFV product comes out divided by -Q modulo t, which must then be multiplied back in.
    bfv_product_is_scaled: bool
    # Whether a BFV product rounds an operand to another modulus, and leaves a form that only relinearising undoes.
    bfv_product_switches: bool
    bfv_plain_bits: int  # the most of t. A library that scales in floating point goes wrong without a word beyond them.
    bgv_decrypts_low: bool  # whether decryption first divides out all primes but one
    public_keys: bool  # whether its backend can encrypt with one
    real_ring: bool  # whether CKKS has the conjugate-invariant ring
    bootstraps: bool  # CKKS, in `BOOTSTRAPPING_RING`
    scales_integers: bool  # whether BGV and BFV results can be decoded at a scale
    favours_narrow: bool  # whether narrow primes are faster, so that costs are measured by width
    aliasing: Aliasing
    aliasing_by_op: Mapping[str, Aliasing]  # the exceptions

    def galois_element(self, ring_degree: int, shift: int) -> int:
        """Returns the Galois element of a rotation. A shift of half the degree or more also swaps the rows."""
        swap, shift = divmod(shift, ring_degree // 2)
        return (-1 if swap else 1) * pow(self.generator, shift, 2 * ring_degree) % (2 * ring_degree)

    def list_special_counts(self, primes: int, keys: bool, public_key: bool) -> list[int]:
        """Returns the numbers of special primes that a modulus of so many may have. A public key's noise needs one."""
        if not (self.chooses_digits and keys):
            return [int(keys or public_key or (primes > 1 and not (self.chooses_digits or self.picks_special)))]
        return [count for count in _SPECIAL_COUNTS if public_key <= count <= primes]

    def list_digit_widths(self, sizes: Sequence[float], special: int) -> list[int]:
        """Returns the bits that digits may have, from whole primes down. Each is the least for its number of digits."""
        bits = [*map(math.ceil, sizes)] if self.chooses_digits and special <= 1 else []
        widths = sorted({-(-size // parts) for size in bits for parts in range(1, _MOST_PARTS + 1)}, reverse=True)
        least = {sum(-(-size // width) for size in bits): width for width in widths if width >= _FEWEST_BITS}
        wanted = range(len(bits) + 1, max(2 * len(bits), _MOST_PARTS) + 1)
        return [0, *(width for count, width in least.items() if count in wanted)]


LIBRARIES = {
    "lattigo": Capabilities(
        max_ring_degree=65536,
        centred_digits=True,
        bfv_product_is_scaled=True,
        centred_division=True,
        generator=5,
        hoists=True,
        extends=True,
        picks_special=False,
        bfv_product_switches=False,
        bfv_plain_bits=60,
        bgv_decrypts_low=False,
        chooses_digits=True,
        public_keys=True,
        real_ring=True,
        bootstraps=True,
        scales_integers=True,
        favours_narrow=True,
        aliasing=Aliasing.ANY,
        aliasing_by_op={},
    ),
    "seal": Capabilities(
        max_ring_degree=32768,
        centred_digits=False,
        bfv_product_is_scaled=False,
        centred_division=True,
        generator=3,
        hoists=False,
        extends=False,
        picks_special=False,
        bfv_product_switches=False,
        bfv_plain_bits=60,
        bgv_decrypts_low=False,
        chooses_digits=False,
        public_keys=True,
        real_ring=False,
        bootstraps=False,
        scales_integers=False,
        favours_narrow=False,
        aliasing=Aliasing.ONLY_FIRST,
        aliasing_by_op={"rlwe.add": Aliasing.ONLY_EITHER, "rlwe.mul": Aliasing.ONLY_EITHER, "rlwe.dot": Aliasing.NONE},
    ),
    "openfhe": Capabilities(
        max_ring_degree=65536,
        centred_digits=False,
        bfv_product_is_scaled=False,
        centred_division=False,
        generator=5,
        hoists=True,
        extends=False,
        picks_special=True,
        bfv_product_switches=True,
        bfv_plain_bits=42,
        bgv_decrypts_low=True,
        chooses_digits=False,
        public_keys=False,
        real_ring=False,
        bootstraps=False,
        scales_integers=False,
        favours_narrow=False,
        aliasing=Aliasing.ONLY_FIRST,
        # Its products and rotations make a new ciphertext, which takes the place of a dead one.
        aliasing_by_op={
            "rlwe.add": Aliasing.ONLY_EITHER,
            **{f"rlwe.{name}": Aliasing.ANY for name in ("mul", "dot", "rotate", "mul_integer", "upscale")},
        },
    ),
}


def find_library(name: str) -> Capabilities:
    if name not in LIBRARIES:
        raise InputError(f"there is no library called {name!r}", f"Choose one of: {', '.join(LIBRARIES)}.")
    return LIBRARIES[name]
