"""The lines of a summary that say what a caller gives, and what a client makes of the results."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from slotwise.base.formatting import escape_unprintable, format_count, format_list
from slotwise.base.headers import format_header
from slotwise.outputs import Output
from slotwise.signature import Signature
from slotwise.specs import Spec
from slotwise.tables import Column, Table, format_categories

_MOST_COLUMNS = 12  # that get a line each
_STEPS = {
    "opposite": "a score for each of two classes",
    "complement": "a share for each of two classes",
    "log_sigmoid": "log-sigmoid",
    "log_softmax": "log-softmax",
    "normalize": "shares that add up to 1",
    "votes": "the votes of the pairs of classes",
    "one_vs_rest": "a score for each class",
    "positive": "the sign",
}


def describe_arguments(signature: Signature) -> Iterator[str]:
    if signature.table:
        yield from _describe_table(signature, signature.table)
        yield from (f"columns: {format_header(header)}" for header in signature.headers_of(0))
    for number, spec in enumerate(signature.specs):
        forms = [signature.forms[at] for at in signature.forms_of(number)]
        sent = [f"sent as {form.describe()}" for form in forms] * any(form.code for form in forms)
        if signature.table:
            yield from (f"{name_array(signature, number)} are {each}" for each in sent)
            continue
        # A lone argument is given by position, so its name would only be noise.
        name = signature.names[number] if len(signature.names) > 1 else ""
        called = f", called {escape_unprintable(name)}" if name else ""
        kind, state = "secret" if spec.secret else "public", signature.states.get(number)
        yield f"arg{number}: {kind} {spec.dtype} of shape {spec.shape}, {_describe_bounds(state or spec)}{called}"
        if number in signature.stored:
            yield "stored: sent once, and kept by the server"
        if state:
            result, calls = [*signature.states].index(number), format_count(signature.calls, "call")
            yield f"a state that out{result} replaces, for up to {calls}. A call may find it {_describe_bounds(spec)}"
        yield from sent
        yield from (f"columns: {format_header(header)}" for header in signature.headers_of(number))
    if signature.batch_rows:
        yield f"any number of rows, {signature.batch_rows:,} to a request"


def describe_outputs(signature: Signature) -> Iterator[str]:
    for number, output in enumerate(signature.outputs):
        yield f"out{number}: {_describe_output(output)}"


def name_array(signature: Signature, number: int) -> str:
    """Returns what to call the array of one spec, which for a table is not an argument of the caller's."""
    if not signature.table:
        return f"arg{number}"
    return "the flags" if signature.table.holds_flags(number) else "the numbers"


def _describe_table(signature: Signature, table: Table) -> Iterator[str]:
    read = [at for at, column in enumerate(table.columns) if column.is_read]
    name = escape_unprintable(next(filter(None, signature.names), "arg0"))
    yield (
        f"{name}: a secret table of {format_count(len(table.columns), 'column')}, "
        + ("found by name" if table.is_named else "taken by position")
        + f", of which the model reads {len(read):,}" * (len(read) < len(table.columns))
    )
    shown = read if len(read) <= _MOST_COLUMNS else read[: _MOST_COLUMNS - 1]
    for at in shown:
        yield f"{table.columns[at].name!r}: {'; '.join(_describe_column(signature, table, at))}"
    if others := [table.columns[at] for at in read[len(shown) :]]:
        yield f"and {len(others):,} more columns, {_count_kinds(others)}"


def _describe_column(signature: Signature, table: Table, at: int) -> Iterator[str]:
    column, spec = table.columns[at], signature.specs[0]
    if column.is_number and spec.bounds:
        lows, highs = (np.broadcast_to(end, spec.shape)[:, table.numbers.index(at)] for end in spec.bounds)
        is_bounded = max(-lows.min(), highs.max()) < np.finfo(spec.dtype).max
        bounds = f" from {lows.min():.6g} to {highs.max():.6g}" * bool(is_bounded)
        yield f"a number{bounds}" + ", or missing" * (column.fill is not None)
    if column.categories:
        yield format_categories(column.categories) + ", or any other" * column.takes_others


def _count_kinds(columns: list[Column]) -> str:
    numbers = sum(column.is_number for column in columns)
    if 0 < numbers < len(columns):
        return f"{numbers:,} of numbers and {len(columns) - numbers:,} of categories"
    return f"all of {'numbers' if numbers else 'categories'}"


def _describe_output(output: Output) -> str:
    steps = ", then ".join(_STEPS.get(step, step) for step in output.steps)
    parts = [f"the client decrypts scores, and takes {steps}" if steps else "as it is decrypted"]
    if output.classes:
        parts.append(f"each label is {format_categories(output.classes)}")
    if output.columns:
        parts.append(f"a data frame of {format_list([*map(repr, output.columns)])}")
    return "; ".join(parts)


def _describe_bounds(spec: Spec) -> str:
    """Returns the elements' range, or the narrowest and the widest if each has its own."""
    assert spec.bounds
    lows, highs = np.broadcast_arrays(*spec.bounds)
    widths, style = highs / 2 - lows / 2, ".6g" if spec.dtype.kind == "f" else ","
    narrowest, widest = (
        f"from {lows.item(at):{style}} to {highs.item(at):{style}}"
        for at in np.argsort(widths, None, "stable")[[0, -1]]
    )
    return f"a range for each element: the narrowest {narrowest}, the widest {widest}" if lows.ndim else widest
