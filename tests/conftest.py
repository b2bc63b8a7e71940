"""Fixtures for every test: a private cache, outside programs, the backends and the command line."""

import gc
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO

import pytest
from hypothesis import HealthCheck, settings

import slotwise as sw
from slotwise.cli import main
from slotwise.fhe.costs import cache_folder
from slotwise.runtime.openfhe import environment

USERS_CACHE = cache_folder()

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or else each collection of garbage walks all the libraries again


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLOTWISE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


def find_program(purpose, *names):
    """Returns the first of these programs on the PATH. Without any, CI fails the test, and elsewhere it is skipped."""
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this test needs {purpose} on the PATH")


@pytest.fixture
def go():
    return find_program("Go 1.24 or later", "go")


@pytest.fixture(scope="session")
def npm():
    """It also builds the engine for the package, and so needs Go."""
    find_program("Go 1.24 or later", "go")
    return find_program("Node 20 or later, with npm,", "npm")


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium, which can reach only loopback."""
    path = find_program("Chromium", "chromium", "chromium-browser", "google-chrome")
    from tests.support.browser import launching_chromium

    with launching_chromium(path) as launched:
        yield launched


@pytest.fixture
def openfhe(monkeypatch):
    """Its environment is kept in the user's own cache, so that it is installed once."""
    with monkeypatch.context() as patch:
        patch.setenv("SLOTWISE_CACHE", str(USERS_CACHE))
        try:
            python = environment.find_interpreter()
        except sw.Error as error:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    monkeypatch.setenv(environment.PYTHON_VARIABLE, python)


@pytest.fixture(params=["seal", "lattigo"])
def backend(request):
    """Each backend that has a client and a server."""
    return request.param


@pytest.fixture(params=["seal", "lattigo", "openfhe"])
def library(request):
    """Each real backend."""
    if request.param == "openfhe":
        request.getfixturevalue("openfhe")
    return request.param


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def slotwise(in_empty_folder, monkeypatch):
    """Runs a command in an empty folder. It returns what was printed, or the refusal.

    Starting Python takes longer than most commands, so it gets a process only if it is to be `apart`, or has input.
    """
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(command, fails=False, stdin=None, apart=False, errors=False):
        words = shlex.split(command)
        if apart or stdin:
            done = subprocess.run(
                [sys.executable, "-m", "slotwise", *words], input=stdin, capture_output=True, text=True
            )
            status, out, err = done.returncode, done.stdout, done.stderr
        else:
            monkeypatch.setattr(sys, "argv", ["slotwise", *words])
            with (
                redirect_stdout(StringIO()) as shown,
                redirect_stderr(StringIO()) as said,
                pytest.raises(SystemExit) as ended,
            ):
                main()
            status = ended.value.code
            out, err = shown.getvalue(), said.getvalue() + (f"{status}\n" if isinstance(status, str) else "")
        assert bool(status) == fails, err
        assert "Traceback" not in err
        return err if fails or errors else out

    return run
