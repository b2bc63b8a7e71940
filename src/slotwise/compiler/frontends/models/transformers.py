"""Follows a table through the transformers of a fitted pipeline, and returns the features that come out.

A step that works column by column is *probed*: its own `transform` is run on chosen cells. So each of its options
means what it does in the installed scikit-learn. Any other step is exported, or traced if it is the user's own.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from slotwise.base.arrays import Array
from slotwise.base.extras import import_extra
from slotwise.compiler.frontends.models.features import (
    Computed,
    Feature,
    Lookup,
    Number,
    Passage,
    Stage,
    Tensor,
    is_nan,
)
from slotwise.compiler.frontends.models.libraries import is_from_library, is_kind
from slotwise.compiler.frontends.models.sklearn_export import Estimator, ExportedStep
from slotwise.errors import UnsupportedError
from slotwise.tables import Category

_SCALERS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")
# These are linear, and skl2onnx exports none of them as a transformer.
_PROJECTIONS = (
    "LinearDiscriminantAnalysis",
    "_PLS",
    "FastICA",
    "FactorAnalysis",
    "_BaseSparsePCA",
    "BaseRandomProjection",
)
_ENCODERS = ("OneHotEncoder", "OrdinalEncoder", "TargetEncoder")


class Flow(NamedTuple):
    """What enters a step."""

    features: list[Feature]
    data: Any  # the samples, as the step before has left them: a data frame, an array or a sparse matrix


def transform(step: Estimator, flow: Flow) -> Flow:
    if step is None or isinstance(step, str):  # "passthrough"
        return flow
    if is_kind(step, "Pipeline"):
        for _, each in step.steps:
            flow = transform(each, flow)
        return flow
    data = step.transform(flow.data.copy())
    return Flow(_follow(step, flow, data.shape[1]), data)


def to_dense(data: Any) -> Array:
    return np.asarray(data.toarray() if issparse(data) else data)


def read_category(cell: Any) -> Category:
    category = None if is_nan(cell) else cell.item() if isinstance(cell, np.generic) else cell
    if not isinstance(category, Category):
        raise UnsupportedError(
            f"the category {cell!r} is a {type(cell).__name__}", "Convert it to text or a number, and fit again."
        )
    return category


def _follow(step: Estimator, flow: Flow, width: int) -> list[Feature]:
    features = flow.features
    if is_kind(step, "ColumnTransformer", "FeatureUnion"):
        return _join_branches(step, flow)
    if is_kind(step, "SelectorMixin"):
        return [features[at] for at in step.get_support(indices=True)]
    if is_kind(step, "FunctionTransformer"):
        function = partial(step.func, **step.kw_args or {}) if step.func else None
        return _compute(features, function, width) if function else features
    if is_kind(step, "SimpleImputer") and _marks_missing_by_nan(step):
        return _impute(step, features)
    if is_kind(step, *_ENCODERS) and all(map(_is_raw, features)):
        return _encode(step, flow)
    if is_kind(step, *_SCALERS) and not getattr(step, "clip", False):
        return _scale(step, flow)
    if not is_from_library(step.transform):
        return _compute(features, step.transform, width)
    if is_kind(step, *_PROJECTIONS):
        return _project(step, flow, width)
    if is_kind(step, "KBinsDiscretizer"):
        return _compute(features, partial(_find_bins, step), width)
    export = cache(partial(ExportedStep, step, len(features)))  # trees may never need it
    stage = Stage(features, lambda x: export().run(x)[1][-1].reshape(len(x), width))
    keeps_order = is_kind(step, *_SCALERS, "QuantileTransformer") or getattr(step, "method", "") == "yeo-johnson"
    numbers = _pass_numbers(_make_probe(step, flow.data), features) if keeps_order else [None] * width
    return [Computed(stage, at, number) for at, number in enumerate(numbers)]


def _compute(features: Sequence[Feature], function: Callable[[Tensor], Tensor], width: int) -> list[Feature]:
    stage = Stage(features, function)
    return [Computed(stage, at) for at in range(width)]


def _join_branches(step: Estimator, flow: Flow) -> list[Feature]:
    select = import_extra("sklearn.utils", "sklearn")._safe_indexing  # which is public, for all its name
    places = _with_columns_of(flow.data, np.arange(len(flow.features))[None])
    branches = getattr(step, "transformers_", None) or [(*each, slice(None)) for each in step.transformer_list]
    joined = []
    for name, branch, columns in branches:
        chosen = [] if branch == "drop" else np.ravel(select(places, columns, axis=1)).tolist()
        if chosen and np.isscalar(columns):
            raise UnsupportedError(
                f"the step {name!r} takes its column as a vector, as for free text",
                "Turn that column into numbers before encrypting, and fit the rest of the pipeline on those.",
            )
        if chosen:
            found = transform(branch, Flow([flow.features[at] for at in chosen], select(flow.data, chosen, axis=1)))
            weight = (step.transformer_weights or {}).get(name, 1)
            weigh = partial(np.multiply, weight)
            joined += found.features if weight == 1 else _compute(found.features, weigh, len(found.features))
    return joined


def _with_columns_of(data: Any, cells: Array) -> Any:
    """Returns the cells as a data frame with the same names, if the data is one."""
    return sys.modules["pandas"].DataFrame(cells, columns=data.columns) if hasattr(data, "columns") else cells


def _marks_missing_by_nan(imputer: Estimator) -> bool:
    return bool(import_extra("pandas", "sklearn").isna(imputer.missing_values))


def _impute(step: Estimator, features: Sequence[Feature]) -> list[Feature]:
    """A column that had no value to fit is dropped. The flags of `add_indicator` come last."""

    def impute(fill: Any, value: Any) -> Any:
        return fill if is_nan(value) else value

    pairs = zip(features, step.statistics_, strict=True)
    filled = [_change(each, partial(impute, fill)) for each, fill in pairs if not is_nan(fill)]
    flagged = step.indicator_.features_ if step.add_indicator else ()
    return [*filled, *(_flag_missing(features[at]) for at in flagged)]


def _change(feature: Feature, change: Callable[[Any], Any]) -> Feature:
    """Applies a function to each value that the feature has for a category or for a missing cell."""
    if isinstance(feature, Lookup):
        values = {category: change(value) for category, value in feature.values.items()}
        return Lookup(feature.column, values, None if feature.other is None else change(feature.other))
    if isinstance(feature, Number):
        return replace(feature, missing=change(feature.missing))
    return replace(feature, number=feature.number and replace(feature.number, missing=change(feature.number.missing)))


def _flag_missing(feature: Feature) -> Feature:
    if isinstance(feature, Lookup):
        return _change(feature, lambda value: float(is_nan(value)))
    if isinstance(feature, Number):
        return Number(feature.column, float(is_nan(feature.missing)), slope=0.0)
    raise UnsupportedError("this flags the missing values of a computed feature", "Put the imputer first.")


def _make_probe(step: Estimator, data: Any) -> Callable[[Sequence[int], Array], Array]:
    def probe(places: Sequence[int], values: Array) -> Array:
        cells = np.zeros((len(values), data.shape[1]), values.dtype)
        cells[:, places] = values
        return to_dense(step.transform(_with_columns_of(data, cells)))[:, places]

    return probe


def _pass_numbers(probe: Callable[[Sequence[int], Array], Array], features: Sequence[Feature]) -> list[Number | None]:
    """Returns each feature that keeps the order of a column, as it is after a step that does so too."""
    numbers = [
        each.number if isinstance(each, Computed) else each if isinstance(each, Number) else None for each in features
    ]
    missing = probe(range(len(numbers)), np.array([[each.missing if each else 0 for each in numbers]], float))[0]
    return [
        each and replace(each, missing=float(missing[at]), passages=(*each.passages, Passage(probe, at)))
        for at, each in enumerate(numbers)
    ]


def _scale(step: Estimator, flow: Flow) -> list[Feature]:
    probe, width = _make_probe(step, flow.data), len(flow.features)
    reach = _find_reach(flow.data)
    offsets, ends = probe(range(width), np.stack([0 * reach, reach]))
    slopes = (ends - offsets) / reach
    stage = Stage(flow.features, lambda x: x * slopes + offsets)

    def scale(at: int, feature: Feature, number: Number | None) -> Feature:
        if isinstance(feature, Lookup):
            return _change(feature, cache(lambda value: float(probe([at], np.array([[value]]))[0, 0])))
        if isinstance(feature, Computed) or not number:
            return Computed(stage, at, number)
        return replace(number, slope=feature.slope * slopes[at], offset=feature.offset * slopes[at] + offsets[at])

    return [*map(scale, range(width), flow.features, _pass_numbers(probe, flow.features))]


def _project(step: Estimator, flow: Flow, width: int) -> list[Feature]:
    reach = _find_reach(flow.data)
    offsets, *ends = to_dense(step.transform(_with_columns_of(flow.data, np.vstack([0 * reach, np.diag(reach)]))))
    matrix = (np.array(ends) - offsets) / reach[:, None]
    return _compute(flow.features, lambda x: x @ matrix + offsets, width)


def _find_reach(data: Any) -> Array:
    """Returns a value beyond all the samples of each column. Measured up to there, a slope has little rounding."""
    return np.asarray(np.nan_to_num(np.abs(to_dense(data).astype(float))).max(0) + 1)


def _find_bins(step: Estimator, x: Tensor) -> Tensor:
    """Returns the number of each value's bin, or a flag for each bin. The export has no sparse flags."""
    columns = []
    for at, edges in enumerate(step.bin_edges_):
        passed = (x[:, at, None] >= np.array([-np.inf, *edges[1:-1], np.inf])).astype(int)
        columns.append(passed[:, 1:].sum(1, keepdims=True) if step.encode == "ordinal" else -np.diff(passed))
    return np.concatenate(columns, 1)


def _is_raw(feature: Feature) -> bool:
    return isinstance(feature, Number) and feature.slope == 1 and not feature.passages


def _encode(step: Estimator, flow: Flow) -> list[Feature]:
    """Tabulates an encoder. Each column gives a run of features, in the order of the columns."""
    first = to_dense(flow.data[:1].astype(object) if hasattr(flow.data, "columns") else flow.data[:1]).astype(object)
    is_numeric = to_dense(flow.data[:1]).dtype.kind in "biuf"

    def probe(place: int, cells: Sequence[Any]) -> Array:
        rows = np.repeat(first, len(cells), 0)
        rows[:, place] = cells
        return to_dense(step.transform(_with_columns_of(flow.data, rows.astype(float) if is_numeric else rows)))

    def try_probe(place: int, cell: Any) -> Array | None:
        try:
            return probe(place, [cell]).ravel()
        except (ValueError, TypeError):  # the encoder refuses it
            return None

    encoded: list[Feature] = []
    for place, (feature, known, count) in enumerate(
        zip(flow.features, step.categories_, _count_outputs(step), strict=True)
    ):
        assert isinstance(feature, Number)
        present = [each for each in known if not is_nan(each)]
        rows = dict(zip(map(read_category, present), probe(place, present) if present else (), strict=True))
        marker = next((each for each in known if is_nan(each)), feature.missing)
        if (missing := try_probe(place, marker)) is not None:
            rows[None] = missing
        is_text = any(isinstance(each, str) for each in present)
        other = try_probe(place, max(present, key=len) + "?" if is_text else max(present, default=0) + 1)
        encoded += [
            Lookup(
                feature.column,
                {each: float(row[at]) for each, row in rows.items()},
                None if other is None else float(other[at]),
            )
            for at in range(len(encoded), len(encoded) + count)
        ]
    return encoded


def _count_outputs(encoder: Estimator) -> list[int]:
    """Returns how many features an encoder makes of each column."""
    columns = len(encoder.categories_)
    if not is_kind(encoder, "OneHotEncoder"):
        return [len(encoder.get_feature_names_out()) // columns] * columns
    rare = getattr(encoder, "infrequent_categories_", [None] * columns)
    dropped = [None] * columns if encoder.drop_idx_ is None else encoder.drop_idx_
    return [
        len(known) - (0 if merged is None else len(merged) - 1) - (drop is not None)
        for known, merged, drop in zip(encoder.categories_, rare, dropped, strict=True)
    ]
