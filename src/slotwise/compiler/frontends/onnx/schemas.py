"""Holds a node to the definition that its op has in the model's opset, and reads its results' dtypes from there."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import defs

from slotwise.compiler.frontends.onnx.dtypes import STRING, is_integer, to_dtype
from slotwise.compiler.frontends.onnx.graph import DType, Node
from slotwise.errors import SourceError, UnsupportedError

# The newest opsets that the ops were checked against. A later one may give an op another meaning under the same name.
NEWEST_OPSETS = {"": 29, "ai.onnx.ml": 5}
_OLDEST_OPSET = 7
_REDEFINED_SINCE = ("BatchNormalization", "Dropout", "PRelu", "Tile")  # even where no attribute shows it
_MOVE_STRINGS = (
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Slice", "Split"),
    *("Concat", "Gather", "GatherElements", "GatherND", "ArrayFeatureExtractor", "Shape", "Size"),
)
EXPORT_AND_CHECK = "Export the model again, and check it with onnx.checker.check_model."


def check_node(node: Node) -> None:
    """Raises if the node's opset is not known, or does not give its op these attributes, inputs or outputs."""
    if node.opset > (newest := NEWEST_OPSETS[node.domain]):
        raise UnsupportedError(
            f"opset {node.opset} of {node.domain or 'ai.onnx'} is not supported: the newest that is known is {newest}",
            f"Export the model with opset {newest} or an older one.",
        )
    schema = find_schema(node.op, node.opset, node.domain)
    if unknown := sorted(node.attributes.keys() - schema.attributes.keys()):
        raise SourceError(f"in opset {node.opset}, this op has no attribute {unknown[0]!r}", EXPORT_AND_CHECK)
    if len(node.inputs) > schema.max_input or len(node.outputs) > schema.max_output:
        raise SourceError(f"in opset {node.opset}, this op has fewer inputs or outputs", EXPORT_AND_CHECK)
    later = find_schema(node.op, _OLDEST_OPSET, node.domain)
    if schema.since_version < later.since_version and (
        node.op in _REDEFINED_SINCE or node.attributes.keys() - later.attributes.keys()
    ):
        raise UnsupportedError(
            f"what this op meant before opset {_OLDEST_OPSET} is not supported",
            "Export the model for inference, with opset 9 or a newer one.",
        )


def find_schema(op: str, opset: int, domain: str) -> defs.OpSchema:
    """Returns the op's definition in the opset, or its first if it came later, as onnxruntime allows for some."""
    for version in range(max(opset, 1), max(opset, NEWEST_OPSETS[domain]) + 1):
        if defs.has(op, version, domain):
            return defs.get_schema(op, version, domain)
    raise SourceError(f"the domain {domain or 'ai.onnx'} has no op {op}", EXPORT_AND_CHECK)


def infer_dtypes(node: Node, given: Sequence[DType | None]) -> list[DType | None]:
    """Returns the dtype of each output, from those of the inputs. It is None where only the result can tell."""
    strings = sum(dtype is not None and dtype == STRING for dtype in given)
    if strings > (node.op in _MOVE_STRINGS):
        raise UnsupportedError(
            "strings can only be class labels, which are looked up in one list",
            "Turn text and categories into numbers before encrypting, and export the rest of the model.",
        )
    if node.op == "Cast":
        return [to_dtype(node.attributes["to"])]
    if node.op == "DequantizeLinear":
        return [to_dtype(node.attributes["output_dtype"]) if node.attributes.get("output_dtype") else given[1]]
    if node.op == "LinearClassifier":
        return [np.dtype(np.int64) if node.attributes.get("classlabels_ints") else STRING, np.dtype(np.float32)]
    schema = find_schema(node.op, node.opset, node.domain)
    bound = {"tensor(float)": np.dtype(np.float32)}
    for number, dtype in enumerate(given):
        if dtype is not None:
            first = bound.setdefault(schema.inputs[min(number, len(schema.inputs) - 1)].type_str, dtype)
            if is_integer(first) != is_integer(dtype):
                raise SourceError(f"this op cannot take both {first} and {dtype}", EXPORT_AND_CHECK)
    last = len(schema.outputs) - 1
    return [bound.get(schema.outputs[min(number, last)].type_str) for number in range(len(node.outputs))]
