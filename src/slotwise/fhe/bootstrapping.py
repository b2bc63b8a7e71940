"""The primes that CKKS bootstrapping takes, the error that it adds and what it costs.

It takes slots to coefficients on the *lower* primes, raises the modulus from the *lowest* prime, takes coefficients
back to slots on the *upper* primes, and removes the multiples of the lowest prime with a *sine*. The program's own
primes lie between the lower ones and the sine's. A slot's value `z` comes out as `span / 2 pi * sin(2 pi z / span)`,
plus noise in proportion to the *span*, which is the value that would fill the lowest prime.

Where that is too coarse, a bootstrap runs *twice*: a second pass with a narrow span takes the first one's error away.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice

from slotwise.fhe import noise
from slotwise.fhe.costs import KEY_SWITCH, Costs, count_kept_words, key_ms, share_wide
from slotwise.fhe.modulus_chain import prime_order
from slotwise.fhe.parameters import BOOTSTRAPPING_RING as RING
from slotwise.fhe.parameters import MAX_PRIME_BITS, MOST_MULTIPLES, Bootstrapping, Parameters
from slotwise.fhe.primes import primes_below

# The sine is off by at most half of this, times the value cubed over the span squared. That error is not random, so it
# adds to a bound on the noise directly, and not in quadrature as the model has it. Counting it twice makes up for that.
BEND = (2 * math.pi) ** 2 / 3
ROUNDINGS = 1.5  # the noise on the way in, and again on the way out, beside that of a rescale

_SHORTEST_PERIOD = 16
_CIPHERTEXTS = 10  # that a bootstrap holds at once
_SINE_PRIMES = 8
_SINE_PRODUCTS = (1, 1, 3, 2, 1, 1, 1, 1)  # that are relinearized at each of those, from the top
# Measured: the sine multiplies a rescale's noise by up to 170 on average, and by 2.5 times that where it is steepest.
_SINE_GAIN = 500
_MULTIPLES = 1.66  # the deviation of those of the lowest prime in a coefficient
# The sine's polynomial is off by 2^-39.7 of the span, and by 2^-33.7 at the last multiple. This deviation covers both:
# the first where a whole vector is added up, and the second in its tail.
_POLYNOMIAL_ERROR = 2.0**-37.5


def _lower_count(period: int) -> int:
    return max(-(-(period.bit_length() - 1) // 5), 2)


def _upper_count(period: int) -> int:
    """Returns the number of upper matrices. Keys are large up there, so each has fewer diagonals."""
    return max(-(-(period.bit_length() - 1) // 4), 2)


@dataclass(frozen=True)
class BootstrapDesign:
    """The sizes of a bootstrap's primes, in bits, from which its noise, its time and its keys follow."""

    period: int  # of all values, in slots
    lowest: float
    lower: float
    sine: float
    upper: float
    special: int = 5  # how many, all of the largest size
    gain: float = 1.0  # of the step from slots to coefficients
    twice: bool = False

    @staticmethod
    def balanced(period: int, sine: int, twice: bool = False) -> BootstrapDesign:
        """Returns the design with the least primes that add little to the sine's noise.

        The lower ones are yet to be sized.
        """
        # The sine's noise does not repeat, so a second pass must see every slot.
        period = RING.slots if twice else max(period, _SHORTEST_PERIOD)
        upper = sine + math.log2(_matrix_noise(period) / _sine_noise()) + 1.5
        return BootstrapDesign(period, sine - 10, sine - 10, sine, math.ceil(upper), twice=twice)

    @staticmethod
    def of(parameters: Parameters) -> BootstrapDesign | None:
        if not (settings := parameters.bootstrapping):
            return None
        lowest, *lower = parameters.sizes[: 1 + settings.lower]
        sine, upper = (math.log2(min(each)) for each in (settings.upper[:_SINE_PRIMES], settings.upper[_SINE_PRIMES:]))
        return BootstrapDesign(
            settings.period,
            lowest,
            min(lower),
            sine,
            upper,
            len(settings.special_primes),
            settings.gain,
            settings.twice,
        )

    @property
    def below(self) -> list[float]:
        """The primes under the program's own."""
        return [self.lowest, *[self.lower] * _lower_count(self.period)]

    @property
    def above(self) -> float:
        """The bits over the program's own, with the special primes."""
        return _SINE_PRIMES * self.sine + _upper_count(self.period) * self.upper + self.special * MAX_PRIME_BITS

    def count_levels(self, budget: float, scale_bits: float) -> int:
        """Returns the levels of so many bits that a modulus has left between two bootstraps."""
        return int((budget - self.above - sum(self.below)) / scale_bits)

    def choose_primes(self, taken: Collection[int]) -> tuple[tuple[int, ...], Bootstrapping]:
        """Returns the primes under the program's own, and all the rest."""
        used = set(taken)

        def primes(bits: float, count: int) -> tuple[int, ...]:
            found = (*islice((each for each in primes_below(bits, prime_order(RING)) if each not in used), count),)
            used.update(found)
            return found

        below = primes(self.lowest, 1) + primes(self.lower, _lower_count(self.period))
        upper = primes(self.sine, _SINE_PRIMES) + primes(self.upper, _upper_count(self.period))
        special = primes(MAX_PRIME_BITS, self.special)
        return below, Bootstrapping(self.period, len(below) - 1, self.gain, upper, special, self.twice, few_keys=True)

    def span(self, scale: float) -> float:
        """Returns the span for values that come in at that scale."""
        return float(2**self.lowest / (self.gain * scale))

    @property
    def noise_over_span(self) -> float:
        """The deviation of the noise, over the span."""
        rounding = noise.uniform(1) * noise.secret(RING.degree) * math.sqrt(_lower_count(self.period) + 1)
        upper = _matrix_noise(self.period) / 2**self.upper
        return math.hypot(_sine_noise() / 2**self.sine, _POLYNOMIAL_ERROR, upper, rounding / 2**self.lowest)

    @property
    def noise_over_peak(self) -> float:
        """The deviation of the lower matrices' rounding, over the largest value in any slot, junk too."""
        count = _lower_count(self.period)
        return float(math.sqrt(count * self.period / 6) / (2**self.lower * self.gain ** (1 / count)))

    def ms(self, costs: Costs, primes: int) -> float:
        """Returns the time of a bootstrap's passes, where the program has so many primes with those below."""
        top, own = self._top(primes), [self.lower] * (primes - len(self.below))  # as a rule, those are narrow too
        sizes = [*self.below, *own, *[self.sine] * _SINE_PRIMES, *[self.upper] * _upper_count(self.period)]

        def op(name: str, count: int) -> float:
            wide = share_wide([*sizes[:count], *[MAX_PRIME_BITS] * self.special])
            return costs.ms(name, "ckks", RING, count, self.special, self._digits(count) * (name in KEY_SWITCH), wide)

        def switch(count: int) -> float:
            return sum(op(step, count) for step in KEY_SWITCH)

        # Raising the modulus, the folds and the conjugation. Each rescale shares the division of a key switch.
        total = 2 * op("divide", top) + switch(top) * self._folds + switch(primes + _SINE_PRIMES)
        for count, babies, giants, _ in self._matrices(top):
            total += (
                switch(count) * (giants + 1) - op("divide", count) * giants / 2 + op("switch", count) * (babies - 1)
            )
            total += op("dot", count + self.special) * (babies + 1) * (giants + 1)
        for count, products in zip(range(primes + _SINE_PRIMES, 0, -1), _SINE_PRODUCTS, strict=False):
            total += products * (switch(count) + op("mul", count))
        return total * (1 + self.twice)

    def key_ms(self, bits: float, primes: int) -> float:
        """Returns one run's share of sending the keys, where the program's Q has so many bits and primes."""
        return key_ms(RING.degree, 8 * self.key_bytes(bits, primes) / RING.degree, 1)

    def key_bytes(self, bits: float, primes: int) -> int:
        """Returns about the bytes of the keys that are sent. Half of each is a seed."""
        top, special = self._top(primes), self.special * MAX_PRIME_BITS

        def measure(count: int) -> float:
            own = bits + self.above - (top - count) * self.upper if count > primes else count * self.lower + special
            return self._digits(count) * own

        return round(RING.degree * sum(map(measure, [top, *self._list_keys(primes)])) / 8)

    def memory(self, primes: int) -> int:
        """Returns about the bytes of the keys, the matrices and a bootstrap's own ciphertexts."""
        top = self._top(primes)
        residues = sum(2 * self._digits(count) * (count + self.special) for count in self._list_keys(primes))
        residues += 2 * _CIPHERTEXTS * (top + self.special)
        diagonals = sum(
            (babies + 1) * (giants + 1) * (count + self.special) * count_kept_words(RING, period)
            for count, babies, giants, period in self._matrices(top)
        )
        return 8 * (RING.degree * residues + diagonals)

    @property
    def _folds(self) -> int:
        """The rotations that add up the copies of a short period."""
        return (RING.slots // self.period).bit_length() - 1

    def _top(self, primes: int) -> int:
        return primes + _SINE_PRIMES + _upper_count(self.period)

    def _digits(self, primes: int) -> int:
        return -(-primes // self.special)

    def _list_keys(self, primes: int) -> list[int]:
        """Returns the primes of each key that the engine keeps whole. The giant steps to one side share a key."""
        keys = [self._top(primes)] * self._folds + [primes + _SINE_PRIMES] * 2
        for count, babies, giants, period in self._matrices(self._top(primes)):
            keys += [count] * (babies + min(giants, 1 if period == self.period else 2))
        return keys

    def _matrices(self, top: int) -> Iterator[tuple[int, int, int, int]]:
        """Yields each matrix's primes, baby steps and giant steps, and the period of its diagonals.

        Each takes some bits of an index.
        """
        upper, lower = _upper_count(self.period), _lower_count(self.period)
        for counts in (range(top, top - upper, -1), range(2, 2 + lower)):
            left = self.period.bit_length() - 1
            for number, count in enumerate(counts):
                period, bits = 2**left, -(-left // (len(counts) - number))
                left -= bits
                bits += number > 0  # only the highest bits wrap around, which halves their diagonals
                yield count, 2 ** (bits // 2) - 1, 2 ** -(-bits // 2) - 1, period


def _sine_noise() -> float:
    return _SINE_GAIN * noise.SlotNoise(RING).rounding


def _matrix_noise(period: int) -> float:
    """Returns the noise of rounding the upper matrices, which share a division by the period and the sine's range."""
    count = _upper_count(period)
    return float(_MULTIPLES * math.sqrt(count * period / 3) * (2 * period * MOST_MULTIPLES) ** (1 / count))
