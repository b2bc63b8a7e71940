"""Nearest neighbours, which the server must find: their distances would give the training rows away."""

from __future__ import annotations

import numpy as np

from slotwise.compiler.frontends.kernels import square_distances
from slotwise.compiler.frontends.models.features import Tensor
from slotwise.compiler.frontends.models.sklearn_export import Estimator
from slotwise.compiler.frontends.models.transformers import to_dense
from slotwise.errors import UnsupportedError


def poll_neighbours(model: Estimator, x: Tensor) -> Tensor:
    """Returns for each row the mean of its neighbours' targets, or how many of them are of each class."""
    is_classifier = hasattr(model, "classes_")
    if model.effective_metric_ != "euclidean" or model.weights != "uniform" or (is_classifier and model.outputs_2d_):
        raise UnsupportedError(
            "nearest neighbours are supported only by Euclidean distance, with equal weights and one label",
            "Fit the model with metric='euclidean' and weights='uniform'.",
        )
    distances, count = square_distances(x, to_dense(model._fit_X).astype(float)), model.n_neighbors
    nearer = (distances[:, None, :] < distances[:, :, None]).sum(-1)
    chosen = (nearer < count).astype(int)
    if is_classifier:
        return chosen @ np.eye(len(model.classes_), dtype=int)[model._y]
    return chosen @ (model._y.reshape(len(model._y), -1) / count)
