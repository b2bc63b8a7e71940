"""Finds a Python that loads the `openfhe` wheel. Each build of it loads on one version only, whatever its tags say."""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from slotwise.base.progress import show_progress
from slotwise.errors import BackendError
from slotwise.fhe.costs import cache_folder

PYTHON_VARIABLE = "SLOTWISE_OPENFHE_PYTHON"
_VERSION = "1.6.1"
_PYTHONS = ("3.10", "3.12")  # the versions that the wheel has builds for
_LOAD = f"""
import numpy, openfhe
if not openfhe.__version__.startswith("{_VERSION}"):
    raise SystemExit("It has OpenFHE " + openfhe.__version__)
"""
_QUOTED_LINES = 5
_LONGEST_LINE = 300


def find_interpreter() -> str:
    """Returns the path of a Python that loads OpenFHE. If there is none, it installs one in the cache folder."""
    return _find_or_install(os.environ.get(PYTHON_VARIABLE), cache_folder() / f"openfhe-{_VERSION}")


@cache
def _find_or_install(named: str | None, environment: Path) -> str:
    way_out = (
        f"Install `openfhe=={_VERSION}.*` for Python 3.10 on Linux, and set {PYTHON_VARIABLE} to that interpreter."
    )
    if named:
        if failure := _try_loading(named):
            raise BackendError(f"{named}, which {PYTHON_VARIABLE} names, {failure}", way_out)
        return named
    installed, failures = str(environment / "bin/python"), []
    for python in [installed, sys.executable] if os.path.exists(environment) else [sys.executable]:
        if not (failure := _try_loading(python)):
            return python
        failures.append(f"{python} {failure}")
    for base in (bases := [*_list_pythons()]):
        with show_progress("Installing OpenFHE"):
            failure = _try_installing(base, environment)
        # Try it even after a failure, since another process may have installed it meanwhile.
        if not (load_failure := _try_loading(installed)):
            return installed
        failures.append(f"{base} {failure or load_failure}")
    if not bases:
        failures.append(f"There is no Python {' or '.join(_PYTHONS)} on the PATH or in pyenv.")
    cause = "the openfhe backend found no Python that loads OpenFHE, and could install it for none"
    raise BackendError("\n".join([cause, *failures]), way_out)


def _list_pythons() -> Iterator[str]:
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv", "versions")
    for version in _PYTHONS:
        found = [shutil.which(f"python{version}"), *sorted(pyenv.glob(f"{version}.*/bin/python"))]
        yield from dict.fromkeys(str(python) for python in found if python)


def _try_installing(base: str, environment: Path) -> str | None:
    """Makes `environment` from the interpreter `base`, with the wheel in it. Returns why it could not, or None."""
    pip = ("-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--only-binary", ":all:")
    try:
        environment.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=environment.parent) as folder:
            python = (draft := Path(folder, "environment")) / "bin/python"
            if failure := (
                _try_running("make a virtual environment", base, "-m", "venv", draft)
                or _try_running(f"install OpenFHE {_VERSION}", python, *pip, f"openfhe=={_VERSION}.*")
                or _try_loading(python)
            ):
                return failure
            if environment.exists() and _try_loading(environment / "bin/python"):
                shutil.rmtree(environment)
            draft.rename(environment)
    except OSError as error:
        return f"cannot install into {environment}:\n{_quote(str(error))}"
    return None


def _try_loading(python: str | Path) -> str | None:
    """Returns why this interpreter cannot load the wheel, or None if it can."""
    return _try_running(f"load OpenFHE {_VERSION}", python, "-c", _LOAD)


def _try_running(purpose: str, python: str | Path, *arguments: str | Path) -> str | None:
    """Runs an interpreter. Returns None if it succeeds, or else "cannot PURPOSE" and the last lines that it printed."""
    command = [python, "-I", *arguments]  # isolated, so that no file in the working folder is taken for a module
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except OSError as error:
        return f"cannot {purpose}:\n{_quote(str(error))}"
    if not (status := done.returncode):
        return None
    output = done.stdout.decode(errors="replace").strip()
    if status < 0:
        output += f"\nIt was killed by signal {-status} ({signal.strsignal(-status)})."
    return f"cannot {purpose}:\n{_quote(output or f'It stopped with status {status}.')}"


def _quote(output: str) -> str:
    """Returns the last lines, indented. A URL loses its login and its query, since pip's index may have a password."""
    output = re.sub(r"(?<=://).*@", "***@", output)
    output = re.sub(r"(://[^\s?]*\?)\S+", r"\1***", output)
    lines = [line.strip()[:_LONGEST_LINE] for line in output.splitlines() if line.strip()]
    return "\n".join(f"    {line}" for line in lines[-_QUOTED_LINES:])
