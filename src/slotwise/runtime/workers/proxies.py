"""A `Client` and a `Server` that pass each call on to a worker. One worker may be both."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from slotwise.base.arrays import Array
from slotwise.base.file_parts import FileParts
from slotwise.base.frames import Part
from slotwise.base.progress import track
from slotwise.executable import CiphertextState, ClientSpec, Executable
from slotwise.fhe.capabilities import Capabilities
from slotwise.runtime.library import ENCODING, MAKING_KEYS, Sizes, Timed
from slotwise.runtime.workers.descriptions import describe_executable, describe_spec
from slotwise.runtime.workers.process import count_cores
from slotwise.runtime.workers.protocol import Reply, Worker, decode_table, encode_table

_STORED_AT_ONCE = 8 << 20  # in bytes. The engine reuses its buffer for messages of this size.


class ClientProxy:
    """A `Client` and a `WireClient`, whose keys stay in a worker."""

    def __init__(self, worker: Worker, spec: ClientSpec, library: Capabilities, sizes: Sizes) -> None:
        self.worker, self._t = worker, spec.parameters.plain_modulus
        self.sizes = _add_bootstrapping_keys(sizes, worker.ask("open_client", spec=describe_spec(spec, library)))

    def generate_secret(self) -> None:
        self.worker.ask("generate_secret")

    def export_secret_key(self) -> bytes:
        return bytes(self.worker.ask("secret_key").parts[0])

    def set_secret_key(self, key: Part) -> None:
        self.worker.ask("set_secret_key", [key])

    def generate_public_key(self) -> bytes:
        return bytes(self.worker.ask("public_key").parts[0])

    def set_public_key(self, key: Part) -> None:
        self.worker.ask("set_public_key", [key])

    def generate_evaluation_keys(self) -> Iterator[Part]:
        for number in track(range(len(self.sizes.keys)), MAKING_KEYS):
            yield self.worker.ask("evaluation_key", number=number).parts[0]

    def encrypt(self, vectors: Mapping[int, Array]) -> Timed[Part]:
        reply = self.worker.ask("encrypt", [encode_table(np.stack([*vectors.values()]), self._t)], inputs=[*vectors])
        return Timed([*reply.parts], reply.fields["ms"])

    def decrypt(self, ciphertexts: Sequence[Part], types: Sequence[CiphertextState]) -> Timed[Array]:
        reply = self.worker.ask("decrypt", ciphertexts, types=[state._asdict() for state in types])
        return Timed([*decode_table(reply.parts[0], self._t)], reply.fields["ms"])

    def measure_noise_budget(self, ciphertexts: Sequence[Part], types: Sequence[CiphertextState]) -> float:
        reply = self.worker.ask("noise_budget", ciphertexts, types=[state._asdict() for state in types])
        return float(reply.fields["bits"])


class ServerProxy:
    """A `Server` and a `WireServer`, whose executable and keys stay in a worker."""

    def __init__(
        self, worker: Worker, executable: Executable, library: Capabilities, sizes: Sizes, threads: int
    ) -> None:
        self.worker, self._t = worker, executable.parameters.plain_modulus
        # Threads poll for work, so more of them than cores would only get in each other's way.
        threads = min(threads, count_cores())
        loaded = worker.ask("load", executable=describe_executable(executable, library), threads=threads)
        self.sizes = _add_bootstrapping_keys(sizes, loaded)
        # The weights go through the pipe, since a file of them would be left behind if this process were killed.
        for number in track([*executable.weights], ENCODING):
            worker.ask("set_table", [encode_table(executable.weights[number], self._t)], table=number)

    def add_keys(self, client: int, keys: Iterable[Part]) -> None:
        for number, key in enumerate(keys):
            self.worker.ask("add_key", [key], client=client, number=number)

    def drop_keys(self, client: int) -> None:
        self.worker.ask("drop_keys", client=client)

    def store(self, client: int, inputs: Sequence[int], ciphertexts: Sequence[Part]) -> None:
        if isinstance(ciphertexts, FileParts):
            places = {"offsets": ciphertexts.offsets, "checksums": ciphertexts.checksums}
            self.worker.ask("store_file", [os.fsencode(ciphertexts.path)], client=client, inputs=inputs, **places)
            return
        step = max(_STORED_AT_ONCE // len(ciphertexts[0]), 1)
        for at in range(0, len(inputs), step):
            self.worker.ask("store", ciphertexts[at : at + step], client=client, inputs=inputs[at : at + step])

    def drop_stored(self, client: int, inputs: Sequence[int]) -> None:
        self.worker.ask("drop_stored", client=client, inputs=inputs)

    def close(self) -> None:
        self.worker.close()

    def evaluate(
        self, client: int, inputs: Sequence[Part], late_tables: Mapping[int, Array], laps: bool = False
    ) -> Timed[Part]:
        reply = self.worker.ask("evaluate", self._list_parts(inputs, late_tables), client=client, laps=laps)
        return Timed([*reply.parts], reply.fields["ms"], reply.fields.get("laps", ()))

    def begin(self, client: int, inputs: Sequence[Part], late_tables: Mapping[int, Array]) -> None:
        self.worker.ask("begin", self._list_parts(inputs, late_tables), client=client)

    def step(self) -> None:
        self.worker.ask("step")

    def read(self, value: int) -> Part:
        return self.worker.ask("read", value=value).parts[0]

    def _list_parts(self, inputs: Sequence[Part], late_tables: Mapping[int, Array]) -> list[Part]:
        return [*inputs, *[encode_table(late_tables[number], self._t) for number in sorted(late_tables)]]


def _add_bootstrapping_keys(sizes: Sizes, reply: Reply) -> Sizes:
    """Returns the sizes with those of the keys that the library itself chooses."""
    return sizes._replace(keys=sizes.keys + reply.fields["bootstrapping_key_sizes"])
