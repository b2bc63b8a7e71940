"""A bundle: all that a client needs of a program, and nothing of its circuit or its weights."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
import numpy as np

from slotwise.base.formatting import format_option
from slotwise.base.frames import Part
from slotwise.base.headers import Header
from slotwise.base.records import Blobs, Coding, compress, decompress, deserialize, digest, require, serialize
from slotwise.checks import Checks
from slotwise.deploy.format.envelope import FORMAT, NO_KEY, Envelope, Kind
from slotwise.deploy.format.models import verify_model
from slotwise.errors import FormatError, UnsupportedError, warn_of_security
from slotwise.executable import MAX_DEGREE, ClientSpec, Executable, Ports
from slotwise.fhe.codes import Code, Form, Spread
from slotwise.fhe.diagonals import Diagonals
from slotwise.fhe.digits import LAST_POSITION, Digits
from slotwise.fhe.layout import Layout, power_of_two
from slotwise.fhe.packing import Packing
from slotwise.fhe.parameters import FORMAT_1_MAX_LOG_QP, MAX_LOG_QP, MAX_PRIME_BITS, Parameters
from slotwise.fhe.security import find_weakness
from slotwise.outputs import Output
from slotwise.runtime.backends import BACKENDS, Backend
from slotwise.runtime.library import WireClient, WireServer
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


class _Description(msgspec.Struct, omit_defaults=True):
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


@dataclass(frozen=True)
class Bundle:
    format: int  # of its program, and so of every key and message for that
    backend: Backend
    spec: ClientSpec
    ports: Ports
    signature: Signature
    stats: Mapping[str, Any]
    fingerprint: bytes  # the digest of the description
    description: bytes  # compressed

    @staticmethod
    def create(
        backend: Backend,
        spec: ClientSpec,
        ports: Ports,
        signature: Signature,
        stats: Mapping[str, Any],
        circuit_digest: bytes,
    ) -> Bundle:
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
                return _ElementEnds(end.shape, blobs.add(end.astype(_end_dtype(end.dtype)).tobytes()))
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
        results = [
            _Result(each.layout.shape, name, store(each)) for each, name in zip(ports.results, dtypes, strict=True)
        ]
        description = _Description(
            backend.name,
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
        pieces = serialize(description, blobs)
        return Bundle(FORMAT, backend, spec, ports, signature, stats, digest(*pieces), compress(*pieces))

    @staticmethod
    def read(envelope: Envelope) -> Bundle:
        """Reads the first parts of a bundle or a program. It may be a stranger's, so nothing in it is trusted."""
        with envelope.reading():
            data = decompress(compressed := bytes(envelope.parts[0]), LARGEST_BUNDLE)
            require(digest(data) == envelope.program, "its fingerprint")
            description, blobs = deserialize(data, _Description)
            spec, backend = description.spec, BACKENDS[description.backend]
            if weakness := find_weakness(spec.parameters, FORMAT_1_MAX_LOG_QP if envelope.format == 1 else MAX_LOG_QP):
                way_out = "Do not use them, or trust their source."
                raise FormatError(f"these parameters are not secure: {weakness}", way_out)
            notes = msgspec.json.decode(envelope.parts[1], type=dict[str, Any])
            names = msgspec.convert(notes.pop("names", ()), tuple[str, ...])
            ports, signature = _read_ports(description, blobs), _read_signature(description, blobs, names)
            _verify_spec(spec, ports, backend)
            _verify_checks(signature, ports)
            _verify_codes(signature)
            _verify_kept(signature, spec, ports)
            verify_model(signature, [each.shape for each in description.results])
            stats = msgspec.convert(notes, dict[str, int | float | str]) | spec.parameters.stats()
        if not spec.parameters.secure:
            _warn_of_old_limits(spec.parameters)
        return Bundle(envelope.format, backend, spec, ports, signature, stats, envelope.program, compressed)

    @property
    def parts(self) -> list[bytes]:
        """The arguments' names stand outside the description, so that renaming a parameter keeps the clients' keys."""
        names = {"names": self.signature.names} if self.signature.names else {}
        return [self.description, msgspec.json.encode({**self.stats, **names}, enc_hook=np.generic.item)]

    def inputs_of(self, argument: int) -> list[int]:
        """Returns the numbers of an argument's ciphertexts among the inputs, in all its forms."""
        return [at for form in self.signature.forms_of(argument) for at in self.ports.inputs_of(form)]

    def seal(self) -> bytes:
        """Returns its file."""
        return self.seal_parts(Kind.BUNDLE, NO_KEY, self.parts)

    def seal_parts(self, kind: Kind, key: bytes, parts: Sequence[Part]) -> bytes:
        """Returns a file or a message for this program and the key with that fingerprint."""
        return Envelope(self.format, kind, self.fingerprint, key, parts).seal()

    def open_client(self) -> WireClient:
        if not (open_client := self.backend.library.open_client):
            raise self._refuse_to_separate()
        return open_client(self.spec)

    def open_server(self, executable: Executable, threads: int) -> WireServer:
        if not (open_server := self.backend.library.open_server):
            raise self._refuse_to_separate()
        return open_server(executable, threads)

    def require_separate_sides(self) -> None:
        if not self.backend.library.open_client:
            raise self._refuse_to_separate()

    def _refuse_to_separate(self) -> UnsupportedError:
        return UnsupportedError(
            f"the {self.backend.name} backend has no separate client and server",
            f"Compile with {format_option('backend', 'lattigo')}, or for the seal backend.",
        )


def _warn_of_old_limits(parameters: Parameters) -> None:
    degree = parameters.ring_degree
    warn_of_security(
        f"this program was compiled under older limits: its modulus has {parameters.log_qp} bits, and the current "
        f"guidelines for 128-bit security allow {MAX_LOG_QP[degree]} at ring degree {degree}. It still runs. To meet "
        "them, compile it again and make new keys."
    )


def _end_dtype(dtype: np.dtype[Any]) -> str:
    return "<f8" if dtype.kind == "f" else "<i8"


def _read_bounds(bounds: tuple[_End, _End], dtype: np.dtype[Any], blobs: Blobs) -> tuple[End, End]:
    def read_end(end: _End) -> End:
        if isinstance(end, _ElementEnds):
            return np.frombuffer(blobs.parts[end.values], _end_dtype(dtype)).reshape(end.shape)
        return end

    return read_end(bounds[0]), read_end(bounds[1])


def _read_spec(argument: _Argument, blobs: Blobs) -> Spec:
    dtype, kind = Secret((), argument.dtype).dtype, Secret if argument.packing or argument.codes else Public
    return kind(argument.shape, dtype, _read_bounds(argument.bounds, dtype, blobs))


def _read_state(state: _State, spec: Spec, blobs: Blobs) -> State:
    return State(spec.shape, spec.dtype, _read_bounds(state.bounds, spec.dtype, blobs), state.calls)


def _read_signature(description: _Description, blobs: Blobs, names: tuple[str, ...]) -> Signature:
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


def _read_form(shape: _Shape, stored: _Packing, spec: ClientSpec) -> Packing:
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


def _read_ports(description: _Description, blobs: Blobs) -> Ports:
    parameters = description.spec.parameters

    def read_packing(shape: _Shape, stored: _Packing) -> Packing:
        if stored.index is None:
            return _read_form(shape, stored, description.spec)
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


def _verify_checks(signature: Signature, ports: Ports) -> None:
    checks, count, arguments = signature.checks, len(signature.result_dtypes), range(len(signature.specs))
    outputs, slots = range(sum(each.ciphertexts for each in ports.results)), range(ports.slots)
    require(count + len(checks.witnesses) == len(ports.results), "its witnesses")
    require(
        all(number in arguments for number in (*checks.batched, *(each[0] for each in checks.extents))), "its checks"
    )
    require(
        all(number in range(count) for number in (*signature.whole, *(each[0] for each in checks.ceilings))),
        "its checks",
    )
    require(
        all(output in outputs and all(at in slots for at in zeros) for output, zeros, _ in checks.zeros), "its zeros"
    )
    shapes = [each.layout.shape for each in ports.results] + [
        signature.specs[number].shape for number in checks.batched
    ]
    require(all(shape[:1] == (checks.rows,) for shape in shapes) if checks.rows else not checks.batched, "its rows")


def _verify_codes(signature: Signature) -> None:
    for argument, code, spread in signature.forms:
        if code:
            spec, keys = signature.specs[argument], np.iinfo(np.int64)
            require(code.base > 1 and 0 < code.digits <= keys.bits and keys.min <= code.lowest <= keys.max, "a code")
            require(0 <= code.unit <= keys.max and (code.float_bits or spec.dtype.kind != "f"), "a code")
            require(spec.bounds and code.holds([np.min(spec.bounds[0]), np.max(spec.bounds[1])]), "a code")
            view, shape = spread or (spec.shape, spec.shape)
            require(math.prod(view) == math.prod(spec.shape) and np.broadcast_shapes(view, shape) == shape, "a code")
    for result, *fraction in signature.units:
        require(result in signature.whole and all(0 < each < 1 << 63 for each in fraction), "its units")


def _verify_kept(signature: Signature, spec: ClientSpec, ports: Ports) -> None:
    kept, states = signature.kept, [*signature.states]
    require(kept == sorted(set(signature.numbers(secret=True)).intersection(kept)), "the arguments that it keeps")
    require(not (kept and signature.takes_any_rows), "the arguments that it keeps")
    require(states == sorted(states) and len(states) <= len(signature.result_dtypes), "its states")
    require(not states or not (signature.batched() or signature.outputs), "its states")
    for number, packing, types in zip(states, ports.results, ports.group_by_result(spec.outputs), strict=False):
        (form,) = signature.forms_of(number)
        require(ports.arguments[form] == packing and not signature.forms[form].code, "a state's layout")
        require([spec.inputs[at] for at in ports.inputs_of(form)] == types, "a state's level and scale")


def _verify_spec(spec: ClientSpec, ports: Ports, backend: Backend) -> None:
    parameters, library = spec.parameters, backend.capabilities
    levels = range(len(parameters.primes))

    def count(packings: Sequence[Packing | None]) -> int:
        return sum(packing.ciphertexts for packing in packings if packing)

    require(0 < count(ports.arguments) == len(spec.inputs), "its inputs")
    require(0 < count(ports.results) == len(spec.outputs), "its outputs")
    for states, most in ((spec.inputs, 1), (spec.outputs, MAX_DEGREE)):
        sound = (
            level in levels and scale > 0 and 0 < degree <= most and not wide for level, scale, degree, wide in states
        )
        require(all(sound), "its levels and scales")
    widths = range(MAX_PRIME_BITS + 1 if library.chooses_digits else 1)
    for shift, bits, level in spec.keys:
        require(0 <= shift < parameters.slots and bits in widths and level in levels, "its keys")
    special = len(parameters.special_primes)
    suits = library.chooses_digits or special == (len(levels) > 1 or bool(spec.keys) or parameters.public_key)
    real = library.real_ring or parameters.plain_modulus or not parameters.ring.full
    require(suits and real and (library.bootstraps or not parameters.bootstrapping), "its parameters")
