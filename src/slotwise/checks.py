"""The checks that travel with a program, so that a deployed client gets a right result or a refusal.

What the compiler could not prove from the bounds, it has assumed from the samples. Each assumption is tested here:

- An *extent* is a limit on an argument, which whoever holds the argument tests in the clear.
- A *witness* is one more encrypted result: a number for each row, which is small only if the values in between kept to
  their ranges.
- A *ceiling* and *zero slots* show that a result has not wrapped around its modulus.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np

from slotwise.base.arrays import Array
from slotwise.base.formatting import format_list, format_option
from slotwise.errors import InputError, Location

WitnessKind = Literal["range", "size", "tie"]

MORE_SAMPLES = "Compile again with arguments like these among the samples."
AVOID_TIES = "Compile with a smaller tolerance, or return the values and compare them after decrypting."
_UNLIKE = "these arguments are too unlike the samples"
_FINDINGS: dict[WitnessKind, tuple[str, str]] = {
    "range": (
        "these arguments take a function outside the range that it was compiled for",
        f"{MORE_SAMPLES} If the program gives that function a domain, widen it. "
        "If it divides by a count that may be 0, divide by np.maximum(count, 1).",
    ),
    "size": (f"{_UNLIKE}: a value in between is so large that the result could miss the tolerance", MORE_SAMPLES),
    "tie": ("two values that are compared are within the tolerance, and it is not clear which one wins", AVOID_TIES),
}


class TableWording(Protocol):
    """The methods of `Table` that describe an element in the caller's terms. That module imports this one."""

    def holds_flags(self, number: int) -> bool: ...

    def describe_cell(self, arrays: Mapping[int, Array], number: int, row: int, at: int) -> str: ...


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
    """All the checks of one program. The default has none, which is right if its ranges are all proven."""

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
                "Make only local calls, such as program(x). Or leave more room: with a looser tolerance, "
                f"or with {format_option('backend', 'lattigo')} if it is on another.",
            )

    def check_arguments(
        self,
        arguments: Mapping[int, Array],
        given_rows: int,
        span: range | None = None,
        wording: TableWording | None = None,
    ) -> None:
        """Refuses arguments beyond their extents. `given_rows` are those of a short batch, or else 0.

        For a model, `span` has the numbers of this batch's rows in the caller's whole table.
        """
        self.require_present()
        for number, low, high, rms in (each for each in self.extents if each.argument in arguments):
            array = arguments[number]
            by_row = array.reshape(self.rows if number in self.batched else 1, -1)
            if array.min().item() < low or array.max().item() > high:
                outside = (by_row < np.float64(low)) | (by_row > np.float64(high))
                held = f"where the program holds from {low:.3g} to {high:.3g}"
                if wording and span:
                    row, at = divmod(int(outside.argmax()), array.shape[1])
                    finding = wording.describe_cell(arguments, number, row, at)
                    finding += "" if wording.holds_flags(number) else f", {held}"
                    raise RowError(span[row % len(span)], f"{_UNLIKE}: {finding}", MORE_SAMPLES)
                finding = f"arg{number} holds {by_row[outside][0]:.6g}, {held}"
            elif rms is not None and (outside := (sizes := row_sizes(by_row))[:, None] > rms).any():
                size = f"a root mean square of {sizes.max():.3g}, where the program holds {rms:.3g}"
                if not wording:
                    finding = f"arg{number} has {size}"
                elif wording.holds_flags(number):
                    finding = "more values are missing or have a category than in any of them"
                else:
                    row, at = divmod(int(np.abs(by_row * outside).argmax()), array.shape[1])
                    finding = f"{wording.describe_cell(arguments, number, row, at)}, and the numbers have {size}"
            else:
                continue
            raise self._refuse_rows(outside, given_rows, span, f"{_UNLIKE}: {finding}", MORE_SAMPLES)

    def check_results(
        self, outputs: Sequence[Array], results: Sequence[Array], given_rows: int, span: range | None = None
    ) -> None:
        """Refuses what was decrypted, given all the slots of each ciphertext, and the results with the witnesses.

        No message shows a decrypted number, since its noise tells of the secret key.
        """
        values = results[len(results) - len(self.witnesses) :]
        wrapped = any(_exceeds(outputs[output][[*slots]], limit).any() for output, slots, limit in self.zeros)
        # Outside its range a polynomial makes all that follows meaningless, so the first witness to fail is the cause.
        for (kind, limit), value in zip(self.witnesses, values, strict=True):
            if (failed := _exceeds(value.reshape(self.rows or 1, -1), limit)).any():
                raise self._refuse_rows(failed | wrapped, given_rows, span, *_FINDINGS[kind])
        if wrapped:
            raise overflow_error(span)
        for number, limit in self.ceilings:
            if (failed := _exceeds(results[number].reshape(self.rows or 1, -1), limit)).any():
                cause = f"{_UNLIKE}: {'the result' if span else f'out{number}'} is far larger than on any of them"
                raise self._refuse_rows(failed, given_rows, span, cause, MORE_SAMPLES)

    def _refuse_rows(self, failed: Array, given_rows: int, span: range | None, cause: str, way_out: str) -> InputError:
        """Returns a refusal that names its rows, given what failed in each. It counts rows from 0."""
        if len(failed) == 1:
            return refuse_span(span, cause, way_out)
        # The rows after a short batch are copies of its own.
        rows = span or range(given_rows or self.rows)
        numbers = [rows[at] for at in np.unique(np.flatnonzero(failed.any(axis=1)) % len(rows))]
        if len(numbers) == 1 and span:
            return RowError(numbers[0], cause, way_out)
        if len(numbers) == len(rows) > 1:
            every = f"every row from {span[0]} to {span[-1]}" if span else "every row"
            return InputError(f"in {every}, or in one that has spoilt them all, {cause}", way_out)
        return InputError(f"in row{'s' * (len(numbers) > 1)} {format_list([*map(str, numbers)])}, {cause}", way_out)


class RowError(InputError):
    """The refusal of one of a model's rows, which is counted from 0."""

    def __init__(self, row: int, cause: str, way_out: str, location: Location | None = None) -> None:
        super().__init__(f"in row {row}, {cause}", way_out, location)
        self.row, self.args = row, (row, cause, way_out)  # pickle calls the class with its `args`


def refuse_span(span: range | None, cause: str, way_out: str, location: Location | None = None) -> InputError:
    """Returns the refusal of a model's rows, if it is not known which of these is at fault."""
    if span and len(span) == 1:
        return RowError(span[0], cause, way_out, location)
    return InputError(f"among rows {span[0]} to {span[-1]}, {cause}" if span else cause, way_out, location)


def row_sizes(by_row: Array) -> Array:
    """Returns the root mean square of each row of a matrix."""
    squares = np.einsum("ij,ij->i", by_row, by_row, dtype=float)  # which converts a buffer at a time
    return np.asarray(np.sqrt(squares / by_row.shape[1]))


def overflow_error(span: range | None) -> InputError:
    cause = "this result has overflowed: its arguments were too unlike the samples, or the server is at fault"
    return refuse_span(span, cause, MORE_SAMPLES)


def _exceeds(values: Array, limit: float) -> Array:
    return np.asarray(~(np.abs(values) <= limit))
