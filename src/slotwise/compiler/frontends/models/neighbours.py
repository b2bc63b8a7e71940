"""Nearest neighbours, which the server must find: their distances would give the training rows away."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from slotwise.base.arrays import Array
from slotwise.base.limits import RANKED_PAIRS
from slotwise.compiler.frontends.hints import Tensor, assume_range
from slotwise.compiler.frontends.models.flow import to_dense
from slotwise.compiler.frontends.models.import_request import DEFAULT_TOLERANCE
from slotwise.compiler.frontends.models.sklearn_export import Estimator
from slotwise.compiler.frontends.svm_kernels import square_distances
from slotwise.errors import CapacityError, UnsupportedError

_TIED_ROWS = 0.1  # the share of rows that a deployed client may refuse for a near tie
_SAME = 1e-9  # of the largest spacing, under which two distances differ only by rounding


def aggregate_neighbours(model: Estimator, x: Tensor) -> Tensor:
    """Returns for each row the mean of its neighbours' targets, or how many of them are of each class."""
    is_classifier = hasattr(model, "classes_")
    if model.effective_metric_ != "euclidean" or model.weights != "uniform" or (is_classifier and model.outputs_2d_):
        raise UnsupportedError(
            "nearest neighbours are supported only by Euclidean distance, with equal weights and one label",
            "Fit the model with metric='euclidean' and weights='uniform'.",
        )
    points, count = to_dense(model._fit_X).astype(float), model.n_neighbors
    if len(points) ** 2 > RANKED_PAIRS:
        raise CapacityError(
            f"this model holds {len(points):,} rows, and the nearest can be found among {math.isqrt(RANKED_PAIRS)}",
            "Fit it on fewer, or use another model.",
        )
    distances = square_distances(x, points) / _choose_unit(points)
    # Of two rows at one distance the first is the nearer, so every pair is decided by one strict comparison.
    signs = np.where(np.tri(len(points), k=-1, dtype=bool), -1, 1)
    wins = (signs * (distances[:, :, None] - distances[:, None, :]) > 0).astype(int)
    chosen = ((wins * signs).sum(-1) + np.arange(len(points)) < count).astype(int)
    # Near ties among three rows may each go another way, and the count then shows it.
    surplus = assume_range(chosen.sum(-1, keepdims=True), count, count) - count
    if is_classifier:
        return chosen @ np.eye(len(model.classes_), dtype=int)[model._y] + surplus
    return chosen @ (model._y.reshape(len(model._y), -1) / count) + surplus


def find_tied_rows(model: Estimator, data: Any) -> Array:
    """Marks the rows whose last neighbour is no nearer than the next."""
    distances = model.kneighbors(data, min(model.n_neighbors + 1, model.n_samples_fit_))[0]
    return np.asarray(np.isclose(distances[:, -1], distances[:, model.n_neighbors - 1]))


def _choose_unit(points: Array) -> float:
    """Returns a unit of squared distance in which few rows have any near tie, at the default tolerance."""
    spacings = np.diff(np.sort(square_distances(points, points)))
    spacings = spacings[spacings > _SAME * spacings.max(initial=0)]
    return float(np.median(spacings)) * _TIED_ROWS / len(points) / DEFAULT_TOLERANCE if spacings.size else 1.0
