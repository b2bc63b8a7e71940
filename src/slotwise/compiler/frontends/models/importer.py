"""Takes a trained model and the rows that it was trained on, and returns a `Source` and its samples in batches."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from slotwise.base.arrays import Array
from slotwise.base.formatting import format_count
from slotwise.compiler.frontends.models.export_check import check_export
from slotwise.compiler.frontends.models.import_request import DEFAULT_TOLERANCE, ImportedModel, ImportRequest
from slotwise.compiler.frontends.models.libraries import is_from_library, is_kind, is_torch_module
from slotwise.compiler.frontends.source import Source
from slotwise.errors import InputError, UnsupportedError
from slotwise.specs import Secret, Spec, check_argument, with_rows


def is_model(source: object) -> bool:
    """Tells whether this is a PyTorch module, an estimator, or a method that an estimator has from its library."""
    if not inspect.ismethod(source):
        return is_torch_module(source) or (not callable(source) and is_kind(source, "BaseEstimator", "Booster"))
    if is_torch_module(source.__self__):
        return source.__name__ == "forward"
    return is_from_library(source) and not _is_users_code(source.__self__)


def _is_users_code(model: Any) -> bool:
    """Tells whether a wrapper holds only the user's own NumPy code, which is traced as any function is."""
    if is_kind(model, "Pipeline"):
        return all(_is_users_code(step) for _, step in model.steps)
    return is_kind(model, "FunctionTransformer") or not (
        is_from_library(type(model)) or is_from_library(getattr(model, "fit", None))
    )


def import_trained(
    source: Any, specs: Sequence[Spec], samples: Any, batch: int | None, tolerance: float | None, clean_slots: bool
) -> tuple[Source, list[list[Array]]]:
    """Returns the program and its checked samples. Under an agreement there is no tolerance."""
    if len(specs) > 1 or not all(type(spec) is Secret and spec.shape for spec in specs):
        raise InputError(
            "a model takes one secret argument, with a row for each example", "Give one sw.Secret or none."
        )
    spec = next(iter(specs), None)
    request = ImportRequest(samples, spec, _choose_batch(spec, batch), tolerance or DEFAULT_TOLERANCE, clean_slots)
    imported = _import_by_library(source, request)
    if tolerance is None and not (imported.source.labels or imported.source.table is None):
        raise InputError(f"{imported.name} gives no labels to agree on", "Give a tolerance in place of the agreement.")
    _require_within_spec(imported)
    check_export(imported, request.tolerance)
    program = replace(imported.source, takes_any_rows=True, declares_batch=True)
    return program, _split_into_batches(imported, request.batch) if imported.needs_samples or tolerance is None else []


def _choose_batch(spec: Spec | None, batch: int | None) -> int:
    if batch is not None and not (isinstance(batch, Integral) and batch > 0):
        raise InputError(f"batch cannot be {batch!r}", "Give the number of rows in one request.")
    if spec and batch not in (None, spec.shape[0]):
        cause = f"batch is {batch}, but the spec has {format_count(spec.shape[0], 'row')}"
        raise InputError(cause, "Leave out one of the two.")
    return spec.shape[0] if spec else int(batch or 1)


def _import_by_library(source: Any, request: ImportRequest) -> ImportedModel:
    """Hands the model to its library's importer. Those are loaded only here, since importing onnx takes a while."""
    model, method = (source.__self__, source.__name__) if inspect.ismethod(source) else (source, "")
    if is_torch_module(model):
        from slotwise.compiler.frontends.models.torch_modules import import_module

        return import_module(model, request)
    if is_kind(model, "Booster") and not hasattr(model, "feature_name"):
        raise UnsupportedError(
            "this is XGBoost's Booster, which takes no table",
            "Save it, and load it into an XGBClassifier or an XGBRegressor with load_model.",
        )
    from slotwise.compiler.frontends.models.estimators import import_estimator

    return import_estimator(model, method or ("predict" if hasattr(model, "predict") else "transform"), request)


def _require_within_spec(imported: ImportedModel) -> None:
    spec, table, rows = imported.source.specs[0], imported.source.table, imported.arrays[0]
    lows, highs = (spec := with_rows(spec, len(rows))).accepted_range()
    if table and (outside := np.argwhere((rows < lows) | (rows > highs)).tolist()):
        cell = table.describe_cell(dict(enumerate(imported.arrays)), 0, *outside[0])
        raise InputError(f"in sample {outside[0][0]}, {cell}, which is outside the spec's bounds", "Widen those.")
    check_argument("the tensor of samples", rows, spec)


def _split_into_batches(imported: ImportedModel, batch: int) -> list[list[Array]]:
    """Returns all the samples shuffled, since a table is often sorted. The first of them fill the last batch."""
    specs, total = imported.source.specs, len(imported.arrays[0])
    arrays = [
        each.astype(float if spec.dtype.kind == "f" else np.int64)
        for each, spec in zip(imported.arrays, specs, strict=True)
    ]
    order = np.resize(np.random.default_rng(0).permutation(total), (-(-total // batch), batch))
    return [[each[rows] for each in arrays] for rows in order]
