"""The samples on their way through a pipeline, beside the features that describe them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from slotwise.base.arrays import Array
from slotwise.compiler.frontends.models.features import Feature, is_nan
from slotwise.errors import UnsupportedError
from slotwise.tables import Category


class Flow(NamedTuple):
    """What enters a step."""

    features: list[Feature]
    data: Any  # the samples, as the step before has left them: a data frame, an array or a sparse matrix


def to_dense(data: Any) -> Array:
    return np.asarray(data.toarray() if issparse(data) else data)


def read_category(cell: Any) -> Category:
    category = None if is_nan(cell) else cell.item() if isinstance(cell, np.generic) else cell
    if not isinstance(category, Category):
        raise UnsupportedError(
            f"the category {cell!r} is a {type(cell).__name__}", "Convert it to text or a number, and fit again."
        )
    return category
