"""What the comparisons with other compilers share: a peer's own environment, and time on one thread."""

from __future__ import annotations

import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil

THREAD_VARIABLES = ("GOMAXPROCS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS")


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


def read_cpu_ms(engines: list[psutil.Process]) -> float:
    """Returns the CPU time of this process and its engines. psutil's own figures tick only every 10 ms."""
    clocks = [(~engine.pid << 3) | 2 for engine in engines]  # what clock_getcpuclockid gives on Linux
    return 1e3 * sum(map(time.clock_gettime, [time.CLOCK_PROCESS_CPUTIME_ID, *clocks]))
