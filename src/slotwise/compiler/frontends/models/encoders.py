"""Turns the features that an encoder of categories gives into look-ups."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from slotwise.base.arrays import Array
from slotwise.compiler.frontends.models.features import Feature, Lookup, Number, is_nan, with_columns_of
from slotwise.compiler.frontends.models.flow import Flow, read_category, to_dense
from slotwise.compiler.frontends.models.libraries import is_kind
from slotwise.compiler.frontends.models.sklearn_export import Estimator


def is_raw_column(feature: Feature) -> bool:
    return isinstance(feature, Number) and feature.slope == 1 and not feature.probed_steps


def tabulate_encoder(step: Estimator, flow: Flow) -> list[Feature]:
    """Runs the encoder on every category. Each column gives a run of features, in the order of the columns."""
    first = to_dense(flow.data[:1].astype(object) if hasattr(flow.data, "columns") else flow.data[:1]).astype(object)
    is_numeric = to_dense(flow.data[:1]).dtype.kind in "biuf"

    def probe(place: int, cells: Sequence[Any]) -> Array:
        rows = np.repeat(first, len(cells), 0)
        rows[:, place] = cells
        return to_dense(step.transform(with_columns_of(flow.data, rows.astype(float) if is_numeric else rows)))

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
