"""The option `--bounds`."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np

from slotwise.cli.arguments import resolve_argument
from slotwise.errors import InputError

Ends = tuple[list[float], list[float]]  # each of one number, or of one for each column


def parse_bounds(texts: Sequence[str] | None, count: int, names: Sequence[str]) -> dict[int, Ends]:
    """Returns the ranges by the numbers of their arguments, of which there are so many."""
    ranges = [(text.rpartition("=")[0], _parse_ends(text)) for text in texts or ()]
    return {resolve_argument(name, count, names, "--bounds"): ends for name, ends in ranges}


def _parse_ends(text: str) -> Ends:
    try:
        low, high = (
            [int(each) if re.fullmatch(r"[-+]?\d+", each) else float(each) for each in end.split(",")]
            for end in text[text.rindex("=") + 1 :].split(":")
        )
        pairs = np.broadcast(np.array(low, object), np.array(high, object))
    except ValueError:
        raise InputError(
            f"cannot read --bounds {text}",
            "Write it as in --bounds arg0=-1:1, or with an end for each column, as in --bounds arg0=0,-5:1,5.",
        ) from None
    if not all(-math.inf < least <= most < math.inf for least, most in pairs):
        raise InputError(f"--bounds {text} is not a range", "Give two finite numbers, the lower first.")
    return low, high
