"""What each op costs on a backend, from a table of measurements. `slotwise calibrate` makes a new one."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from statistics import median

import numpy as np
from platformdirs import user_cache_path

from slotwise.errors import InputError, Location
from slotwise.fhe.capabilities import LIBRARIES
from slotwise.fhe.parameters import SCHEMES, Ring, Scheme

FORMAT = 2  # format 1 has no measurements of wide primes
NARROW_BITS = 50  # the most of a narrow prime, which vector instructions multiply by fastest. The others are wide.
CLIENT_SHARE = 1 / 3  # of its time, in a price: a server's is the scarcer, since it has many clients

# The steps of a key switch: splitting into digits, multiplying by the key, and dividing by the special primes. Where a
# library cannot take them apart, "switch" is all three. "dot" is one term of one.
KEY_SWITCH = ("split", "switch", "divide")
OPS = (*KEY_SWITCH, "rescale", "mul", "dot", "add", "add_plain", "mul_integer", "encode", "encrypt", "decrypt")

_BYTES_PER_MS = 1_250_000  # 10 Gbit/s
_KEY_USES = 4
_STORED_USES = 10
_READ_BYTES_PER_MS = 4_000_000  # of a stored ciphertext, which the engine unpacks at each call
_SHORTEST_RUN = 8
_PASS = 0.1  # over a residue, beside its transform
# The conjugate-invariant ring has one more layer in its transforms, and twice the slots to encode.
_IN_A_REAL_RING = {"split": 1.08, "divide": 1.08, "rescale": 1.08, "encode": 1.6, "encrypt": 1.25, "decrypt": 1.3}


@dataclass(frozen=True)
class Measurement:
    """One row of a table of costs: the time of each op, for one scheme, ring degree and number of primes."""

    scheme: Scheme
    ring_degree: int
    primes: int
    ms: Mapping[str, float]  # by op
    wide: bool = False  # whether its primes are. It then says only how much slower those are.


@dataclass(frozen=True, eq=False)
class Costs:
    """A backend's table of measurements, which predicts the time of an op under any parameters."""

    measurements: Sequence[Measurement]

    def ms(
        self, op: str, scheme: Scheme, ring: Ring, primes: float, special: int = 1, digits: float = 0, wide: float = 0
    ) -> float:
        """Returns an op's time, where a share of its primes is `wide`."""
        return self._narrow_ms(op, scheme, ring, primes, special, digits) * (1 + wide * self._wide_extra(op, scheme))

    @cache  # noqa: B019 (a process has a table or two)
    def _narrow_ms(self, op: str, scheme: Scheme, ring: Ring, primes: float, special: int, digits: float) -> float:
        """Returns an op's time on narrow primes: the nearest measurements, scaled by `_work`."""
        of_scheme = [each for each in self.measurements if each.scheme == scheme and not each.wide]
        nearest = min((each.ring_degree for each in of_scheme), key=lambda degree: abs(math.log2(degree / ring.degree)))
        points = sorted((each.primes, each.ms[op]) for each in of_scheme if each.ring_degree == nearest)
        rates = [ms / _work(op, nearest, count, 1, count) for count, ms in points]
        rate = float(np.interp(primes, [count for count, _ in points], rates))
        real = _IN_A_REAL_RING.get(op, 1) if scheme == "ckks" and ring.full else 1
        return real * rate * _work(op, ring.degree, primes, special, digits or primes)

    @cache  # noqa: B019
    def _wide_extra(self, op: str, scheme: Scheme) -> float:
        """Returns the share of an op's time that wide primes add. It is never negative, so narrow ones give a bound."""
        ratios = [
            each.ms[op] / narrow
            for each in self.measurements
            if each.scheme == scheme and each.wide
            if (narrow := self._narrow_ms(op, scheme, Ring(each.ring_degree), each.primes, 1, 0))
        ]
        return max(median(ratios or [1]) - 1, 0)

    def text(self) -> str:
        rows = ",\n".join(json.dumps(vars(each)) for each in self.measurements)
        return f'{{"format": {FORMAT}, "measurements": [\n{rows}\n]}}\n'


def count_kept_words(ring: Ring, period: int) -> int:
    """Returns the words that the engine keeps for each prime of a CKKS plaintext factor.

    The transform of a vector with a short period is runs of equal words, and one word of each long run is kept.
    """
    run = ring.slots // period
    return ring.degree // (run if run >= _SHORTEST_RUN else 1)


def share_wide(sizes: Sequence[float]) -> float:
    """Returns the share of the primes of these bits that are wide."""
    return sum(bits > NARROW_BITS for bits in sizes) / len(sizes)


def sending_ms(ring_degree: int, bits: float, polynomials: float = 2) -> float:
    return polynomials * ring_degree * bits / 8 / _BYTES_PER_MS


def reading_ms(ring_degree: int, bits: float) -> float:
    """Returns the time to read and unpack a ciphertext that the server keeps."""
    return 2 * ring_degree * bits / 8 / _READ_BYTES_PER_MS


def storing_ms(ring_degree: int, bits: float) -> float:
    """Returns one run's share of sending a ciphertext that the server keeps. It also stands for the room taken."""
    return sending_ms(ring_degree, bits) / _STORED_USES


def key_ms(ring_degree: int, bits: float, digits: float) -> float:
    """Returns one run's share of sending a key, half of which is a seed. `bits` are those of QP."""
    return sending_ms(ring_degree, bits, digits) / _KEY_USES


def cache_folder() -> Path:
    return Path(os.environ.get("SLOTWISE_CACHE") or user_cache_path("slotwise")).absolute()


def calibrated_path(name: str) -> Path:
    return cache_folder() / f"costs-{name}.json"


def load_costs(name: str) -> Costs:
    """Returns the table that `slotwise calibrate` left in the cache, or else the one that is shipped."""
    shipped, path = _locate_shipped(name), calibrated_path(name)
    if not shipped.is_file():
        raise InputError(f"there is no table of costs called {name!r}", f"Choose one of: {', '.join(LIBRARIES)}.")
    try:
        return _parse_costs((path if os.path.isfile(path) else shipped).read_text("utf-8"))
    except (OSError, ValueError, TypeError, KeyError) as error:
        way_out = "Delete it to use the shipped table, or run slotwise calibrate again."
        raise InputError(f"cannot read this table of costs: {error}", way_out, Location(str(path))) from None


def load_shipped_costs(name: str) -> Costs:
    return _parse_costs(_locate_shipped(name).read_text("utf-8"))


def _locate_shipped(name: str) -> Traversable:
    return resources.files(__package__) / "cost_tables" / f"{name}.json"


@cache
def _parse_costs(text: str) -> Costs:
    table = json.loads(text)
    if table["format"] not in range(1, FORMAT + 1):
        raise ValueError(f"its format is {table['format']}, and this version reads up to format {FORMAT}")
    rows = [Measurement(**row) for row in table["measurements"]]
    sound = all(0 <= row.ms[op] < math.inf and row.ring_degree > 1 and row.primes > 0 for row in rows for op in OPS)
    if not sound or {row.scheme for row in rows if not row.wide} != set(SCHEMES):
        raise ValueError("it lacks a scheme, or holds an impossible number")
    return Costs(rows)


def _work(op: str, ring_degree: int, primes: float, special: int, digits: float) -> float:
    """Returns about what an op's time is proportional to, from its transforms and its passes over the residues."""
    extended, conversion = primes + special, _PASS * (special > 1) * (special + 2)
    # A digit that is made of whole primes needs no transform modulo those.
    whole = primes if special > 1 else max(2 * primes - digits, 0) * (digits >= primes)
    transforms = digits * extended - whole
    steps = {
        "split": primes + transforms * (1 + _PASS * (2 - whole / primes) / 2 + conversion),
        "switch": (digits + 1) * extended,
        "divide": extended * (1 + conversion) if special else 0,
    }
    return ring_degree * math.log2(ring_degree) * steps.get(op, primes)
