"""Sets up a virtual environment in .venv, and runs one of the project's tasks in it. It needs only Python.

python3 dev.py demo [--backend lattigo]    classify handwritten digits while they are encrypted
python3 dev.py test [PYTEST OPTIONS]       run the everyday tests, or with -m slow the others
python3 dev.py lint                        run ruff, mypy, import-linter, gofmt and go vet
python3 dev.py race                        run the Go runtime's tests under the race detector
python3 dev.py wheel [--git]               install a wheel, or from a git URL, elsewhere, and run the demo there
python3 dev.py benchmark [WORKLOAD ...]    time slotwise beside HEIR, both on Lattigo
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
GO_RUNTIME = ROOT / "src/slotwise/runtime/lattigo/go"
PATH = f"{BIN}{os.pathsep}{os.environ.get('PATH', '')}"
QUICKLY = ("--quiet", "--disable-pip-version-check", "--no-compile")

# Each task installs the extra of its own name.
TASKS = {
    "demo": ["python", "examples/digits.py"],
    "test": ["python", "-m", "pytest", "-q", "-n", "auto", "--dist", "worksteal", "--maxprocesses", "4"],
    "benchmark": ["python", "-m", "benchmarks.versus"],
}


def run(program: str, *arguments: str, folder: Path = ROOT, capture: bool = False) -> str:
    executable = shutil.which(program, path=PATH) or sys.exit(f"This needs `{program}` on the PATH.")
    output = subprocess.PIPE if capture else None
    done = subprocess.run(
        [executable, *arguments], cwd=folder, env={**os.environ, "PATH": PATH}, stdout=output, text=True
    )
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout


def install(extra: str) -> None:
    stamp = VENV / f"{extra}.installed"
    wanted = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing slotwise and what `{extra}` needs into {VENV}", flush=True)
    if not shutil.which("pip", path=str(BIN)):
        run(sys.executable, "-m", "venv", str(VENV))
    run("python", "-m", "pip", "install", *QUICKLY, "--editable", f".[{extra}]")
    stamp.write_text(wanted)


def lint() -> None:
    run("ruff", "check", ".")
    run("ruff", "format", "--check", ".")
    run("mypy", "--strict", "src")
    run("lint-imports")
    if unformatted := run("gofmt", "-l", ".", folder=GO_RUNTIME, capture=True):
        sys.exit(f"gofmt would change:\n{unformatted}")
    run("go", "vet", "./...", folder=GO_RUNTIME)


def wheel(from_git: bool) -> None:
    """It gets only what the package declares. A git URL gives the last commit."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        scripts, demo = folder / "venv" / BIN.name, shutil.copy(ROOT / "examples/digits.py", folder)
        python, source = str(scripts / "python"), f"git+{ROOT.as_uri()}"
        run(sys.executable, "-m", "venv", str(scripts.parent))
        if not from_git:
            run(python, "-m", "pip", "wheel", *QUICKLY[:2], "--no-deps", "--wheel-dir", name, ".")
            source = str(next(folder.glob("*.whl")))
        run(python, "-m", "pip", "install", *QUICKLY, source)
        (folder / "model.py").write_text("def f(x):\n    return x @ x\n")
        (folder / "x.csv").write_text("1,2,3\n")
        for command in (["run"], ["explain", "--html", "page.html"]):
            run(str(scripts / "slotwise"), *command, "model.py:f", "--inputs=x.csv", "--bounds=arg0=0:9", folder=folder)
        run(python, "-m", "pip", "install", *QUICKLY, "scikit-learn")
        for backend in ("seal", "lattigo"):
            run(python, demo, "--backend", backend, folder=folder)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (this script is what an older Python runs)
        sys.exit("slotwise needs Python 3.11 or later.")
    task, *arguments = sys.argv[1:] or [""]
    if task == "race":
        run("go", "test", "-race", "./...", folder=GO_RUNTIME)
        return
    if task == "wheel":
        wheel(arguments == ["--git"])
        return
    if task not in (*TASKS, "lint"):
        sys.exit(__doc__)
    install(task)
    if task == "test":
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the tests already take every core
    if task == "lint":
        lint()
    else:
        run(*TASKS[task], *arguments)


if __name__ == "__main__":
    main()
