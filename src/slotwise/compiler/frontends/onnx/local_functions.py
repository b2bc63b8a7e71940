"""Inlines a model's local functions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import onnx
from onnx.inliner import inline_local_functions

from slotwise.errors import UnsupportedError


def walk_protos(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Yields the nodes, and those in their branches."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from walk_protos(attribute.g.node)


def inline_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    """Returns the model with its calls expanded.

    The library drops the defaults of a function's attributes, so those are first written into the calls.
    """
    calls: dict[tuple[str, str, str], list[onnx.NodeProto]] = {}
    for body in (model.graph, *model.functions):
        for node in walk_protos(body.node):
            calls.setdefault((node.domain, node.op_type, node.overload), []).append(node)
    for function in model.functions:
        for call in calls.get((function.domain, function.name, function.overload), ()):
            given = {each.name for each in call.attribute}
            call.attribute.extend(each for each in function.attribute_proto if each.name not in given)
    _require_forwarded_attributes(model, calls)
    return inline_local_functions(model)


def _require_forwarded_attributes(
    model: onnx.ModelProto, calls: dict[tuple[str, str, str], list[onnx.NodeProto]]
) -> None:
    """Raises if a function may pass on an attribute that it was not given, in place of one that has a default."""
    defaults = {(each.domain, each.name, default.name) for each in model.functions for default in each.attribute_proto}
    for function in model.functions:
        forwarded = {
            each.ref_attr_name
            for node in walk_protos(function.node)
            for each in node.attribute
            if each.ref_attr_name and (node.domain, node.op_type, each.name) in defaults
        }
        for call in calls.get((function.domain, function.name, function.overload), ()):
            if missing := forwarded - {each.name for each in call.attribute if not each.ref_attr_name}:
                raise UnsupportedError(
                    f"the function {function.name!r} passes on its attribute {min(missing)!r}, which may have no value",
                    "Give it a value in each call.",
                )
