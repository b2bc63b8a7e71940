"""The Python end of a circuit's worker: as a server, or as a session that is its own client too."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from xdsl.ir import SSAValue

from slotwise.base.arrays import Array
from slotwise.base.frames import Part
from slotwise.base.progress import tracked, working
from slotwise.compiler.circuit import Circuit, Peek, Times
from slotwise.compiler.ir.dialects.rlwe_types import state_of
from slotwise.runtime.lattigo import wire
from slotwise.runtime.lattigo.build import worker_for
from slotwise.runtime.lattigo.emit import go_sources
from slotwise.runtime.process import Process, cores
from slotwise.runtime.sides import ENCODING, MAKING_KEYS, Traffic


class LattigoServer:
    def __init__(self, circuit: Circuit, threads: int = 1, watched: bool = False) -> None:
        # Threads poll for work, so more of them than cores would only get in each other's way.
        self._parameters, count = circuit.parameters, str(min(threads, cores()))
        worker = worker_for(go_sources(circuit, watched))
        options = ["-encoding-budget", str(circuit.encoding_budget()), "-threads", count]
        # The weights go through the pipe, since a file of them would be left behind if this process were killed.
        self._process = Process("Lattigo worker", [worker, "-weights=", *options], {"GOMAXPROCS": count})
        for number, table in tracked([*circuit.tables.fixed.items()], ENCODING):
            self._process.ask(b"w", [wire.numbers(number), *self._tables(table)])
        self.sizes = wire.read_sizes(self._process.ask(b"s"))

    def add_keys(self, client: int, keys: Sequence[Part]) -> None:
        for number, key in enumerate(keys):
            self._process.ask(b"a", [wire.numbers(client, number), key])

    def drop_keys(self, client: int) -> None:
        self._process.ask(b"d", [wire.numbers(client)])

    def evaluate(self, client: int, inputs: Sequence[Part], late_tables: Mapping[int, Array]) -> list[bytes]:
        return self._process.ask(b"e", [wire.numbers(client), *inputs, *self._tables(*late_tables.values())])

    def _tables(self, *tables: Array) -> Iterator[bytes]:
        return (wire.slots(table, self._parameters) for table in tables)


class LattigoSession(LattigoServer):
    def __init__(self, circuit: Circuit, threads: int = 1, watched: bool = False) -> None:
        super().__init__(circuit, threads, watched)
        self._storage, self._steps = circuit.storage, len(circuit.ops)
        self.renew_keys()

    def run(self, vectors: Sequence[Array], late_tables: Mapping[int, Array]) -> tuple[list[Array], Times]:
        outputs, times = self._process.ask(b"r", [*self._tables(np.stack(vectors), *late_tables.values())])
        return wire.read_slots(outputs, self._parameters), Times(*(wire.read_table(times)[0] / 1e6).tolist())

    def steps(self, vectors: Sequence[Array], late_tables: Mapping[int, Array]) -> Iterator[Peek]:
        """Only a `watched` session can."""
        self._process.ask(b"b", [*self._tables(np.stack(vectors), *late_tables.values())])
        yield self._peek
        for _ in range(self._steps):
            self._process.ask(b"t")
            yield self._peek

    def traffic(self) -> Traffic:
        return self.sizes.traffic()

    def laps(self) -> list[float]:
        """Only a `watched` session has any."""
        return [nanoseconds / 1e6 for nanoseconds in self._row(b"l").tolist()]

    def noise_budget(self) -> float:
        return float(self._row(b"n").view("<f8")[0])

    def renew_keys(self) -> None:
        with working(MAKING_KEYS, len(self.sizes.keys)) as advance:
            self._process.ask(b"k", advance=advance)

    def _peek(self, value: SSAValue) -> Array:
        words = wire.numbers(self._storage[value], int(np.float64(state_of(value).scale).view(np.int64)))
        return wire.read_slots(self._process.ask(b"o", [words])[0], self._parameters)[0]

    def _row(self, request: bytes) -> Array:
        return np.asarray(wire.read_table(self._process.ask(request)[0])[0])
