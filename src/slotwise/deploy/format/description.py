"""A program's description as a bundle stores it: the records, and the way to and from a signature and its ports.

The names of the fields are part of the format. The digest of the serialized description is the program's fingerprint.
"""

from __future__ import annotations

import math
from typing import Annotated, Any

import msgspec
import numpy as np

from slotwise.base.frames import Part
from slotwise.base.headers import Header
from slotwise.base.records import Blobs, Coding, require, serialize
from slotwise.checks import Checks
from slotwise.executable import ClientSpec, Ports
from slotwise.fhe.codes import Code, Form, Spread
from slotwise.fhe.diagonals import Diagonals
from slotwise.fhe.digits import LAST_POSITION, Digits
from slotwise.fhe.layout import Layout, power_of_two
from slotwise.fhe.packing import Packing
from slotwise.outputs import Output
from slotwise.signature import Batch, Signature, Unit
from slotwise.specs import End, Public, Secret, Spec, State
from slotwise.tables import Table

LARGEST_BUNDLE = 1 << 29  # in bytes, once it is decompressed

_Shape = tuple[Annotated[int, msgspec.Meta(ge=1, le=1 << 31)], ...]


class _Packing(msgspec.Struct, omit_defaults=True):
    """A layout as one of an index, digits or diagonals. Format 1 has only the first."""

    ciphertexts: int
    index: int | None = None  # the blob of `Packing.index`, in 32 bits
    coding: Coding = "raw"
    digits: Digits | None = None
    diagonals: Diagonals | None = None
    period: Annotated[int, msgspec.Meta(ge=0, le=LAST_POSITION)] = 0  # of those two


class _ElementEnds(msgspec.Struct):
    """The lower or the upper ends of the ranges, where the elements differ in them."""

    shape: _Shape  # which broadcasts to the argument's
    values: int  # their blob, as float64 for an argument of floats, and else as int64


_End = int | float | _ElementEnds


class _Coded(msgspec.Struct):
    code: Code
    spread: Spread | None
    packing: _Packing


class _Argument(msgspec.Struct):
    shape: _Shape
    dtype: str
    bounds: tuple[_End, _End]
    packing: _Packing | None  # a public argument has none, and nor has one that is sent only in codes
    batched: bool
    # Format 1 has none of these.
    headers: tuple[Header, ...] = ()
    codes: tuple[_Coded, ...] = ()

    def list_forms(self, number: int) -> list[tuple[Form, _Packing | None]]:
        plain = [(Form(number), self.packing)] if self.packing or not self.codes else []
        return [*plain, *((Form(number, each.code, each.spread), each.packing) for each in self.codes)]


class _Result(msgspec.Struct):
    shape: _Shape
    dtype: str
    packing: _Packing


class _State(msgspec.Struct):
    argument: int
    bounds: tuple[_End, _End]  # of its first value
    calls: int


class Description(msgspec.Struct, omit_defaults=True):
    backend: str
    spec: ClientSpec = msgspec.field(name="terms")
    arguments: list[_Argument]
    results: list[_Result]
    returns_tuple: bool
    steps: tuple[Annotated[float, msgspec.Meta(gt=0)], ...]
    circuit: bytes  # a digest, which tells programs apart that differ only in their weights
    # Format 1 has none of these.
    whole: tuple[int, ...] = ()
    checks: Checks = msgspec.field(default_factory=Checks)
    witnesses: tuple[_Result, ...] = ()
    batch_gaps: tuple[tuple[int, int], ...] = ()
    units: tuple[Unit, ...] = ()
    table: Table | None = None
    outputs: tuple[Output, ...] = ()
    takes_any_rows: bool = False
    stored: tuple[int, ...] = ()
    states: tuple[_State, ...] = ()


def serialize_description(
    backend: str, spec: ClientSpec, ports: Ports, signature: Signature, circuit_digest: bytes
) -> list[Part]:
    """Returns the pieces of a description, for `deserialize` to read as a `Description` and its blobs."""
    blobs = Blobs()

    def store(packing: Packing) -> _Packing:
        form, period = packing.layout.form, packing.layout.period
        if isinstance(form, Digits):
            return _Packing(packing.ciphertexts, digits=form, period=period)
        if isinstance(form, Diagonals):
            return _Packing(packing.ciphertexts, diagonals=form, period=period)
        return _Packing(packing.ciphertexts, *blobs.add_array(packing.index))

    def store_end(end: End) -> _End:
        if isinstance(end, np.ndarray):
            return _ElementEnds(end.shape, blobs.add(end.astype(choose_wire_dtype(end.dtype)).tobytes()))
        return end

    def store_bounds(argument: Spec) -> tuple[_End, _End]:
        assert argument.bounds
        return store_end(argument.bounds[0]), store_end(argument.bounds[1])

    arguments = []
    for number, argument in enumerate(signature.specs):
        forms = ((signature.forms[at], ports.arguments[at]) for at in signature.forms_of(number))
        stored = {form: store(packing) for form, packing in forms if packing}
        plain = stored.get(Form(number))
        codes = tuple(_Coded(form.code, form.spread, packing) for form, packing in stored.items() if form.code)
        batched, headers = number in signature.batched(), signature.headers_of(number)
        arguments.append(
            _Argument(argument.shape, argument.dtype.name, store_bounds(argument), plain, batched, headers, codes)
        )
    count, checks = len(signature.result_dtypes), signature.checks
    dtypes = [dtype.name for dtype in signature.result_dtypes] + ["float64"] * len(checks.witnesses)
    results = [_Result(each.layout.shape, name, store(each)) for each, name in zip(ports.results, dtypes, strict=True)]
    description = Description(
        backend,
        spec,
        arguments,
        results[:count],
        signature.returns_tuple,
        signature.steps,
        circuit_digest,
        signature.whole,
        checks,
        tuple(results[count:]),
        signature.find_batch().gaps,
        signature.units,
        signature.table,
        signature.outputs,
        signature.takes_any_rows,
        signature.stored,
        tuple(_State(number, store_bounds(each), each.calls) for number, each in signature.states.items()),
    )
    return serialize(description, blobs)


def choose_wire_dtype(dtype: np.dtype[Any]) -> str:
    """Returns the dtype in which an argument's bounds, or a public argument's elements, are written."""
    return "<f8" if dtype.kind == "f" else "<i8"


def _read_bounds(bounds: tuple[_End, _End], dtype: np.dtype[Any], blobs: Blobs) -> tuple[End, End]:
    def read_end(end: _End) -> End:
        if isinstance(end, _ElementEnds):
            return np.frombuffer(blobs.parts[end.values], choose_wire_dtype(dtype)).reshape(end.shape)
        return end

    return read_end(bounds[0]), read_end(bounds[1])


def _read_spec(argument: _Argument, blobs: Blobs) -> Spec:
    dtype, kind = Secret((), argument.dtype).dtype, Secret if argument.packing or argument.codes else Public
    return kind(argument.shape, dtype, _read_bounds(argument.bounds, dtype, blobs))


def _read_state(state: _State, spec: Spec, blobs: Blobs) -> State:
    return State(spec.shape, spec.dtype, _read_bounds(state.bounds, spec.dtype, blobs), state.calls)


def read_signature(description: Description, blobs: Blobs, names: tuple[str, ...]) -> Signature:
    """Returns the signature, which is still to be verified. The bundle keeps the arguments' names apart."""
    specs = tuple(_read_spec(each, blobs) for each in description.arguments)
    dtypes = tuple(Secret((), each.dtype).dtype for each in description.results)
    batched = tuple(number for number, each in enumerate(description.arguments) if each.batched)
    lengths = {each.shape[:1] for each in description.results} | {specs[number].shape[:1] for number in batched}
    require(not batched or (len(lengths) == 1 and () not in lengths), "its batch")
    require(len(description.steps) == len(dtypes) * (description.spec.parameters.scheme == "ckks"), "its rounding")
    require(all(math.prod(spec.shape) <= LARGEST_BUNDLE for spec in specs), "its shapes")
    batch = Batch(batched, description.batch_gaps)
    headers = tuple(each.headers for each in description.arguments)
    forms = [form for number, each in enumerate(description.arguments) for form, _ in each.list_forms(number)]
    return Signature(
        specs,
        dtypes,
        description.returns_tuple,
        description.steps,
        lambda: batch,
        headers,
        description.whole,
        description.checks,
        tuple(forms) if any(form.code for form in forms) else (),
        description.units,
        names,
        description.table,
        description.outputs,
        description.takes_any_rows,
        description.stored,
        {each.argument: _read_state(each, specs[each.argument], blobs) for each in description.states},
    )


def _read_closed_form(shape: _Shape, stored: _Packing, spec: ClientSpec) -> Packing:
    """Reads a packing that has no index. Nothing is counted through before its size is known to be within reason."""
    form, slots, count = stored.digits or stored.diagonals, spec.parameters.slots, stored.ciphertexts
    require(form and form.shape == shape and form.is_valid and stored.period, "a layout")
    require(math.prod(shape) <= min(count * slots, LARGEST_BUNDLE), "a layout")
    require(count <= max(len(spec.inputs), len(spec.outputs)), "a layout")
    if stored.diagonals:
        require(stored.diagonals.slots == slots and stored.diagonals.last_position < 2 * count * slots, "a layout")
    layout = form and Layout.from_form(form, stored.period)
    require(layout and len(layout.index(slots)) == count, "a layout")
    assert layout
    return Packing(layout, slots)


def read_ports(description: Description, blobs: Blobs) -> Ports:
    """Returns the packings, and refuses one that is malformed or would take memory without bound."""
    parameters = description.spec.parameters

    def read_packing(shape: _Shape, stored: _Packing) -> Packing:
        if stored.index is None:
            return _read_closed_form(shape, stored, description.spec)
        index = blobs.array(stored.index, stored.coding, np.int32).reshape(stored.ciphertexts, -1)
        fits = index.shape[1] == parameters.slots or (len(index) == 1 and parameters.slots % index.shape[1] == 0)
        require(fits and index.max() < math.prod(shape) <= index.size, "a layout")
        require(int(np.bincount(index[index >= 0]).max()) * math.prod(shape) <= LARGEST_BUNDLE, "a layout")
        layout = Layout.from_table(shape, index.ravel(), power_of_two(index.size))
        require(layout, "a layout")
        assert layout
        return Packing(layout, parameters.slots)

    arguments = tuple(
        read_packing(form.shape_for(each.shape), packing) if packing else None
        for number, each in enumerate(description.arguments)
        for form, packing in each.list_forms(number)
    )
    results = tuple(read_packing(each.shape, each.packing) for each in (*description.results, *description.witnesses))
    return Ports(arguments, results, parameters.scheme == "ckks")
