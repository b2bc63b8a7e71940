"""Files of format 1, which every release must open, and files that are damaged or forged."""

import json
import subprocess
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import slotwise as sw
from slotwise.deploy.format.bundle import Bundle
from slotwise.fhe.parameters import Ring
from slotwise.fhe.primes import primes_below
from tests.format_1.make import checked, counted, linear
from tests.support.checks import assert_same

FIXTURES = Path(__file__).parents[1] / "format_1"


@pytest.mark.parametrize(("scheme", "function"), [("bgv", counted), ("ckks", linear)])
def test_format_1_opens(backend, scheme, function):
    folder = FIXTURES / f"{backend}_{scheme}"
    stored, (x, bias) = (
        {path.name: path.read_bytes() for path in folder.iterdir()},
        np.load(folder / "arguments.npz").values(),
    )
    program, bundle = sw.load(folder / "program"), sw.load(folder / "bundle")
    client, server = bundle.client(folder / "secret_key"), program.server(stored["evaluation_keys"])
    party = bundle.encryptor(stored["public_key"]) if "public_key" in stored else client
    results = [
        stored["result"],
        server.run(party.encrypt(x), bias),
        program.server(client.evaluation_keys()).run(stored["request"], bias),
    ]
    for got in (program(x, bias), *map(client.decrypt, results)):
        assert_same(got, function(x, bias), 0.05)


def test_format_1_keeps_its_checks():
    program, (x, bias) = sw.load(FIXTURES / "checked/program"), np.load(FIXTURES / "checked/arguments.npz").values()
    assert_same(program(x, bias), checked(x, bias), 0.05)
    with pytest.raises(sw.Error, match="not clear which one wins"):
        program(0 * x, [0.5, 0.53])


def refusals(backend, count, *how):
    command = [
        sys.executable,
        Path(__file__).with_name("corruptions.py"),
        FIXTURES / f"{backend}_bgv",
        str(count),
        *how,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
def test_a_thousand_corruptions_of_each_format_are_all_refused(backend):
    assert [*refusals(backend, 1000).values()] == [1000] * 8


@pytest.mark.thorough
def test_a_forgery_with_a_right_checksum_crashes_nothing(backend):
    assert min(refusals(backend, 100, "forged").values()) > 40


def weakened(parameters):
    order = 2 * parameters.ring_degree
    yield "less than 128-bit", {"special_primes": (*islice(primes_below(60, order), 4),)}
    yield "less than 128-bit", {"ring": Ring(2048)}
    yield "no ring of degree 1024", {"ring": Ring(1024)}
    yield "distinct primes", {"plain_modulus": parameters.primes[0]}
    yield "distinct primes", {"primes": ((order + 1) ** 2, *parameters.primes[1:])}
    yield "do not suit their scheme", {"plain_modulus": 0}


def test_a_client_checks_that_a_bundle_is_secure(tmp_path):
    runner = sw.compile(lambda x: x * np.roll(x, 1), sw.Secret(4, "int32", (0, 9)))._runner
    circuit, terms = runner.compiled.circuit, runner.compiled.circuit.terms
    for message, changes in weakened(terms.parameters):
        circuit.terms = replace(terms, parameters=replace(terms.parameters, **changes))
        (tmp_path / "bundle").write_bytes(Bundle.of(runner, b"").sealed())
        with pytest.raises(sw.Error, match=f"not secure: .*{message}"):
            sw.load(tmp_path / "bundle")
