"""Builds the engine with Go. It takes a folder of Go sources, and leaves an executable and a WebAssembly module.

Beside each stands a stamp, which is its checksum. The build hook and dev.py load this file by its path, before slotwise
is installed, so it imports only the standard library.
"""

from __future__ import annotations

import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

# Each target, as GOOS-GOARCH, with its wheel's platform tag. A static executable runs beside any C library.
PLATFORM_TAGS = {
    "linux-amd64": "manylinux_2_17_x86_64.musllinux_1_1_x86_64",
    "linux-arm64": "manylinux_2_17_aarch64.musllinux_1_1_aarch64",
    "darwin-amd64": "macosx_12_0_x86_64",
    "darwin-arm64": "macosx_12_0_arm64",
    "windows-amd64": "win_amd64",
    "windows-arm64": "win_arm64",
}
WASM_TARGET, WASM_NAME = "wasip1-wasm", "engine.wasm"  # the engine's client, for JavaScript

_FLAGS = ("-trimpath", "-buildvcs=false", "-ldflags=-s -w")
# These override the user's own settings, which could tie the engine to one machine's libraries or processor.
_SETTINGS = {"CGO_ENABLED": "0", "GOAMD64": "v1", "GOARM64": "v8.0", "GOFLAGS": "-mod=readonly", "GOWORK": "off"}
_SOURCE_SUFFIXES = (".go", ".s", ".h", ".mod", ".sum", ".pgo")
_NOT_BUILT = ("testdata", "generate")  # folders
_LICENSE = re.compile(r"(licen[cs]e|copying|notice|patents)(-\w+)?(\.md|\.txt)?", re.IGNORECASE)
_KEPT_BUILDS = 4  # in a checkout: a running process may still need an earlier one


class BuildError(Exception):
    """The engine cannot be built. The arguments are the cause and a way out."""


def detect_target() -> str:
    """Returns the target that this Python runs on. Under emulation, that is not the processor's own."""
    if os.name == "nt":
        return sysconfig.get_platform().replace("win-", "windows-")
    machine = platform.machine()
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)
    return f"{sys.platform}-{architecture}"


def locate_executable(folder: Path, target: str) -> Path:
    return folder / ("slotwise-engine.exe" if target.startswith("windows") else "slotwise-engine")


def locate_stamp(executable: Path) -> Path:
    return executable.with_suffix(".crc32")


def compute_checksum(executable: Path) -> str:
    """Returns the file's CRC-32. That is enough to show damage, and SHA-256 can take six times as long."""
    checksum = 0
    with executable.open("rb") as file:
        while chunk := file.read(1 << 18):
            checksum = zlib.crc32(chunk, checksum)
    return f"{checksum:08x}"


def list_sources(sources: Path) -> list[str]:
    """Lists the files that a build reads, relative to `sources`. Tests, generators and hidden files are not."""
    paths = (path.relative_to(sources) for path in sources.rglob("*") if path.suffix in _SOURCE_SUFFIXES)
    return sorted(
        path.as_posix()
        for path in paths
        if not any(part.startswith(".") or part.endswith("_test.go") or part in _NOT_BUILT for part in path.parts)
    )


def copy_sources(sources: Path, destination: Path) -> None:
    """Copies the files that a build reads."""
    for name in list_sources(sources):
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(sources / name, destination / name)


def hash_sources(sources: Path) -> str:
    """Returns a digest of the sources, and of this file, which says how they are built."""
    digest = hashlib.sha256(Path(__file__).read_bytes())
    for name in list_sources(sources):
        digest.update(name.encode() + hashlib.sha256((sources / name).read_bytes()).digest())
    return digest.hexdigest()[:16]


def build_engine(sources: Path, folder: Path, target: str) -> None:
    """Writes the executable, the WebAssembly module and their stamps into `folder`."""
    if target not in PLATFORM_TAGS:
        raise BuildError(f"the engine cannot be built for {target}", f"Its targets are {', '.join(PLATFORM_TAGS)}.")
    builds = [(target, locate_executable(folder, target), "default"), (WASM_TARGET, folder / WASM_NAME, "c-shared")]
    for system, output, mode in builds:
        _run_go(sources, system, "build", *_FLAGS, f"-buildmode={mode}", "-o", str(output), ".")
        locate_stamp(output).write_text(compute_checksum(output))


def copy_licenses(sources: Path, folder: Path, target: str) -> None:
    """Copies the licences and notices of Go, and of each module that the engine links, into a subfolder for each."""
    template = "{{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}} {{.Dir}}{{end}}{{end}}"
    linked = _run_go(sources, target, "list", "-deps", "-f", template, ".").splitlines()
    homes = {module: Path(home) for module, _, home in (line.partition(" ") for line in linked if line)}
    goroot = Path(_run_go(sources, target, "env", "GOROOT").strip())
    # Some packages of Go drop the licence at its root. The Go team's vendored modules carry the same text.
    homes["go"] = goroot if (goroot / "LICENSE").exists() else goroot / "src/vendor/golang.org/x/crypto"
    for module, home in homes.items():
        files = [file for file in home.glob("*") if _LICENSE.fullmatch(file.name) and file.is_file()]
        if not files:
            raise BuildError(f"the engine links {module}, and {home} has no licence", "A wheel must carry one for it.")
        (folder / module).mkdir(parents=True)
        for file in files:
            shutil.copyfile(file, folder / module / file.name)


def locate_checkout_build(checkout: Path, sources: Path | None = None) -> Path:
    """Returns the folder for an engine built from `sources`, by default the checkout's own. It may not exist yet."""
    return checkout / "build/engine" / f"{detect_target()}-{hash_sources(sources or checkout / 'engine')}"


def build_in_checkout(checkout: Path) -> Path:
    """Builds the checkout's engine unless it is up to date, and returns its folder.

    A folder is named after its sources and appears by one rename, so processes that race each see a whole build.
    """
    if (folder := locate_checkout_build(checkout)).exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        snapshot, built = Path(scratch, "source"), Path(scratch, "built")
        copy_sources(checkout / "engine", snapshot)  # so that an edit during the build cannot make the name wrong
        folder = locate_checkout_build(checkout, snapshot)
        build_engine(snapshot, built, detect_target())
        try:
            built.rename(folder)
        except OSError:
            if not folder.exists():
                raise
    with suppress(OSError):  # another process may be pruning too
        for old in sorted(folder.parent.glob("[!.]*"), key=os.path.getmtime)[:-_KEPT_BUILDS]:
            shutil.rmtree(old)
    return folder


def _run_go(sources: Path, target: str, *arguments: str) -> str:
    if not (go := shutil.which("go")):
        raise BuildError(
            "the engine cannot be built: there is no `go` on the PATH",
            "Install Go from https://go.dev/dl/, or install slotwise with build isolation, which fetches one.",
        )
    system, architecture = target.split("-")
    environment = os.environ | _SETTINGS | {"GOOS": system, "GOARCH": architecture}
    done = subprocess.run([go, *arguments], cwd=sources, env=environment, capture_output=True, encoding="utf-8")
    if done.returncode:
        raise BuildError(
            f"{go} could not build the engine:\n{done.stderr.strip()[-3000:]}",
            "The build needs a Go as new as engine/go.mod asks for, and the network once, to fetch Lattigo.",
        )
    return done.stdout
