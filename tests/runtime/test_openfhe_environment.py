"""What the openfhe backend says when no interpreter serves it. The interpreters are real ones, or scripts that fail."""

import os
import sys

import numpy as np
import pytest

import slotwise as sw
from slotwise.runtime.openfhe.environment import PYTHON_VARIABLE
from tests.support.checks import ints

# As a `python3.10`, it makes an environment whose interpreter is a copy of itself.
MAKES_ENVIRONMENTS = """
case "$3" in
venv) /bin/mkdir -p "$4/bin" && /bin/cp "$0" "$4/bin/python" ;;
pip) {pip} ;;
*) {load} ;;
esac
"""


@pytest.fixture(autouse=True)
def write_python(tmp_path, monkeypatch):
    """Hides every Python but this one. It returns a function that puts a shell script on the PATH."""
    monkeypatch.delenv(PYTHON_VARIABLE, raising=False)
    for name in ("PATH", "PYENV_ROOT", "SLOTWISE_CACHE"):
        monkeypatch.setenv(name, str(tmp_path))

    def write(name, script):
        (path := tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return str(path)

    return write


def read_refusal():
    program = sw.compile(np.negative, ints(3), backend="openfhe")
    with pytest.raises(sw.Error) as refusal:
        program([1, 2, 3])
    return str(refusal.value)


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (f'exec "{sys.executable}" "$@"', "ModuleNotFoundError: No module named 'openfhe'"),
        ("kill -KILL $$", "It was killed by signal 9"),
        ("exit 3", "It stopped with status 3."),
        (r"printf 'caf\351\n'; exit 1", "caf\ufffd"),
    ],
    ids=["missing", "killed", "silent", "undecodable"],
)
def test_a_named_interpreter_is_quoted(script, said, write_python, monkeypatch):
    monkeypatch.setenv(PYTHON_VARIABLE, python := write_python("python", script))
    refusal = read_refusal()
    assert f"{python}, which {PYTHON_VARIABLE} names, cannot load OpenFHE" in refusal and f"\n    {said}" in refusal


def test_another_version_of_openfhe_is_named(write_python, monkeypatch, tmp_path):
    (tmp_path / "openfhe.py").write_text("__version__ = '1.2.0'")
    monkeypatch.setenv(
        PYTHON_VARIABLE, write_python("python", f'shift; PYTHONPATH="{tmp_path}" "{sys.executable}" "$@"')
    )
    assert "It has OpenFHE 1.2.0" in read_refusal()


def test_the_lack_of_a_python_to_install_for_is_said():
    refusal = read_refusal()
    assert f"{sys.executable} cannot load OpenFHE" in refusal and "No module named 'openfhe'" in refusal
    assert "There is no Python 3.10 or 3.12" in refusal


def test_each_interpreter_is_named_with_the_step_that_failed_and_its_last_lines(write_python):
    first = write_python("python3.10", "for n in 1 2 3 4 5 6 7; do echo line $n; echo; done; exit 1")
    second = write_python("python3.12", MAKES_ENVIRONMENTS.format(pip="true", load="echo no libgomp >&2; exit 1"))
    refusal, last_lines = read_refusal(), "".join(f"    line {number}\n" for number in range(3, 8))
    assert f"{first} cannot make a virtual environment:\n{last_lines}{second} cannot load OpenFHE" in refusal
    assert "\n    no libgomp\n" in refusal


@pytest.mark.parametrize(
    "url", ["me:hunter2@localhost/simple", "hunter2@localhost", "me:a@b/ hunter2@localhost", "localhost/a?key=hunter2"]
)
def test_the_credentials_of_an_index_are_hidden(url, write_python):
    pip = f"echo 'ERROR: cannot fetch https://{url}' >&2; exit 1"
    write_python("python3.10", MAKES_ENVIRONMENTS.format(pip=pip, load="exit 1"))
    refusal = read_refusal()
    assert "cannot fetch https://" in refusal and "localhost" in refusal and "hunter2" not in refusal


@pytest.mark.slow
def test_pip_itself_is_quoted(write_python, monkeypatch, tmp_path):
    for name, value in {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path), "PIP_CONFIG_FILE": os.devnull}.items():
        monkeypatch.setenv(name, value)
    python = write_python("python3.10", f'exec "{sys.executable}" "$@"')
    refusal = read_refusal()
    assert f"{python} cannot install OpenFHE" in refusal and "No matching distribution found for openfhe" in refusal


def test_a_cache_that_cannot_be_written_is_named(write_python, monkeypatch):
    python = write_python("python3.10", "exit 1")
    monkeypatch.setenv("SLOTWISE_CACHE", f"{python}/cache")  # nobody can make a folder under a file
    refusal = read_refusal()
    assert f"{python} cannot install into {python}/cache" in refusal and "Not a directory" in refusal


def test_a_worker_that_dies_is_quoted(write_python, monkeypatch):
    """The script passes the check, which has three arguments. The worker then starts on a Python without the wheel."""
    monkeypatch.setenv(PYTHON_VARIABLE, write_python("python", f'[ $# = 3 ] || exec "{sys.executable}" "$@"'))
    assert "the OpenFHE worker stopped with status 1: ModuleNotFoundError: No module named 'openfhe'" in read_refusal()


def test_an_exception_of_cpp_is_quoted_by_its_message(write_python, monkeypatch):
    said = "echo terminate called after throwing >&2; echo '  what():  no such key' >&2; exit 134"
    monkeypatch.setenv(PYTHON_VARIABLE, write_python("python", f"[ $# = 3 ] || {{ {said}; }}"))
    assert "stopped with status 134: what():  no such key" in read_refusal()


def test_a_named_interpreter_that_does_not_exist_is_refused(monkeypatch):
    monkeypatch.setenv("SLOTWISE_OPENFHE_PYTHON", "no-such-python")
    with pytest.raises(sw.Error, match="no-such-python, which SLOTWISE_OPENFHE_PYTHON names"):
        sw.compile(np.negative, ints(3), backend="openfhe")([1, 2, 3])
