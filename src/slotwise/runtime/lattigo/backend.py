"""Starts the engine as a client, a server or both, and works out the sizes of what it sends."""

from __future__ import annotations

from slotwise.executable import CiphertextState, ClientSpec, Executable, Key
from slotwise.fhe.capabilities import LIBRARIES
from slotwise.runtime.lattigo.binary import find_engine
from slotwise.runtime.library import Library, Sizes, Traffic
from slotwise.runtime.workers.descriptions import count_unused_rows
from slotwise.runtime.workers.process import Process
from slotwise.runtime.workers.proxies import ClientProxy, ServerProxy

_SEED = 32  # in bytes. It stands for one half of a key.


def _start_engine() -> Process:
    return Process("engine", [find_engine()])


def _open_client(spec: ClientSpec, engine: Process | None = None) -> ClientProxy:
    return ClientProxy(engine or _start_engine(), spec, LIBRARIES["lattigo"], _compute_sizes(spec))


def _open_server(executable: Executable, threads: int, engine: Process | None = None) -> ServerProxy:
    sizes = _compute_sizes(executable.spec)
    return ServerProxy(engine or _start_engine(), executable, LIBRARIES["lattigo"], sizes, threads)


def _open_pair(executable: Executable, threads: int) -> tuple[ClientProxy, ServerProxy]:
    engine = _start_engine()
    return _open_client(executable.spec, engine), _open_server(executable, threads, engine)


def _compute_sizes(spec: ClientSpec) -> Sizes:
    """Returns the bytes of each key and ciphertext, without bootstrapping's keys.

    A residue takes as many bits as its prime has.
    """
    parameters = spec.parameters

    def poly_size(level: int, special: tuple[int, ...] = ()) -> int:
        primes = parameters.primes[: level + 1] + special
        return parameters.ring_degree * sum(prime.bit_length() for prime in primes) // 8

    def key_size(key: Key) -> int:
        digits = parameters.switching.digits(parameters.sizes[: key.level + 1], key.digit_bits)
        rows = len(digits) - count_unused_rows(key, parameters)
        return _SEED + rows * poly_size(key.level, parameters.special_primes)

    def ciphertext_size(state: CiphertextState) -> int:
        return (state.degree + 1) * poly_size(state.level)

    secret = poly_size(len(parameters.primes) - 1, parameters.special_primes)
    inputs, outputs = ([*map(ciphertext_size, states)] for states in (spec.inputs, spec.outputs))
    return Sizes(secret, 2 * secret, [*map(key_size, spec.keys)], inputs, outputs)


def _predict_traffic(spec: ClientSpec) -> Traffic:
    """Returns the exact sizes, with an estimate for bootstrapping's keys."""
    from slotwise.fhe.bootstrapping import BootstrapDesign  # a client does without the models of noise and cost

    parameters, traffic = spec.parameters, _compute_sizes(spec).traffic
    design = BootstrapDesign.of(parameters)
    bootstrapping = design.key_bytes(sum(parameters.sizes), len(parameters.primes)) if design else 0
    return traffic._replace(key_bytes=traffic.key_bytes + bootstrapping)


LIBRARY = Library(_open_pair, _predict_traffic, _open_client, _open_server)
