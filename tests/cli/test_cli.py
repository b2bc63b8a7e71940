"""The commands on functions and MLIR files: what they write, print and refuse."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import slotwise as sw
from slotwise.compiler.ir.dialects.functions import entry_function
from slotwise.compiler.ir.dialects.rlwe_types import parameters_of
from slotwise.compiler.ir.dialects.syntax import parse
from slotwise.compiler.pipeline import STAGES
from slotwise.fhe.costs import load_costs
from tests.support.mlir_cases import CASES

STATS = """scheme ring_degree log_qp secret_weight depth rotations relinearizations ct_multiplies pt_multiplies
bootstraps input_ciphertexts output_ciphertexts buffers compile_s predicted_ms"""
MEASURED = "encrypt_ms eval_ms decrypt_ms setup_s key_bytes upload_bytes download_bytes"
RANDOM = np.random.default_rng(0)
X, W = RANDOM.uniform(-1, 1, 7), RANDOM.uniform(-1, 1, (5, 7))


@pytest.fixture
def slotwise(slotwise):
    Path("model.py").write_text(
        "import numpy as np\n\ndef f(x, w):\n    return w @ x, x.sum()\n\ndef g(x, w):\n    return np.unique(x)\n"
    )
    Path("rotate.mlir").write_text(CASES["rotate"][0])
    np.savez("in.npz", arg0=X, arg1=W)
    return slotwise


def test_run_saves_the_results_and_a_report(slotwise, backend):
    options = f"--bounds arg0=-1:1 --bounds arg1=-1:1 --public arg1 --backend {backend} --layouts propagate --threads 2"
    slotwise(f"run model.py:f --inputs in.npz --output out --report r.json --repeat 3 --tolerance 1e-5 {options}")
    with np.load("out") as results:
        np.testing.assert_allclose(results["out0"], W @ X, rtol=0, atol=1e-5)
        np.testing.assert_allclose(results["out1"], X.sum(), rtol=0, atol=1e-5)
    report = json.loads(Path("r.json").read_text())
    assert list(report) == STATS.split() + MEASURED.split()
    assert all(report[key] > 0 for key in MEASURED.split())
    assert (report["input_ciphertexts"], report["ct_multiplies"]) == (1, 0)


def test_run_prints_the_results_of_a_file_with_samples(slotwise):
    np.savez("x.npz", arg0=np.ones(12, "float32"))
    np.savez("samples.npz", arg0=RANDOM.uniform(-1, 1, (5, 12)))
    assert slotwise("run rotate.mlir --inputs x.npz --samples samples.npz --backend simulate").startswith(
        "out0 = [1. 1."
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (
            "run model.py:g --inputs in.npz",
            "model.py:7: np.unique cannot run on a secret value\n    return np.unique(x)\n",
        ),
        ("run model.py:f --inputs in.npz", "the range of arg0 is not known"),
        ("run model.py:h --inputs in.npz", "model.py: this file has no function 'h'"),
        ("run model.py:f --inputs in.npz --bounds arg0=0:1 --bounds arg1=-1:1", "in.npz: arg0 holds -0.96"),
        ("run model.py:f --inputs in.npz --bounds arg0=1", "cannot read --bounds"),
        ("run model.py:f --inputs in.npz --bounds arg0=1:-1", "model.py:f: --bounds arg0=1:-1 is not a range"),
        ("run model.py:f --inputs in.npz --public arg2", "'arg2', which is not an argument"),
        ("run model.py:f --inputs model.py", "model.py: this is not an .npz, .npy, .json or .csv file"),
        ("run model.py:f --inputs in.npz --output nowhere/out.npz", "nowhere/out.npz: cannot write"),
        ("run model.py:f --inputs in.npz --samples in.npz", "in.npz: the arrays here have shapes"),
        ("run model.py:f --inputs in.npz --output model.py", "model.py: this file is named twice"),
        ("run model.py:f --inputs in.npz --print-ir-after fold", "names 'fold', which is not run"),
        ("run model.py:f --inputs in.npz --debug --repeat 2", "measures no times"),
        ("emit rotate.mlir --bounds arg0=0:1 -o .", "files that slotwise did not write"),
        ("opt rotate.mlir -p fold", "there is no pass 'fold'"),
        ("opt rotate.mlir -p layout-propagation{size=8}", "cannot read the passes"),
        ("opt rotate.mlir -p to-ciphertext-tensors", "Run wrap-generic first"),
    ],
)
def test_a_refusal_is_printed_without_a_traceback(slotwise, command, message):
    assert message in slotwise(command, fails=True)


def test_the_version_is_printed(slotwise):
    assert re.fullmatch(r"slotwise \d+\.\d+\.\d+\n", slotwise("--version"))


def test_a_refusal_ends_the_process(slotwise):
    assert slotwise("run model.py:g --inputs in.npz", fails=True, apart=True).startswith("model.py:7: np.unique")


def test_a_bad_sample_is_blamed_on_its_file(slotwise):
    np.savez("bad.npz", arg0=[X * np.nan], arg1=[W])
    message = slotwise("run model.py:f --inputs in.npz --samples bad.npz", fails=True)
    assert message.startswith("bad.npz: arg0 of sample 0 holds NaN")


def test_opt_runs_a_pipeline_in_one_go_or_in_two(slotwise):
    Path("f.mlir").write_text(CASES["matmul_one_row-secret_public"][0])
    first, second = (
        "secretize,wrap-generic,drop-unit-dims,canonicalize,cse,linalg-canonicalizations",
        "layout-propagation",
    )
    halfway = slotwise(f"opt f.mlir -p {first}")
    assert "linalg.vecmat" in halfway
    whole = slotwise(f"opt f.mlir -p {first},{second}")
    assert "tensor_ext.layout = affine_map<(d0, d1) -> (d0 * 8 + d1)>" in whole
    assert slotwise(f"opt - -p {second}", stdin=halfway) == whole


@pytest.mark.slow
def test_emit_writes_clean_go_with_the_weights_beside_it(slotwise, go):
    Path("dense.py").write_text(
        "import numpy as np\ndef f(x, w):\n    return (np.full((300, 7), 0.123456) @ x) ** 2 + w[0, 0]\n"
    )
    for _ in range(2):
        slotwise("emit dense.py:f --inputs in.npz --bounds arg0=-1:1 --bounds arg1=-1:1 --public arg1 -o module")
    source = Path("module/main.go").read_text()
    assert "// dense.py, line 3" in source
    assert "123456" not in source
    assert np.float64(0.123456).tobytes() in Path("module/weights.bin").read_bytes()
    for command in ([go, "vet", "./..."], ["gofmt", "-l", "."], [go, "run", "."]):
        done = subprocess.run(command, cwd="module", input=b"", capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
        assert command[1] == "run" or not done.stdout


def test_calibrate_writes_a_table_that_later_compiles_use(slotwise, monkeypatch, tmp_path):
    monkeypatch.setenv("SLOTWISE_CACHE", str(tmp_path / "new"))
    slotwise("calibrate --largest-ring 2048 --runs 1")
    assert {each.ring_degree for each in load_costs("lattigo").measurements} == {2048}
    slotwise("run model.py:f --inputs in.npz --bounds arg0=-1:1 --bounds arg1=-1:1")


BOUNDED = "model.py:f --inputs in.npz --bounds arg0=-1:1 --bounds arg1=-1:1"


def printed_ir(text):
    return re.findall(r"// ----- IR after (\S+) -----\n(.*?)(?=// ----- |\Z)", text, re.DOTALL)


def test_the_ir_after_each_stage_is_that_of_the_winner_and_parses(slotwise):
    stages = dict(printed_ir(slotwise(f"compile {BOUNDED} -o saved --print-ir-after all", errors=True)))
    assert list(stages) == [name for name in STAGES if name != "use-both-rows"]
    functions = {name: entry_function(parse(text)) for name, text in stages.items()}
    assert parameters_of(functions["alloc-to-inplace"]).log_qp == sw.load("saved").stats["log_qp"]
    assert "tensor_ext.layout" in stages["lay-out"] and "slots.rotate" in stages["to-ciphertext-tensors"]


def test_a_pass_within_a_stage_prints_that_stage_once(slotwise):
    said = slotwise(f"explain {BOUNDED} --print-ir-after to-rlwe --print-ir-after cse", errors=True)
    assert [name for name, _ in printed_ir(said)] == ["cse", "manage"]


def test_the_ir_and_the_times_are_printed_before_a_refusal(slotwise):
    said = slotwise("explain model.py:f --inputs in.npz --print-ir-after import --time-passes", fails=True)
    assert said.index("IR after import") < said.index("balance-products") < said.index("range of arg0 is not known")


def test_each_pass_is_timed(slotwise):
    _, *rows, total = (line.split() for line in slotwise(f"run {BOUNDED} --time-passes", errors=True).splitlines())
    assert {row[-1] for row in rows} == set(STAGES) - {"approximate", "use-both-rows"}
    assert sum(float(row[0]) for row in rows) == pytest.approx(float(total[0]), abs=0.02)
    said = slotwise("opt rotate.mlir -p cse,canonicalize,cse --time-passes --print-ir-after canonicalize", errors=True)
    assert [name for name, _ in printed_ir(said)] == ["canonicalize"] and re.search(r"2 +cse", said)


def test_options_and_files_take_an_arguments_own_name(slotwise):
    np.savez("w.npz", w=W)
    Path("x.json").write_text(json.dumps({"x": X.tolist()}))
    options = "--bounds x=-1:1 --bounds w=-1:1 --public w"
    slotwise(f"compile model.py:f --inputs w.npz --inputs x.json {options} -o program")
    slotwise("keygen program --key key --evaluation-keys keys")
    slotwise("encrypt program --key key --inputs x.json --only x -o request")
    slotwise("eval program request --evaluation-keys keys --inputs w.npz -o result")
    slotwise("decrypt program result --key key -o out.npz")
    with np.load("out.npz") as results:
        np.testing.assert_allclose(results["out0"], W @ X, rtol=0, atol=1e-3)
    refusals = {
        "run model.py:f --inputs w.npz --inputs w.npz": "Give 'x' and 'w', each once.",
        "run model.py:f --inputs in.npz --public y": "The arguments are arg0 (x) and arg1 (w).",
        "run model.py:f --inputs in.npz --batch 4": "--batch is for a fitted model",
        "run model.py:f --inputs in.npz --agreement 0.9 --tolerance 1": "Give only one of them.",
        "encrypt program --key key --inputs w.npz --only w -o request": "arg1 is not a secret argument",
    }
    for command, message in refusals.items():
        assert message in slotwise(command, fails=True)


def test_the_shell_takes_each_step(slotwise, backend):
    Path("model.py").write_text("def f(x, y, w):\n    return (x * y) @ w\n")
    x, y, w = np.arange(1, 13).reshape(4, 3), np.ones((4, 3), int), np.array([1, -2, 3])
    np.savez("all.npz", arg0=x, arg1=y, arg2=w)
    np.savetxt("x.csv", x[:2], "%d", ",")
    np.savez("y.npz", arg1=y[:2])
    bounds = " ".join(f"--bounds arg{number}=-20:20" for number in range(3))
    slotwise(
        f"compile model.py:f --inputs all.npz {bounds} --public arg2 --public-key --backend {backend} -o p --bundle b"
    )
    slotwise("keygen b --key key --evaluation-keys keys --public-key public")
    slotwise("encrypt b --key key --inputs x.csv --only arg0 -o first")
    slotwise("encrypt b --key public --inputs y.npz --only arg1 -o second")
    slotwise("eval p first second --evaluation-keys keys --inputs all.npz -o result", apart=True)
    assert slotwise("decrypt b result --key key") == "out0 = [ 6 12]\n"
    if backend == "seal":
        assert "key: this is a secret key, not a set of" in slotwise(
            "eval p first --evaluation-keys key --inputs all.npz -o r", True
        )
        assert "holds a secret key" in slotwise("eval p first second --evaluation-keys keys -o key", True)
