"""A compiled program as its caller sees it: the arrays that it takes, and those that it gives."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from slotwise.base.arrays import Array, Shape
from slotwise.base.formatting import format_count
from slotwise.checks import Checks
from slotwise.errors import InputError
from slotwise.fhe.codes import Form
from slotwise.outputs import Output
from slotwise.specs import Spec, check_argument, pad_rows, with_rows
from slotwise.tables import Table

Header = tuple[str, ...]  # the names of a table's columns, as the user wrote them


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
    specs: tuple[Spec, ...]  # each with the bounds that it was compiled for
    result_dtypes: tuple[np.dtype[Any], ...]
    returns_tuple: bool
    steps: tuple[float, ...] = ()  # that each decrypted CKKS result is rounded to
    find_batch: Callable[[], Batch] = Batch  # it takes work, so it is found late
    headers: tuple[tuple[Header, ...], ...] = ()  # for each argument, those of the tables that it was compiled from
    whole: tuple[int, ...] = ()  # the float results that travel as whole numbers
    checks: Checks = field(default_factory=Checks)
    coded_forms: tuple[Form, ...] = ()  # all of `forms`, if any argument has a code
    units: tuple[Unit, ...] = ()
    names: tuple[str, ...] = ()  # of the arguments as the caller gives them, or "" for one that has none
    table: Table | None = None  # if there is one, it is the caller's only argument, and the specs are of its arrays
    outputs: tuple[Output, ...] = ()  # what the caller gets, if that is not the results as they are
    takes_any_rows: bool = False  # whether it is a model, which takes its rows one batch after another

    @property
    def forms(self) -> tuple[Form, ...]:
        """What the circuit takes, in the order of the arguments."""
        return self.coded_forms or tuple(map(Form, range(len(self.specs))))

    def forms_of(self, argument: int) -> list[int]:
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
        return self.find_batch().arguments

    def numbers(self, secret: bool) -> list[int]:
        return [number for number, spec in enumerate(self.specs) if spec.secret == secret]

    def fill(self, arguments: Mapping[int, ArrayLike]) -> tuple[dict[int, Array], int]:
        """Returns the checked arguments, and the length of their batch, or 0 if it is not short. Copies fill it up."""
        arrays, lengths = {}, {}
        for number, given in arguments.items():
            if wanted := self.headers_of(number):
                require_same_order([_read_labels(given)], wanted, f"the columns of arg{number}", "the program")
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

    def fill_all(self, arguments: Sequence[ArrayLike]) -> tuple[list[Array], int]:
        """Returns what `fill` does, for all the arguments in their order."""
        require_count(arguments, self.specs)
        arrays, rows = self.fill(dict(enumerate(arguments)))
        return [*arrays.values()], rows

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

    def trim_results(self, results: Sequence[Array], rows: int = 0) -> Any:
        kept = [result[:rows] if rows else result for result in results]
        return tuple(kept) if self.returns_tuple else kept[0]


def parse_argument_number(name: str) -> int | None:
    """Returns the number of an argument that is called `arg0`, `arg1` and so on."""
    return int(name[3:]) if re.fullmatch(r"arg\d{1,9}", name) else None


def rounding_step(error: float) -> float:
    """Returns the largest power of two to which rounding makes at most this error."""
    return math.ldexp(1, math.frexp(error)[1])


def require_count(arguments: Sequence[ArrayLike], specs: Sequence[Spec], where: str = "") -> None:
    if len(arguments) != len(specs):
        raise InputError(
            f"the program takes {format_count(len(specs), 'argument')}, but is given {len(arguments)}{where}",
            "Give one array for each argument, secret or public.",
        )


def check_arguments(arguments: Sequence[ArrayLike], specs: Sequence[Spec], sample: int | None = None) -> list[Array]:
    where, of = ("", "") if sample is None else (f" in sample {sample}", f" of sample {sample}")
    require_count(arguments, specs, where)
    pairs = enumerate(zip(arguments, specs, strict=True))
    return [check_argument(f"arg{number}{of}", argument, spec) for number, (argument, spec) in pairs]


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


def _read_labels(given: object) -> Header:
    """Returns the names of a data frame's columns, or of the elements of one of its rows. An array has none."""
    return tuple(map(str, given.keys() if hasattr(given, "keys") else getattr(given, "columns", ())))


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
