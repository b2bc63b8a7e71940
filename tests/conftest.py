import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

import slotwise as sw
from slotwise.backends.openfhe import interpreter
from slotwise.schemes.costs import cache_folder

USERS_CACHE = cache_folder()

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLOTWISE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def go():
    if path := shutil.which("go"):
        return path
    (pytest.fail if os.environ.get("CI") else pytest.skip)("the lattigo backend needs Go 1.24 or later on the PATH")


@pytest.fixture
def openfhe(monkeypatch):
    """Its environment is kept in the user's own cache, so that it is installed once."""
    with monkeypatch.context() as patch:
        patch.setenv("SLOTWISE_CACHE", str(USERS_CACHE))
        try:
            python = interpreter.find_interpreter()
        except sw.Error as error:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    monkeypatch.setenv(interpreter.VARIABLE, python)


def _ready(request):
    if needed := {"lattigo": "go", "openfhe": "openfhe"}.get(request.param):
        request.getfixturevalue(needed)
    return request.param


@pytest.fixture(params=["seal", "lattigo"])
def backend(request):
    """Each backend that has a client and a server."""
    return _ready(request)


@pytest.fixture(params=["seal", "lattigo", "openfhe"])
def library(request):
    """Each real backend."""
    return _ready(request)


@pytest.fixture
def slotwise(tmp_path, monkeypatch):
    """Runs a command in an empty folder. It returns what was printed, or the refusal."""
    monkeypatch.chdir(tmp_path)

    def run(command, fails=False, stdin=None):
        done = subprocess.run(
            [sys.executable, "-m", "slotwise", *command.split()], input=stdin, capture_output=True, text=True
        )
        assert bool(done.returncode) == fails, done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr if fails else done.stdout

    return run
