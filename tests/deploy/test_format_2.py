"""The files in tests/format_2 stand for those that users have stored. Each must open, whole, in every later release."""

import json
import shutil
from pathlib import Path

import httpx
import numpy as np
import pytest
from sklearn import linear_model

import slotwise as sw
from slotwise.deploy.format.envelope import Kind, read_kind
from slotwise.fhe.costs import load_costs
from tests.format_2.make import BIAS, LABELS, PEOPLE, STEP, TABLE, X, checked, counted, fit, linear
from tests.support.checks import assert_same
from tests.support.served import serving

FIXTURES = Path(__file__).parents[1] / "format_2"


def read_files(name):
    return {path.name: path.read_bytes() for path in (FIXTURES / name).iterdir() if path.is_file()}


def test_there_is_a_file_of_each_kind():
    assert {*map(read_kind, FIXTURES.rglob("*"))} == {*Kind, None}


@pytest.mark.parametrize("path", [*FIXTURES.glob("*/program")], ids=lambda path: path.parent.name)
def test_a_program_explains_itself_and_is_saved_as_it_was(path, tmp_path):
    (program := sw.load(path)).save(tmp_path / "program")
    assert (tmp_path / "program").read_bytes() == path.read_bytes() and "Parameters" in str(program)


@pytest.mark.parametrize(("name", "function"), [("lattigo_bgv", counted), ("seal_ckks", linear)])
def test_old_keys_and_messages_mix_with_new_ones(name, function):
    stored, program = read_files(name), sw.load(FIXTURES / name / "program")
    client = sw.load(FIXTURES / name / "bundle").client(FIXTURES / name / "secret_key")
    results = [
        stored["result"],
        program.server(stored["evaluation_keys"]).run(client.encrypt(X), BIAS),
        program.server(client.evaluation_keys()).run(stored["request"], BIAS),
    ]
    for got in (program(X, BIAS), *map(client.decrypt, results)):
        assert_same(got, function(X, BIAS), 0.05)


def test_a_program_keeps_its_checks():
    program = sw.load(FIXTURES / "checked/program")
    assert_same(program(X / 2, BIAS / 2), checked(X / 2, BIAS / 2), 0.05)
    with pytest.raises(sw.Error, match="not clear which one wins"):
        program(0 * X, [0.5, 0.501])


def test_a_model_and_its_later_versions_take_the_old_clients_requests():
    stored, first = read_files("model"), sw.load(FIXTURES / "model/program")
    client = sw.load(FIXTURES / "model/bundle").client(FIXTURES / "model/secret_key")
    assert_same(client.decrypt(stored["result"]), np.load(FIXTURES / "model/expected.npy"), 0.02)
    newest = fit(linear_model.LogisticRegression(C=0.7))
    for program, expected in [
        (first, np.load(FIXTURES / "model/expected.npy")),
        (sw.load(FIXTURES / "retrained/program"), np.load(FIXTURES / "retrained/expected.npy")),
        (sw.compile(newest.predict_proba, samples=PEOPLE, like=first), newest.predict_proba(PEOPLE[:2])),
    ]:
        for request in stored["request"], client.encrypt(PEOPLE[:2]):
            assert_same(client.decrypt(program.server(stored["evaluation_keys"]).run(request)), expected, 0.02)
    assert sw.load(FIXTURES / "tree/program")(PEOPLE).tolist() == LABELS


def test_a_saved_state_and_a_ledger_go_on_counting(slotwise, tmp_path):
    shutil.copytree(FIXTURES / "kept", tmp_path, dirs_exist_ok=True)
    stored, program = read_files("kept"), sw.load("program")
    client, server = program.client("secret_key"), program.server(stored["evaluation_keys"])
    server.store([stored["state"], stored["table"]])
    Path("new").write_bytes(new := program.encryptor(stored["public_key"]).encrypt(STEP))
    assert_same(client.decrypt(server.run(new)), (2 * STEP, TABLE @ STEP), 0)
    for request, calls in ("request", 1), ("new", 2):
        slotwise(f"eval program table {request} --evaluation-keys evaluation_keys --state ledger -o result")
        assert_same(client.decrypt(Path("result").read_bytes()), (calls * STEP, TABLE @ STEP), 0)


def test_a_data_folder_keeps_its_values_its_calls_and_its_invitations(tmp_path):
    shutil.copytree(FIXTURES / "kept", tmp_path, dirs_exist_ok=True)
    stored = read_files("kept")
    with serving(tmp_path, "--data", "data", program=sw.load(tmp_path / "program")) as (url, _):
        owner = sw.connect(url, secret_key=tmp_path / "secret_key")
        assert_same(owner.client.decrypt(owner.run(stored["request"])), (STEP, TABLE @ STEP), 0)
        sw.connect(url, token=stored["invitation"].decode())(STEP)
        assert_same(owner.state(), 2 * STEP, 0)


@pytest.mark.slow
def test_an_old_clients_call_is_answered(tmp_path):
    stored, program = read_files("lattigo_bgv"), sw.load(FIXTURES / "lattigo_bgv/program")
    with serving(tmp_path, program=program) as (url, _), httpx.Client(base_url=url, trust_env=False) as http:
        handle = http.post("/v1/keys", content=stored["evaluation_keys"]).json()["handle"]
        result = http.post(f"/v1/keys/{handle}/run", content=stored["call"]).content
    assert_same(program.client(FIXTURES / "lattigo_bgv/secret_key").decrypt(result), counted(X, BIAS), 0)


def test_a_table_of_costs_is_read_whole(monkeypatch):
    monkeypatch.setenv("SLOTWISE_CACHE", str(FIXTURES / "costs"))
    assert json.loads(load_costs("lattigo").text()) == json.loads(read_files("costs")["costs-lattigo.json"])
