"""Holds an imported program to the arguments and the outputs of the old one, and its samples to the old bounds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace

import numpy as np

from slotwise.base.formatting import format_count
from slotwise.compiler.analysis.intervals import Interval
from slotwise.compiler.analysis.ranges import Arguments, clip_to_spec
from slotwise.compiler.frontends.source import Source
from slotwise.compiler.like.contract import Contract, refuse_difference
from slotwise.compiler.like.models import adopt_table
from slotwise.outputs import Output
from slotwise.signature import Signature, format_argument
from slotwise.specs import Spec, State
from slotwise.tables import format_categories

_MOST_STRAYS = 0.05  # of the samples' rows, that may lie outside the old bounds
_SAME_OPTIONS = "Compile the same method of the same kind of model, with the old tolerance and clean_slots."


def adopt_interface(
    source: Source, samples: Sequence[Arguments], contract: Contract
) -> Iterator[tuple[Source, Sequence[Arguments]]]:
    """Yields each way to write the program as the old clients call it, or refuses it with what differs."""
    old = contract.signature
    if bool(source.table) != bool(old.table) or source.takes_any_rows != old.takes_any_rows:
        raise refuse_difference(f"it is {_describe_kind(source)}, and that was {_describe_kind(old)}")
    _require_same_classes(source.outputs, old.outputs)
    sources, samples = adopt_table(source, samples, contract) if old.table else (iter([source]), samples)
    for each in sources:
        _require_same_arguments(each, contract.declared)
        _require_same_outputs(each, contract)
        yield each, _clip_samples(samples, old)


def narrow_specs(signature: Signature) -> list[Spec]:
    """Returns the specs, with only the values that pass the clients' extents."""
    specs = list(signature.specs)
    for number, least, most, _ in signature.checks.extents:
        spec = specs[number]
        assert spec.bounds
        ends = (np.clip(end, *spec.bounds) for end in (least, most))
        specs[number] = type(spec)(spec.shape, spec.dtype, (next(ends), next(ends)))
    return specs


def _describe_kind(program: Source | Signature) -> str:
    return "an estimator" if program.table else "a PyTorch module" if program.takes_any_rows else "a function or a file"


def _require_same_arguments(source: Source, declared: Sequence[Spec]) -> None:
    if len(source.specs) != len(declared):
        raise refuse_difference(
            f"it takes {format_count(len(source.specs), 'argument')}, and that took {len(declared)}"
        )
    for number, (new, old) in enumerate(zip(source.specs, declared, strict=True)):
        name, advice = format_argument(number, source.names), "Leave out the specs, and the old ones are taken."
        if type(new) is not type(old):
            raise refuse_difference(f"{name} is {type(new).__name__}, and was {type(old).__name__}", advice)
        if new.shape != old.shape:
            raise refuse_difference(f"{name} has shape {new.shape}, and had {old.shape}")
        if new.dtype != old.dtype:
            raise refuse_difference(f"{name} has dtype {new.dtype}, and had {old.dtype}")
        if isinstance(new, State) and isinstance(old, State) and new.calls != old.calls:
            raise refuse_difference(f"{name} has calls={new.calls}, and had calls={old.calls}", advice)
        if new.bounds and new != old:
            raise refuse_difference(f"{name} has {_describe_bounds(new)}, and had {_describe_bounds(old)}", advice)


def _describe_bounds(spec: Spec) -> str:
    low, high = Interval.of(spec).bounds()
    return f"{'bounds for each element within' if spec.has_element_bounds else 'the bounds'} {low:.9g} to {high:.9g}"


def _require_same_classes(news: Sequence[Output], olds: Sequence[Output]) -> None:
    for new, old in zip(news, olds, strict=False):
        for ours, theirs in (new.classes, old.classes), (new.class_names, old.class_names):
            if ours and theirs and [*map(repr, ours)] != [*map(repr, theirs)]:
                cause = f"its classes are {format_categories(ours)}, and were {format_categories(theirs)}"
                raise refuse_difference(cause, "Fit it on the same classes.")


def _require_same_outputs(source: Source, contract: Contract) -> None:
    old = contract.signature
    if len(source.result_dtypes) != len(old.result_dtypes) or source.returns_tuple != old.returns_tuple:
        given = [
            format_count(len(each.result_dtypes), "result") + " in a tuple" * each.returns_tuple
            for each in (source, old)
        ]
        raise refuse_difference(f"it gives {given[0]}, and that gave {given[1]}")
    for at, (new, dtype) in enumerate(zip(source.result_dtypes, old.result_dtypes, strict=True)):
        if new != dtype and not (new.kind == "f" and dtype == np.float64):
            raise refuse_difference(f"out{at} has dtype {new}, and had {dtype}", _SAME_OPTIONS * bool(old.outputs))
    if len(source.outputs) != len(old.outputs):
        finisher = "server" if old.outputs else "client"
        raise refuse_difference(f"its {finisher} takes the last step of the model", _SAME_OPTIONS)
    for new_output, output in zip(source.outputs, old.outputs, strict=True):
        # The old margin of a tie will do, if it is no narrower.
        new_output = replace(new_output, tie=max(new_output.tie, output.tie))
        for name in (each.name for each in fields(Output)):
            if (own := getattr(new_output, name)) != (other := getattr(output, name)):
                raise refuse_difference(f"its output has the {name} {own!r}, and had {other!r}", _SAME_OPTIONS)


def _clip_samples(samples: Sequence[Arguments], old: Signature) -> Sequence[Arguments]:
    """Returns the samples within the old bounds. No client can send the others, so they must be few."""
    columns = [[*each] for each in zip(*samples, strict=True)]
    for number, (spec, column) in enumerate(zip(old.specs, columns, strict=False)):
        (low, high), rows = spec.accepted_range(), spec.shape[0] if len(spec.shape) > 1 else 1
        distinct = {id(each): each for each in column}
        strays = {key: ((each < low) | (each > high)).reshape(rows, -1).any(1) for key, each in distinct.items()}
        if (share := np.mean([*strays.values()])) > _MOST_STRAYS:
            raise refuse_difference(
                f"{share:.0%} of the samples of {format_argument(number, old.names)} lie outside the range that the "
                f"clients take, which has {_describe_bounds(spec)}",
                "Scale the data as the old data was.",
            )
        column[:] = (clip_to_spec(spec, each) if strays[id(each)].any() else each for each in column)
    return [[*each] for each in zip(*columns, strict=True)]
