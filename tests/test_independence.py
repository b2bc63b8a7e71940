"""What runs a program needs neither the compiler, nor Go, nor a folder to write to."""

import os
import subprocess
import sys

import numpy as np
import pytest

import slotwise as sw
from tests.support.checks import ints

HEAVY = {"xdsl", "scipy", "onnx", "tenseal", "slotwise.compiler"}

ROUND_TRIP = """
client = sw.load("bundle").client()
server = sw.load("program").server(client.evaluation_keys())
assert client.decrypt(server.run(client.encrypt([1, 2, 3]))).tolist() == [3, 2, 6]
"""

COMMANDS = """
from slotwise.cli import main
for command in (
    "keygen bundle --key key --evaluation-keys keys",
    "encrypt bundle --key key --inputs x.json -o request",
    "eval program request --evaluation-keys keys -o result",
    "decrypt bundle result --key key",
):
    sys.argv[1:] = command.split()
    try:
        main()
    except SystemExit as ended:
        assert not ended.code, ended.code
"""


@pytest.fixture
def run_apart(tmp_path):
    """Runs code in a new process beside a saved program, and returns the modules that it loaded."""
    program = sw.compile(lambda x: x * np.roll(x, 1), ints(3))
    program.save(tmp_path / "program")
    program.save_bundle(tmp_path / "bundle")
    (tmp_path / "x.json").write_text("[1, 2, 3]")
    program([0, 0, 0])  # a checkout builds its engine now

    def run(code, **environment):
        command = [sys.executable, "-c", f"import sys\nimport slotwise as sw\n{code}\nprint(*sys.modules)"]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return set(done.stdout.split())

    return run


@pytest.mark.parametrize("code", [ROUND_TRIP, COMMANDS], ids=["python", "commands"])
def test_a_client_and_a_server_load_no_compiler(run_apart, code):
    loaded = run_apart(code)
    assert "slotwise.executable" in loaded and not HEAVY & loaded


def test_the_compiler_is_loaded_when_it_is_asked_for(run_apart):
    assert "xdsl" in run_apart("assert {*sw.__all__} <= {*dir(sw)}\nfrom slotwise import compile, take")


def test_no_go_no_home_and_no_cache_do_no_harm(run_apart, tmp_path):
    """Nobody can make a folder under a file, and not even root."""
    nowhere = str(tmp_path / "bundle" / "folder")
    code = f"{ROUND_TRIP}\nassert sw.compile(lambda x: -x, sw.Secret(1, 'int32', (0, 9)))([4]) == -4"
    before = set(tmp_path.iterdir())
    run_apart(code, PATH="", HOME=nowhere, XDG_CACHE_HOME=nowhere, SLOTWISE_CACHE=nowhere)
    assert set(tmp_path.iterdir()) == before
