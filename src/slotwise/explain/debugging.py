"""A run that finds the source line at which the results go wrong.

An error in a value in between means little by itself, since later steps may shrink or magnify it. So the error *after*
a line is that of the results if the program runs as compiled up to that line, and exactly from there on.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Operation

from slotwise.base.arrays import Array, peak
from slotwise.base.formatting import escape_unprintable, format_table, shorten
from slotwise.checks import MORE_SAMPLES
from slotwise.compiler.approximate.accuracy import AccuracyCheck
from slotwise.compiler.approximate.error_propagation import FittedRun, IdealRun
from slotwise.compiler.compiled import Compiled
from slotwise.compiler.ir.dialects.values import location_of
from slotwise.deploy.batches import trim_rows
from slotwise.deploy.format.programs import ProgramWithWeights
from slotwise.errors import Error, Location
from slotwise.explain.forecast import describe_line
from slotwise.explain.noise import measure_noise_by_line

_EXACT = 0.5  # an integer that is off by less is rounded to the right one


class _LineErrors(NamedTuple):
    place: Location | None
    name: str
    text: str
    noise: float  # NaN where it cannot be told
    polynomials: float
    errors: Array  # of each result


@dataclass(frozen=True, repr=False)
class Debugged:
    """What `Program.debug` returns. It prints as a table."""

    result: Any  # as the program itself gives it, whether it is right or not
    _rows: Sequence[_LineErrors]
    _culprit: _LineErrors | None
    _verdict: str

    @property
    def line(self) -> str | None:
        """The first line whose error passes the tolerance, as `file:line` or a model's node."""
        return str(self._culprit.place) if self._culprit else None

    @property
    def errors(self) -> dict[str, float]:
        """The largest error in any result, after each line."""
        return {str(row.place): float(row.errors.max()) for row in self._rows}

    def __repr__(self) -> str:
        rows = [
            (*map(_format_error, (row.errors.max(), row.noise, row.polynomials)), row.name, shorten(row.text))
            for row in self._rows
        ]
        heads = "Error", "Noise", "Polynomials", "After line", ""
        return f"{format_table(heads, rows, right=(0, 1, 2))}\n\n{self._verdict}"


def debug(program: ProgramWithWeights, arguments: Sequence[Array], rows: int, tolerance: float | None) -> Debugged:
    """Runs the arguments, even if a call would refuse them as unlike the samples. `rows` are a short batch's."""
    compiled, signature, ranks = program.compiled, program.signature, _rank_lines(program.compiled)
    in_units = {each.result for each in signature.units}
    limits = [
        _EXACT if dtype.kind != "f" or number in in_units else tolerance or compiled.errors[number].tolerance
        for number, dtype in enumerate(signature.result_dtypes)
    ]
    with np.errstate(all="ignore"):
        decrypted, noise = measure_noise_by_line(program, arguments, ranks)
        fit_errors, stray = [[np.zeros(())] * len(limits)] * len(ranks), None
        if compiled.accuracy:
            fit_errors, stray = _measure_polynomials_by_line(compiled.accuracy, signature.encode_all(arguments), ranks)
        # A polynomial outside its range magnifies all earlier noise, which is no fault of those lines.
        first = ranks[stray.location] if stray else 0
        found = [
            _make_row(compiled, place, noise[rank] if rank >= first else None, fit_errors[rank])
            for place, rank in ranks.items()
        ]
        result = signature.finish(trim_rows(signature.cast_results(signature.round_results(decrypted)), rows))
    if not (culprit := next((row for row in found if (row.errors > limits).any()), None)):
        return Debugged(result, found, None, "No line's error passes the tolerance.")
    worst = int(np.argmax(culprit.errors / limits))
    verdict = [
        f"{culprit.place}: after this line out{worst} is off by {culprit.errors[worst]:.2g}, "
        f"and {limits[worst]:g} is allowed",
        culprit.text and f"    {culprit.text}",
        f"{stray.cause.capitalize()}." if stray and stray.location == culprit.place else "",
        "Compile with that tolerance." if tolerance and not stray else MORE_SAMPLES,
    ]
    return Debugged(result, found, culprit, "\n".join(map(escape_unprintable, filter(None, verdict))))


def _rank_lines(compiled: Compiled) -> dict[Location | None, int]:
    """Numbers the lines that have ops or curves. The function's own comes first, and stands for encrypting."""
    with_work = [*compiled.circuit.places, *map(location_of, compiled.accuracy.fits if compiled.accuracy else ())]
    places = dict.fromkeys([*filter(set(with_work).__contains__, compiled.lines), *with_work])
    return {place: rank for rank, place in enumerate(places)}


def _make_row(
    compiled: Compiled, place: Location | None, noise: Sequence[Array] | None, fit_errors: Sequence[Array]
) -> _LineErrors:
    errors = fit_errors if noise is None else [a + b for a, b in zip(noise, fit_errors, strict=True)]
    return _LineErrors(
        place,
        *describe_line(compiled, place),
        np.nan if noise is None else max(map(_measure_error, noise)),
        max(map(_measure_error, fit_errors)),
        np.array([*map(_measure_error, errors)]),
    )


class _PartlyFittedRun(IdealRun):
    """A run in the clear, in which the `fitted` curves are their polynomials and the others are exact."""

    def __init__(
        self, arguments: Sequence[Array], accuracy: AccuracyCheck, actual: FittedRun, fitted: set[Operation]
    ) -> None:
        self.fits = {op: accuracy.fits[op] for op in fitted}
        super().__init__(accuracy.skeleton, arguments, accuracy.fitters, actual, accuracy.watched, checks=not fitted)

    def value(self, op: Operation, x: Array) -> Array:
        return self.fits[op](x) if op in self.fits else super().value(op, x)


def _measure_polynomials_by_line(
    accuracy: AccuracyCheck, arguments: Sequence[Array], ranks: Mapping[Location | None, int]
) -> tuple[list[list[Array]], Error | None]:
    """Returns the polynomials' error in each result after each line, and the refusal of any outside its range."""
    actual = FittedRun(accuracy.skeleton, arguments, accuracy.fits)
    exact = results = _PartlyFittedRun(arguments, accuracy, actual, fitted := set[Operation]()).results
    fit_errors = []
    for place in ranks:
        if on_line := {op for op in accuracy.fits if location_of(op) == place}:
            results = _PartlyFittedRun(arguments, accuracy, actual, fitted := fitted | on_line).results
        fit_errors.append([a - b for a, b in zip(results, exact, strict=True)])
    return fit_errors, accuracy.find_domain_error(actual)


def _format_error(error: float) -> str:
    return "?" if np.isnan(error) else f"{error:.2g}"


def _measure_error(errors: Array) -> float:
    return peak(errors) if np.isfinite(errors).all() else np.inf
