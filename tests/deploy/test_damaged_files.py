"""Files and messages that are damaged or forged."""

import json
import subprocess
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import slotwise as sw
from slotwise.base.records import compress
from slotwise.deploy.format.bundle import Bundle
from slotwise.deploy.format.envelope import Kind, open_envelope
from slotwise.deploy.format.executables import serialize_executable
from slotwise.fhe.parameters import Ring
from slotwise.fhe.primes import primes_below
from tests.support.checks import reals

FIXTURES = Path(__file__).parents[1] / "format_1"


def forgeries(executable):
    def with_first(opcode, **changes):
        at = [each.opcode for each in executable.instructions].index(opcode)
        changed = replace(executable.instructions[at], **changes)
        return {"instructions": (*executable.instructions[:at], changed, *executable.instructions[at + 1 :])}

    yield "an operand", with_first("rotate", operands=(len(executable.values) - 1,))
    yield "a result", with_first("rotate", results=(0,))
    yield "a key", with_first("rotate", keys=(-1,))
    yield "a plaintext", with_first("dot", table=-1)
    yield "its outputs", {"outputs": ()}
    yield "its tables", {"weights": {}}
    yield "its weights", {"weights": {number: rows * np.nan for number, rows in executable.weights.items()}}
    yield "its buffers", {"values": (*executable.values[:-1], replace(executable.values[-1], buffer=1 << 40))}


def test_an_executable_that_names_what_it_lacks_is_refused(tmp_path):
    inner = sw.compile(lambda x: np.roll(x, 1) * x * np.arange(8.0), reals(8), backend="seal")._with_weights
    envelope = open_envelope(inner.seal(), Kind.PROGRAM)
    for what, changes in forgeries(inner.executable):
        record = compress(*serialize_executable(replace(inner.executable, **changes)))
        (tmp_path / "program").write_bytes(replace(envelope, parts=[*envelope.parts[:3], record]).seal())
        with pytest.raises(sw.Error, match=f"a fault in {what}"):
            sw.load(tmp_path / "program")


def count_refusals(source, count, *how):
    command = [sys.executable, Path(__file__).with_name("corruptions.py"), source, str(count), *how]
    done = subprocess.run(command, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
def test_a_thousand_corruptions_of_each_format_are_all_refused(backend):
    assert [*count_refusals(FIXTURES / f"{backend}_bgv", 1000).values()] == [1000] * 8


@pytest.mark.slow
def test_a_thousand_corruptions_of_what_a_server_keeps_are_refused_or_harmless(backend):
    refused = count_refusals(backend, 1000)
    assert refused.pop("admitted file") > 400  # only the table's own bytes are read again
    assert [*refused.values()] == [1000] * 8


@pytest.mark.thorough
def test_a_forgery_with_a_right_checksum_crashes_nothing(backend):
    for source in FIXTURES / f"{backend}_bgv", backend:
        assert min(count_refusals(source, 100, "forged").values()) > 40


def weakened(parameters):
    order = 2 * parameters.ring_degree
    yield "less than 128-bit", {"special_primes": (*islice(primes_below(60, order), 4),)}
    yield "less than 128-bit", {"ring": Ring(2048)}
    yield "no ring of degree 1024", {"ring": Ring(1024)}
    yield "distinct primes", {"plain_modulus": parameters.primes[0]}
    yield "distinct primes", {"primes": ((order + 1) ** 2, *parameters.primes[1:])}
    yield "do not suit their scheme", {"plain_modulus": 0}


def with_parameters(bundle, **changes):
    spec = replace(bundle.spec, parameters=replace(bundle.spec.parameters, **changes))
    return Bundle.create(bundle.backend, spec, bundle.ports, bundle.signature, bundle.stats, b"")


def test_a_client_checks_that_a_bundle_is_secure(tmp_path):
    bundle = sw.compile(lambda x: x * np.roll(x, 1), sw.Secret(4, "int32", (0, 9)), backend="seal")._bundle
    for message, changes in weakened(bundle.spec.parameters):
        (tmp_path / "bundle").write_bytes(with_parameters(bundle, **changes).seal())
        with pytest.raises(sw.Error, match=f"not secure: .*{message}"):
            sw.load(tmp_path / "bundle")
