"""A model as its caller sees it: any number of rows, a table in, and labels out. Whole, and from a bundle."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from sklearn import compose, impute, linear_model, pipeline, preprocessing

import slotwise as sw
from slotwise.checks import Extent
from slotwise.deploy.format.bundle import Bundle
from slotwise.deploy.format.envelope import Kind, open_envelope
from slotwise.outputs import Output
from slotwise.tables import Column, Table
from tests.support.checks import reals
from tests.support.credit import LABELS, SHARES, TABLE, assert_right, compile_model, credit_model, people


def deploy(program, folder):
    program.save(folder / "program")
    program.save_bundle(folder / "bundle")
    client = sw.load(folder / "bundle").client()
    return client, sw.load(folder / "program").server(client.evaluation_keys())


def forge(program, folder, **changes):
    bundle = program._bundle
    signature = replace(bundle.signature, **changes)
    forged = Bundle.create(bundle.backend, bundle.spec, bundle.ports, signature, bundle.stats, b"")
    (folder / "forged").write_bytes(forged.seal())
    return folder / "forged"


@pytest.mark.parametrize("batch", [1, 4])
def test_a_model_takes_any_number_of_rows(batch, tmp_path):
    program = credit_model(batch)
    client, server = deploy(program, tmp_path)
    for frame in map(people, (1, 4, 9)):
        for result in (program(frame), program.simulate(X=frame), sw.load(tmp_path / "program").simulate(arg0=frame)):
            assert_right(result, frame)
            assert result[1].index.equals(frame.index)
        assert_right(client.decrypt(server.run(client.encrypt(X=frame))), frame)
    with pytest.raises(sw.Error, match="there are no rows"):
        program(people(0))


def make_columns():
    steps = (impute.SimpleImputer(), ["pay"]), (preprocessing.OneHotEncoder(sparse_output=False), ["job"])
    return compose.make_column_transformer(*steps)


def test_a_pipelines_client_needs_no_compiler_and_none_of_the_models_libraries(tmp_path):
    train, rows = people(40), [{"job": "nurse", "pay": 1.5}, {"job": "clerk", "pay": 9}, {"job": "clerk"}]
    model = pipeline.make_pipeline(make_columns(), linear_model.LogisticRegression())
    model.fit(train, np.where(train.pay < 4, "low", "other"))
    deploy(sw.compile(model.predict, samples=train, batch=2), tmp_path)
    code = f"""import sys, slotwise as sw
client = sw.load("bundle").client()
print(*client.decrypt(sw.load("program").server(client.evaluation_keys()).run(client.encrypt({rows}))))
print(*{{"pandas", "sklearn", "scipy", "slotwise.compiler"}} & {{*sys.modules}})"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (["low", "other", "other"], "")


def test_a_transformer_that_gives_data_frames_keeps_their_columns_and_index():
    columns, frame = make_columns().set_output(transform="pandas").fit(people(40)), people(5, seed=1)
    got, expected = sw.compile(columns.transform, samples=people(40), batch=2)(frame), columns.transform(frame)
    assert got.index.equals(expected.index) and got.columns.equals(expected.columns)
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-3)


def test_map_shares_the_batches_of_its_requests_out(tmp_path):
    (client, server), frames = deploy(credit_model(4), tmp_path), [people(9), people(2, seed=1)]
    for result, frame in zip(server.map(map(client.encrypt, frames), workers=1), frames, strict=True):
        assert_right(client.decrypt(result), frame)


def test_a_debugging_run_takes_one_batch():
    found = credit_model(4).debug(X=(frame := people(3)))
    assert_right(found.result, frame)
    assert found.line is None and found.result[1].index.equals(frame.index)
    with pytest.raises(sw.Error, match="one batch, which is 4 rows"):
        credit_model(4).debug(people(5))


def test_a_refusal_counts_rows_in_the_whole_table_and_names_the_column(tmp_path):
    program, frame = credit_model(4), people(9).assign(age=[30] * 6 + [120, 30, 30])
    for call in (program, program.simulate, deploy(program, tmp_path)[0].encrypt):
        with pytest.raises(sw.Error, match="in row 6, column 'age' holds 120, outside the range 18 to 99"):
            call(frame)
    with pytest.raises(sw.Error, match=r"age is not an argument\n.*\nIts one argument is the table, arg0 \(X\)"):
        program(age=30)
    with pytest.raises(sw.Error, match="takes 1 argument, but is given 2"):
        program(*TABLE.encode(frame))


@pytest.mark.parametrize(
    ("extent", "message"),
    [
        (Extent(0, 0, 80), "row 6, .* column 'age' holds 90, where the program holds from 0 to 80"),
        (Extent(0, 0, 99, rms=50), "row 6, .* column 'age' holds 90, and the numbers have a root mean square"),
        (Extent(1, 0, 0), "row 0, .* column 'job' holds 'clerk'\n"),
        (Extent(1, 0, 1, rms=0.6), "row 1, .* more values are missing"),
    ],
)
def test_an_extent_is_told_in_the_terms_of_the_table(extent, message, tmp_path):
    checks = replace(credit_model(4)._bundle.signature.checks, rows=4, batched=(0, 1), extents=(extent,))
    client = sw.load(forge(credit_model(4), tmp_path, checks=checks)).client()
    with pytest.raises(sw.Error, match=message):
        client.encrypt(people(9).assign(age=[30] * 6 + [90, 30, 30], job="clerk"))


def test_an_unusual_row_is_named_by_the_whole_program_and_by_a_witness(tmp_path):
    """The two columns are alike in every sample, so only the value in between shows what is unusual."""
    rng, spec = np.random.default_rng(0), sw.Secret((4, 2), "float64", (-9, 9))
    samples = [[rng.uniform(-8, 8, (4, 1)) + rng.uniform(-0.5, 0.5, (4, 2))] for _ in range(50)]
    program = compile_model(lambda x: 1 / (2 + x[:, 0] - x[:, 1]), [spec], samples)
    rows = np.ones((11, 2))
    np.testing.assert_allclose(program.simulate(rows), np.full(11, 0.5), atol=1e-3)
    rows[9] = 1.5, -1.5
    client, server = deploy(program, tmp_path)
    for call in (program.simulate, program.client().encrypt, lambda x: client.decrypt(server.run(client.encrypt(x)))):
        with pytest.raises(sw.Error, match=r"in row 9, these arguments|in every row from 8 to 10"):
            call(rows)


def test_a_model_without_a_table_takes_tensors_from_several_parties_and_public_ones(tmp_path):
    specs = reals(2, 3), reals(2, 3), reals(2, kind=sw.Public)
    output = Output(0, steps=("softmax",))
    program = compile_model(lambda x, y, gain: (x + y) * gain[:, None], specs, outputs=(output,))
    (x, y), gain = np.random.default_rng(0).uniform(-1, 1, (2, 5, 3)), np.linspace(-1, 1, 5)
    client, server = deploy(program, tmp_path)
    requests, powers = [client.encrypt(y=y), client.encrypt(x=x)], np.exp((x + y) * gain[:, None])
    for result in (program(x, gain=gain, y=y), client.decrypt(server.run(requests, gain))):
        np.testing.assert_allclose(result, powers / powers.sum(1, keepdims=True), atol=1e-3)
    refused = {
        "differ in their rows: arg0 has 5, arg1 has 4": lambda: program(x, y[:4], gain),
        "arguments of this call differ": lambda: server.run([requests[0], client.encrypt(x=x[:2])], gain),
        "of this call differ in their rows": lambda: server.run(requests, gain[:4]),
        r"shape \(3,\), but the program takes \(rows, 3\)\n.*\nGive it a first axis": lambda: client.encrypt(x=x[0]),
        r"in row 4, arg1 holds nan at \[0\]": lambda: client.encrypt(y=np.vstack([y[:4], [np.nan, 0, 0]])),
    }
    for message, call in refused.items():
        with pytest.raises(sw.Error, match=message):
            call()


def test_rows_that_are_not_independent_are_never_split():
    table = Table((Column("x0", is_number=True),), is_named=False)
    program = compile_model(lambda x: x - x.mean(), [reals(4, 1)], backend="simulate", table=table)
    assert program([[1], [0], [0], [1]]).ravel().tolist() == [0.5, -0.5, -0.5, 0.5]
    for rows in (3, 8):
        with pytest.raises(sw.Error, match=f"has {rows} rows, but the program takes 4"):
            program(np.zeros((rows, 1)))


def test_a_list_of_requests_is_checked_as_one_is(tmp_path):
    client, server = deploy(credit_model(4), tmp_path)
    envelope = open_envelope(request := client.encrypt(people(5)), Kind.REQUEST_LIST)
    refused = {
        "cut short": request[:-1],
        "request list that does not hold": replace(envelope, parts=[]).seal(),
        "this is a request list, not a request": replace(envelope, parts=[request]).seal(),
        "for the key": credit_model(4).client().encrypt(people(5)),
        "for the program": credit_model(1).client().encrypt(people(2)),
        "this is a result list, not a request": server.run(request),
    }
    for message, data in refused.items():
        with pytest.raises(sw.Error, match=message):
            server.run(data)


FORGERIES = [
    {"names": ("X", "Y")},
    {"table": replace(TABLE, columns=TABLE.columns[1:])},
    {"table": replace(TABLE, columns=())},
    {"table": replace(TABLE, columns=(*TABLE.columns[:3], replace(TABLE.columns[3], name="age")))},
    {"table": replace(TABLE, dtype="int8")},
    {"table": None, "names": ("x", "x")},
    *(
        {"outputs": (replace(output, **changes),)}
        for output, changes in [
            (LABELS, {"result": -1}),
            (LABELS, {"result": 1}),
            (LABELS, {"dtype": "U500000000"}),
            (LABELS, {"dtype": "(1000000000,)f8"}),
            (LABELS, {"dtype": "float64"}),
            (LABELS, {"dtype": "nonsense"}),
            (LABELS, {"shape": (1 << 40,)}),
            (LABELS, {"steps": ("argmax", "argmax", "argmax")}),
            (LABELS, {"steps": ("eval",)}),
            (SHARES, {"steps": ("opposite",) * 60, "shape": None, "columns": ()}),
            (SHARES, {"steps": ("opposite",) * 5 + ("votes",), "shape": None, "columns": ()}),
            (SHARES, {"steps": ("argmax", "opposite"), "shape": None, "columns": ()}),
            (SHARES, {"columns": ("one",)}),
            (SHARES, {"base": 10**400}),
        ]
    ),
    {"outputs": (LABELS,) * 2000},
]


@pytest.mark.parametrize("changes", FORGERIES)
def test_a_bundle_whose_model_does_not_fit_its_circuit_is_refused(changes, tmp_path):
    with pytest.raises(sw.Error, match="a bundle that does not hold what it should"):
        sw.load(forge(credit_model(4), tmp_path, **changes))


def test_a_program_and_its_bundle_describe_the_table_and_the_outputs(tmp_path):
    (program := credit_model(4)).save_bundle(tmp_path / "bundle")
    for text in map(str, (program, sw.load(tmp_path / "bundle"))):
        assert "arg1" not in text
        for line in (
            "X: a secret table of 4 columns, found by name, of which the model reads 3",
            "'pay': a number from 0 to 10, or missing",
            "'job': 'clerk', 'nurse' or '<b>chef</b>'",
            "any number of rows, 4 to a request",
            "out0: the client decrypts scores, and takes the sign; each label is 'no' or '=yes'",
        ):
            assert line in text
    assert "&lt;b&gt;chef" in (page := program._repr_html_()) and "<b>chef" not in page
