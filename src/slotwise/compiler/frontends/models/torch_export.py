"""Exports a `torch.nn.Module` to ONNX, and runs it, both as in evaluation mode. The module is left as it was."""

from __future__ import annotations

import io
import logging
import traceback
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from itertools import chain
from typing import Any

import numpy as np
import onnx

from slotwise.base.arrays import Array
from slotwise.base.extras import import_extra
from slotwise.errors import InputError, Location, UnsupportedError

Module = Any  # a `torch.nn.Module`. PyTorch is an extra, so it cannot be named here.


def export_module(module: Module, example: Array) -> onnx.ModelProto:
    """Returns the module as an ONNX model of one input, which has the example's shape."""
    torch = import_extra("torch", "torch")
    import_extra("onnxscript", "torch")
    run_module(module, example)  # so that samples which do not fit are not blamed on the exporter
    arguments = (_to_tensor(module, example),)
    with _use_evaluation_mode(module), _silence_output():
        try:
            source = module
            if any(isinstance(part, torch.nn.LSTM) and part.proj_size for part in module.modules()):
                # ONNX's LSTM has no projection, and the exporter would drop it.
                source = torch.export.export(module, arguments).run_decompositions()
            model: onnx.ModelProto = torch.onnx.export(source, arguments, dynamo=True, verbose=False).model_proto
        except Exception as error:
            cause = _find_root_cause(error)
            raise UnsupportedError(
                f"PyTorch cannot export this {type(module).__name__} to ONNX: {_summarize(cause)}",
                "Use ops that ONNX has, and torch.where in place of an `if` on the input's values. "
                "torch.onnx.export(module, (example,)) gives the whole report.",
                _locate_in_forward(cause),
            ) from error
    return model


def run_module(module: Module, rows: Array) -> list[Array]:
    """Returns the tensors that the module gives for the rows, in the order of its export's outputs."""
    torch = import_extra("torch", "torch")
    with _use_evaluation_mode(module), _silence_output(), torch.no_grad():
        try:
            results = module(_to_tensor(module, rows))
        except Exception as error:
            raise InputError(
                f"this {type(module).__name__} cannot run on {rows.dtype} of shape {rows.shape}: {_summarize(error)}",
                "Give samples as one tensor with a row for each example, as `forward` takes it. If `forward` needs "
                "more arguments, wrap the module in one that supplies them.",
                _locate_in_forward(error),
            ) from error
    tensors = [each.detach().cpu() for each in _flatten(results) if torch.is_tensor(each)]
    if not tensors:
        raise UnsupportedError(
            f"this {type(module).__name__} returns a {type(results).__name__}, and no tensor",
            "Make `forward` return a tensor, or a tuple or a dict of tensors.",
        )
    return [(each.float() if each.dtype == torch.bfloat16 else each).numpy() for each in tensors]


def _to_tensor(module: Module, array: Array) -> Any:
    """Returns a copy of the array on the module's device. Floats take the type of its weights."""
    tensor = import_extra("torch", "torch").from_numpy(np.array(array, order="C"))
    weights = next((each for each in chain(module.parameters(), module.buffers()) if each.is_floating_point()), None)
    if weights is None:
        return tensor
    return tensor.to(weights.device, weights.dtype if tensor.is_floating_point() else tensor.dtype)


def _flatten(results: Any) -> Iterator[Any]:
    if isinstance(results, tuple | list | Mapping):
        for each in results.values() if isinstance(results, Mapping) else results:
            yield from _flatten(each)
    else:
        yield results


@contextmanager
def _use_evaluation_mode(module: Module) -> Iterator[None]:
    """Puts the module in evaluation mode, and then gives each of its parts its own mode back."""
    modes = [(part, part.training) for part in module.modules()]
    if any(training for _, training in modes):
        module.eval()
    try:
        yield
    finally:
        for part, training in modes:  # parents come first, and `train` passes a mode down
            if part.training != training:
                part.train(training)


@contextmanager
def _silence_output() -> Iterator[None]:
    """Drops what PyTorch prints, logs and warns of. None of it is the user's to act on."""
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)


def _find_root_cause(error: BaseException) -> BaseException:
    """Returns the first error of a chain. The exporter wraps it in pages of general advice."""
    return error if error.__cause__ is None else _find_root_cause(error.__cause__)


def _summarize(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _locate_in_forward(error: BaseException) -> Location | None:
    """Returns the innermost line of a `forward` of the user's own that the error passed through."""
    places = [
        Location(frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_name == "forward" and frame.f_globals.get("__name__", "torch").partition(".")[0] != "torch"
    ]
    return places[-1] if places else None
