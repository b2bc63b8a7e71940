"""Turns a method of a fitted estimator into a `Source` that takes its table, and gives what the method does."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse

from slotwise.base.arrays import Array
from slotwise.base.extras import import_extra
from slotwise.compiler.frontends.endings import Ending, finish_on_client, finish_on_server, pick_labels
from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.models.columns import bound_numbers, choose_fill_values, describe_columns
from slotwise.compiler.frontends.models.features import Feature, Number, TracedTable
from slotwise.compiler.frontends.models.flow import Flow, to_dense
from slotwise.compiler.frontends.models.heads import METHODS, Head, read_head
from slotwise.compiler.frontends.models.import_request import ImportedModel, ImportRequest
from slotwise.compiler.frontends.models.libraries import is_kind
from slotwise.compiler.frontends.models.sklearn_export import Estimator
from slotwise.compiler.frontends.numpy.trace import trace
from slotwise.compiler.frontends.source import Source
from slotwise.errors import Error, InputError, Location, UnsupportedError, caller, interpreting
from slotwise.outputs import Output
from slotwise.specs import Secret, Spec
from slotwise.tables import Table

_SAMPLES = "Give samples=X, the table that it was fitted on."


@dataclass(frozen=True, eq=False)
class HeadCall:
    """The function that is traced for an estimator's method. It takes the arrays that a client makes of the table."""

    name: str  # such as "Ridge.predict"
    head: Head
    table: Table
    expected: Any  # what the method gives for the samples
    request: ImportRequest
    outputs: list[Output] = field(default_factory=list, init=False)  # what the client finishes, once it is called

    def __call__(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        ending = self.head.end(TracedTable(self.table, arguments))
        ending = finish_on_server(ending) if self.request.clean_slots else ending
        ending = _match_result(ending, to_dense(self.expected[:1]), self.request)
        results, self.outputs[:] = finish_on_client([ending], self.request.tolerance)
        return results

    def trace(self, specs: Sequence[Spec]) -> tuple[Source, Output]:
        """Returns the circuit, and how a client finishes its result."""
        with interpreting(caller() or Location(self.name)):  # or the tracer would take its steps for rounds of a loop
            return trace(self, specs, self.name), self.outputs[0]


def import_estimator(model: Estimator, method: str, request: ImportRequest) -> ImportedModel:
    name = f"{type(model).__name__}.{method}"
    if method not in METHODS:
        raise UnsupportedError(f"{name} is not supported", f"Compile one of its methods {', '.join(METHODS)}.")
    with warnings.catch_warnings(action="ignore"):  # of names and unknown categories, for probes that are ours
        data, names = _read_samples(model, request.samples)
        try:
            expected = getattr(model, method)(data.copy())
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"{name} fails on the samples: {reason}", f"Fit the model first. {_SAMPLES}") from error
        if isinstance(expected, list):
            raise UnsupportedError(f"{name} gives a list", "Fit and compile one model for each output.")
        features: list[Feature] = [*map(Number, range(data.shape[1]))]
        try:
            head = read_head(model, method, Flow(features, data))
        except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
            way_out = "It may have an unusual option. docs/reference/programs.md lists what is read."
            raise UnsupportedError(f"{name} cannot be read: {error}", way_out) from error
        head = replace(head, only_compares=head.only_compares and not request.clean_slots)
        table, specs = _describe_table(head, data, names, request)
        source, output = HeadCall(name, head, table, expected, request).trace(specs)
    classes = getattr(model, "classes_", ()) if method.endswith("_proba") else ()
    class_names = tuple(map(str, classes)) if np.shape(expected)[1:] == (len(classes),) else ()
    output = replace(output, columns=tuple(map(str, getattr(expected, "columns", ()))), class_names=class_names)
    has_labels = hasattr(model, "classes_") or (bool(output.steps) and method != "transform")
    source = replace(source, table=table, names=("X",), outputs=(output,), returns_tuple=False)
    source = replace(source, labels=partial(pick_labels, output) if has_labels else None)
    is_coarse = head.is_xgboost or any(
        each == np.float32 for each in (data.dtypes if hasattr(data, "dtypes") else [data.dtype])
    )
    return ImportedModel(
        source, table.encode(data), [to_dense(expected)], name, is_coarse, not head.only_compares, head.tied_rows
    )


def _read_samples(model: Estimator, samples: Any) -> tuple[Any, list[str] | None]:
    """Returns the samples as the model takes them, and the names of its columns if it has any."""
    if samples is None:
        raise InputError("a fitted model needs samples", _SAMPLES)
    if isinstance(samples, str | os.PathLike):
        raise InputError("the samples are a path, and not a table", "Read the file first, as with pd.read_csv.")
    names = find_column_names(model)
    if hasattr(samples, "columns") and not hasattr(samples, "iloc"):  # another library's data frame
        samples = import_extra("pandas", "sklearn").DataFrame(
            {each: samples[each].to_numpy() for each in samples.columns}
        )
    if not (hasattr(samples, "iloc") or issparse(samples)):
        samples = np.asarray(samples, None if isinstance(samples, np.ndarray) else object)
    if samples.ndim == 1 and len(samples) and all(isinstance(each, str) for each in samples):
        raise UnsupportedError(
            "the samples are texts, and only a table of numbers and categories can be encrypted",
            "Turn the texts into numbers before encrypting, and compile the rest: "
            "sw.compile(pipeline[1:], samples=pipeline[0].transform(texts)).",
        )
    if samples.ndim != 2 or not samples.shape[0]:
        raise InputError(f"the samples have shape {samples.shape}, and a table has rows and columns", _SAMPLES)
    if not names or issparse(samples):
        return samples.tocsr() if issparse(samples) else samples, None
    if not hasattr(samples, "iloc"):
        if samples.shape[1] == len(names):
            samples = import_extra("pandas", "sklearn").DataFrame(samples, columns=names).infer_objects()
        return samples, names
    # LightGBM writes a space in a name as an underscore.
    found = {str(each).replace(" ", "_"): each for each in samples} | {str(each): each for each in samples}
    if absent := [each for each in names if each not in found]:
        raise InputError(f"the samples have no column {absent[0]!r}", _SAMPLES)
    return samples[[found[each] for each in names]], [str(found[each]) for each in names]


def find_column_names(model: Estimator) -> list[str]:
    """Returns the names of the columns that the model was fitted on, or none if that was not a data frame."""
    names = [*model.feature_name()] if is_kind(model, "Booster") else [*getattr(model, "feature_names_in_", ())]
    is_made_up = names == [f"Column_{at}" for at in range(len(names))]  # by LightGBM, for an array
    return [] if is_made_up else [*map(str, names)]


def _describe_table(
    head: Head, data: Any, names: Sequence[str] | None, request: ImportRequest
) -> tuple[Table, list[Spec]]:
    """Returns the table, and the specs of the arrays that a client makes of it."""
    spec, width = request.spec, data.shape[1]
    if spec and spec.shape[1:] != (width,):
        raise InputError(f"the spec has shape {spec.shape}", f"Give it the rows of a batch and {width} columns.")
    columns = describe_columns(names or [f"x{at}" for at in range(width)], head.uses)
    table = Table(columns, bool(names), "float32" if head.rounds_to_float32 else "float64", not head.is_xgboost)
    try:
        arrays, bounds = table.encode(data), None
    except Error as error:
        raise InputError(f"in the samples, {error.cause}", error.way_out) from None
    if table.numbers and (bounds := _choose_bounds(head, table, arrays, spec)):
        table = choose_fill_values(table, bounds[0].max(0), bounds[1].min(0))
    shapes = [(request.batch, each.shape[1]) for each in arrays]
    return table, [
        Secret(shape, bool) if table.holds_flags(at) else Secret(shape, table.dtype, bounds)
        for at, shape in enumerate(shapes)
    ]


def _choose_bounds(head: Head, table: Table, arrays: Sequence[Array], spec: Spec | None) -> tuple[Array, Array] | None:
    """Returns matrices of the numbers' bounds, or None if the model takes any."""
    least = np.full(len(table.columns), -np.inf)
    np.maximum.at(least, [use.feature.column for use in head.uses], [use.least for use in head.uses])
    if spec and spec.bounds:
        lows, highs = (np.broadcast_to(end, spec.shape)[:, table.numbers] for end in spec.bounds)
    elif not head.only_compares:
        lows, highs = bound_numbers(table, arrays)
    elif np.isfinite(least).any():
        lows, highs = np.full((2, len(table.numbers)), np.finfo(table.dtype).max) * [[-1], [1]]
    else:
        return None
    return np.atleast_2d(np.maximum(lows, least[table.numbers])), np.atleast_2d(highs)


def _match_result(ending: Ending, example: Array, request: ImportRequest) -> Ending:
    """Gives the ending the shape and the dtype of the method's result. Only probabilities stay as coarse as float32."""
    is_share = ending.steps[-1:] in (("sigmoid",), ("softmax",)) and request.tolerance > 1e-5
    is_kept = example.dtype.kind != "f" or bool(ending.classes) or is_share
    return replace(ending, dtype=example.dtype.str if is_kept else "float64", shape=example.shape[1:])
