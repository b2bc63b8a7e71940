"""Describes an executable to a worker, as JSON. What follows from the parameters is worked out here, and only here."""

from __future__ import annotations

from typing import Any

from slotwise.executable import RELINEARIZATION, ClientSpec, Executable, Key
from slotwise.fhe.capabilities import Capabilities
from slotwise.fhe.parameters import DOUBLE_ANGLES, EPHEMERAL_WEIGHT, MOST_MULTIPLES, NARROWING, SINE_DEGREE, Parameters

Description = dict[str, Any]


def describe_executable(executable: Executable, library: Capabilities) -> Description:
    """Returns all but the ports, which stay in Python, and the weights, which follow as tables."""
    return {
        "name": executable.name,
        "spec": describe_spec(executable.spec, library),
        "values": [value.type._asdict() for value in executable.values],
        "buffers": [value.buffer for value in executable.values],  # the engine lends memory as values need it instead
        "outputs": executable.outputs,
        "tables": [vars(table) | {"type": table.type._asdict()} for table in executable.tables],
        "instructions": [*map(vars, executable.instructions)],
    }


def describe_spec(spec: ClientSpec, library: Capabilities) -> Description:
    return {
        "parameters": _describe_parameters(spec.parameters),
        "keys": [_describe_key(key, spec.parameters, library) for key in spec.keys],
        "inputs": [state._asdict() for state in spec.inputs],
        "outputs": [state._asdict() for state in spec.outputs],
    }


def count_unused_rows(key: Key, parameters: Parameters) -> int:
    """Returns how many of a key's first rows are not sent, since a rotation rounds their digit away."""
    return int(parameters.rounds and key.shift != RELINEARIZATION)


def _describe_key(key: Key, parameters: Parameters, library: Capabilities) -> Description:
    # The conjugate-invariant ring is a subring of the ring of twice its degree.
    degree = parameters.ring_degree * (2 if parameters.ring.full and parameters.scheme == "ckks" else 1)
    element = library.galois_element(degree, key.shift)
    return key._asdict() | {"galois_element": element, "unused_rows": count_unused_rows(key, parameters)}


def _describe_parameters(parameters: Parameters) -> Description:
    constants = {
        "ephemeral_weight": EPHEMERAL_WEIGHT,
        "multiples": MOST_MULTIPLES,
        "sine_degree": SINE_DEGREE,
        "double_angles": DOUBLE_ANGLES,
        "narrowing": NARROWING,
    }
    return {
        "scheme": parameters.scheme,
        "ring_degree": parameters.ring_degree,
        "slots": parameters.slots,
        "primes": parameters.primes,
        "special_primes": parameters.special_primes,
        "plain_modulus": parameters.plain_modulus,
        "public_key": parameters.public_key,
        "rounds": parameters.rounds,
        "bootstrapping": parameters.bootstrapping._asdict() | constants if parameters.bootstrapping else None,
    }
