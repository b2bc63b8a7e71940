"""Runs a measurement in a process of its own, and reads the CPU time and the memory of processes on Linux."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import psutil

THREAD_VARIABLES = ("GOMAXPROCS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS")


def run_apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls the function in a new process, which starts with nothing cached and gives its memory back.

    That process also reads `THREAD_VARIABLES` anew, which libraries do only as they are loaded.
    """
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def read_cpu_ms(engines: Sequence[psutil.Process]) -> float:
    """Returns the CPU time of this process and its engines. psutil's own figures tick only every 10 ms."""
    clocks = [(~engine.pid << 3) | 2 for engine in engines]  # what clock_getcpuclockid gives on Linux
    return 1e3 * sum(map(time.clock_gettime, [time.CLOCK_PROCESS_CPUTIME_ID, *clocks]))


def read_peak_gb(process: int) -> float:
    """Returns the most resident memory that the process with this id has had."""
    return int(re.findall(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process}/status").read_text())[0]) * 1024 / 1e9
