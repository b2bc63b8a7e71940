"""Turns a PyTorch module into a `Source`, by way of its export to ONNX."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx

from slotwise.base.arrays import Shape
from slotwise.base.data_frames import detach
from slotwise.compiler.frontends.models.import_request import ImportedModel, ImportRequest
from slotwise.compiler.frontends.models.torch_export import Module, export_module, run_module
from slotwise.compiler.frontends.onnx.importer import import_model
from slotwise.compiler.frontends.onnx.model import read_proto
from slotwise.errors import InputError, Location, UnsupportedError
from slotwise.specs import Secret

_SAMPLES = "Give samples=x, a tensor with a row for each example that it was trained on."
_ROWS_AT_ONCE = 512


def import_module(module: Module, request: ImportRequest) -> ImportedModel:
    name, samples = type(module).__name__, request.samples
    if hasattr(samples, "columns"):
        raise InputError(f"a {name} knows no names of columns, and the samples are a data frame", _SAMPLES)
    rows = np.asarray(detach(samples))
    if rows.dtype.kind not in "biuf" or not (rows.ndim and rows.size):
        raise InputError(f"the samples of this {name} are not a tensor of numbers", _SAMPLES)
    shape = (request.batch, *rows.shape[1:])
    if request.spec and request.spec.shape != shape:
        raise InputError(f"the spec has shape {request.spec.shape}, and a batch of the samples has {shape}", _SAMPLES)
    proto = export_module(module, np.resize(rows, shape))
    chunks = np.array_split(rows, -(-len(rows) // _ROWS_AT_ONCE))
    parts = [run_module(module, chunk) for chunk in chunks]
    if any(each.shape[:1] != (len(chunks[0]),) for each in parts[0]):
        raise UnsupportedError(
            f"this {name} returns a tensor that has no row for each example",
            "Wrap it in a module that returns only tensors whose first axis is the batch, and use batch_first=True.",
        )
    _restore_rows(proto, [(request.batch, *each.shape[1:]) for each in parts[0]])
    model = read_proto(proto, Location(name))
    dtype = rows.dtype if rows.dtype.kind != "f" else model.inputs[0].dtype
    tolerance = None if request.clean_slots else request.tolerance
    source = import_model(model, [request.spec or Secret(shape, dtype)], tolerance)
    expected = [*map(np.concatenate, zip(*parts, strict=True))]
    return ImportedModel(replace(source, check_specs=None), [rows], expected, name, dtype != np.float64)


def _restore_rows(proto: onnx.ModelProto, shapes: Sequence[Shape]) -> None:
    """Gives the outputs these shapes again, where a `squeeze` has taken the axis of a single row."""
    for output, shape in zip(proto.graph.output, shapes, strict=True):
        if len(output.type.tensor_type.shape.dim) != len(shape):
            sizes, rows = f"{output.name}/shape", f"{output.name}/rows"
            proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array(shape, np.int64), sizes))
            proto.graph.node.append(onnx.helper.make_node("Reshape", [output.name, sizes], [rows]))
            output.name = rows
