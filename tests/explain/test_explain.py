"""What `print(program)` and `slotwise explain` say, against what then happens."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import slotwise as sw
from slotwise.base.formatting import format_bytes, format_count
from slotwise.deploy.format.envelope import Kind, open_envelope
from slotwise.runtime.library import Traffic
from slotwise.runtime.seal.client import SealClient
from tests.support.checks import draw, ints, reals
from tests.support.explained import SAMPLES, compiled, line_of, network
from tests.support.fitted import load_split

HEADINGS = "Arguments", "Error", "Time", "Work", "Keys", "Each call", "Memory", "Parameters", "Security"


@pytest.fixture(scope="module")
def program():
    return compiled()


@pytest.mark.parametrize("backend", ["seal", "lattigo", "openfhe", "simulate"])
def test_it_needs_no_key_and_no_worker(backend, monkeypatch):
    monkeypatch.delattr(SealClient, "generate_secret")
    monkeypatch.delattr(subprocess, "Popen")
    text = str(program := compiled(backend=backend))
    assert text.startswith(f"network in explained.py: CKKS on {backend}\n")
    assert all(f"\n{heading} " in text for heading in HEADINGS)
    assert f"ring degree {program.stats['ring_degree']}" in text and f"has {program.stats['log_qp']} bits" in text
    assert "for inputs that are not refused" in text and "clean_slots" in text
    assert ("none in a simulation" in text) == (backend == "simulate")


def test_the_lines_add_up_to_the_program_and_each_has_its_own_work(program):
    lines = program._forecast.lines
    texts = ("def", "FIRST", "tanh", "SECOND", "*")  # the function's own line adds up the witness
    assert [str(line.place) for line in lines] == [line_of(network, text) for text in texts]
    assert [line.mostly for line in lines[1:]] == ["rotations", "secret products", "rotations", "secret products"]
    assert program._forecast.total_ms == pytest.approx(program.stats["predicted_ms"])
    for key in ("rotations", "ct_multiplies", "pt_multiplies"):
        assert sum(line.counts[key] for line in lines) == program.stats[key]
    assert "active = np.tanh(hidden)" in str(program)


@pytest.mark.parametrize(
    ("spec", "options"),
    [(ints(8), {}), (ints(8, bound=999), {"scheme": "bfv"}), (reals(64), {}), (reals(8), {"public_key": True})],
)
def test_the_sizes_are_those_that_are_sent(backend, spec, options):
    program = sw.compile(lambda x: (x * np.roll(x, 1)).sum() * x, spec, backend=backend, **options)
    keys, request = (client := program.client()).evaluation_keys(), client.encrypt(*draw([spec]))
    result = program.server(keys).run(request)
    parts = [open_envelope(message, *Kind).parts for message in (keys, request, result)]
    sent = Traffic(*(sum(map(len, each[skipped:])) for each, skipped in zip(parts, (0, 1, 1), strict=True)))
    assert program._forecast.transfers.traffic == sent
    assert f"{format_bytes(sent.key_bytes)}, sent" in str(
        program
    ) and f"upload {format_bytes(sent.upload_bytes)}" in str(program)


def test_the_error_is_within_the_one_shown_and_that_within_the_tolerance(program):
    (bound,) = program._with_weights.compiled.errors
    worst = max(np.abs(program(*row) - network(*row)).max() for row in SAMPLES[:4])
    assert 0 < worst <= sum(bound[1:]) <= bound.tolerance == 0.01
    assert f"at most {sum(bound[1:]):.2g} of the 0.01 allowed, for" in str(program)


def test_integers_are_exact_and_bounds_hold_for_all_inputs():
    assert "none: integers are exact" in str(sw.compile(np.square, ints(4)))
    text = str(sw.compile(np.square, reals(4), clean_slots=True))
    assert "for all inputs within the bounds" in text and "clean_slots" not in text


def test_a_program_without_work_is_explained(tmp_path):
    (program := sw.compile(lambda x: x, ints(2))).save_html(tmp_path / "page.html")
    assert "only sums" in str(program) and "none to send" in str(program)
    assert program.debug([1, 2]).result.tolist() == [1, 2]


def test_a_long_program_shows_its_costliest_lines_and_keeps_their_text(tmp_path):
    body = "".join(f"    x = x + np.roll(x, {shift})  # \x1b[31m\n" for shift in range(1, 31))
    (path := tmp_path / "long.py").write_text(f"def f(x):\n{body}    return x\n")
    exec(compile(path.read_text(), str(path), "exec"), scope := {"np": np})
    program = sw.compile(scope["f"], ints(64, bound=1, dtype="int64"), backend="seal")
    path.unlink()
    assert str(program).count("np.roll") == 20 and "10 other lines" in str(program) and "\x1b" not in str(program)


def test_a_saved_program_and_its_bundle_say_the_same_without_the_source(program, slotwise):
    program.save("whole")
    program.save_bundle("bundle")
    whole, bundle = slotwise("explain whole --html page.html"), slotwise("explain bundle")
    assert whole.split("\n\n")[1] == str(program).split("\n\n")[1]
    assert "explained.py:" in whole and "tanh" not in whole + Path("page.html").read_text()
    shared = [line for line in whole.splitlines() if line.startswith(("Keys", "Each call", "Security", "Parameters"))]
    assert len(shared) == 4 and all(line in bundle for line in shared)
    assert "compiled already" in slotwise("explain whole --tolerance 0.1", fails=True)
    assert "only a client's bundle" in slotwise("explain bundle --html page.html", fails=True)


def test_an_estimator_is_called_by_its_method_and_not_by_the_line_that_compiles_it(tmp_path):
    rows, _, targets = load_split("wine", as_frame=True)
    model = DecisionTreeClassifier(max_depth=2, random_state=0).fit(rows, targets)
    first = sw.compile(model, samples=rows, backend="simulate")
    later = sw.compile(model, samples=rows, like=first)
    first.save(tmp_path / "program")
    for program in (first, later, sw.load(tmp_path / "program")):
        title, _, costs = str(program).split("\n\n")
        assert title == "DecisionTreeClassifier.predict in test_explain.py: BGV on simulate"
        assert "DecisionTreeClassifier.predict" in costs and "test_explain.py" not in costs
    first.save_html(tmp_path / "page.html")
    for text in (str(first), (tmp_path / "page.html").read_text(), str(first.debug(rows[:1]))):
        assert "DecisionTreeClassifier.predict" in text and "sw.compile" not in text


def test_the_columns_that_are_not_listed_are_counted_by_their_kinds():
    rows, _, targets = load_split("wine", as_frame=True)
    program = sw.compile(Ridge().fit(rows, targets), samples=rows, backend="simulate")
    assert "and 2 more columns, all of numbers\n" in str(program)
    rows = rows.assign(colour=np.where(targets, "red", "white"))
    columns = make_column_transformer((OneHotEncoder(), ["colour"]), remainder="passthrough")
    program = sw.compile(make_pipeline(columns, Ridge()).fit(rows, targets), samples=rows, backend="simulate")
    assert "and 3 more columns, 2 of numbers and 1 of categories\n" in str(program)


@pytest.mark.slow
def test_a_module_is_called_by_its_class():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    module = torch.nn.Linear(4, 2)
    program = sw.compile(module, samples=draw([reals(20, 4)])[0], backend="simulate")
    assert str(program).startswith("Linear: CKKS on simulate\n")


def test_the_command_takes_the_options_of_run(slotwise):
    Path("model.py").write_text("def f(x, w):\n    return w @ x\n")
    x, w = draw([ints(4), ints(3, 4)])
    np.savez("in.npz", arg0=x, arg1=w)
    options = "--bounds arg0=-9:9 --bounds arg1=-9:9 --public arg1 --scheme bfv --backend lattigo --layouts propagate"
    text = slotwise(f"explain model.py:f --inputs in.npz {options} --html page.html")
    assert "BFV on lattigo" in text and "arg1: public int32 of shape (3, 4)" in text and "model.py:2" in text
    assert "has the baseline&#39;s layouts" in Path("page.html").read_text()


def test_what_the_server_keeps_is_no_part_of_a_call(tmp_path):
    specs = sw.State(3, "int64", (0, 0), calls=10), ints(3, 4000, kind=sw.Stored), ints(4000)
    program = sw.compile(lambda total, table, x: total + table @ x, *specs)
    program.save_bundle(tmp_path / "bundle")
    bundle = program._contents.bundle
    sizes, kept = bundle.open_client().sizes.inputs, len(bundle.inputs_of(0) + bundle.inputs_of(1))
    for text in (str(program), str(sw.load(tmp_path / "bundle"))):
        assert f"Stored      {format_bytes(sum(sizes[:kept]))} ({kept} ciphertexts), sent to the server once" in text
        assert f"upload {format_bytes(sum(sizes[kept:]))} ({format_count(len(sizes) - kept, 'ciphertext')})" in text
        assert "up to 10 calls. A call may find it from -2,916,000 to 2,916,000" in " ".join(text.split())
    forecast = program._forecast
    assert forecast.read_ms > 0 and forecast.total_ms == pytest.approx(program.stats["predicted_ms"])
