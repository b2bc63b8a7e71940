"""Files of format 1, which every release must open, and files that are damaged or forged."""

import json
import subprocess
import sys
import warnings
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
from slotwise.errors import SecurityWarning
from slotwise.fhe.parameters import Ring
from slotwise.fhe.primes import primes_below
from tests.format_1.make import checked, counted, linear
from tests.support.checks import assert_same, reals
from tests.support.suites import is_secure

FIXTURES = Path(__file__).parents[1] / "format_1"


pytestmark = pytest.mark.filterwarnings("ignore:this program was compiled under older limits")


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


@pytest.mark.parametrize("scheme", ["bgv", "ckks"])
def test_all_that_is_made_for_a_program_of_format_1_is_in_format_1(backend, scheme, tmp_path):
    """A released client reads no other. It tells parts apart only by their sizes."""
    folder = FIXTURES / f"{backend}_{scheme}"
    program, (x, bias) = sw.load(folder / "program"), np.load(folder / "arguments.npz").values()
    (client := program.client()).save(tmp_path / "secret_key")
    made = {"secret_key": (tmp_path / "secret_key").read_bytes(), "evaluation_keys": client.evaluation_keys()}
    made["request"] = client.encrypt(x)
    made["result"] = program.server(made["evaluation_keys"]).run(made["request"], bias)
    for name, data in made.items():
        ours, theirs = (open_envelope(each, *Kind) for each in (data, (folder / name).read_bytes()))
        assert (ours.format, ours.program, [*map(len, ours.parts)]) == (1, theirs.program, [*map(len, theirs.parts)])
    for name, save in (("program", program.save), ("bundle", program.save_bundle)):
        save(tmp_path / name)
        assert (tmp_path / name).read_bytes() == (folder / name).read_bytes()


def test_format_1_warns_just_where_it_passes_the_current_limits():
    over = []
    for path in [*FIXTURES.glob("*/program"), *FIXTURES.glob("*/bundle")]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            program = sw.load(path)
        over.append(not is_secure(program.stats))
        assert [(each.category, each.filename) for each in caught] == [(SecurityWarning, __file__)] * over[-1]
        assert ("under 128 bits" in str(program)) == over[-1]
    assert any(over) and not all(over)


def test_the_command_line_prints_that_warning(slotwise):
    said = slotwise(f"explain {FIXTURES / 'seal_bgv/bundle'}", apart=True, errors=True)
    assert said.startswith("Warning: this program was compiled under older limits: its modulus has 109 bits")


def test_format_2_is_held_to_the_current_limits(tmp_path):
    envelope = open_envelope((FIXTURES / "seal_bgv/bundle").read_bytes(), Kind.BUNDLE)
    (tmp_path / "bundle").write_bytes(replace(envelope, format=2).seal())
    with pytest.raises(sw.Error, match="109 bits at ring degree 4096 gives less than 128-bit security"):
        sw.load(tmp_path / "bundle")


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


def test_format_1_keeps_its_checks():
    program, (x, bias) = sw.load(FIXTURES / "checked/program"), np.load(FIXTURES / "checked/arguments.npz").values()
    assert_same(program(x, bias), checked(x, bias), 0.05)
    with pytest.raises(sw.Error, match="not clear which one wins"):
        program(0 * x, [0.5, 0.53])


def refusals(source, count, *how):
    command = [sys.executable, Path(__file__).with_name("corruptions.py"), source, str(count), *how]
    done = subprocess.run(command, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
def test_a_thousand_corruptions_of_each_format_are_all_refused(backend):
    assert [*refusals(FIXTURES / f"{backend}_bgv", 1000).values()] == [1000] * 8


@pytest.mark.slow
def test_a_thousand_corruptions_of_what_a_server_keeps_are_refused_or_harmless(backend):
    refused = refusals(backend, 1000)
    assert refused.pop("admitted file") > 400  # only the table's own bytes are read again
    assert [*refused.values()] == [1000] * 8


@pytest.mark.thorough
def test_a_forgery_with_a_right_checksum_crashes_nothing(backend):
    for source in FIXTURES / f"{backend}_bgv", backend:
        assert min(refusals(source, 100, "forged").values()) > 40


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
