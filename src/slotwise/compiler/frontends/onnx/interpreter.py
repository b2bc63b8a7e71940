"""Runs a `Model` node by node, on arrays that may be traced."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from slotwise.base.limits import require_shape
from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.onnx import (
    convolutions,
    dtypes,
    elementwise,
    layers,
    ml_ops,
    peepholes,
    quantization,
    ranking,
    recurrent,
    resize,
    scatters,
    shapes,
    softmax,
)
from slotwise.compiler.frontends.onnx.dtypes import Typed, assign_dtype
from slotwise.compiler.frontends.onnx.graph import Call, DType, Graph, Node, is_known, require_known
from slotwise.compiler.frontends.onnx.model import Model
from slotwise.compiler.frontends.onnx.scan import run_scan
from slotwise.compiler.frontends.onnx.schemas import check_node, infer_dtypes
from slotwise.compiler.frontends.onnx.standard_functions import expand_node, has_body
from slotwise.errors import Error, SourceError, UnsupportedError, interpreting, locating

OPS = {
    **convolutions.OPS,
    **elementwise.OPS,
    **layers.OPS,
    **ml_ops.OPS,
    **quantization.OPS,
    **ranking.OPS,
    **recurrent.OPS,
    **scatters.OPS,
    **shapes.OPS,
}
_OPS_IN_CONTEXT = {
    **dtypes.OPS_IN_CONTEXT,
    **elementwise.OPS_IN_CONTEXT,
    **layers.OPS_IN_CONTEXT,
    **ml_ops.OPS_IN_CONTEXT,
    **quantization.OPS_IN_CONTEXT,
    **ranking.OPS_IN_CONTEXT,
    **resize.OPS_IN_CONTEXT,
    **shapes.OPS_IN_CONTEXT,
    **softmax.OPS_IN_CONTEXT,
}
SUPPORTED = frozenset((*OPS, *_OPS_IN_CONTEXT, "If", "Scan"))  # and any that the standard defines by these

# These round after each step. Any other op on constants is rounded once, at the end.
_ACCUMULATING = ("Sum", "Mean", "CumSum", "ReduceSum", "ReduceMean", "ReduceProd", "Range")


def require_supported(graph: Graph) -> None:
    """Raises if an op is not supported, or a node does not fit its opset.

    It names all unsupported ops at once, so that the model need not be exported again for each.
    """
    if missing := [node for node in walk_nodes(graph) if node.op not in SUPPORTED and not has_body(node)]:
        others = sorted({node.op for node in missing} - {missing[0].op})
        raise UnsupportedError(
            f"the op {missing[0].op} is not supported" + (f", nor {', '.join(others)}" if others else ""),
            "Export the model without it, and do that part before encrypting or after decrypting. "
            "docs/reference/programs.md lists the ops.",
            missing[0].location,
        )
    for node in walk_nodes(graph):
        with locating(node.location):
            check_node(node)


def walk_nodes(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        yield node
        for branch in node.attributes.values():
            if node.op in ("If", "Scan") and isinstance(branch, Graph):
                yield from walk_nodes(branch)


def _narrow(constant: Tensor, dtype: DType) -> Tensor:
    """Returns a constant in the precision that runtimes accumulate it in: single, for a float of at most 32 bits."""
    return constant.astype(np.float32) if constant.dtype.kind == "f" and dtype.itemsize < 8 else constant


class Interpreter:
    """Runs a model once. It is the `Context` of the ops."""

    node: Node
    input_dtypes: Sequence[Any]

    def __init__(self, model: Model) -> None:
        self._model = model
        self.working_dtypes = [each.dtype for each in model.inputs if each.dtype.kind == "f"] or model.result_dtypes
        self._producers: dict[int, tuple[Tensor, Call]] = {}  # by the id of a traced value, which is kept alive here

    def producer_of(self, value: Tensor) -> Call:
        return self._producers.get(id(value), (value, Call("", (), {}, 0)))[1]

    def apply(self, op: str, /, *inputs: Tensor, **attributes: Any) -> Any:
        call = Call(op, inputs, attributes, self.node.opset)
        result = None if all(map(is_known, inputs)) else peepholes.simplify_call(self, call)
        if result is None:
            result = (OPS.get(op) or partial(_OPS_IN_CONTEXT[op], self))(*inputs, **attributes)
        if not (is_known(result) or any(result is each for each in inputs)):
            self._producers.setdefault(id(result), (result, call))
        return result

    def run_model(self, *arguments: Tensor) -> Any:
        pairs = zip(self._model.inputs, arguments, strict=True)
        scope = {each.name: assign_dtype(x, each.dtype) for each, x in pairs}
        results = tuple(each.value for each in self._run_graph(self._model.graph, scope))
        return results if len(results) > 1 else results[0]

    def _run_graph(self, graph: Graph, outer: dict[str, Typed]) -> list[Typed]:
        scope = dict(outer)

        def read(name: str) -> Typed:
            if name not in scope:
                raise SourceError(f"nothing gives the value {name!r}", "Export the model again, for inference.")
            return scope[name]

        scope.update((name, assign_dtype(array, array.dtype)) for name, array in graph.constants.items())
        for node in graph.nodes:
            with interpreting(node.location), np.errstate(all="ignore"):
                results = self._run_node(node, [read(name) if name else None for name in node.inputs], scope)
                if any(node.outputs[len(results) :]):
                    raise UnsupportedError(
                        f"only the first {len(results)} of this op's outputs can be used",
                        "Export the model for inference, without the others.",
                    )
                for result in results:
                    require_shape(result.value.shape)
            scope.update(zip(node.outputs, results, strict=False))
        return [read(name) for name in graph.outputs if name]

    def _call_graph(self, graph: Graph, outer: dict[str, Typed], arguments: Sequence[Typed]) -> list[Typed]:
        return self._run_graph(graph, outer | dict(zip(graph.inputs, arguments, strict=True)))

    def _run_standard_function(self, node: Node, operands: Sequence[Typed | None]) -> list[Typed]:
        body = expand_node(node, operands)
        require_supported(body)
        results = dict(
            zip(filter(None, body.outputs), self._call_graph(body, {}, [*filter(None, operands)]), strict=True)
        )
        return [results[name or body.outputs[0]] for name in body.outputs]  # nothing reads one that has no name

    def _run_node(self, node: Node, operands: Sequence[Typed | None], scope: dict[str, Typed]) -> list[Typed]:
        inputs = [each and each.value for each in operands]
        self.node, self.input_dtypes = node, [each and each.dtype for each in operands]
        try:
            if node.op == "If":
                branch = "then_branch" if require_known(inputs[0], "the condition") else "else_branch"
                return self._run_graph(node.attributes[branch], scope)
            if node.op == "Scan":
                return run_scan(node, operands, partial(self._call_graph, node.attributes["body"], scope))
            if node.op not in SUPPORTED:
                return self._run_standard_function(node, operands)
            result_dtypes = infer_dtypes(node, self.input_dtypes)
            if node.op in _ACCUMULATING and all(map(is_known, inputs)):
                inputs = [each and _narrow(*each) for each in operands]
            results = self.apply(node.op, *inputs, **node.attributes)
            pairs = zip(results if isinstance(results, tuple) else (results,), result_dtypes, strict=False)
            return [assign_dtype(result, result.dtype if dtype is None else dtype) for result, dtype in pairs]
        except (Error, MemoryError):
            raise
        except Exception as error:
            input_shapes = ", ".join(str(getattr(each, "shape", None)) for each in inputs)
            raise SourceError(
                f"this node cannot run on inputs of shapes {input_shapes}: {error}",
                "Check the shapes of the arguments, and that onnxruntime can run the model on them.",
            ) from error
