"""A client and a server of any backend in one place, with their keys made and the constants encoded."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from slotwise.base.arrays import Array
from slotwise.executable import Executable
from slotwise.runtime.library import Library, Timed, Traffic

_CLIENT = 0  # the number under which the server keeps the one set of keys


class Times(NamedTuple):
    encrypt_ms: float
    eval_ms: float
    decrypt_ms: float


class Session:
    """Runs one executable under one set of keys, from vectors to vectors. A `Runner` packs and unpacks those."""

    def __init__(self, executable: Executable, library: Library, threads: int = 1) -> None:
        self._executable = executable
        self.client, self.server = library.open_pair(executable, threads)
        self._last: Timed[Any] = Timed([], 0)
        self.renew_keys()

    @property
    def traffic(self) -> Traffic:
        """The serialized sizes of the keys and of a run's ciphertexts."""
        return self.client.sizes.traffic

    @property
    def laps(self) -> Sequence[float]:
        """The milliseconds of each instruction of the last run, if that was asked for them."""
        return self._last.laps

    def renew_keys(self) -> None:
        self.client.generate_secret()
        self.server.add_keys(_CLIENT, self.client.generate_evaluation_keys())

    def run(
        self, vectors: Sequence[Array], late_tables: Mapping[int, Array], laps: bool = False
    ) -> tuple[list[Array], Times]:
        """Encrypts the vectors, evaluates and decrypts. Integers come back nearest to zero modulo t."""
        inputs = self.client.encrypt(dict(enumerate(vectors)))
        outputs = self._last = self.server.evaluate(_CLIENT, inputs.items, late_tables, laps)
        slots = self.client.decrypt(outputs.items, self._executable.spec.outputs)
        return slots.items, Times(inputs.ms, outputs.ms, slots.ms)

    def measure_noise_budget(self) -> float:
        """Returns the bits that the noisiest output of the last BGV or BFV run had to spare."""
        return self.client.measure_noise_budget(self._last.items, self._executable.spec.outputs)

    def run_stepwise(self, vectors: Sequence[Array], late_tables: Mapping[int, Array]) -> Iterator[None]:
        """Yields once the vectors are encrypted, and again after each instruction."""
        self.server.begin(_CLIENT, self.client.encrypt(dict(enumerate(vectors))).items, late_tables)
        yield
        for _ in self._executable.instructions:
            self.server.step()
            yield

    def decrypt_value(self, value: int) -> Array:
        """Returns the slots of a value that is live in a stepwise run."""
        return self.client.decrypt([self.server.read(value)], [self._executable.values[value].type]).items[0]
