"""The server of every backend that runs in Python: it owns the buffers, the plaintext cache and the order of work."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, Generic, TypeVar

from slotwise.base.arrays import Array, widen
from slotwise.executable import Executable, Instruction, Table
from slotwise.runtime.library import Timed

C = TypeVar("C")
P = TypeVar("P")
T = TypeVar("T")


def time_steps(steps: Iterable[T]) -> Timed[T]:
    """Returns the items of a lazy iterable, with the time that it took to make them."""
    start, items = time.perf_counter(), list(steps)
    return Timed(items, 1e3 * (time.perf_counter() - start))


class PlaintextCache(Generic[P]):
    """Holds the first `cached_rows` of each table encoded, and encodes any other row when it is asked for."""

    def __init__(self, tables: Sequence[Table], encode: Callable[[Array, Table], P]) -> None:
        self._tables, self._encode = tables, encode
        self._rows: dict[int, Array] = {}
        self._cached: dict[int, list[P]] = {}

    def set_table(self, number: int, rows: Array) -> None:
        table, self._rows[number], self._cached[number] = self._tables[number], rows, []
        self._cached[number] = [self._encode(widen(row), table) for row in rows[: table.cached_rows]]

    def get(self, number: int, row: int = 0) -> P:
        cached = self._cached[number]
        return cached[row] if row < len(cached) else self._encode(widen(self._rows[number][row]), self._tables[number])


class Interpreter(ABC, Generic[C, P]):
    """A `Server` with ciphertexts `C` and plaintexts `P`. A backend gives it an encoding and a switch on opcodes."""

    def __init__(self, executable: Executable, encode: Callable[[Array, Table], P]) -> None:
        self.executable = executable
        self.plaintexts = PlaintextCache(executable.tables, encode)
        self.buffers: dict[int, C] = {}
        self.keys: list[Any] = []  # of the client whose evaluation this is
        self._keys_by_client: dict[int, list[Any]] = {}

    @abstractmethod
    def apply(self, instruction: Instruction, operands: list[C]) -> Sequence[C]:
        """Returns the results, which then take their buffers."""

    def add_keys(self, client: int, keys: Iterable[Any]) -> None:
        self.drop_keys(client)
        self._keys_by_client[client] = list(keys)

    def drop_keys(self, client: int) -> None:
        self.keys = []
        self._keys_by_client.pop(client, None)

    def evaluate(
        self, client: int, inputs: Sequence[C], late_tables: Mapping[int, Array], laps: bool = False
    ) -> Timed[C]:
        start = time.perf_counter()
        self.begin(client, inputs, late_tables)
        clock = [time.perf_counter()]
        for _ in self.executable.instructions:
            self.step()
            clock.append(time.perf_counter())
        times = [1e3 * (end - before) for before, end in pairwise(clock)] if laps else []
        return Timed([*map(self.read, self.executable.outputs)], 1e3 * (clock[-1] - start), times)

    def begin(self, client: int, inputs: Sequence[C], late_tables: Mapping[int, Array]) -> None:
        self.keys = self._keys_by_client[client]
        self.buffers.update(enumerate(inputs))
        for number, rows in late_tables.items():
            self.plaintexts.set_table(number, rows)
        self._remaining = iter(self.executable.instructions)

    def step(self) -> None:
        instruction = next(self._remaining)
        results = self.apply(instruction, [*map(self.read, instruction.operands)])
        for value, result in zip(instruction.results, results, strict=True):
            self.buffers[self.executable.values[value].buffer] = result

    def read(self, value: int) -> C:
        return self.buffers[self.executable.values[value].buffer]
