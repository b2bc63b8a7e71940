"""Compiles a benchmark workload with HEIR and times it on Lattigo. Prints one JSON line per slot count.

    python -m benchmarks.heir_peer NAME --slots N [N ...] [--options 'first-mod-bits=40 ...']

Needs `pip install heir-py` and `go` on PATH. Built kernels are kept under PEER_CACHE.
`eval_ms` is the median time of the encrypted computation alone, plaintexts already encoded.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import re
import subprocess
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from tests.support.case import Case
from tests.support.workloads import TENSORS

CACHE = Path(os.environ.get("PEER_CACHE", Path(tempfile.gettempdir(), "heir-peer")))
LATTIGO = "github.com/tuneinsight/lattigo/v6@v6.2.0"
MAIN = """package main
import ("encoding/json"; "os"; "sort"; "time")
func must(err error) {{ if err != nil {{ panic(err) }} }}
func bytes[T interface{{ BinarySize() int }}](parts []T) (n int) {{
  for _, p := range parts {{ n += p.BinarySize() }}
  return n
}}
func main() {{
  var inputs [][]{element}
  must(json.NewDecoder(os.Stdin).Decode(&inputs))
  evaluator, param, encoder, encryptor, decryptor := Kernel__configure()
  {prepare}
  report := map[string]any{{"ring_degree": param.N(), "log_qp": int(param.LogQP()), "levels": param.MaxLevel(),
    "key_bytes": evaluator.EvaluationKeySet.(interface{{ BinarySize() int }}).BinarySize()}}
  times := map[string][]float64{{}}
  var start time.Time
  lap := func(name string) {{
    times[name] = append(times[name], time.Since(start).Seconds()*1e3)
    start = time.Now()
  }}
  for n, begun := 0, time.Now(); n < 3 || n < 31 && time.Since(begun).Seconds() < 3; n++ {{
    start = time.Now()
    {encrypt}
    report["upload_bytes"] = {upload}
    lap("encrypt_ms")
    result := {entry}(evaluator, param, encoder, {operands})
    lap("eval_ms")
    report["output"] = Kernel__decrypt__result0(evaluator, param, encoder, decryptor, result)
    lap("decrypt_ms")
  }}
  for name, laps := range times {{
    sort.Float64s(laps)
    report[name] = laps[len(laps)/2]
  }}
  must(json.NewEncoder(os.Stdout).Encode(report))
}}
"""


def run(*command: str | Path, cwd: Path, timeout: float = 600, stdin: str = "") -> str:
    done = subprocess.run(command, cwd=cwd, input=stdin, capture_output=True, text=True, timeout=timeout)
    if done.returncode:
        raise RuntimeError(f"{Path(command[0]).name} exit {done.returncode}: {done.stderr.strip()[:300]}")
    return done.stdout


def driver(source: str, count: int, element: str) -> str:
    """The Go `main` that encrypts, times and decrypts HEIR's generated functions."""
    split = re.search(r"func Kernel__preprocessing\(.*\) \((.*)\) \{", source)
    plain = [f"p{i}" for i in range(len(split[1].split(",")))] if split else []
    secret = [f"c{i}" for i in range(count)]
    encrypt = "c{0} := Kernel__encrypt__arg{0}(evaluator, param, encoder, encryptor, inputs[{0}])"
    return MAIN.format(
        element=element,
        prepare=f"{', '.join(plain)} := Kernel__preprocessing(param, encoder)" if split else "",
        encrypt="\n    ".join(encrypt.format(i) for i in range(count)),
        upload=" + ".join(f"bytes({c})" for c in secret),
        entry="Kernel__preprocessed" if split else "Kernel",
        operands=", ".join(secret + plain),
    )


def go_module() -> Path:
    if not (CACHE / "go.mod").exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        run("go", "mod", "init", "peer", cwd=CACHE)
        run("go", "mod", "edit", "-go=1.24.0", f"-require={LATTIGO}", cwd=CACHE)
    return CACHE


def build(case: Case, slots: int, options: str, limit: float = 600) -> Path:
    """The folder that holds HEIR's executable for the case, and the time that HEIR took to compile it."""
    key = hashlib.sha256(f"{version('heir-py')} {slots} {options} {case.mlir} {MAIN}".encode()).hexdigest()[:16]
    here = go_module() / f"k{key}"
    if (here / "kernel").exists():
        return here
    here.mkdir(exist_ok=True)
    (here / "kernel.mlir").write_text(case.mlir or "")
    scheme, element = ("bgv", "int16") if case.arguments[0].integer else ("ckks", "float32")
    start = time.perf_counter()
    run("heir-opt", "kernel.mlir", f"--annotate-module=backend=lattigo scheme={scheme}",
        f"--mlir-to-{scheme}=min-slot-count={slots} {options}", "--scheme-to-lattigo",
        "-o", "lowered.mlir", cwd=here, timeout=limit)  # fmt: skip
    source = run("heir-translate", "lowered.mlir", "--emit-lattigo", "--package-name=main", cwd=here)
    (here / "compile_s").write_text(f"{time.perf_counter() - start:.2f}")
    (here / "kernel.go").write_text(source)
    (here / "main.go").write_text(driver(source, len(case.arguments), element))
    in_workspace = run("go", "env", "GOWORK", cwd=here).strip() not in ("", "off")
    run("go", "build", *([] if in_workspace else ["-mod=mod"]), "-o", "kernel", ".", cwd=here)
    return here


def measure(case: Case, built: Path) -> dict[str, Any]:
    inputs = case.draw(0)
    report = json.loads(run(built / "kernel", cwd=built, stdin=json.dumps([x.ravel().tolist() for x in inputs])))
    error = float(np.abs(np.ravel(report.pop("output")) - case.expected(inputs)[0].ravel()).max())
    compile_s = float((built / "compile_s").read_text())
    return {**report, "compile_s": compile_s, "max_error": error, "correct": error <= case.tolerance}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=TENSORS)
    parser.add_argument("--slots", type=int, nargs="+", default=[1024, 4096])
    parser.add_argument("--options", default="", help="more options for HEIR's --mlir-to-* pipeline")
    parser.add_argument("--limit", type=float, default=300, help="seconds that heir-opt may take")
    args = parser.parse_args()
    case = TENSORS[args.name]()
    for slots in args.slots:
        try:
            result = measure(case, build(case, slots, args.options, args.limit))
        except (RuntimeError, subprocess.TimeoutExpired) as failure:
            timed_out = isinstance(failure, subprocess.TimeoutExpired)
            result = {"correct": False, "failure": "timed out" if timed_out else str(failure)}
        print(json.dumps({"name": args.name, "slots": slots, "options": args.options, **result}), flush=True)


if __name__ == "__main__":
    main()
