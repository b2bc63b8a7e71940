"""Makes a fitted estimator read the table that the old clients send.

A table depends on the fit: on the columns that trees split, on the categories, and on a missing number's stand-in.
So the estimator is first imported with its own table, which checks the import, and then traced on the old table.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from slotwise.base.arrays import Array
from slotwise.base.formatting import format_list
from slotwise.compiler.analysis.ranges import Arguments
from slotwise.compiler.frontends.endings import pick_labels
from slotwise.compiler.frontends.models.estimators import HeadCall
from slotwise.compiler.frontends.models.heads import Head
from slotwise.compiler.frontends.models.import_request import ImportRequest
from slotwise.compiler.frontends.source import Source
from slotwise.compiler.like.contract import Contract, refuse_difference
from slotwise.compiler.like.trees import regroup_trees
from slotwise.specs import Spec
from slotwise.tables import Column, Table, format_categories


def adopt_table(
    source: Source, samples: Sequence[Arguments], contract: Contract
) -> tuple[Iterator[Source], Sequence[Arguments]]:
    """Returns the ways to trace the estimator on the old table, and its samples for that table."""
    old, own, call = contract.signature, source.table, source.function
    assert own and old.table and isinstance(call, HeadCall)
    _require_columns(own, table := old.table)
    if (rows := source.specs[0].shape[0]) != old.specs[0].shape[0]:
        raise refuse_difference(f"batch is {rows}, and was {old.specs[0].shape[0]}", "Leave it out.")
    if own.numbers:
        _require_range(source.specs[0], own, old.specs[0], table, call.request, is_inferred=bool(samples))

    def trace_again(head: Head) -> Source:
        traced, output = replace(call, head=head, table=table).trace(old.specs)
        output = replace(output, columns=source.outputs[0].columns, class_names=source.outputs[0].class_names)
        labels = source.labels and partial(pick_labels, output)
        adopted = replace(source, specs=old.specs, table=table, outputs=(output,), labels=labels)
        return replace(adopted, module=traced.module, function=traced.function, log=traced.log)

    first, digits = old.outputs[0], contract.ports.results[0].layout.shape[-1:]
    heads = regroup_trees(call.head, first, *digits) if first.base else iter([call.head])
    return map(trace_again, heads), [_move_cells(each, own, table, old.specs) for each in samples]


def _require_columns(new: Table, old: Table) -> None:
    """Refuses a model that cannot read every row that the old clients send."""
    names = [[repr(each.name) for each in table.columns] for table in (new, old)]
    if names[0] != names[1] or new.is_named != old.is_named:
        advice = "Fit it on the same columns, in the same order."
        if len(names[0]) != len(names[1]):
            raise refuse_difference(f"it has {len(names[0])} columns, and that had {len(names[1])}", advice)
        own, others = ([a for a, b in zip(*each, strict=True) if a != b] or each[0] for each in (names, names[::-1]))
        raise refuse_difference(f"it has the columns {format_list(own)} in place of {format_list(others)}", advice)
    if new.numbers and old.numbers and (new.dtype, old.dtype) == ("float64", "float32"):
        raise refuse_difference("it reads numbers as float64, and the clients round them to float32")
    if old.takes_sparse and not new.takes_sparse:
        raise refuse_difference("it takes what a sparse matrix leaves out for missing, and the clients send a 0")
    for own_column, column in zip(new.columns, old.columns, strict=True):
        _require_column(own_column, column)


def _require_column(new: Column, old: Column) -> None:
    name = f"column {new.name!r}"
    if (new.is_number and not old.is_number) or (new.categories and not old.categories):
        how = "in another form" if old.is_read else "not at all, since the old model did not read it"
        raise refuse_difference(
            f"it reads {name}, which the clients send {how}",
            "Fit it with that column constant, or start from a first version that reads all.",
        )
    if new.is_number and new.fill is None and old.fill is not None:
        raise refuse_difference(f"it takes no missing value in {name}, and the clients do", "Give it an imputer.")
    if not new.categories:
        return
    advice = "Give its encoder the old categories and options."
    if added := [each for each in new.categories if each not in old.categories]:
        raise refuse_difference(f"{name} may now be {format_categories(added)}, which the clients cannot send", advice)
    lost = [each for each in old.categories if each not in new.categories and (each is None or not new.takes_others)]
    if lost or (old.takes_others and not new.takes_others):
        sent = format_categories(lost) if lost else "unknown categories"
        raise refuse_difference(f"it does not take {sent} in {name}, and the clients do", advice)


def _require_range(new: Spec, own: Table, old: Spec, table: Table, request: ImportRequest, is_inferred: bool) -> None:
    """Refuses bounds that the user has changed, or within which the model is not defined."""
    is_given = bool(request.spec and request.spec.bounds)
    if not new.bounds or (is_inferred and not is_given):
        return
    places = np.searchsorted(table.numbers, own.numbers)
    lows, highs = (np.broadcast_to(end, new.shape) for end in new.accepted_range())
    least, most = (np.broadcast_to(end, old.shape)[:, places] for end in old.accepted_range())
    differs = (lows != least) | (highs != most) if is_given else (lows > least) | (highs < most)
    for row, at in np.argwhere(differs)[:1]:
        raise refuse_difference(
            f"column {own.columns[own.numbers[at]].name!r} has the range {lows[row, at]:.9g} to {highs[row, at]:.9g}, "
            f"and had {least[row, at]:.9g} to {most[row, at]:.9g}",
            "Leave out the spec, and the old one is taken." * is_given,
        )


def _move_cells(arrays: Arguments, own: Table, old: Table, specs: Sequence[Spec]) -> list[Array]:
    """Returns the arrays of the old table, given those of the model's own. Cells that it does not read are 0."""
    moved = [np.zeros(spec.shape, float if spec.dtype.kind == "f" else np.int64) for spec in specs]
    flags = {key: at for at, key in enumerate([*old.missing_flags, *old.category_flags])}
    if old.numbers:
        moved[0] = np.clip(moved[0], *specs[0].accepted_range())
    if own.numbers:
        moved[0][:, np.searchsorted(old.numbers, own.numbers)] = arrays[0]
    for at, key in enumerate([*own.missing_flags, *own.category_flags]):
        if key in flags:
            moved[-1][:, flags[key]] = arrays[-1][:, at]
        if key in flags and isinstance(key, int):
            moved[0][arrays[-1][:, at] != 0, old.numbers.index(key)] = old.columns[key].fill
    return moved
