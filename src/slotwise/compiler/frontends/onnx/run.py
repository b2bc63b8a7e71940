"""Imports a model by running its nodes in order on traced arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from slotwise.base.limits import require_shape
from slotwise.compiler.frontends.numpy.trace import trace
from slotwise.compiler.frontends.onnx import (
    classical,
    elementwise,
    layers,
    movement,
    resize,
    scores,
    shortcuts,
    windows,
)
from slotwise.compiler.frontends.onnx.graph import Call, Graph, Node, Tensor, is_known, known
from slotwise.compiler.frontends.onnx.model import Model
from slotwise.compiler.frontends.source import Source
from slotwise.errors import Error, SourceError, UnsupportedError, interpreting
from slotwise.specs import Spec

OPS = elementwise.OPS | movement.OPS | layers.OPS | windows.OPS | resize.OPS | scores.OPS | classical.OPS
_OPS_IN_CONTEXT = movement.OPS_IN_CONTEXT | scores.OPS_IN_CONTEXT | classical.OPS_IN_CONTEXT
SUPPORTED = frozenset((*OPS, *_OPS_IN_CONTEXT, "If"))


def import_model(model: Model, specs: Sequence[Spec]) -> Source:
    _require_supported(model.graph)
    with interpreting(model.location):
        source = trace(partial(_Run().results, model), specs)
    pairs = zip(model.result_dtypes, source.result_dtypes, strict=True)
    dtypes = tuple(own if own is not None and traced.kind == "f" else traced for own, traced in pairs)
    again = partial(_checked_import, model)
    return replace(source, result_dtypes=dtypes, again=again, names_batch=any(each.has_batch for each in model.inputs))


def _checked_import(model: Model, specs: Sequence[Spec]) -> Source:
    model.check(specs)
    return import_model(model, specs)


def _require_supported(graph: Graph) -> None:
    """Names every missing op at once, so that the model need not be exported again for each."""
    if missing := [node for node in _nodes(graph) if node.op not in SUPPORTED]:
        others = sorted({node.op for node in missing} - {missing[0].op})
        raise UnsupportedError(
            f"the op {missing[0].op} is not supported" + (f", nor {', '.join(others)}" if others else ""),
            "Export the model without it, and do that part before encrypting or after decrypting. "
            "docs/onnx.md lists the ops.",
            missing[0].location,
        )


def _nodes(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        yield node
        for branch in node.attributes.values():
            if node.op == "If" and isinstance(branch, Graph):
                yield from _nodes(branch)


class _Run:
    """One pass through a model. It is the `Context` of the ops."""

    node: Node

    def __init__(self) -> None:
        self._made: dict[int, tuple[Tensor, Call]] = {}  # by the id of a traced value, which is kept alive here

    def made(self, value: Tensor) -> Call:
        return self._made.get(id(value), (value, Call("", (), {}, 0)))[1]

    def apply(self, op: str, /, *inputs: Tensor, **attributes: Any) -> Any:
        call = Call(op, inputs, attributes, self.node.opset)
        result = None if all(map(is_known, inputs)) else shortcuts.shortcut(self, call)
        if result is None:
            result = (OPS.get(op) or partial(_OPS_IN_CONTEXT[op], self))(*inputs, **attributes)
        if not (is_known(result) or any(result is each for each in inputs)):
            self._made.setdefault(id(result), (result, call))
        return result

    def results(self, model: Model, *arguments: Tensor) -> Any:
        pairs = zip(model.inputs, arguments, strict=True)
        results = self._graph(model.graph, {each.name: elementwise.converted(x, each.dtype) for each, x in pairs})
        return tuple(results) if len(results) > 1 else results[0]

    def _graph(self, graph: Graph, outer: dict[str, Tensor]) -> tuple[Tensor, ...]:
        scope = {**outer, **graph.constants}

        def read(name: str) -> Tensor:
            if name not in scope:
                raise SourceError(f"nothing gives the value {name!r}", "Export the model again, for inference.")
            return scope[name]

        for node in graph.nodes:
            with interpreting(node.location), np.errstate(all="ignore"):
                results = self._node(node, [read(name) if name else None for name in node.inputs], scope)
                results = results if isinstance(results, tuple) else (results,)
                if any(node.outputs[len(results) :]):
                    raise UnsupportedError(
                        f"only the first {len(results)} of this op's outputs can be used",
                        "Export the model for inference, without the others.",
                    )
                for result in results:
                    require_shape(getattr(result, "shape", ()))
            scope.update(zip(node.outputs, results, strict=False))
        return tuple(map(read, graph.outputs))

    def _node(self, node: Node, inputs: Sequence[Tensor], scope: dict[str, Tensor]) -> Any:
        self.node = node
        try:
            if node.op == "If":
                branch = "then_branch" if known(inputs[0], "the condition") else "else_branch"
                return self._graph(node.attributes[branch], scope)
            return self.apply(node.op, *inputs, **node.attributes)
        except (Error, MemoryError):
            raise
        except Exception as error:
            shapes = ", ".join(str(getattr(each, "shape", None)) for each in inputs)
            raise SourceError(
                f"this node cannot run on inputs of shapes {shapes}: {error}",
                "Check the shapes of the arguments, and that onnxruntime can run the model on them.",
            ) from error
