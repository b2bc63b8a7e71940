"""A worker in a child process, which takes requests on its standard input."""

from __future__ import annotations

import io
import os
import signal
import subprocess
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from slotwise.base.forks import make_fork_barrier, register_at_fork
from slotwise.base.frames import Part, read_parts, write_parts
from slotwise.errors import BackendError, WorkerLostError
from slotwise.runtime.workers.protocol import Reply, decode_reply, encode_request

_LONGEST_QUOTE = 500
_CPU_LIMIT = Path("/sys/fs/cgroup/cpu.max")
_BUFFER = 1 << 20  # in bytes. A request up to this size is one write, and so wakes the worker once.
_IN_WORKER = "SLOTWISE_IN_WORKER"
# A fork waits for this. Its child would else hold the pipes of a worker that is starting, and that would never return.
_STARTING = make_fork_barrier()


class Process:
    """A `Worker` that ends with this object, or with the process that made it."""

    def __init__(self, name: str, command: Sequence[str | Path], environment: Mapping[str, str] | None = None) -> None:
        self._name, self._log = name, _open_log()
        # A worker leads a session, so that Ctrl-C at a prompt does not cost the keys. Its own workers stay in that, so
        # that one signal ends them all, even those that are stopped.
        leads = _IN_WORKER not in os.environ
        try:
            with _STARTING:
                self.child = subprocess.Popen(
                    command,
                    bufsize=_BUFFER,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._log,
                    start_new_session=leads,
                    env=os.environ | {_IN_WORKER: "1", **(environment or {})},
                )
                self._stop = weakref.finalize(self, _stop, self.child, self._log, leads and hasattr(os, "killpg"))
                _PROCESSES.add(self)
        except OSError as error:
            self._log.close()
            way_out = f"Check {command[0]}, and that this process may open more files and start more processes."
            raise BackendError(f"cannot start the {name}: {error}", way_out) from None

    def ask(self, request: str, parts: Sequence[Part] = (), **fields: Any) -> Reply:
        child, message = self.child, encode_request(request, parts, fields)
        assert child.stdin and child.stdout
        try:
            write_parts(child.stdin, message)
            reply = read_parts(child.stdout)
        except (EOFError, OSError, ValueError):
            raise self._diagnose_loss() from None
        except BaseException:
            # A reply that is half read would be taken for the next one's.
            self.close()
            raise
        return decode_reply(reply)

    def close(self) -> None:
        self._stop()

    def is_alive(self) -> bool:
        return self.child.poll() is None

    def _disown(self) -> None:
        """Lets go of the worker in a forked child, without a signal, a flush or the lock of a pipe's buffer."""
        self._stop.detach()
        self.child.returncode = 0
        for stream in (self.child.stdin, self.child.stdout, self._log):
            assert isinstance(stream, io.BufferedReader | io.BufferedWriter | io.BufferedRandom)
            stream.raw.close()

    def _diagnose_loss(self) -> WorkerLostError:
        status, said = self.child.wait(), ""
        with suppress(ValueError):  # it may have been closed
            self._log.seek(0)
            said = self._log.read().decode(errors="replace").strip()
        self.close()
        # Python and C++ give the cause last, and Go first. The rest names files, which a server must not send.
        is_last = "Traceback (most recent" in said or "what():" in said
        said = (said.splitlines() or [""])[-1 if is_last else 0].strip()[:_LONGEST_QUOTE]
        how = f"was killed by signal {-status} ({signal.strsignal(-status)})" if status < 0 else None
        return WorkerLostError(
            f"the {self._name} {how or f'stopped with status {status}'}{f': {said}' if said else ''}",
            "If the machine ran out of memory, free some. The next call starts a new one.",
        )


def count_cores() -> int:
    """Returns the cores that this process may run on, or the fewer that its container has the time of."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # without a limit, the file is missing or says "max"
        quota, period = map(int, _CPU_LIMIT.read_text().split())
        cores = min(cores, -(-quota // period))
    return cores


def _open_log() -> IO[bytes]:
    """Returns a file for a worker's standard error. It only adds to an error's text, so a worker can do without."""
    try:
        return tempfile.TemporaryFile()
    except OSError:
        return open(os.devnull, "w+b")


def _stop(child: subprocess.Popen[bytes], log: IO[bytes], leads_group: bool) -> None:
    if leads_group:
        with suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)
    child.kill()
    child.wait()
    for stream in (child.stdin, child.stdout, log):
        with suppress(OSError):
            assert stream
            stream.close()


def _disown_workers() -> None:
    for process in _PROCESSES:
        process._disown()


_PROCESSES = weakref.WeakSet[Process]()
register_at_fork(after_in_child=_disown_workers)
