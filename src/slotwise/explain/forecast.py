"""Where a circuit's predicted time goes, and the memory that it takes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from xdsl.ir import Operation

from slotwise.base.formatting import escape_unprintable, format_place
from slotwise.compiler.circuit import Circuit
from slotwise.compiler.compiled import Compiled
from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.rlwe_types import CiphertextState, state_of
from slotwise.compiler.ir.dialects.values import location_of, shape_of
from slotwise.errors import Location
from slotwise.executable import ClientSpec
from slotwise.fhe.costs import load_costs
from slotwise.fhe.target import Target
from slotwise.runtime.backends import BACKENDS, Backend
from slotwise.runtime.library import Traffic

_WORK: dict[type[Operation], str] = {
    rlwe.RotateOp: "rotations",
    rlwe.RotateSumOp: "rotations",
    rlwe.MulOp: "secret products",
    rlwe.RelinearizeOp: "secret products",
    rlwe.DotOp: "plain products",
    rlwe.MulIntegerOp: "plain products",
    rlwe.UpscaleOp: "rescaling",
    rlwe.DownscaleOp: "rescaling",
    rlwe.RescaleOp: "rescaling",
    rlwe.BootstrapOp: "bootstraps",
    rlwe.EncodeOp: "encoding",
}


@dataclass(frozen=True)
class Line:
    """The server's work for one line of the source."""

    place: Location | None
    name: str
    text: str
    by_work: Mapping[str, float]  # in milliseconds
    counts: Mapping[str, int]  # as in `stats`

    @property
    def ms(self) -> float:
        return sum(self.by_work.values())

    @property
    def mostly(self) -> str:
        return max(self.by_work, key=self.by_work.__getitem__)


class Memory(NamedTuple):
    """The bytes that the server holds."""

    keys: int
    constants: int
    ciphertexts: int


class Transfers(NamedTuple):
    """What is sent: the keys and the kept inputs once, and the other inputs and the outputs for each call."""

    traffic: Traffic  # without the kept inputs
    kept_bytes: int
    kept_inputs: int


def predict_transfers(backend: Backend, spec: ClientSpec, kept: Collection[int]) -> Transfers:
    """Returns the bytes that are sent. `kept` has the numbers of the inputs that a server keeps."""
    predict = BACKENDS[backend.target].library.predict_traffic
    traffic = predict(spec)
    kept_bytes = predict(replace(spec, inputs=tuple(spec.inputs[at] for at in kept))).upload_bytes if kept else 0
    return Transfers(traffic._replace(upload_bytes=traffic.upload_bytes - kept_bytes), kept_bytes, len(kept))


def describe_line(compiled: Compiled, place: Location | None) -> tuple[str, str]:
    """Returns a source line's name and its text.

    An estimator has no source. Its work is placed at the call of `slotwise.compile`, for the sake of refusals, and is
    shown under the name of its method.
    """
    function = compiled.circuit.function
    if place == (home := location_of(function)) and compiled.signature.table and function.sym_name.data != "main":
        return escape_unprintable(function.sym_name.data), ""
    return format_place(place, home), escape_unprintable(compiled.lines.get(place, ""))


class Forecast:
    """What a program is predicted to take. It needs no key and no worker."""

    def __init__(self, compiled: Compiled, backend: Backend) -> None:
        self.compiled, self.backend, self.circuit = compiled, backend, compiled.circuit
        parameters, self.home = self.circuit.parameters, location_of(self.circuit.function)
        target = Target(
            parameters.scheme, parameters.ring, backend.capabilities, load_costs(backend.target), parameters.public_key
        )
        self.step_ms = self.circuit.step_ms(target)
        self.eval_ms = sum(self.step_ms.values())
        self.encrypt_ms, self.decrypt_ms = self.circuit.client_ms(target)
        self.read_ms = self.circuit.reading_ms(target)
        self.total_ms = self.encrypt_ms + self.read_ms + self.eval_ms + self.decrypt_ms
        self.transfers = predict_transfers(backend, self.circuit.spec, self.circuit.interface.kept_inputs)

    @cached_property
    def lines(self) -> list[Line]:
        """The lines that have ops, in the program's order."""
        ops: dict[Location | None, list[Operation]] = {place: [] for place in self.compiled.lines}
        for op in self.step_ms:
            ops.setdefault(location_of(op), []).append(op)
        return [
            Line(place, self.name(place), self.text(place), self.by_work(line_ops), self.circuit.op_counts(line_ops))
            for place, line_ops in ops.items()
            if line_ops
        ]

    def costliest(self, most: int) -> list[int]:
        """Returns the places in `lines` of the costliest ones, in the program's order."""
        return sorted(sorted(range(len(self.lines)), key=lambda at: -self.lines[at].ms)[:most])

    def name(self, place: Location | None) -> str:
        return describe_line(self.compiled, place)[0]

    def text(self, place: Location | None) -> str:
        return describe_line(self.compiled, place)[1]

    def share(self, ms: float) -> float:
        return ms / self.eval_ms if self.eval_ms else 0.0

    def by_work(self, ops: Iterable[Operation]) -> dict[str, float]:
        ms: dict[str, float] = defaultdict(float)
        for op in ops:
            ms[_WORK.get(type(op), "sums")] += self.step_ms[op]
        return dict(ms)

    @property
    def memory(self) -> Memory:
        circuit, library, parameters = self.circuit, self.backend.capabilities, self.circuit.parameters

        def size(state: CiphertextState) -> int:
            primes = state.level + 1 + state.extended * len(parameters.special_primes)
            return 8 * parameters.ring_degree * primes * (state.degree + 1)

        encoded = sum(len(op.shifts) * circuit.plaintext_bytes(op, library) for op in circuit.tables.encodes)
        tables = sum(8 * math.prod(shape_of(op.table.type)) for op in circuit.tables.encodes)
        buffers: dict[int, int] = defaultdict(int)
        for value, number in circuit.storage.items():
            buffers[number] = max(buffers[number], size(state_of(value)))
        constants = tables + min(encoded, circuit.encoding_budget())
        ciphertexts = _measure_peak(circuit, size) if circuit.kept_inputs else sum(buffers.values())
        return Memory(circuit.key_memory(library), constants, ciphertexts)


def _measure_peak(circuit: Circuit, size: Callable[[CiphertextState], int]) -> int:
    """Returns the most bytes of ciphertexts that are live at once, if a kept input is read when it is first needed."""
    live = {value: size(state_of(value)) for value in circuit.sent_inputs}
    last_uses = {value: op for op in circuit.ops for value in op.sources if value not in circuit.outputs}
    peak = sum(live.values())
    for op in circuit.ops:
        values = [value for value in (*op.sources, *op.results) if value in circuit.value_numbers]
        live |= {value: size(state_of(value)) for value in values}
        peak = max(peak, sum(live.values()))
        for value in {value for value in values if last_uses.get(value) is op}:
            del live[value]
    return peak
