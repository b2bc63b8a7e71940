"""Progress bars, on a real terminal and off one."""

import os
import subprocess
import sys
from contextlib import suppress

import pytest

pty = pytest.importorskip("pty")

JOB = """
import time
import numpy as np, slotwise as sw
from slotwise.base import progress

def slow(x):
    time.sleep(0.3)
    return (x * x).sum()

with progress.show_progress("Too quick to show"):
    pass
progress._DELAY = 0
print(sw.compile(slow, sw.Secret(5, "int64", (0, 77)), backend="lattigo")([1, 2, 3, 4, 5]))
"""


def test_a_terminal_shows_long_work_and_a_pipe_does_not(tmp_path):
    environment = os.environ | {"TERM": "xterm", "SLOTWISE_CACHE": str(tmp_path), "FORCE_COLOR": "1"}
    ours, theirs = pty.openpty()
    job = subprocess.Popen([sys.executable, "-c", JOB], stdout=subprocess.PIPE, stderr=theirs, env=environment)
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:  # Linux ends a terminal with an error
        while more := terminal.read(4096):
            shown += more
    assert job.communicate()[0] == b"55\n"
    assert all(text in shown for text in (b"Compiling", b"import", b"Making keys")) and b"quick" not in shown
    assert shown.rfind(b"\x1b[?25h") > shown.rfind(b"\x1b[?25l")  # the cursor is back
    piped = subprocess.run([sys.executable, "-c", JOB], capture_output=True, env=environment)
    assert (piped.stdout, piped.stderr) == (b"55\n", b"")
