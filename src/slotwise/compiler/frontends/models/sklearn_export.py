"""Exports one step of scikit-learn to ONNX with skl2onnx, and runs that on a traced matrix."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from slotwise.base.extras import import_extra
from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.models.libraries import is_kind
from slotwise.compiler.frontends.onnx.graph import Context
from slotwise.compiler.frontends.onnx.interpreter import Interpreter, require_supported
from slotwise.compiler.frontends.onnx.model import read_proto
from slotwise.errors import Location, UnsupportedError, interpreting

Estimator = Any  # scikit-learn is an extra, so its classes cannot be named here

_OPSETS = {"": 21, "ai.onnx.ml": 3}  # for which every converter is written
_USE_ANOTHER = (
    "Use another in its place, or write what it computes as a NumPy function. "
    "docs/reference/programs.md lists the estimators."
)


class ExportedStep:
    """One step as an ONNX model that takes a matrix of this width."""

    def __init__(self, step: Estimator, width: int) -> None:
        self._model = read_proto(_export(step, width), Location(type(step).__name__))
        try:
            require_supported(self._model.graph)
        except UnsupportedError as error:  # whose way out is for someone who has exported a file
            cause = f"this {type(step).__name__} cannot be compiled: in skl2onnx's export of it, {error.cause}"
            raise UnsupportedError(cause, _USE_ANOTHER) from error

    def run(self, x: Tensor) -> tuple[Context, tuple[Tensor, ...]]:
        """Returns the interpreter, which knows the op that made each value, and the outputs."""
        with interpreting(self._model.location):
            returned = (interpreter := Interpreter(self._model)).run_model(x)
        return interpreter, returned if isinstance(returned, tuple) else (returned,)


def _keeps_double_precision(node: Any) -> bool:
    """Tells whether the node is standard, and no tree: scikit-learn's round their input to float32."""
    return node.domain in ("", "ai.onnx.ml") and not node.op_type.startswith("TreeEnsemble")


def _export(step: Estimator, width: int) -> Any:
    """Returns the model in double precision, or in single if its converter has only that."""
    parts = [step, *step.get_params().values()]
    if any(is_kind(each, "CalibratedClassifierCV") and each.method == "isotonic" for each in parts):
        raise UnsupportedError("the export of an isotonic calibration is not exact", "Fit it with method='sigmoid'.")
    skl2onnx = import_extra("skl2onnx", "sklearn")
    for dtype in (np.float64, np.float32):
        try:
            with warnings.catch_warnings(action="ignore"):
                model = skl2onnx.to_onnx(step, np.zeros((1, width), dtype), target_opset=_OPSETS)
            if dtype is np.float32 or all(map(_keeps_double_precision, model.graph.node)):
                return model
        except Exception as error:
            cause = error
    reason = str(cause).strip().partition("\n")[0].partition(". It usually")[0][:200]
    raise UnsupportedError(f"skl2onnx cannot export this {type(step).__name__}: {reason}", _USE_ANOTHER) from cause
