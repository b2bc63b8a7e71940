"""Installs another compiler into a virtual environment of its own, for the comparisons with it."""

from __future__ import annotations

import shutil
import subprocess
import sys
from pathlib import Path


def install_peer(name: str, requirements: str, environment: Path) -> None:
    """Makes the peer's virtual environment, unless an earlier run finished doing so."""
    stamp = environment / f"{name.split()[0].lower()}.installed"
    if stamp.exists() and stamp.read_text() == requirements:
        return
    python = shutil.which("python3.11") or sys.exit(f"{name}'s environment needs `python3.11` on the PATH.")
    print(f"Installing {name} into {environment}", file=sys.stderr)
    pip = [environment / "bin/python", "-I", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    for command in ([python, "-m", "venv", environment], [*pip, *requirements.split()]):
        if subprocess.run(command, stdout=sys.stderr).returncode:
            sys.exit(f"{name} could not be installed into {environment}.")
    stamp.write_text(requirements)
