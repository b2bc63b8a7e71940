"""Turns a `Model` and its specs into a `Source`, by running the nodes in order on traced arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from slotwise.compiler.frontends.endings import finish_on_client, pick_labels
from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.numpy.trace import trace
from slotwise.compiler.frontends.onnx.dtypes import is_native
from slotwise.compiler.frontends.onnx.endings import find_client_endings
from slotwise.compiler.frontends.onnx.interpreter import SUPPORTED, Interpreter, require_supported, walk_nodes
from slotwise.compiler.frontends.onnx.model import Model
from slotwise.compiler.frontends.source import Source
from slotwise.errors import interpreting
from slotwise.outputs import Output
from slotwise.specs import Spec


def import_model(model: Model, specs: Sequence[Spec], tolerance: float | None = None) -> Source:
    """Traces the model on arguments with these specs.

    With a tolerance, the client finishes those outputs that give their scores away in any case.
    """
    require_supported(model.graph)
    outputs = list[Output]()
    with interpreting(model.location):
        source = trace(partial(_run_model, model, tolerance, outputs), specs)
    # A score is not rounded to the type of its output.
    kept = {each.result: dtype for each, dtype in zip(outputs, model.result_dtypes, strict=False) if not each.dtype}
    declared = [kept.get(at, np.dtype(object)) for at in range(len(source.result_dtypes))] if outputs else None
    result_dtypes = tuple(
        dtype if is_native(dtype) and dtype.kind == traced.kind == "f" else traced
        for dtype, traced in zip(declared or model.result_dtypes, source.result_dtypes, strict=True)
    )
    return replace(
        source,
        result_dtypes=result_dtypes,
        returns_tuple=len(model.result_dtypes) > 1,
        names=tuple(each.name for each in model.inputs),
        outputs=tuple(outputs),
        labels=partial(pick_labels, outputs[0]) if outputs else None,
        check_specs=model.check,
        may_read_sizes=not {node.op for node in walk_nodes(model.graph)} <= SUPPORTED - {"Shape", "Size"},  # a body may
        declares_batch=any(each.has_batch for each in model.inputs),
    )


def _run_model(model: Model, tolerance: float | None, outputs: list[Output], *arguments: Tensor) -> Any:
    """Returns the circuit's results. If the client has anything to finish, it fills in the outputs."""
    returned = (interpreter := Interpreter(model)).run_model(*arguments)
    if tolerance is None:
        return returned
    values = returned if isinstance(returned, tuple) else (returned,)
    endings = find_client_endings(interpreter, values, model.result_dtypes, tolerance)
    if all(ending.scores is value for ending, value in zip(endings, values, strict=True)):
        return returned
    results, outputs[:] = finish_on_client(endings, tolerance)
    return results
