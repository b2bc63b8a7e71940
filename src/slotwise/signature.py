"""A compiled program as its caller sees it: the arrays that it takes, and those that it gives."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from slotwise.base.arrays import Array, Shape
from slotwise.base.extras import import_extra
from slotwise.base.formatting import escape_unprintable, format_count
from slotwise.base.headers import Header, read_labels, require_same_order
from slotwise.checks import Checks
from slotwise.errors import InputError, warn
from slotwise.fhe.codes import Form
from slotwise.outputs import Output
from slotwise.specs import Spec, State, check_argument, pad_rows, with_rows
from slotwise.tables import Table


@dataclass(frozen=True)
class Batch:
    """The shorter batches that a program takes."""

    arguments: tuple[int, ...] = ()  # whose first axis is a batch, as is then that of every result
    gaps: tuple[tuple[int, int], ...] = ()  # the first and last of each run of row counts that are not shown right

    def require_rows(self, number: int, shape: Shape, full: int) -> None:
        for first, last in self.gaps:
            if first <= shape[0] <= last:
                counts = format_count(first, "row") if first == last else f"{first} to {last} rows"
                raise InputError(
                    f"arg{number} has shape {shape}, and the program is not shown to give the function's own result "
                    f"for {counts}",
                    f"Compile the program for this shape. If its rows are independent, fill the batch up to {full}.",
                )


class Unit(NamedTuple):
    """A float result that travels as a whole number of some fraction, as a median of integers does in halves."""

    result: int
    numerator: int
    denominator: int


@dataclass(frozen=True)
class Signature:
    """The arguments and the results of a program. An argument's *number* is its place among the specs."""

    specs: tuple[Spec, ...]  # each with the bounds that it was compiled for
    result_dtypes: tuple[np.dtype[Any], ...]
    returns_tuple: bool
    steps: tuple[float, ...] = ()  # for each CKKS result, the power of two that it is rounded to once decrypted
    find_batch: Callable[[], Batch] = Batch  # it traces the program again, so it is called only on demand
    headers: tuple[tuple[Header, ...], ...] = ()  # for each argument, those of the tables that it was compiled from
    whole: tuple[int, ...] = ()  # the float results that travel as whole numbers
    checks: Checks = field(default_factory=Checks)
    coded_forms: tuple[Form, ...] = ()  # all of `forms`, if any argument has a code
    units: tuple[Unit, ...] = ()
    names: tuple[str, ...] = ()  # of the arguments as the caller gives them, or "" for one that has none
    table: Table | None = None  # if there is one, it is the caller's only argument, and the specs are of its arrays
    outputs: tuple[Output, ...] = ()  # what the caller gets, if that is not the results as they are
    takes_any_rows: bool = False  # whether it is a model, which takes its rows one batch after another
    stored: tuple[int, ...] = ()  # the arguments that are `Stored`
    # The arguments that are States, as they were declared. Their `specs` have the range that all the calls can reach.
    states: Mapping[int, State] = field(default_factory=dict)

    @property
    def kept(self) -> list[int]:
        """The arguments that a server keeps between calls."""
        return sorted([*self.stored, *self.states])

    @property
    def calls(self) -> int:
        """How many calls a server takes after the States are stored, or 0 if there is no State."""
        return min((each.calls for each in self.states.values()), default=0)

    @property
    def forms(self) -> tuple[Form, ...]:
        """What the circuit takes, in the order of the arguments."""
        return self.coded_forms or tuple(map(Form, range(len(self.specs))))

    def forms_of(self, argument: int) -> list[int]:
        """Returns the places in `forms` of those that an argument is sent in."""
        return [number for number, form in enumerate(self.forms) if form.argument == argument]

    def encode(self, arguments: Mapping[int, Array]) -> dict[int, Array]:
        """Returns the forms of these arguments, by their own numbers."""
        forms = enumerate(self.forms)
        return {number: form.encode(arguments[form.argument]) for number, form in forms if form.argument in arguments}

    def encode_all(self, arguments: Sequence[Array]) -> Sequence[Array]:
        return [*self.encode(dict(enumerate(arguments))).values()] if self.coded_forms else arguments

    @property
    def rounded(self) -> set[int]:
        """The results that are rounded to whole numbers."""
        return {*self.whole, *(number for number, dtype in enumerate(self.result_dtypes) if dtype.kind != "f")}

    def headers_of(self, number: int) -> tuple[Header, ...]:
        return self.headers[number] if self.headers else ()

    def batched(self) -> tuple[int, ...]:
        """Returns the arguments whose first axis is a batch, and so may be short."""
        return self.find_batch().arguments

    @property
    def batch_rows(self) -> int:
        """The rows of one batch, if more are taken a batch at a time, and else 0.

        A model is not split unless the compiler has found its rows independent too, which one row always is.
        """
        rows = self.specs[0].shape[0] if self.takes_any_rows else 0
        return rows if rows <= 1 or self.batched() else 0

    @property
    def argument_count(self) -> int:
        """How many arguments the caller gives."""
        return 1 if self.table else len(self.specs)

    def require_column_order(self, number: int, given: object) -> None:
        if wanted := self.headers_of(number):
            require_same_order([read_labels(given)], wanted, f"the columns of arg{number}", "the program")

    def numbers(self, secret: bool) -> list[int]:
        """Returns the numbers of the secret arguments, or of the public ones."""
        return [number for number, spec in enumerate(self.specs) if spec.secret == secret]

    def fill(self, arguments: Mapping[int, ArrayLike]) -> tuple[dict[int, Array], int]:
        """Checks some arguments, and fills a short batch up with copies of its rows.

        It also returns the rows that such a batch had, or else 0.
        """
        arrays, lengths = {}, {}
        for number, given in arguments.items():
            self.require_column_order(number, given)
            spec, rows = self.specs[number], _length(given)
            if spec.shape and 0 < rows < spec.shape[0] and number in self.batched():
                self.find_batch().require_rows(number, np.shape(given), spec.shape[0])
                lengths[number] = rows
                arrays[number] = pad_rows(check_argument(f"arg{number}", given, with_rows(spec, rows)), spec)
            else:
                arrays[number] = check_argument(f"arg{number}", given, spec)
        if not lengths:
            return arrays, 0
        return arrays, self.require_one_length({number: lengths.get(number, 0) for number in arguments})

    def require_one_length(self, lengths: Mapping[int, int]) -> int:
        """Returns the one length that the batched arguments among these must have."""
        batched = {number: rows for number, rows in lengths.items() if number in self.batched()}
        if len(set(batched.values())) > 1:
            listed = ", ".join(
                f"arg{number} has {rows or self.specs[number].shape[0]}" for number, rows in batched.items()
            )
            raise InputError(f"the arguments of one batch differ in their rows: {listed}", "Give each as many.")
        return next(iter(batched.values()), 0)

    def round_results(self, results: list[Array]) -> list[Array]:
        """Rounds CKKS results, whose noise tells of the secret key. Each step is a power of two, so this is exact."""
        if not self.steps:
            return results
        return [np.rint(values / step) * step + 0.0 for values, step in zip(results, self.steps, strict=False)]

    def cast_results(self, results: Sequence[Array]) -> list[Array]:
        """Returns the results in their dtypes, without the witnesses that follow them."""
        rounded = [np.rint(values) + 0.0 if number in self.whole else values for number, values in enumerate(results)]
        for number, numerator, denominator in self.units:
            rounded[number] = rounded[number] * numerator / denominator
        return [*map(_cast, rounded, self.result_dtypes)]

    def finish(self, results: Sequence[Array]) -> Any:
        """Returns what the caller gets, from the results for all its rows."""
        finished = [_finish_output(output, results) for output in self.outputs] or results
        return tuple(finished) if self.returns_tuple else finished[0]


def parse_argument_number(name: str) -> int | None:
    """Returns the number of an argument that is called `arg0`, `arg1` and so on."""
    return int(name[3:]) if re.fullmatch(r"arg\d{1,9}", name) else None


def find_argument(name: str, names: Sequence[str]) -> int | None:
    """Returns the number of the argument with this name. `arg0`, `arg1` and so on always go by position."""
    own = names.index(name) if name and name in names else None
    if (number := parse_argument_number(name)) is None:
        return own
    if own not in (None, number):
        warn(f"{name} means the argument at position {number}. The one that the program calls {name} is arg{own}.")
    return number


def format_argument(number: int, names: Sequence[str]) -> str:
    """Returns both names of an argument, if it has one of its own."""
    name = names[number] if number < len(names) else ""
    return f"arg{number} ({escape_unprintable(name)})" if name not in ("", f"arg{number}") else f"arg{number}"


def rounding_step(error: float) -> float:
    """Returns the largest power of two to which rounding makes at most this error."""
    return math.ldexp(1, math.frexp(error)[1])


def require_count(arguments: Sequence[ArrayLike], specs: Sequence[Spec], where: str = "") -> None:
    if len(arguments) != len(specs):
        raise InputError(
            f"the program takes {format_count(len(specs), 'argument')}, but is given {len(arguments)}{where}",
            "Give one array for each argument, secret or public.",
        )


def check_arguments(arguments: Sequence[ArrayLike], specs: Sequence[Spec]) -> list[Array]:
    """Returns what `check_argument` does, for all the arguments of a call."""
    require_count(arguments, specs)
    pairs = enumerate(zip(arguments, specs, strict=True))
    return [check_argument(f"arg{number}", argument, spec) for number, (argument, spec) in pairs]


def _finish_output(output: Output, results: Sequence[Array]) -> Any:
    values = output.finish(results)
    if not output.columns:
        return values
    return import_extra("pandas", "sklearn").DataFrame(values, columns=[*output.columns])


def _length(given: ArrayLike) -> int:
    try:
        return (*np.shape(given), 0)[0]
    except (TypeError, ValueError):
        return 0


def _cast(values: Array, dtype: np.dtype[Any]) -> Array:
    """Casts a result to its dtype. An integer wraps here, as it would have all along in NumPy or MLIR."""
    if dtype.kind != "f":
        values = (np.rint(values) if values.dtype.kind == "f" else values).astype(np.int64)
    return np.asarray(values & 1 if dtype.kind == "b" else values).astype(dtype)
