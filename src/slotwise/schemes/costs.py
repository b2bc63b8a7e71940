"""What each op costs on a backend, from a table of measurements. `slotwise calibrate` makes a new one."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import resources
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from slotwise.errors import InputError, Location
from slotwise.schemes.parameters import SCHEMES, Scheme

FORMAT = 1

KEY_SWITCHES = ("rotate", "hoist", "hoisted", "relinearize")
# "hoist" is paid once for several rotations of one ciphertext, and "hoisted" for each. "dot" is one term of one.
OPS = (*KEY_SWITCHES, "rescale", "mul", "dot", "add", "add_plain", "mul_integer", "encode", "encrypt", "decrypt")

_BYTES_PER_MS = 125_000  # 1 Gbit/s
_KEY_USES = 100


@dataclass(frozen=True)
class Measurement:
    scheme: Scheme
    ring_degree: int
    primes: int
    ms: Mapping[str, float]  # by op


@dataclass(frozen=True, eq=False)
class Costs:
    measurements: Sequence[Measurement]

    @cache  # noqa: B019 (a process has a table or two)
    def ms(self, op: str, scheme: Scheme, ring_degree: int, primes: float) -> float:
        """Between and beyond the measurements, time follows the number of transforms that the op takes."""
        own = [each for each in self.measurements if each.scheme == scheme]
        nearest = min((each.ring_degree for each in own), key=lambda degree: abs(math.log2(degree / ring_degree)))
        points = sorted((each.primes, each.ms[op]) for each in own if each.ring_degree == nearest)
        rates = [ms / _work(op, nearest, count) for count, ms in points]
        return float(np.interp(primes, [count for count, _ in points], rates)) * _work(op, ring_degree, primes)

    def text(self) -> str:
        rows = ",\n".join(json.dumps(vars(each)) for each in self.measurements)
        return f'{{"format": {FORMAT}, "measurements": [\n{rows}\n]}}\n'


def sending_ms(ring_degree: int, primes: float) -> float:
    """For one ciphertext."""
    return 2 * 8 * ring_degree * primes / _BYTES_PER_MS


def key_ms(ring_degree: int, primes: float) -> float:
    """One run's share of sending a key."""
    return primes * sending_ms(ring_degree, primes + 1) / _KEY_USES


def cache_folder() -> Path:
    return Path(os.environ.get("SLOTWISE_CACHE") or user_cache_path("slotwise")).absolute()


def calibrated_path(name: str) -> Path:
    return cache_folder() / f"costs-{name}.json"


def costs_named(name: str) -> Costs:
    """The table that `slotwise calibrate` left in the cache, or else the one that is shipped."""
    shipped, path = resources.files(__package__) / "tables" / f"{name}.json", calibrated_path(name)
    if not shipped.is_file():
        raise InputError(f"there is no table of costs called {name!r}", "Choose seal or lattigo.")
    try:
        return _parsed((path if path.is_file() else shipped).read_text("utf-8"))
    except (OSError, ValueError, TypeError, KeyError) as error:
        way_out = "Delete it to use the shipped table, or run slotwise calibrate again."
        raise InputError(f"cannot read this table of costs: {error}", way_out, Location(str(path))) from None


@cache
def _parsed(text: str) -> Costs:
    table = json.loads(text)
    if table["format"] != FORMAT:
        raise ValueError(f"its format is {table['format']}, and this version reads format {FORMAT}")
    rows = [Measurement(**row) for row in table["measurements"]]
    sound = all(0 <= row.ms[op] < math.inf and row.ring_degree > 1 and row.primes > 0 for row in rows for op in OPS)
    if not sound or {row.scheme for row in rows} != set(SCHEMES):
        raise ValueError("it lacks a scheme, or holds an impossible number")
    return Costs(rows)


def _work(op: str, ring_degree: int, primes: float) -> float:
    return ring_degree * math.log2(ring_degree) * ((primes + 1) * (primes + 2) if op in KEY_SWITCHES else primes)
