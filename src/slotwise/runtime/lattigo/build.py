"""Builds an emitted module with Go, once for each distinct source."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from slotwise.base.progress import working
from slotwise.errors import BackendError
from slotwise.fhe.costs import cache_folder
from slotwise.runtime.lattigo.emit import write_sources

_KEPT_WORKERS = 100


def find_go() -> str:
    if go := shutil.which("go"):
        return go
    raise BackendError(
        "the lattigo backend needs Go, and there is no `go` on the PATH",
        'Install Go 1.24 or later from https://go.dev/dl/, or use backend="seal", which needs nothing more.',
    )


def worker_for(sources: dict[str, str]) -> Path:
    """The executable. The cache holds nothing else: no source, no weights and no keys."""
    cache = cache_folder() / "lattigo"
    digest = hashlib.sha256(json.dumps(sources, sort_keys=True).encode()).hexdigest()[:32]
    worker = cache / f"worker-{digest}{'.exe' if os.name == 'nt' else ''}"
    try:
        if worker.exists():
            os.utime(worker)
            return worker
        go = find_go()
        cache.mkdir(parents=True, exist_ok=True)
        # Built beside its place and then renamed, so that processes racing to build it each see a whole one.
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            write_sources(sources, Path(folder))
            _build(go, Path(folder), worker.name)
            Path(folder, worker.name).replace(worker)
    except OSError as error:
        raise BackendError(
            f"cannot build the Lattigo worker: {error}", "Set SLOTWISE_CACHE to a folder you can write."
        ) from None
    with suppress(OSError):  # another process may be pruning too
        for stale in sorted(cache.glob("worker-*"), key=os.path.getmtime)[:-_KEPT_WORKERS]:
            stale.unlink()
    return worker


def _build(go: str, folder: Path, name: str) -> None:
    command = [go, "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", name, "."]
    (scratch := folder.resolve() / "_scratch").mkdir()  # an interrupted Go would leave its own behind
    environment = os.environ | {"GOWORK": "off", "GOTMPDIR": str(scratch)}
    with working("Building with Go"):
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise BackendError(
            f"Go could not build the Lattigo worker:\n{done.stderr.strip()[-1500:]}",
            "It needs Go 1.24 or later (https://go.dev/dl/), and network access the first time, to fetch Lattigo.",
        )
