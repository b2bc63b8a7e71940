"""Runs what was imported on some samples, in the clear, and refuses it unless it gives what the model itself does."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from xdsl.dialects.func import FuncOp

from slotwise.base.arrays import Array, peak
from slotwise.compiler.frontends.endings import SCORES_SHARE
from slotwise.compiler.frontends.models.import_request import ImportedModel
from slotwise.compiler.ir.dialects.functions import entry_function
from slotwise.compiler.ir.dialects.values import size_of
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from slotwise.errors import UnsupportedError
from slotwise.outputs import Output

_MOST_ROWS, _FEWEST_ROWS = 256, 8
_MOST_ELEMENTS = 1 << 27  # that all the runs compute
_FLOAT32_ERROR = 2.0**-16  # of its largest result, that a model which adds up in float32 may be off by itself


def check_export(imported: ImportedModel, tolerance: float) -> None:
    source, batch = imported.source, imported.source.specs[0].shape[0]
    function = entry_function(source.module)
    rows = _choose_rows(imported, max(_MOST_ELEMENTS // _count_elements(function) * batch, _FEWEST_ROWS))
    with np.errstate(all="ignore"):
        batches = np.resize(rows, (-(-len(rows) // batch), batch))
        runs = [evaluate(function, [each[at] for each in imported.arrays]) for at in batches]
    results = [np.concatenate(each)[: len(rows)] for each in zip(*runs, strict=True)]
    outputs = source.outputs or [*map(Output, range(len(results)))]
    for output, expected in zip(outputs, imported.expected, strict=True):
        allowed = tolerance * (1 if output.base else 1 - SCORES_SHARE)  # digits get no further error
        if is_real := expected.dtype.kind == "f" and not output.classes:
            allowed += _FLOAT32_ERROR * imported.is_float32 * peak(expected)
            is_wrong = ~(np.abs(output.finish(results) - expected[rows]) <= allowed)
        else:
            is_wrong = output.finish(results) != expected[rows]
        is_wrong = is_wrong.reshape(len(rows), -1).any(1) & ~_find_near_ties(output, results, tolerance)
        if (is_wrong := is_wrong if imported.tied_rows is None else is_wrong & ~imported.tied_rows[rows]).any():
            at = int(is_wrong.argmax())
            error = peak(output.finish(results)[at] - expected[rows[at]]) if is_real else 0
            raise UnsupportedError(
                f"the export of {imported.name} does not match the model: on sample {rows[at]} it "
                + (f"is off by {error:.3g}" if is_real else "gives another label"),
                "If that is only rounding, loosen the tolerance. Otherwise the model has an option that its export "
                "lacks, or its rows are not independent.",
            )


def _count_elements(function: FuncOp) -> int:
    return 1 + sum(size_of(result.type) for op in function.walk() for result in op.results)


def _choose_rows(imported: ImportedModel, most: int) -> Array:
    """Returns the first sample that sets each flag, and then others from all over."""
    total, most = len(imported.arrays[0]), min(most, _MOST_ROWS)
    flagged = [row for each in imported.arrays if each.dtype == bool and each.ndim == 2 for row in each.argmax(0)]
    spread = np.linspace(0, total - 1, min(total, most)).astype(int)
    return np.array([*dict.fromkeys([*flagged[: most // 2], *spread])][:most])


def _find_near_ties(output: Output, results: list[Array], tolerance: float) -> Array:
    """Marks the rows in which a comparison among the output's steps may go either way."""
    scores = replace(output, steps=(), classes=(), dtype="", shape=None).finish(results)
    scores = scores.reshape(len(scores), -1)
    if {"positive", "votes", "one_vs_rest"} & {*output.steps}:
        return np.asarray((np.abs(scores) < tolerance).any(1))
    if output.steps == ("argmax",) and scores.dtype.kind == "f" and scores.shape[1] > 1:
        # Floats that are just equal were clipped, and the model's own scores may be far apart.
        leads = np.diff(np.sort(scores)[:, -2:])[:, 0]
        return np.asarray((leads < tolerance) & ((leads > 0) | bool(output.base)))
    return np.zeros(len(scores), bool)
