"""Finds a Python that loads the `openfhe` wheel. Each build of it loads on one version only, whatever its tags say."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from slotwise.base.progress import show_progress
from slotwise.errors import BackendError
from slotwise.fhe.costs import cache_folder

VARIABLE = "SLOTWISE_OPENFHE_PYTHON"
_VERSION = "1.6.1"
_PYTHONS = ("3.10", "3.12")  # that there are builds for


def find_interpreter() -> str:
    """Returns its path. Failing all else, it installs the wheel for another Python here, in the cache folder."""
    return _find_or_install(os.environ.get(VARIABLE), cache_folder() / f"openfhe-{_VERSION}")


@cache
def _find_or_install(named: str | None, environment: Path) -> str:
    way_out = f"Install `openfhe=={_VERSION}.*` for Python 3.10 on Linux, and set {VARIABLE} to that interpreter."
    for python in [named] if named else [str(environment / "bin/python"), sys.executable]:
        if _loads_openfhe(python):
            return python
    if named:
        raise BackendError(f"{named}, which {VARIABLE} names, cannot load OpenFHE {_VERSION}", way_out)
    for base in _list_pythons():
        with suppress(OSError), show_progress("Installing OpenFHE"):  # another process may have won the race
            _install(base, environment)
        if _loads_openfhe(python := str(environment / "bin/python")):
            return python
    raise BackendError("the openfhe backend found no Python that loads OpenFHE, and could install it for none", way_out)


def _list_pythons() -> Iterator[str]:
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv", "versions")
    for version in _PYTHONS:
        found = [shutil.which(f"python{version}"), *sorted(pyenv.glob(f"{version}.*/bin/python"))]
        yield from (str(python) for python in found if python and _succeeds(python, "-c", ""))


def _install(base: str, environment: Path) -> None:
    environment.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=environment.parent) as folder:
        python = (draft := Path(folder, "environment")) / "bin/python"
        pip = ("-m", "pip", "install", "--only-binary", ":all:", f"openfhe=={_VERSION}.*")
        if _succeeds(base, "-m", "venv", draft) and _succeeds(python, *pip) and _loads_openfhe(python):
            if environment.exists() and not _loads_openfhe(environment / "bin/python"):
                shutil.rmtree(environment)
            draft.rename(environment)


def _loads_openfhe(python: str | Path) -> bool:
    return _succeeds(python, "-c", f"import numpy, openfhe; assert openfhe.__version__.startswith('{_VERSION}')")


def _succeeds(python: str | Path, *arguments: str | Path) -> bool:
    try:
        # Isolated, so that no file in the working folder is taken for a module.
        return not subprocess.run([python, "-I", *arguments], stdin=subprocess.DEVNULL, capture_output=True).returncode
    except OSError:
        return False
