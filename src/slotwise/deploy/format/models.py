"""Verifies what a bundle says of a model: its names, its table, its rows and what a client finishes.

A bundle may be a stranger's. What passes here cannot make a client fail on good input, or use memory without bound.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from slotwise.base.arrays import Shape
from slotwise.base.limits import ELEMENTS
from slotwise.base.records import require
from slotwise.outputs import Output, apply_step
from slotwise.signature import Signature
from slotwise.tables import Table

_MOST_OUTPUTS, _MOST_STEPS = 1 << 10, 16
_WIDEST_ELEMENT = 1 << 12  # in bytes, unless a class's name needs more


def verify_model(signature: Signature, result_shapes: Sequence[Shape]) -> None:
    """Raises `ValueError`, or whatever a step raises that cannot run."""
    names = [*filter(None, signature.names)]
    require(len(signature.names) in (0, signature.argument_count) and len(set(names)) == len(names), "its names")
    if signature.table:
        _verify_table(signature.table, signature)
    require(not signature.takes_any_rows or signature.specs[0].shape, "its rows")
    if signature.batch_rows:
        lengths = {shape[:1] for shape in (*result_shapes, *(spec.shape for spec in signature.specs))}
        is_whole = len(signature.batched()) in (0, len(signature.specs)) and not signature.find_batch().gaps
        require(len(lengths) == 1 and is_whole, "its rows")
    require(len(signature.outputs) <= _MOST_OUTPUTS, "its outputs")
    for output in signature.outputs:
        require(output.result in range(len(result_shapes)), "its outputs")
        _verify_output(output, signature, result_shapes[output.result], ELEMENTS // len(signature.outputs))


def _verify_table(table: Table, signature: Signature) -> None:
    specs, flags = signature.specs, len(table.missing_flags) + len(table.category_flags)
    widths = [*filter(None, [len(table.numbers), flags])]
    require([spec.shape for spec in specs] == [(*specs[0].shape[:1], width) for width in widths], "its table")
    require(all(spec.secret and len(spec.shape) == 2 for spec in specs), "its table")
    require(not table.numbers or specs[0].dtype.kind == "f", "its table")
    names = [column.name for column in table.columns if column.is_read]
    require(len(set(names)) == len(names), "its columns")


def _verify_output(output: Output, signature: Signature, shape: Shape, most: int) -> None:
    """Finishes zeros, once each step is found to make at most `most` elements."""
    longest = max((len(str(each)) for each in output.classes), default=0)
    dtype = np.dtype(output.dtype or float)
    require(dtype.kind in ("biufUTO" if output.classes else "biuf"), "an output's dtype")
    require(dtype.itemsize <= max(_WIDEST_ELEMENT, 4 * longest), "an output's dtype")
    require(math.prod(shape) <= most, "an output's size")
    require(0 <= output.base < 1 << 63 and len(output.steps) <= _MOST_STEPS, "an output")
    # A model's batches are joined before they are finished, so a step that only works for one row will not do.
    shape = (max(shape[0], 2), *shape[1:]) if signature.batch_rows else shape
    zeros = np.zeros(shape, signature.result_dtypes[output.result])
    scores = zeros.sum(-1) if output.base else zeros
    for step in output.steps:
        # Votes are counted with a matrix of the pairs by the classes. No other step more than doubles its scores.
        pairs = scores.shape[-1] if step in ("votes", "one_vs_rest") else 0
        require(max(2 * scores.size, pairs * math.isqrt(2 * pairs)) <= most, "an output's size")
        scores = apply_step(step, scores.astype(float))
    require(max(dtype.itemsize, 4 * longest) * max(len(output.classes), scores.size) <= 8 * most, "an output's size")
    with np.errstate(all="ignore"):
        finished = output.finish([zeros] * (output.result + 1))
    require(not signature.batch_rows or finished.shape[:1] == shape[:1], "an output's rows")
    require(not output.columns or finished.shape[1:] == (len(output.columns),), "an output's columns")
    require(not output.class_names or finished.shape[1:] == (len(output.class_names),), "an output's classes")
