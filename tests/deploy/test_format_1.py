"""Files of format 1, which every release must open."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import slotwise as sw
from slotwise.deploy.format.envelope import Kind, open_envelope
from slotwise.errors import SecurityWarning
from tests.format_1.make import checked, counted, linear
from tests.support.checks import assert_same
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


def test_format_1_keeps_its_checks():
    program, (x, bias) = sw.load(FIXTURES / "checked/program"), np.load(FIXTURES / "checked/arguments.npz").values()
    assert_same(program(x, bias), checked(x, bias), 0.05)
    with pytest.raises(sw.Error, match="not clear which one wins"):
        program(0 * x, [0.5, 0.53])
