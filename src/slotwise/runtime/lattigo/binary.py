"""Finds the engine, the Go executable that runs programs on Lattigo, its client in WebAssembly, and its sources.

An installed package has all in `prebuilt/`, beside this file, and never builds or writes anything. A checkout has the
sources in `engine/`, and builds them into `build/engine/` whenever they have changed.
"""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path

from slotwise.base.progress import show_progress
from slotwise.errors import BackendError
from slotwise.runtime.lattigo import toolchain

_HERE = Path(__file__).resolve().parent
_PREBUILT = _HERE / "prebuilt"
_REINSTALL = "Install slotwise again, with pip's --force-reinstall."


def find_engine() -> Path:
    """Returns the engine's executable, after checking it against its stamp."""
    engine = _find_built(toolchain.locate_executable(Path(), toolchain.detect_target()).name)
    if not os.access(engine, os.X_OK):
        raise BackendError(
            f"the engine is damaged: {engine} is not executable",
            "Run `chmod +x` on it, and see that its file system is not mounted noexec.",
        )
    return engine


def find_wasm() -> Path:
    """Returns the WebAssembly module, after checking it against its stamp."""
    return _find_built(toolchain.WASM_NAME)


def engine_sources() -> Path:
    """Returns the folder with the engine's go.mod. `toolchain.copy_sources` copies it without a checkout's tests."""
    sources = checkout / "engine" if (checkout := _find_checkout()) else _PREBUILT / "source"
    if not (sources / "go.mod").exists():
        raise BackendError(f"the engine's sources are missing: there is no go.mod in {sources}", _REINSTALL)
    return sources


def _find_built(name: str) -> Path:
    if checkout := _find_checkout():
        folder = _update_checkout_build(checkout)
        way_out = f"Delete {folder}, so that it is built again."
    else:
        folder, way_out = _PREBUILT, _REINSTALL
    if not os.path.exists(built := folder / name):
        raise BackendError(f"the engine is missing: there is no {built}", way_out)
    if damage := _describe_damage(built):
        raise BackendError(f"the engine is damaged: {damage}", way_out)
    return built


def _find_checkout() -> Path | None:
    """Returns the root of the checkout that this file is in, or None in an installed package."""
    top = _HERE.parents[2]
    return top.parent if top.name == "src" and (top.parent / "engine/go.mod").exists() else None


def _update_checkout_build(checkout: Path) -> Path:
    """Returns the folder of the engine that the checkout's sources give, which it builds if need be."""
    try:
        if (folder := toolchain.locate_checkout_build(checkout)).exists():
            return folder
        if not shutil.which("go"):
            state = "out of date with its Go sources" if any(folder.parent.glob("[!.]*")) else "missing"
            raise BackendError(
                f"the engine is {state}, and there is no `go` on the PATH to build it",
                f"Install Go from https://go.dev/dl/, or run `pip install --editable .` in {checkout}, "
                "which fetches a Go for the build.",
            )
        with show_progress("Building the engine with Go"):
            return toolchain.build_in_checkout(checkout)
    except toolchain.BuildError as error:
        raise BackendError(*error.args) from None
    except OSError as error:
        raise BackendError(
            f"the engine cannot be built: {error}", f"Make {checkout} writable, or install it with `pip install .`."
        ) from None


def _describe_damage(engine: Path) -> str | None:
    """Says how the engine fails the check against its stamp, or returns None if it passes."""
    stamp = toolchain.locate_stamp(engine)
    try:
        expected, actual = stamp.read_text("ascii", errors="replace"), toolchain.compute_checksum(engine)
    except OSError as error:
        return f"{error.filename or engine} cannot be read ({error.strerror})"
    if not re.fullmatch("[0-9a-f]{8}", expected):
        return f"{stamp} holds no checksum"
    return None if actual == expected else f"{engine} does not match the checksum that it was built with"
