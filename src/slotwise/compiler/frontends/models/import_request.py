"""The arguments and the result that the importers of estimators and of PyTorch modules share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from slotwise.base.arrays import Array
from slotwise.compiler.frontends.source import Source
from slotwise.specs import Spec

DEFAULT_TOLERANCE = 1e-3  # to which an export is also held, where the caller asks for an agreement


class ImportRequest(NamedTuple):
    """The options of `compile` that bear on how a model is imported."""

    samples: Any  # the rows that the model was trained on
    spec: Spec | None
    batch: int
    tolerance: float
    clean_slots: bool


class ImportedModel(NamedTuple):
    """A model as a `Source`, with the samples and the results that it is checked against."""

    source: Source
    arrays: Sequence[Array]  # each argument, for all the samples
    expected: Sequence[Array]  # each output, as the model itself gives it for those
    name: str
    is_float32: bool  # whether the model itself computes in that
    needs_samples: bool = True  # or else they would only narrow what the program takes
    tied_rows: Array | None = None  # marks the samples for which the model has several right results
