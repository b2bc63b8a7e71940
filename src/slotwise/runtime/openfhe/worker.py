"""Answers a session's requests in OpenFHE's interpreter, which may be Python 3.10.

Keys and ciphertexts never leave this process. In their place travels the number under which each is held here.
"""

from __future__ import annotations

import json
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import openfhe

from slotwise.base.arrays import Array
from slotwise.base.frames import Part
from slotwise.executable import RELINEARIZATION, CiphertextState
from slotwise.runtime.interpreter import time_steps
from slotwise.runtime.openfhe.context import Ciphertext, Context
from slotwise.runtime.openfhe.server import OpenfheServer, reset_scale_degree
from slotwise.runtime.workers.protocol import Reply, answer, decode_table, encode_table, serve

Parts = Sequence[Part]

_NO_BOOTSTRAPPING = Reply({"bootstrapping_key_sizes": []})


class _Handlers:
    """Has a method `on_NAME` for each request. Those of the client and of the server share one context."""

    def on_open_client(self, parts: Parts, spec: Any) -> Reply:
        self._spec = _to_namespace(spec)
        self._context = Context(self._spec.parameters)
        return _NO_BOOTSTRAPPING

    def on_generate_secret(self, parts: Parts) -> None:
        self._secret = self._context.openfhe.KeyGen().secretKey

    def on_evaluation_key(self, parts: Parts, number: int) -> Reply:
        context, keys = self._context.openfhe, self._spec.keys
        openfhe.ClearEvalMultKeys()
        context.ClearEvalAutomorphismKeys()
        if any(key.shift == RELINEARIZATION for key in keys):
            context.EvalMultKeyGen(self._secret)
        elements = [key.galois_element for key in keys if key.shift != RELINEARIZATION]
        return Reply({}, self._hold([context.EvalAutomorphismKeyGen(self._secret, elements) if elements else None]))

    def on_encrypt(self, parts: Parts, inputs: list[int]) -> Reply:
        types = (self._spec.inputs[number] for number in inputs)
        plaintexts = map(self._context.encode, decode_table(parts[0], self._context.t), types)
        done = time_steps(self._context.openfhe.Encrypt(self._secret, plaintext) for plaintext in plaintexts)
        return Reply({"ms": done.ms}, self._hold(done.items))

    def on_decrypt(self, parts: Parts, types: list[Any]) -> Reply:
        done = time_steps(map(self._decrypt, self._get_held(parts), _to_namespace(types)))
        return Reply({"ms": done.ms}, [encode_table(np.stack(done.items), self._context.t)])

    def on_noise_budget(self, parts: Parts, types: list[Any]) -> Reply:
        return Reply({"bits": min(map(self._measure_noise_budget, self._get_held(parts), _to_namespace(types)))})

    def on_load(self, parts: Parts, executable: Any, threads: int) -> Reply:
        elements = [key.galois_element for key in self._spec.keys]
        pairs = zip(executable["values"], executable["buffers"], strict=True)
        executable["values"] = [{"type": state, "buffer": buffer} for state, buffer in pairs]
        self._server = OpenfheServer(_to_namespace(executable), self._context, elements)
        return _NO_BOOTSTRAPPING

    def on_set_table(self, parts: Parts, table: int) -> None:
        self._server.plaintexts.set_table(table, decode_table(parts[0], self._context.t))

    def on_add_key(self, parts: Parts, client: int, number: int) -> None:
        self._server.add_keys(client, self._get_held(parts))

    def on_evaluate(self, parts: Parts, client: int, laps: bool) -> Reply:
        done = self._server.evaluate(client, *self._read_arguments(parts), laps)
        return Reply({"ms": done.ms, "laps": done.laps}, self._hold(done.items))

    def on_begin(self, parts: Parts, client: int) -> None:
        self._server.begin(client, *self._read_arguments(parts))

    def on_step(self, parts: Parts) -> None:
        self._server.step()

    def on_read(self, parts: Parts, value: int) -> Reply:
        return Reply({}, self._hold([self._server.read(value)]))

    def _hold(self, objects: Iterable[Any]) -> list[bytes]:
        """Holds these in place of all earlier ones, and returns their numbers."""
        self._held = list(objects)
        return [b"%d" % number for number in range(len(self._held))]

    def _get_held(self, numbers: Parts) -> list[Any]:
        return [self._held[int(bytes(number))] for number in numbers]

    def _read_arguments(self, parts: Parts) -> tuple[list[Ciphertext], dict[int, Array]]:
        count, tables = len(self._spec.inputs), self._server.executable.tables
        late = zip((number for number, table in enumerate(tables) if table.late), parts[count:], strict=True)
        return self._get_held(parts[:count]), {number: decode_table(part, self._context.t) for number, part in late}

    def _decrypt(self, ciphertext: Ciphertext, state: CiphertextState) -> Array:
        reset_scale_degree(ciphertext)
        return self._context.decode(self._context.openfhe.Decrypt(self._secret, ciphertext), state)

    def _measure_noise_budget(self, ciphertext: Ciphertext, state: CiphertextState) -> int:
        """Returns how many doublings make the ciphertext decrypt wrongly. That overstates the budget by up to a bit."""
        context, values = self._context, self._decrypt(ciphertext, state).astype(object)

        def fails(bits: int) -> bool:
            doubled = self._decrypt(context.multiply_by_integer(ciphertext, 1 << bits), state)
            return bool(((doubled - (values << bits)) % context.t).any())

        return bisect_left(range(64 * len(context.primes)), True, key=fails)


def _to_namespace(description: Any) -> Any:
    """Returns JSON data with its keys as attributes, so that it can stand in for the executable that it describes."""
    return json.loads(json.dumps(description), object_hook=lambda fields: SimpleNamespace(**fields))


def main() -> None:
    serve(partial(answer, _Handlers()))
