"""Expands an op that the standard defines by other ops, such as `Attention`, into the graph that the standard gives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import defs, helper

from slotwise.compiler.frontends.onnx.dtypes import Typed
from slotwise.compiler.frontends.onnx.graph import Graph, Node
from slotwise.compiler.frontends.onnx.local_functions import inline_functions
from slotwise.compiler.frontends.onnx.model import read_graph
from slotwise.compiler.frontends.onnx.schemas import EXPORT_AND_CHECK, NEWEST_OPSETS, find_schema
from slotwise.errors import SourceError

Schema = Any  # a `defs.OpSchema`, whose type stubs leave out the functions

_LOCAL = "local"  # the domain in which the body is called, since the inliner leaves the standard's own ops alone


def has_body(node: Node) -> bool:
    """Returns whether the standard defines the node's op by others. One that takes a graph does not count."""
    if node.domain not in NEWEST_OPSETS or not node.op.isidentifier() or not defs.has(node.op, node.domain):
        return False
    if any(isinstance(each, Graph) for each in node.attributes.values()):
        return False
    schema: Schema = find_schema(node.op, node.opset, node.domain)
    return bool(schema.function_opset_versions or schema.context_dependent_function_opset_versions)


def expand_node(node: Node, operands: Sequence[Typed | None]) -> Graph:
    """Returns the node's body for operands of these types and shapes.

    The graph's inputs are the operands that are given. Its outputs are the node's, with "" for one that is not read.
    """
    schema: Schema = find_schema(node.op, node.opset, node.domain)
    inputs = [f"input {number}" if each else "" for number, each in enumerate(operands)]
    outputs = [f"output {number}" if name or not number else "" for number, name in enumerate(node.outputs)]
    call = helper.make_node(node.op, inputs, outputs, domain=node.domain)
    for name, value in node.attributes.items():
        call.attribute.append(helper.make_attribute(name, value, attr_type=int(schema.attributes[name].type)))
    function = _build_function(schema, call, node.opset, operands)
    function.domain = call.domain = _LOCAL
    function.attribute_proto.extend(
        each.default_value for each in schema.attributes.values() if each.default_value.name
    )
    graph = onnx.GraphProto(node=[call])
    graph.input.extend(onnx.ValueInfoProto(name=name) for name in inputs if name)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs if name)
    model = helper.make_model(graph, opset_imports=function.opset_import, functions=[function])
    body = read_graph(inline_functions(model), node.location)
    return Graph(body.nodes, body.constants, outputs, body.inputs)


def _build_function(
    schema: Schema, call: onnx.NodeProto, opset: int, operands: Sequence[Typed | None]
) -> onnx.FunctionProto:
    """Returns the body that is written in the opset nearest to the model's. It means the same in each."""
    versions = schema.context_dependent_function_opset_versions or schema.function_opset_versions
    version = max((each for each in versions if each <= opset), default=min(versions))
    if schema.context_dependent_function_opset_versions:
        types = [_describe_type(each).SerializeToString() for each in operands]
        body = schema.get_context_dependent_function_with_opset_version(version, call.SerializeToString(), types)
    else:
        body = schema.get_function_with_opset_version(version)
    if not body:
        raise SourceError("the standard does not define this op for these attributes and inputs", EXPORT_AND_CHECK)
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(body)
    return function


def _describe_type(operand: Typed | None) -> onnx.TypeProto:
    if operand is None:
        return onnx.TypeProto()
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(operand.dtype), operand.value.shape)
