"""Takes a call's arguments to the batches that a circuit runs, and their results back to what the caller gets.

A model takes any number of rows, which are dealt into batches. Any other program has one batch, which may be short.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from slotwise.base.arrays import Array, list_row_slices
from slotwise.base.data_frames import detach
from slotwise.base.formatting import format_count
from slotwise.base.progress import track
from slotwise.checks import RowError, refuse_span
from slotwise.errors import InputError
from slotwise.signature import Signature
from slotwise.specs import Secret, Spec, check_argument, pad_rows, read_array, with_rows

T = TypeVar("T")
Check = Callable[[Sequence[Array]], None]  # refuses a call in the clear, given all its arguments


class FilledBatch(NamedTuple):
    """The checked arguments of one evaluation, by the numbers of their specs. See also `read_stored`."""

    arrays: dict[int, Array]
    rows: int  # of a short batch, or else 0
    span: range | None = None  # for a model, the numbers of its rows in the caller's whole table


def split_rows(signature: Signature, given: Mapping[int, Any]) -> list[FilledBatch]:
    """Returns the batches of the caller's arguments, once those are found to fit the specs."""
    if not (signature.table or signature.batch_rows):
        return [FilledBatch(*signature.fill(given))]
    for number, value in given.items():
        signature.require_column_order(number, value)
    if signature.table:
        arrays = dict(enumerate(signature.table.encode(given[0])))
    else:
        arrays = {number: _read_rows(signature, number, value) for number, value in given.items()}
    count, size = _count_rows(arrays), signature.specs[0].shape[0]
    if count != size and not signature.batch_rows and not (count < size and signature.batched()):
        raise InputError(
            f"this table has {format_count(count, 'row')}, but the program takes {size}",
            "Its rows are not shown to be independent, so give just as many, or compile it for one row.",
        )
    for number in arrays:
        _require_range(signature, arrays, number)
    spans = (range(start, min(start + size, count)) for start in range(0, count, size))
    return [
        FilledBatch(*signature.fill({number: rows[span.start : span.stop] for number, rows in arrays.items()}), span)
        for span in spans
    ]


def read_stored(signature: Signature, given: Mapping[int, Any]) -> FilledBatch:
    """Returns the one batch that `split_rows` does, but checks each Stored argument in pieces and leaves it as it is.

    So a short one is not filled up, unless it has an extent, which holds for the full batch.
    """
    arrays, lengths = dict[int, Array](), dict[int, int]()
    with_extents = {each.argument for each in signature.checks.extents}
    for number, value in given.items():
        spec, name = signature.specs[number], f"arg{number}"
        array = read_array(name, value, spec)
        is_alike = array.ndim == len(spec.shape) > 0 and array.shape[1:] == spec.shape[1:]
        is_short = is_alike and 0 < len(array) < spec.shape[0] and number in signature.batched()
        is_left = is_alike and (array.shape == spec.shape or (is_short and number not in with_extents))
        if number not in signature.stored or not is_left:
            filled, lengths[number] = signature.fill({number: value})
            arrays |= filled
            continue
        signature.require_column_order(number, value)
        if is_short:
            signature.find_batch().require_rows(number, array.shape, spec.shape[0])
        _check_in_pieces(name, array, with_rows(spec, len(array)) if is_short else spec)
        arrays[number], lengths[number] = array, len(array) if is_short else 0
    return FilledBatch(arrays, signature.require_one_length(lengths) if any(lengths.values()) else 0)


def check_extents(signature: Signature, batch: FilledBatch) -> None:
    """Refuses what a deployed client can tell from the arguments."""
    signature.checks.check_arguments(batch.arrays, batch.rows, batch.span, signature.table)


def check_in_clear(signature: Signature, batch: FilledBatch, check: Check) -> None:
    """Refuses what `check` does. That names no row, so a model's batch is halved until one is found."""
    if not (refusal := _find_refusal(check, [*batch.arrays.values()])):
        return
    if not (span := batch.span):
        raise refusal
    first = span.start
    while len(span) > 1:
        for half in span[: len(span) // 2], span[len(span) // 2 :]:
            rows = (array[half.start - first : half.stop - first] for array in batch.arrays.values())
            if found := _find_refusal(check, [*map(pad_rows, rows, signature.specs)]):
                span, refusal = half, found
                break
        else:
            break
    raise refuse_span(span, refusal.cause, refusal.way_out, refusal.location)


def check_batches(signature: Signature, given: Mapping[int, Any], check: Check) -> list[FilledBatch]:
    """Returns the batches of all the arguments. Each is checked in the clear, so that none is refused halfway."""
    for batch in track_batches(batches := split_rows(signature, given), "Checking"):
        check_in_clear(signature, batch, check)
    return batches


def run_batches(signature: Signature, batches: Sequence[FilledBatch], run: Callable[[list[Array]], list[Array]]) -> Any:
    """Returns what the caller gets for all the batches."""
    results = [trim_rows(run([*batch.arrays.values()]), batch.rows) for batch in track_batches(batches, "Running")]
    return signature.finish(join_rows(results))


def trim_rows(arrays: Iterable[Array], rows: int) -> list[Array]:
    """Drops the rows that filled a short batch up."""
    return [array[:rows] if rows else array for array in arrays]


def join_rows(batches: Sequence[Sequence[Array]]) -> Sequence[Array]:
    """Returns each result for all the rows, given the results of each batch."""
    return batches[0] if len(batches) == 1 else [np.concatenate(each) for each in zip(*batches, strict=True)]


def track_batches(batches: Sequence[T], doing: str) -> Iterable[T]:
    """Shows a progress bar if there are several. Setting one up would show in the time of a small program."""
    return track(batches, doing) if len(batches) > 1 else batches


def _find_refusal(check: Check, arguments: Sequence[Array]) -> InputError | None:
    try:
        check(arguments)
    except InputError as refusal:
        return refusal
    return None


def _check_in_pieces(name: str, array: Array, spec: Spec) -> None:
    """Refuses what `check_argument` does for an array of the right shape, and copies none of it."""
    if not spec.has_element_bounds:
        check_argument(name, np.array([array.min(), array.max()]), Secret(2, spec.dtype, spec.bounds))
        return
    lows, highs = (np.broadcast_to(end, spec.shape) for end in spec.accepted_range())
    for rows in list_row_slices(array.shape):
        if not ((array[rows] >= lows[rows]) & (array[rows] <= highs[rows])).all():
            check_argument(name, array, spec)  # which names the element


def _read_rows(signature: Signature, number: int, given: Any) -> Array:
    array = read_array(f"arg{number}", detach(given), spec := signature.specs[number])
    if not array.ndim or array.shape[1:] != spec.shape[1:]:
        wanted = ", ".join(["rows", *map(str, spec.shape[1:])])
        raise InputError(
            f"arg{number} has shape {array.shape}, but the program takes ({wanted})",
            "Give it a first axis that counts the rows, as x[None] does for one."
            if array.shape == spec.shape[1:]
            else "Reshape it, or compile the program for its shape.",
        )
    return array


def _count_rows(arrays: Mapping[int, Array]) -> int:
    if len(counts := {len(array) for array in arrays.values()}) > 1:
        listed = ", ".join(f"arg{number} has {len(array)}" for number, array in arrays.items())
        raise InputError(f"the arguments differ in their rows: {listed}", "Give each as many.")
    if not (count := counts.pop()):
        raise InputError("there are no rows here", "Give at least one.")
    return count


def _require_range(signature: Signature, arrays: Mapping[int, Array], number: int) -> None:
    """Refuses an element outside its bounds, in the caller's terms. A row has the bounds of its place in a batch."""
    array, spec, table = arrays[number], signature.specs[number], signature.table
    lows, highs = (
        end.take(np.arange(len(array)), 0, mode="wrap") if end.ndim == array.ndim else end
        for end in spec.accepted_range()
    )
    if (inside := (array >= lows) & (array <= highs)).all():
        return
    row, *at = map(int, np.unravel_index(inside.argmin(), inside.shape))
    value, low, high = (np.broadcast_to(each, array.shape)[row, *at].item() for each in (array, lows, highs))
    element = f"arg{number} holds {value:.9g}" + f" at {at}" * bool(at)
    finding = table.describe_cell(arrays, number, row, at[0]) if table else element
    if table and table.holds_flags(number):
        raise RowError(row, f"{finding}, which the program was not compiled for", "Compile with such a sample.")
    raise RowError(
        row,
        f"{finding}, outside the range {low:g} to {high:g} that the program takes",
        "Clip it, or compile with samples or bounds that cover it.",
    )
