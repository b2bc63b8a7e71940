"""Compares the names of columns that are read by position, to catch a table that has them in another order."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import product

from slotwise.errors import InputError

Header = tuple[str, ...]  # the names of a table's columns, as the user wrote them


def require_same_order(given: Sequence[Header], wanted: Sequence[Header], what: str, source: str) -> None:
    """Refuses a header that has names of a wanted one in another order. Other names may stand between them."""
    if set(given) <= set(wanted):
        return
    for header, known in product(given, wanted):
        if _is_reordered(header, known):
            raise InputError(
                f"{what} are in another order than in {source}",
                f"Columns are read by position. Put them in this order: {format_header(known)}.",
            )


def format_header(header: Header) -> str:
    return ", ".join(map(repr, header))


def _is_reordered(given: Header, wanted: Header) -> bool:
    """Compares the names as they are, and again without case and punctuation: R writes `Net pay` as `Net.pay`."""
    is_garbled = any("\ufffd" in name for name in given + wanted)  # a file was not in UTF-8, so only ASCII is sure
    noise = re.compile(r"[\W_]", re.ASCII if is_garbled else 0)
    plain = [tuple(noise.sub("", name).casefold() for name in header) for header in (given, wanted)]
    for pair in (given, wanted), plain:
        shared = set(pair[0]).intersection(pair[1]) - {""}
        ours, theirs = ([name for name in header if name in shared] for header in pair)
        if ours != theirs and sorted(ours) == sorted(theirs):
            return True
    return False


def read_labels(given: object) -> Header:
    """Returns the names of a data frame's columns, or of the elements of one of its rows. An array has none."""
    return tuple(map(str, given.keys() if hasattr(given, "keys") else getattr(given, "columns", ())))
