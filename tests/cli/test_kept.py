"""Stored tables and States, with a client and a server that exchange files."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.kept import QUERY, TABLE

EVAL = "eval program --evaluation-keys keys"


@pytest.fixture
def slotwise(slotwise):
    Path("f.py").write_text(
        "def search(table, query):\n    return table @ query\n\ndef add(total, x):\n    return total + x\n"
    )
    for name, array in {"table": TABLE, "query": QUERY, "zero": [0, 0], "x": [1, 2]}.items():
        np.save(name, array)
    return slotwise


def prepare(slotwise, options):
    slotwise(f"compile {options} -o program --bundle bundle")
    slotwise("keygen bundle --key key --evaluation-keys keys")


def decrypt(slotwise, path):
    slotwise(f"decrypt bundle {path} --key key -o out.npz")
    return np.load("out.npz")["out0"].tolist()


def prepare_total(slotwise, requests):
    prepare(
        slotwise, "f.py:add --inputs zero.npy --inputs x.npy --state total --bounds total=0:0 --bounds x=0:9 --calls 3"
    )
    slotwise("encrypt bundle --key key --only total --inputs zero.npy -o first")
    for number in range(requests):
        slotwise(f"encrypt bundle --key key --inputs x.npy -o request{number}")


def test_a_table_is_encrypted_once_and_stays_in_its_file(slotwise, backend):
    bounds = "--bounds table=-9:9 --bounds query=-9:9"
    prepare(slotwise, f"f.py:search --inputs table.npy --inputs query.npy --stored table {bounds} --backend {backend}")
    np.save("table", np.asfortranarray(TABLE, ">i2"))
    np.savez("query", query=QUERY)
    for options in "--only table --inputs table.npy -o table", "--inputs table.npy --inputs query.npy -o both":
        slotwise(f"encrypt bundle --key key {options}")
    for query in "query.npy", "query.npz":
        slotwise(f"encrypt bundle --key key --inputs {query} -o request")
    for requests in "request table", "both":
        slotwise(f"{EVAL} {requests} -o result")
        assert decrypt(slotwise, "result") == (TABLE @ QUERY).tolist()
    Path("cut").write_bytes(Path("table").read_bytes()[:-1])
    Path("cut.npy").write_bytes(Path("table.npy").read_bytes()[:-1])
    for message, command in {
        "arg0 (table) has not been stored": f"{EVAL} request -o result",
        "no request holds arg1": f"{EVAL} table -o result",
        "cut: this is cut short": f"{EVAL} request cut -o result",
        "has no State": f"{EVAL} request table --state state",
        "Name a file for it with --output": f"{EVAL} request table",
        "cut.npy: cannot read the arrays here": "encrypt bundle --key key --only table --inputs cut.npy -o table",
        "this step takes arg0, arg1": "encrypt bundle --key key -o request",
        "name each with --only": "encrypt bundle --key key -o request",
        "or --only arg0": "encrypt bundle --key key --inputs table.npy -o request",
    }.items():
        assert message in slotwise(command, fails=True)


def test_a_state_file_counts_each_request_once(slotwise):
    prepare_total(slotwise, 4)
    slotwise("encrypt bundle --key key --inputs zero.npy --inputs x.npy -o both")
    for request in "request0", "both":
        assert "has not been stored" in slotwise(f"{EVAL} {request} --state state", fails=True)
    assert "there is no call" in slotwise(f"{EVAL} first --state state -o result", fails=True)
    assert not Path("state").exists()
    slotwise(f"{EVAL} first --state state")
    assert decrypt(slotwise, "state") == [0, 0]
    for number in 0, 1, 0, 2, 1:
        slotwise(f"{EVAL} request{number} --state state -o result")
        assert decrypt(slotwise, "result") == [number + 1, 2 * number + 2]
    for message, command in {
        "3 of the 3 calls": f"{EVAL} request3 --state state",
        "state: this file holds arg0 (total), and a request does too": f"{EVAL} first request3 --state state",
        "result: this is a result, not a ledger": f"{EVAL} request3 --state result",
        "named twice": f"{EVAL} request3 --state state -o state",
    }.items():
        assert message in slotwise(command, fails=True)
    assert decrypt(slotwise, "state") == [3, 6]
    slotwise(f"{EVAL} first request3 --state another")
    slotwise(f"{EVAL} first request3 -o result")
    assert decrypt(slotwise, "another") == decrypt(slotwise, "result") == [1, 2]


@pytest.mark.slow
def test_commands_on_one_state_take_turns(slotwise):
    prepare_total(slotwise, 3)
    slotwise(f"{EVAL} first --state state")
    command = [sys.executable, "-m", "slotwise", *EVAL.split(), "--state", "state"]
    running = [subprocess.Popen([*command, f"request{number}"]) for number in (0, 1, 2, 0)]
    assert [each.wait() for each in running] == [0] * 4
    assert decrypt(slotwise, "state") == [3, 6]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--state total", "needs the bounds of its first value"),
        ("--stored x --public x", "--public and --stored both name arg1"),
        ("--calls 5", "--calls is for a program with a state"),
        ("--stored y", "--stored names 'y', which is not an argument"),
    ],
)
def test_options_that_do_not_fit_are_refused(slotwise, options, message):
    assert message in slotwise(f"explain f.py:add --inputs zero.npy --inputs x.npy {options}", fails=True)


def test_a_program_like_the_old_one_takes_its_options_its_keys_and_its_table(slotwise):
    Path("g.py").write_text("old = lambda table, x: 3 * table + x\nnew = lambda table, x: 2 * table + x\n")
    bounds = "--bounds table=0:9 --bounds x=0:9"
    prepare(slotwise, f"g.py:old --inputs x.npy --inputs x.npy --stored table {bounds} --backend seal")
    Path("program").rename("old")
    slotwise("encrypt bundle --key key --only table --inputs x.npy -o table")
    slotwise("encrypt bundle --key key --inputs x.npy -o request")
    for option in "--backend lattigo", "--public x":
        assert "differs from the old program" in slotwise(f"explain g.py:new --like old {option}", fails=True)
    assert "named twice" in slotwise("compile g.py:new --like old -o old", fails=True)
    slotwise("compile g.py:new --like old -o program")
    slotwise(f"{EVAL} table request -o result")
    assert decrypt(slotwise, "result") == [3, 6]


def test_a_retrained_model_keeps_its_batch_and_its_clients(slotwise):
    Path("m.py").write_text(
        "import numpy as np\nfrom sklearn.linear_model import LinearRegression\n"
        "X = np.load('table.npy') / 9\nold, new = (LinearRegression().fit(X, X[:, 0] * k) for k in (1, 0.9))\n"
    )
    np.save("rows", TABLE[:3] / 9)
    prepare(slotwise, "m.py:old --samples m.py:X --batch 4 --tolerance 0.01")
    slotwise("encrypt bundle --key key --inputs rows.npy -o request")
    Path("program").rename("old")
    slotwise("compile m.py:new --samples m.py:X --like old -o program")
    slotwise(f"{EVAL} request -o result")
    assert np.allclose(decrypt(slotwise, "result"), TABLE[:3, 0] / 10, atol=0.01)
