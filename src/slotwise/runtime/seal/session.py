"""A client and a server in one place, which pass SEAL's own objects between them."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from slotwise.base.arrays import Array
from slotwise.compiler.circuit import Circuit, Peek, Times
from slotwise.runtime.seal.client import SealClient
from slotwise.runtime.seal.context import Ciphertext
from slotwise.runtime.seal.server import SealServer
from slotwise.runtime.sides import Traffic


class SealSession:
    def __init__(self, circuit: Circuit, threads: int = 1) -> None:
        self._server = SealServer(circuit)
        self._client = SealClient(circuit.terms, self._server.context)
        self._outputs: list[Ciphertext] = []  # of the last run
        self.renew_keys()

    def run(self, vectors: Sequence[Array], late_tables: Mapping[int, Array]) -> tuple[list[Array], Times]:
        clock = [time.perf_counter()]
        self._encrypt(vectors)
        clock.append(time.perf_counter())
        self._outputs = self._server.run(self._keys, late_tables)
        clock.append(time.perf_counter())
        outputs = [*map(self._client.decrypted, self._outputs)]
        return outputs, Times(*(1e3 * np.diff([*clock, time.perf_counter()])).tolist())

    def steps(self, vectors: Sequence[Array], late_tables: Mapping[int, Array]) -> Iterator[Peek]:
        self._encrypt(vectors)
        for _ in self._server.steps(self._keys, late_tables):
            yield lambda value: self._client.decrypted(self._server.buffer(value))

    def traffic(self) -> Traffic:
        return self._client.sizes.traffic()

    def renew_keys(self) -> None:
        self._client.draw_secret()
        self._keys = self._server.blank_keys()
        for kind, keys in self._keys.items():
            self._client.make_keys(kind, keys)

    def laps(self) -> list[float]:
        return [1e3 * (end - start) for start, end in pairwise(self._server.starts)]

    def noise_budget(self) -> float:
        return min(map(self._client.noise_budget, self._outputs))

    def _encrypt(self, vectors: Sequence[Array]) -> None:
        for number, vector in enumerate(vectors):
            self._client.encrypt_into(self._server.buffers[number], number, vector)
