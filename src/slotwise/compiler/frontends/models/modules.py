"""Turns a PyTorch module into a `Source`, by way of its export to ONNX."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from slotwise.compiler.frontends.models.request import Imported, Request
from slotwise.compiler.frontends.models.torch_export import Module, export_module, run_module
from slotwise.compiler.frontends.onnx.importer import import_model
from slotwise.compiler.frontends.onnx.model import read_proto
from slotwise.errors import InputError, Location, UnsupportedError
from slotwise.specs import Secret

_SAMPLES = "Give samples=x, a tensor with a row for each example that it was trained on."
_ROWS_AT_ONCE = 512


def import_module(module: Module, request: Request) -> Imported:
    name, samples = type(module).__name__, request.samples
    rows = np.asarray(samples.detach().cpu() if hasattr(samples, "detach") else samples)
    if rows.dtype.kind not in "biuf" or not (rows.ndim and rows.size):
        raise InputError(f"the samples of this {name} are not a tensor of numbers", _SAMPLES)
    shape = (request.batch, *rows.shape[1:])
    if request.spec and request.spec.shape != shape:
        raise InputError(f"the spec has shape {request.spec.shape}, and a batch of the samples has {shape}", _SAMPLES)
    model = read_proto(export_module(module, np.resize(rows, shape)), Location(name))
    parts = [run_module(module, rows[at : at + _ROWS_AT_ONCE]) for at in range(0, len(rows), _ROWS_AT_ONCE)]
    if any(each.shape[:1] != (min(len(rows), _ROWS_AT_ONCE),) for each in parts[0]):
        raise UnsupportedError(
            f"this {name} returns a tensor that has no row for each example",
            "Wrap it in a module that returns only tensors whose first axis is the batch, and use batch_first=True.",
        )
    dtype = rows.dtype if rows.dtype.kind != "f" else model.inputs[0].dtype
    tolerance = None if request.clean_slots else request.tolerance
    source = import_model(model, [request.spec or Secret(shape, dtype)], tolerance)
    expected = [*map(np.concatenate, zip(*parts, strict=True))]
    return Imported(replace(source, check_specs=None), [rows], expected, name, dtype != np.float64)
