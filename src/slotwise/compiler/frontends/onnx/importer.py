"""Turns a `Model` and its specs into a `Source`, by running the nodes in order on traced arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from slotwise.compiler.frontends.numpy.trace import trace
from slotwise.compiler.frontends.onnx.dtypes import is_native
from slotwise.compiler.frontends.onnx.graph import Tensor
from slotwise.compiler.frontends.onnx.interpreter import Interpreter, require_supported, walk_nodes
from slotwise.compiler.frontends.onnx.model import Model
from slotwise.compiler.frontends.source import Source
from slotwise.errors import interpreting
from slotwise.specs import Spec


def import_model(model: Model, specs: Sequence[Spec]) -> Source:
    require_supported(model.graph)
    with interpreting(model.location):
        source = trace(partial(_run_model, model), specs)
    result_dtypes = tuple(
        declared if is_native(declared) and declared.kind == traced.kind == "f" else traced
        for declared, traced in zip(model.result_dtypes, source.result_dtypes, strict=True)
    )
    return replace(
        source,
        result_dtypes=result_dtypes,
        check_specs=model.check,
        may_read_sizes=any(node.op in ("Shape", "Size") for node in walk_nodes(model.graph)),
        declares_batch=any(each.has_batch for each in model.inputs),
    )


def _run_model(model: Model, *arguments: Tensor) -> Any:
    return Interpreter(model).run_model(*arguments)
