"""Finding, checking and building the engine, in copies of the package that have a tiny Go program in its place."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from slotwise.runtime.lattigo import binary, toolchain

PACKAGE = Path(binary.__file__).parents[2]
MODULES = [
    "errors.py",
    "base/forks.py",
    "base/progress.py",
    "runtime/lattigo/binary.py",
    "runtime/lattigo/toolchain.py",
]
TARGET = toolchain.detect_target()
SCRIPT = """
from slotwise.errors import BackendError
from slotwise.runtime.lattigo import binary
try:
    print(binary.{}())
except BackendError as error:
    print(error)
"""


def copy_package(top):
    """Copies only the modules that finding the engine may import."""
    for name in MODULES:
        (top / "slotwise" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(PACKAGE / name, top / "slotwise" / name)
    (top / "slotwise/__init__.py").touch()


def call(top, function="find_engine", **variables):
    """Calls a function of the copy in `top`, in a process of its own. It returns the path, or the refusal."""
    command = [sys.executable, "-B", "-c", SCRIPT.format(function)]
    return subprocess.check_output(command, cwd=top, env=os.environ | variables, text=True).strip()


def write_program(sources, word):
    sources.mkdir(parents=True, exist_ok=True)
    (sources / "go.mod").write_text("module tiny\n\ngo 1.24\n")
    (sources / "main.go").write_text(f'package main\n\nfunc main() {{ print("{word}") }}\n')


def run_program(executable):
    return subprocess.run([executable], capture_output=True, text=True, check=True).stderr


def list_tree(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.fixture
def site(tmp_path):
    """The folder that a copy is installed in."""
    copy_package(tmp_path / "site")
    return tmp_path.resolve() / "site"


@pytest.fixture
def engine(site):
    """The installed copy's engine. It is never run, so it needs no Go."""
    prebuilt = site / "slotwise/runtime/lattigo/prebuilt"
    write_program(prebuilt / "source", "installed")
    engine = toolchain.locate_executable(prebuilt, TARGET)
    engine.write_bytes(bytes(1 << 20))
    engine.chmod(0o755)
    toolchain.locate_stamp(engine).write_text(toolchain.compute_checksum(engine))
    return engine


@pytest.fixture
def checkout(tmp_path):
    copy_package(tmp_path / "a checkout/src")
    write_program(tmp_path / "a checkout/engine", "first")
    return tmp_path.resolve() / "a checkout"


def test_an_installed_engine_is_found_without_go_and_nothing_is_written(site, engine, tmp_path):
    before, home = list_tree(tmp_path), str(tmp_path)
    variables = {"PATH": "", "HOME": home, "XDG_CACHE_HOME": home, "SLOTWISE_CACHE": home}
    assert call(site, **variables) == str(engine)
    assert call(site, "engine_sources", **variables) == str(engine.parent / "source")
    assert list_tree(tmp_path) == before


@pytest.mark.parametrize(
    ("harm", "state", "detail"),
    [
        (lambda engine, stamp: engine.unlink(), "missing", "there is no"),
        (lambda engine, stamp: shutil.rmtree(engine.parent), "missing", "there is no"),
        (lambda engine, stamp: os.truncate(engine, 1000), "damaged", "does not match"),
        (lambda engine, stamp: engine.write_bytes(b"\1" + engine.read_bytes()[1:]), "damaged", "does not match"),
        (lambda engine, stamp: stamp.unlink(), "damaged", ".crc32 cannot be read"),
        (lambda engine, stamp: stamp.write_bytes(b"\xff" * 8), "damaged", "holds no checksum"),
    ],
    ids=["no engine", "no folder", "cut short", "one bit", "no stamp", "garbled stamp"],
)
def test_a_missing_or_damaged_engine_is_refused_and_not_rebuilt(site, engine, harm, state, detail):
    harm(engine, toolchain.locate_stamp(engine))
    before = list_tree(site)
    cause, way_out = call(site).splitlines()
    assert cause.startswith(f"the engine is {state}") and detail in cause
    assert "--force-reinstall" in way_out
    assert list_tree(site) == before


@pytest.mark.skipif(os.name == "nt", reason="Windows has no executable bit")
def test_an_engine_that_is_not_executable_is_refused(site, engine):
    engine.chmod(0o644)
    assert "is not executable\nRun `chmod +x`" in call(site)


def test_missing_sources_are_refused(site):
    assert call(site, "engine_sources").startswith("the engine's sources are missing")


def test_a_checkout_builds_again_only_when_its_sources_change(go, checkout):
    assert call(checkout / "src", "engine_sources") == str(checkout / "engine")
    first = Path(call(checkout / "src"))
    assert first.is_relative_to(checkout / "build") and run_program(first) == "first"
    for name in ("main_test.go", ".#main.go", "cpu.prof"):
        (checkout / "engine" / name).touch()
    assert call(checkout / "src", PATH="") == str(first)
    write_program(checkout / "engine", "second")
    assert call(checkout / "src", PATH="").startswith("the engine is out of date with its Go sources")
    assert run_program(call(checkout / "src")) == "second"
    assert run_program(first) == "first"


def test_a_checkout_with_no_engine_and_no_go_is_refused(checkout):
    cause, way_out = call(checkout / "src", PATH="").splitlines()
    assert cause.startswith("the engine is missing, and there is no `go`") and "--editable" in way_out


def test_a_damaged_engine_in_a_checkout_is_refused(go, checkout):
    engine = Path(call(checkout / "src"))
    os.truncate(engine, 1000)
    assert f"it was built with\nDelete {engine.parent}," in call(checkout / "src")


def test_processes_that_race_to_build_get_one_engine(go, checkout):
    with ThreadPoolExecutor(4) as pool:
        (engine,) = set(pool.map(call, [checkout / "src"] * 4))
    assert run_program(engine) == "first"
    assert list((checkout / "build/engine").iterdir()) == [Path(engine).parent]


def test_a_checkout_keeps_only_its_latest_builds(go, checkout):
    for age in range(6):
        (old := checkout / f"build/engine/old-{age}").mkdir(parents=True)
        os.utime(old, (1e9 - age, 1e9 - age))
    built = toolchain.build_in_checkout(checkout)
    assert set(os.listdir(built.parent)) == {built.name, "old-0", "old-1", "old-2"}


def test_a_failed_build_quotes_go_and_leaves_nothing(go, checkout):
    (checkout / "engine/broken.go").write_text("package main\n\nvar x = nonsense\n")
    refusal = call(checkout / "src")
    assert "could not build the engine" in refusal and "broken.go:3:9: undefined: nonsense" in refusal
    assert not any((checkout / "build/engine").iterdir())


def test_a_checkout_with_no_place_to_build_is_refused(go, checkout):
    (checkout / "build").touch()
    assert call(checkout / "src").startswith("the engine cannot be built")


def test_the_users_go_settings_do_not_reach_the_engine(go, checkout):
    engine = call(checkout / "src", GOOS="plan9", GOAMD64="v4", CGO_ENABLED="1", GOFLAGS="-race")
    settings = subprocess.check_output([go, "version", "-m", engine], text=True).split()
    assert {"CGO_ENABLED=0", "-trimpath=true"} <= set(settings) and "GOAMD64=v4" not in settings
    assert run_program(engine) == "first"


def test_an_unknown_target_is_refused(tmp_path):
    with pytest.raises(toolchain.BuildError, match="Its targets are linux-amd64"):
        toolchain.build_engine(tmp_path, tmp_path, "linux-mips")


def test_each_module_in_the_real_engine_has_its_licence_copied(go, tmp_path):
    toolchain.copy_licenses(binary.engine_sources(), tmp_path, TARGET)
    lines = subprocess.check_output([go, "version", "-m", binary.find_engine()], text=True).splitlines()
    linked = {"@".join(line.split()[1:3]) for line in lines if line.startswith("\tdep")}
    assert {file.parent.relative_to(tmp_path).as_posix() for file in tmp_path.rglob("LICENSE*")} == {"go", *linked}
    assert any(tmp_path.glob("github.com/tuneinsight/lattigo/*/NOTICE"))
    assert "The Go Authors" in (tmp_path / "go/LICENSE").read_text()


def test_a_module_with_no_licence_is_refused(go, tmp_path):
    (tmp_path / "bare").mkdir()
    (tmp_path / "bare/go.mod").write_text("module bare\n")
    (tmp_path / "bare/license.go").write_text("package bare\n")
    (tmp_path / "go.mod").write_text("module tiny\n\ngo 1.24\n\nrequire bare v0.0.0\n\nreplace bare => ./bare\n")
    (tmp_path / "main.go").write_text('package main\n\nimport _ "bare"\n\nfunc main() {}\n')
    with pytest.raises(toolchain.BuildError, match="links bare@"):
        toolchain.copy_licenses(tmp_path, tmp_path / "licenses", TARGET)
