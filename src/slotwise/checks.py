"""The checks that travel with a program, so that a party without the weights gets a right result or a refusal.

What the compiler could not prove from the bounds, it has assumed from the samples. Each assumption is tested here:

- An *extent* is a limit on an argument, which whoever holds the argument tests in the clear.
- A *witness* is one more encrypted result: a number for each row, which is small only if the values in between kept to
  their ranges.
- A *ceiling* and *zero slots* show that a result has not wrapped around its modulus.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from slotwise.base.arrays import Array
from slotwise.base.formatting import format_option
from slotwise.errors import InputError

WitnessKind = Literal["range", "size", "tie"]

MORE_SAMPLES = "Compile again with arguments like these among the samples."
AVOID_TIES = "Compile with a smaller tolerance, or return the values and compare them after decrypting."
_UNLIKE = "these arguments are too unlike the samples"
_FINDINGS: dict[WitnessKind, tuple[str, str]] = {
    "range": (
        "these arguments take a function outside the range that it was compiled for",
        f"{MORE_SAMPLES} If the program gives that function a domain, widen it.",
    ),
    "size": (f"{_UNLIKE}: a value in between is so large that the result could miss the tolerance", MORE_SAMPLES),
    "tie": ("two values that are compared are within the tolerance, and it is not clear which one wins", AVOID_TIES),
}
_MOST_ROWS_NAMED = 10


class Extent(NamedTuple):
    """Limits on the elements of one argument, and on their root mean square in each row."""

    argument: int
    low: float
    high: float
    rms: float | None = None


class Witness(NamedTuple):
    """One result after the program's own. With a batch it has an element for each row."""

    kind: WitnessKind
    limit: float


class Ceiling(NamedTuple):
    """The largest magnitude that is believed of one result."""

    result: int
    limit: float


class ZeroSlots(NamedTuple):
    """Slots of one output ciphertext that hold only noise, unless a coefficient has wrapped."""

    output: int
    slots: tuple[int, ...]
    limit: float


@dataclass(frozen=True)
class Checks:
    """The default has nothing to check, which is right for a program whose ranges are all proven."""

    rows: int = 0  # of a batch, if the checks tell its rows apart
    batched: tuple[int, ...] = ()  # the arguments that have those rows
    extents: tuple[Extent, ...] = ()
    witnesses: tuple[Witness, ...] = ()
    ceilings: tuple[Ceiling, ...] = ()
    zeros: tuple[ZeroSlots, ...] = ()
    sampled: tuple[str, ...] = ()  # the causes of error that were measured on the samples, and not bounded
    omitted: bool = False  # whether the program needs checks, and had no room for them

    def require_present(self) -> None:
        if self.omitted:
            raise InputError(
                "this program had no room for the checks that a client without the weights needs",
                f"Run the whole program in one place, or leave more room: with a looser tolerance, "
                f"or with {format_option('backend', 'lattigo')} if it is on another.",
            )

    def check_arguments(self, arguments: Mapping[int, Array], given_rows: int) -> None:
        """Refuses arguments beyond their extents. `given_rows` are those of a short batch, or else 0."""
        self.require_present()
        for number, low, high, rms in (each for each in self.extents if each.argument in arguments):
            by_row = arguments[number].reshape(self.rows if number in self.batched else 1, -1)
            if (outside := (by_row < low) | (by_row > high)).any():
                finding = f"holds {by_row[outside][0]:.6g}, where the program holds from {low:.3g} to {high:.3g}"
            elif rms is not None and (outside := (sizes := row_sizes(by_row))[:, None] > rms).any():
                finding = f"has a root mean square of {sizes.max():.3g}, where the program holds {rms:.3g}"
            else:
                continue
            place = self._name_rows(outside, given_rows)
            raise InputError(f"{place}{_UNLIKE}: arg{number} {finding}", MORE_SAMPLES)

    def check_results(self, outputs: Sequence[Array], results: Sequence[Array], given_rows: int) -> None:
        """Refuses what was decrypted, given all the slots of each ciphertext, and the results with the witnesses.

        No message shows a decrypted number, since its noise tells of the secret key.
        """
        values = results[len(results) - len(self.witnesses) :]
        wrapped = any(_exceeds(outputs[output][[*slots]], limit).any() for output, slots, limit in self.zeros)
        # Outside its range a polynomial makes all that follows meaningless, so the first witness to fail is the cause.
        for (kind, limit), value in zip(self.witnesses, values, strict=True):
            if (failed := _exceeds(value.reshape(self.rows or 1, -1), limit)).any():
                cause, way_out = _FINDINGS[kind]
                raise InputError(self._name_rows(failed | wrapped, given_rows) + cause, way_out)
        if wrapped:
            raise overflow_error()
        for number, limit in self.ceilings:
            if (failed := _exceeds(results[number].reshape(self.rows or 1, -1), limit)).any():
                place = self._name_rows(failed, given_rows)
                raise InputError(f"{place}{_UNLIKE}: out{number} is far larger than on any of them", MORE_SAMPLES)

    def _name_rows(self, failed: Array, given_rows: int) -> str:
        """Returns the opening of a refusal, given what failed in each row. It counts rows from 0."""
        if len(failed) == 1:
            return ""
        # The rows after a short batch are copies of its own.
        numbers = np.unique(np.flatnonzero(failed.any(axis=1)) % (given_rows or self.rows)).tolist()
        if len(numbers) == (given_rows or self.rows) > 1:
            return "in every row, or in one that has spoilt them all, "
        *first, last = map(str, numbers[:_MOST_ROWS_NAMED])
        if len(numbers) > _MOST_ROWS_NAMED:
            first, last = [*first, last], f"{len(numbers) - _MOST_ROWS_NAMED} more"
        return f"in rows {', '.join(first)} and {last}, " if first else f"in row {last}, "


def row_sizes(by_row: Array) -> Array:
    """Returns the root mean square of each row of a matrix."""
    return np.asarray(np.sqrt(np.square(by_row, dtype=float).mean(axis=1)))


def overflow_error() -> InputError:
    cause = "this result has overflowed: its arguments were too unlike the samples, or the server is at fault"
    return InputError(cause, MORE_SAMPLES)


def _exceeds(values: Array, limit: float) -> Array:
    return np.asarray(~(np.abs(values) <= limit))
