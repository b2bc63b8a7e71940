"""Times slotwise beside Concrete ML on tree ensembles, and prints a Markdown table. Exits 1 if a result falls short.

python -m benchmarks.concrete [NAME ...] [--least 40] [--calls 2] [--batch 64] [--environment FOLDER] [--reuse]

Both run the same fitted model: 50 trees of depth 4, on scikit-learn's breast cancer table. A time is the median CPU
time of evaluating one row on one thread; ours also reads the request and writes the result. A ratio is Concrete's time
over ours. Changed labels and the largest error of a probability are against the model in the clear, on the 143 held-out
rows: ours all run encrypted, and Concrete's run in its simulation. The last line of a model is for a second program of
ours, which takes a batch of rows in one request.

Needs Linux, psutil and XGBoost. The first run also needs `python3.11` on PATH, and installs Concrete ML and PyTorch,
which take 6 GB.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil
from platformdirs import user_cache_path
from sklearn.ensemble import RandomForestClassifier

import slotwise as sw
from benchmarks.peers import install_peer
from benchmarks.processes import THREAD_VARIABLES, read_cpu_ms, run_apart

MODELS = ("forest", "xgboost")
REQUIREMENTS = "concrete-ml==1.9.0"
LEAST_BATCHES = 3  # to time


@dataclass(frozen=True)
class Figures:
    """One compiler's measurements on one model. The time and the size are those of one request."""

    eval_ms: float
    error: float
    changed_labels: int
    key_bytes: int
    request_bytes: int
    rows: int = 1


def measure_concrete(environment: Path, stem: Path, calls: int, reuse: bool) -> Figures:
    """Runs a model in Concrete ML, which leaves it and its data at `stem` for slotwise."""
    report, log = stem.with_suffix(".json"), stem.with_suffix(".log")
    if not (reuse and report.exists()):
        install_peer("Concrete ML", REQUIREMENTS, environment)
        stem.parent.mkdir(exist_ok=True)
        report.unlink(missing_ok=True)
        peer = Path(__file__).with_name("concrete_peer.py")
        command = [environment / "bin/python", "-I", peer.absolute(), stem.name, stem.parent, str(calls)]
        with log.open("w") as output:
            subprocess.run(command, cwd=stem.parent, stdout=output, stderr=output)
        if not report.exists():  # Concrete's exit hook turns a failure into status 0
            sys.exit(f"Concrete ML failed on {stem.name}. Its output is in {log}.")
    return Figures(**json.loads(report.read_text()))


def load_forest(data: Any) -> RandomForestClassifier:
    """Returns a forest of this scikit-learn with the peer's trees. Another version's pickle cannot be relied on."""
    forest = RandomForestClassifier(len(data["depths"])).fit(data["samples"], data["labels"])
    for number, (member, depth) in enumerate(zip(forest.estimators_, data["depths"], strict=True)):
        (make_tree, arguments, state), theirs = member.tree_.__reduce__(), data[f"nodes_{number}"]
        nodes = np.zeros(len(theirs), state["nodes"].dtype)
        for field in set(nodes.dtype.names) & set(theirs.dtype.names):
            nodes[field] = theirs[field]
        state |= {"max_depth": depth, "node_count": len(nodes), "nodes": nodes, "values": data[f"values_{number}"]}
        member.tree_ = make_tree(*arguments)  # only an empty tree makes room for its state
        member.tree_.__setstate__(state)
    return forest


def load_model(stem: Path, data: Any) -> Any:
    """Returns the model that the peer fitted, once it has given the same probabilities here."""
    if stem.name == "forest":
        model = load_forest(data)
    else:
        from xgboost import XGBClassifier  # which the forest does not need

        (model := XGBClassifier(n_jobs=1)).load_model(f"{stem}.model.json")
    if np.abs(model.predict_proba(data["inputs"]) - data["expected"]).max() > 1e-6:
        sys.exit(f"The {stem.name} model gives other probabilities here than it did for Concrete ML.")
    return model


def measure_slotwise(stem: Path, batch: int) -> Figures:
    """Runs every held-out row encrypted. They are repeated as needed to fill the batches."""
    data = np.load(stem.with_suffix(".npz"))
    try:
        program = sw.compile(load_model(stem, data).predict_proba, samples=data["samples"], batch=batch)
    except sw.Error as refusal:
        sys.exit(f"slotwise refused {stem.name} with a batch of {batch}: {refusal.cause}")
    client = program.client()
    server = program.server(keys := client.evaluation_keys(), threads=1)
    inputs, expected = data["inputs"], data["expected"]
    batches = np.resize(np.arange(len(inputs)), (max(-(-len(inputs) // batch), LEAST_BATCHES), batch))
    server.run(client.encrypt(inputs[batches[0]]))  # so that no timed call encodes the weights
    engines, times, error, changed = psutil.Process().children(recursive=True), [], 0.0, set()
    for rows in batches:
        request, start = client.encrypt(inputs[rows]), read_cpu_ms(engines)
        result = server.run(request)
        times.append(read_cpu_ms(engines) - start)
        probabilities = client.decrypt(result)
        error = max(error, float(np.abs(probabilities - expected[rows]).max()))
        changed.update(rows[probabilities.argmax(1) != expected[rows].argmax(1)])
    return Figures(median(times), error, len(changed), len(keys), len(request), batch)


def print_row(name: str, compiler: str, figures: Figures, theirs: Figures) -> float:
    """Prints a line of the table, and returns its ratio, which is for the time of a row."""
    row_ms = figures.eval_ms / figures.rows
    ratio = theirs.eval_ms / row_ms
    print(
        f"| `{name}` | {compiler} | {figures.rows:,} | {figures.eval_ms:,.0f} | {1e3 / row_ms:.3g} | {ratio:,.0f}x "
        f"| {figures.changed_labels} | {figures.error:.2g} | {figures.key_bytes / 1e6:.1f} "
        f"| {figures.request_bytes / 1e6:.3g} |",
        flush=True,
    )
    return ratio


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(MODELS)}; both by default")
    parser.add_argument("--least", type=float, default=0, help="least ratio on any model, for one row")
    parser.add_argument("--calls", type=int, default=2, help="rows that Concrete ML is timed on")
    parser.add_argument("--batch", type=int, default=64, help="rows in our large request; 1 leaves it out")
    parser.add_argument(
        "--environment",
        type=Path,
        default=user_cache_path("slotwise") / "concrete",
        help="folder of Concrete's virtual environment and saved results (default: %(default)s)",
    )
    parser.add_argument(
        "--reuse", action="store_true", help="take Concrete's last results and models, where it has any"
    )
    args = parser.parse_args()
    if unknown := set(args.names) - set(MODELS):
        parser.error(f"no model is called {', '.join(sorted(unknown))}; choose from {', '.join(MODELS)}")
    if min(args.calls, args.batch) < 1:
        parser.error("--calls and --batch must be at least 1")

    # These are read at a process's start, so each side gets a new one.
    os.environ.update(dict.fromkeys((*THREAD_VARIABLES, "RAYON_NUM_THREADS"), "1"))
    print(
        "| Model | Compiler | Rows | Time, ms | Rows a second | Ratio | Changed labels | Error | Keys, MB "
        "| Request, MB |"
    )
    print("|---" * 10 + "|", flush=True)
    environment, faults = args.environment.absolute(), []
    for name in args.names or MODELS:
        stem = environment / "results" / name
        theirs = measure_concrete(environment, stem, args.calls, args.reuse)
        print_row(name, "Concrete ML", theirs, theirs)
        for batch in sorted({1, args.batch}):
            ours = run_apart(measure_slotwise, stem, batch)
            if (ratio := print_row(name, "slotwise", ours, theirs)) < args.least:
                faults.append(f"{name}: the ratio is {ratio:.1f}, and needs to be {args.least:g}")
            if ours.changed_labels:
                faults.append(f"{name}: {ours.changed_labels} of our labels are not the model's")
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
