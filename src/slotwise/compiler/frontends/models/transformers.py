"""Follows a table through the transformers of a fitted pipeline, and returns the features that come out.

A step that works column by column is *probed*: its own `transform` is run on chosen cells. So each of its options
means what it does in the installed scikit-learn. Any other step is exported, or traced if it is the user's own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from slotwise.base.arrays import Array
from slotwise.base.extras import import_extra
from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.models.encoders import is_raw_column, tabulate_encoder
from slotwise.compiler.frontends.models.features import (
    Computed,
    Feature,
    Lookup,
    Number,
    Probe,
    ProbedStep,
    Stage,
    is_nan,
    with_columns_of,
)
from slotwise.compiler.frontends.models.flow import Flow, to_dense
from slotwise.compiler.frontends.models.libraries import is_from_library, is_kind, is_overridden, run_users_code
from slotwise.compiler.frontends.models.sklearn_export import Estimator, ExportedStep
from slotwise.compiler.frontends.models.transformer_formulas import apply_power, find_bins
from slotwise.errors import UnsupportedError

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
_INCREASING = (np.log, np.log1p, np.log2, np.log10, np.sqrt, np.cbrt, np.tanh, np.arcsinh)
_ENCODERS = ("OneHotEncoder", "OrdinalEncoder", "TargetEncoder")


def transform(step: Estimator, flow: Flow) -> Flow:
    if step is None or isinstance(step, str):  # "passthrough"
        return flow
    if is_kind(step, "Pipeline") and not is_overridden(step, "transform"):
        for _, each in step.steps:
            flow = transform(each, flow)
        return flow
    data = step.transform(flow.data.copy())
    return Flow(_derive_features(step, flow, data), data)


def _derive_features(step: Estimator, flow: Flow, result: Any) -> list[Feature]:
    """Returns the features that one transformer gives. `result` is what it has made of the samples."""
    features, width = flow.features, result.shape[1]
    if not is_from_library(step.transform):
        return _make_computed_features(features, partial(run_users_code, step, step.transform), width)
    if is_kind(step, "ColumnTransformer", "FeatureUnion"):
        return _join_branches(step, flow)
    if is_kind(step, "SelectorMixin"):
        return [features[at] for at in step.get_support(indices=True)]
    if is_kind(step, "FunctionTransformer") and not step.func:
        return features
    if is_kind(step, "SimpleImputer") and _marks_missing_by_nan(step):
        return _impute(step, features)
    if is_kind(step, *_ENCODERS) and all(map(is_raw_column, features)):
        return tabulate_encoder(step, flow)
    if is_kind(step, *_PROJECTIONS):
        return _project(step, flow, width)
    # The step itself says which floats it computes in.
    probe = Probe(step, flow.data, np.float32 if to_dense(result[:1]).dtype == np.float32 else np.float64)
    if is_kind(step, *_SCALERS) and not getattr(step, "clip", False):
        return _scale(probe, flow)
    stage = Stage(features, _choose_formula(step, len(features), width))
    numbers = _map_monotone_features(probe, features) if _keeps_order(step) else [None] * width
    return [Computed(stage, at, number) for at, number in enumerate(numbers)]


def _choose_formula(step: Estimator, inputs: int, width: int) -> Callable[[Tensor], Tensor]:
    if is_kind(step, "FunctionTransformer"):
        return partial(run_users_code, step, partial(step.func, **step.kw_args or {}))
    if is_kind(step, "KBinsDiscretizer", "PowerTransformer"):
        return partial(apply_power if is_kind(step, "PowerTransformer") else find_bins, step)
    export = cache(partial(ExportedStep, step, inputs))  # trees may never need it

    def run_export(x: Tensor) -> Tensor:
        if (result := export().run(x)[1][-1]).size != len(x) * width:
            raise UnsupportedError(f"{type(step).__name__}.transform is not supported", "Compile its predict.")
        return result.reshape(len(x), width)

    return run_export


def _keeps_order(step: Estimator) -> bool:
    """Tells whether each column comes out as a function of itself that never decreases."""
    if is_kind(step, "FunctionTransformer"):
        return step.func in _INCREASING and not step.validate
    if is_kind(step, "PowerTransformer"):
        return bool(step.method == "yeo-johnson")
    return is_kind(step, *_SCALERS, "QuantileTransformer")


def _make_computed_features(
    features: Sequence[Feature], function: Callable[[Tensor], Tensor], width: int
) -> list[Feature]:
    stage = Stage(features, function)
    return [Computed(stage, at) for at in range(width)]


def _join_branches(step: Estimator, flow: Flow) -> list[Feature]:
    select = import_extra("sklearn.utils", "sklearn")._safe_indexing  # which is public, for all its name
    places = with_columns_of(flow.data, np.arange(len(flow.features))[None])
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
            joined += (
                found.features if weight == 1 else _make_computed_features(found.features, weigh, len(found.features))
            )
    return joined


def _marks_missing_by_nan(imputer: Estimator) -> bool:
    return bool(import_extra("pandas", "sklearn").isna(imputer.missing_values))


def _impute(step: Estimator, features: Sequence[Feature]) -> list[Feature]:
    """Returns the features after a `SimpleImputer`.

    A column that had no value to fit is dropped. The flags of `add_indicator` come last.
    """

    def impute(fill: Any, value: Any) -> Any:
        return fill if is_nan(value) else value

    pairs = zip(features, step.statistics_, strict=True)
    filled = [_map_feature_values(each, partial(impute, fill)) for each, fill in pairs if not is_nan(fill)]
    flagged = step.indicator_.features_ if step.add_indicator else ()
    return [*filled, *(_flag_missing(features[at]) for at in flagged)]


def _map_feature_values(feature: Feature, change: Callable[[Any], Any]) -> Feature:
    """Applies a function to each value that the feature has for a category or for a missing cell."""
    if isinstance(feature, Lookup):
        values = {category: change(value) for category, value in feature.values.items()}
        return Lookup(feature.column, values, None if feature.other is None else change(feature.other))
    if isinstance(feature, Number):
        return replace(feature, missing=change(feature.missing))
    return replace(feature, number=feature.number and replace(feature.number, missing=change(feature.number.missing)))


def _flag_missing(feature: Feature) -> Feature:
    if isinstance(feature, Lookup):
        return _map_feature_values(feature, lambda value: float(is_nan(value)))
    if isinstance(feature, Number):
        return Number(feature.column, float(is_nan(feature.missing)), slope=0.0)
    raise UnsupportedError("this flags the missing values of a computed feature", "Put the imputer first.")


def _map_monotone_features(probe: Probe, features: Sequence[Feature]) -> list[Number | None]:
    """Returns each feature that keeps the order of a column, as it is after a step that does so too."""
    numbers = [
        each.number if isinstance(each, Computed) else each if isinstance(each, Number) else None for each in features
    ]
    missing = probe.run(range(len(numbers)), np.array([[each.missing if each else 0 for each in numbers]], float))[0]
    return [
        each and replace(each, missing=float(missing[at]), probed_steps=(*each.probed_steps, ProbedStep(probe, at)))
        for at, each in enumerate(numbers)
    ]


def _scale(probe: Probe, flow: Flow) -> list[Feature]:
    width, reach = len(flow.features), _choose_probe_values(flow.data)
    offsets, ends = replace(probe, dtype=np.float64).run(range(width), np.stack([0 * reach, reach]))
    slopes = (ends - offsets) / reach
    stage = Stage(flow.features, lambda x: x * slopes + offsets)

    def scale(at: int, feature: Feature, number: Number | None) -> Feature:
        if isinstance(feature, Lookup):
            return _map_feature_values(feature, cache(lambda value: float(probe.run([at], np.array([[value]]))[0, 0])))
        if isinstance(feature, Computed) or not number:
            return Computed(stage, at, number)
        return replace(number, slope=feature.slope * slopes[at], offset=feature.offset * slopes[at] + offsets[at])

    return [*map(scale, range(width), flow.features, _map_monotone_features(probe, flow.features))]


def _project(step: Estimator, flow: Flow, width: int) -> list[Feature]:
    reach = _choose_probe_values(flow.data)
    offsets, *ends = to_dense(step.transform(with_columns_of(flow.data, np.vstack([0 * reach, np.diag(reach)]))))
    matrix = (np.array(ends) - offsets) / reach[:, None]
    return _make_computed_features(flow.features, lambda x: x @ matrix + offsets, width)


def _choose_probe_values(data: Any) -> Array:
    """Returns a value beyond all the samples of each column. Measured up to there, a slope has little rounding."""
    return np.asarray(np.nan_to_num(np.abs(to_dense(data).astype(float))).max(0) + 1)
