"""The files that --inputs and --samples take. The commands run in this process, which is quicker."""

import json
from pathlib import Path

import numpy as np
import pytest

import slotwise as sw
from slotwise.cli import create_app
from slotwise.cli.array_files import read_arrays
from tests.support.mlir_cases import CASES
from tests.support.onnx_models import normal, write

pytestmark = pytest.mark.usefixtures("in_empty_folder")

TABLE = [[1.5, -2.0, 1234.25], [0.125, 30.0, 4.0]]
CLEAN = "1.5,-2,1234.25\n0.125,30,4\n"
R_TABLE = '"a" "b" "c"\n"1" 1.5 -2 1234.25\n"2" 0.125 30 4\n'
GERMAN = "1,5;-2;1234,25\n0,125;30;4\n"


def read(content, name="in.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [each.array for each in read_arrays([Path(name)])]


def run(command):
    create_app("run")(["run", *command.split(), "--backend", "simulate", "--output", "out.npz"], standalone_mode=False)
    with np.load("out.npz") as results:
        return results["out0"]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.strip(),
        "a,b,c\n" + CLEAN,
        "Results of 2024\n\n" + CLEAN,
        "Results; all of them,,\nExported,2024-01-31,\n,,\nx1,e,x3\n" + CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(",", " , "),
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", "  ")),
        GERMAN,
        "sep=;\n" + GERMAN,
        '"Größe, in m";"Höhe\n(cm)";c\n' + GERMAN.replace("1234", "1.234"),
        ("Größe;b;c\n" + GERMAN).encode("cp1252"),
        GERMAN.replace("1234", "1\u202f234").replace("-", "\u2212"),
        '"1,5",-2,"1234,25"\n"0,125",30,4\n',
        '+1.5,-2.,"1,234.25"\n.125,3E+01,4e0\n',
        "# from 2 runs\n# a b c\n1.500e+00 -2.000e+00 1.23425e+03\n1.25e-01 3.0e+01 4.0e+00\n",
        ",a,b,c\n0,1.5,-2,1234.25\n1,0.125,30,4\n",
        ",0,1,2\n0,1.5,-2,1234.25\n1,0.125,30,4\n",
        '"","a","b","c"\n"Ann",1.5,-2,1234.25\n"Bo",0.125,30,4\n',
        *(R_TABLE.replace(" ", separator) for separator in " ,;\t"),
        "\ufeff" + R_TABLE.replace("\n", "\r\n"),
        R_TABLE.replace('"', "").replace(" ", "\t"),
        R_TABLE.replace('"1"', '"Lee, Ann"').replace('"2"', '"Bo; Jr"'),
        R_TABLE.replace('"1"', '"17"').replace('"2"', '"2020-01-31"'),
        R_TABLE.replace('"1"', "Ann").replace('"2"', "Bo").replace('"', ""),
        R_TABLE.replace('"a" "b" "c"', '"2020" "2021" "2022"'),
        '"","2020","2021","2022"\n"1",1.5,-2,1234.25\n"2",0.125,30,4\n',
        '"age","2021","0.5"\n' + CLEAN,
        '"1.5","-2","1234.25"\n"0.125","30","4"\n',
        ",Unnamed: 0,a,b,c\n0,0,1.5,-2,1234.25\n1,1,0.125,30,4\n",
        ",A,A,B\n,a,b,c\n0,1.5,-2,1234.25\n1,0.125,30,4\n",
        "a,b,c\n,,kg\n" + CLEAN,
    ],
    ids=ascii,
)
def test_a_table_is_the_same_however_it_was_saved(content):
    np.testing.assert_array_equal(read(content)[0], TABLE, strict=True)


@pytest.mark.parametrize(
    ("content", "table"),
    [
        ("1,5\n2,25\n", [[1, 5], [2, 25]]),
        ("sep=;\nx\n1,5\n2,25\n", [[1.5], [2.25]]),
        ("sep=,\nx\n1,5\n2,25\n", [[1, 5], [2, 25]]),
        ("1.234,5.678\n", [[1.234, 5.678]]),
        ("1,234;0,500\n", [[1.234, 0.5]]),
        ("x\n9007199254740993\n", [[9007199254740993]]),
        ('Report\n""\nx1\n5\n', [[5]]),
        ("a,b\n0,1\n1,0\n", [[0, 1], [1, 0]]),
        (",x\n0,5\n1,6\n", [[5], [6]]),
        ('"x"\n"1" 5\n"2" 6\n', [[5], [6]]),
        ('"id","x"\n"1",5\n"2",6\n', [[1, 5], [2, 6]]),
        ("Results\n3 5\n9 7\n", [[3, 5], [9, 7]]),
        ("Results\nBy\tAnn\n3\t5\t1\n9\t7\t1\n", [[3, 5, 1], [9, 7, 1]]),
        ('"1,5","2,5"\n3,4\n', [[1.5, 2.5], [3, 4]]),
    ],
)
def test_what_the_file_settles_is_read_so(content, table):
    np.testing.assert_array_equal(read(content)[0], table, strict=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n3,\n", "in.csv:3: column 2 is empty"),
        ("a,b\n1,oops\n3,4\n", "in.csv:2: column 2 holds 'oops', which is not a number"),
        ("oops,2\n3,4\n", "in.csv:1: column 1 holds 'oops'"),
        ("NA,NA\n3,4\n", "in.csv:1: column 1 holds 'NA'"),
        ("#N/A,2\n3,4\n", "in.csv:1: column 1 holds '#N/A'"),
        ("5 kg\n3\n", "in.csv:1: column 1 holds '5 kg'"),
        ("x\nabout 5\n3\n", "in.csv:2: column 1 holds 'about 5'"),
        ('x\n1\n""\n2\n', "in.csv:3: column 1 is empty"),
        ("id,x\nAnn,1\nBo,2\n", "in.csv:2: column 1 holds 'Ann'"),
        ("1,2\n3,4\nTotal,6\n", "in.csv:3: column 1 holds 'Total'"),
        ("1,2\n3,40%\n", "in.csv:2: column 2 holds '40%'"),
        ('"7"\n5;1\n5;2\n', "in.csv:2: this line has 2 values, but line 1 has 1"),
        ("5,2,3\n4,5\n", "in.csv:2: this line has 2 values, but line 1 has 3"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "in.csv:2: this line has 4 values, but the header on line 1 has 2"),
        ("1.234;5\n", "in.csv:1: '1.234' could have a decimal mark or a thousands separator"),
        ("1,5;2\n3;4.5\n", "in.csv:2: '4.5' has a decimal point, but '1,5' on line 1 has a decimal comma"),
        ("x\n1,5\n2,25\n", "in.csv:2: '1,5' could be one number or 2"),
        ("1,05\n2,25\n", "in.csv:1: '1,05' could be one number or 2"),
        ("1 234\n12 500\n", "in.csv:1: '1 234' could be one number or 2"),
        ("0,1,2\n" + CLEAN, "in.csv:1: this line could be data, or the numbers of the columns"),
        ("a,b\n", "in.csv: this file holds no numbers"),
        ("", "in.csv: this file holds no numbers"),
        (CLEAN.encode("utf-16"), "in.csv: this file is not UTF-8"),
    ],
    ids=ascii,
)
def test_a_table_that_would_be_a_guess_is_refused(content, message):
    with pytest.raises(sw.Error) as raised:
        read(content)
    assert str(raised.value).startswith(message)


@pytest.mark.parametrize(
    ("content", "message", "mended"),
    [
        ("a b\n1 5 6\n2 7 8\n", 'start this line with "" and a space', '"" a b\n1 5 6\n2 7 8\n'),
        ("a\tb\n4\t5\t6\n9\t7\t8\n", 'start this line with "" and a tab', '""\ta\tb\n4\t5\t6\n9\t7\t8\n'),
        ("a,b\n1,5,6\n2,7,8\n", 'with "" for one of row names', '"",a,b\n1,5,6\n2,7,8\n'),
        ('"1" 5 6\n"2" 7 8\n', "If not, delete it", "5 6\n7 8\n"),
        (",,a,b\n0,0,5,6\n0,1,7,8\n", "If not, delete them", "a,b\n5,6\n7,8\n"),
        ("a,b\n,kg\n5,6\n7,8\n", "Delete this line if the column is data", "a,b\n5,6\n7,8\n"),
        ("at,A,B\n,a,b\n0,5,6\n1,7,8\n", "If not, delete line 1", ",a,b\n0,5,6\n1,7,8\n"),
        ("age,2020\n5,6\n7,8\n", "put each of its names in double quotes", '"age","2020"\n5,6\n7,8\n'),
        (",2020,2021\n0,5,6\n1,7,8\n", "in double quotes", '"","2020","2021"\n0,5,6\n1,7,8\n'),
    ],
    ids=ascii,
)
def test_what_may_be_labels_is_refused_until_the_file_says_so(content, message, mended):
    with pytest.raises(sw.Error, match=message):
        read(content)
    assert read(mended)[0].tolist() == [[5, 6], [7, 8]]


@pytest.mark.parametrize(
    ("content", "message", "mended"),
    [
        ("Results\n1 5\n2 7\n", "leave a blank line under a title", "Results\n\n1 5\n2 7\n"),
        ("x\n1;5\n2;7\n", "If it is data, name every column", "n;x\n1;5\n2;7\n"),
        ('"1" 5\n"2" 7\n', "put a line above that names every column", 'n x\n"1" 5\n"2" 7\n'),
    ],
    ids=ascii,
)
def test_what_may_be_row_numbers_can_be_declared_data(content, message, mended):
    with pytest.raises(sw.Error, match=message):
        read(content)
    assert read(mended)[0].tolist() == [[1, 5], [2, 7]]


@pytest.mark.parametrize(
    ("content", "notes"),
    [
        ("6,4\n7,5\n", []),
        ("# a,b\n1,2,3\n4,5,6\n", []),
        ("unknown\n6\n7\n", ["1: 'unknown' is skipped"]),
        ("income\nunknown\n6\n7\n", ["1: 'income' is skipped", "2: 'unknown' is skipped"]),
        ("5kg,3kg\n6,4\n7,5\n", ["1: '5kg,3kg' is skipped, as a header"]),
        ("Sales\x1b[2J\n\n6;4\n", ["1: 'Sales\\x1b[2J' is skipped, as a title"]),
        ("x\n" * 9 + "6\n", ["1: 'x' and all down to line 5 are skipped", "6: ", "7: ", "8: ", "9: "]),
        (",0\n5,6\n", ["1: ',0' is skipped", "2: column 1 is skipped"]),
        ("0,5,6\n1,7,8\n", ["1: column 1 is read as data"]),
        ("b,a,\n5,6,0\n7,8,1\n", ["1: 'b,a' is skipped", "1: column 3 has no name"]),
        ("2020,2021\n6,4\n", ["1: '2020,2021' is read as data"]),
    ],
    ids=ascii,
)
def test_what_is_skipped_or_looks_like_labels_is_announced(content, notes):
    Path("in.csv").write_text(content)
    (stored,) = read_arrays([Path("in.csv")])
    assert all(said.startswith(f"in.csv:{note}") for said, note in zip(stored.notes, notes, strict=True))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.json", "[1,\n2,]", "in.json:2: this is not JSON"),
        ("in.json", "[[1, 2], [3]]", "do not form an array"),
        ("in.json", "[1, null]", "other than real numbers"),
        ("in.json", '["1"]', "other than real numbers"),
        ("in.json", '{"x": [1]}', "are called ['x']"),
        ("in.json", "[]", "arg0 is empty"),
        ("in.npy", b"\x93NUMPY\x01\x00", "cannot read the arrays here"),
        ("in.xlsx", "1,2", "not an .npz, .npy, .json or .csv file"),
    ],
)
def test_another_bad_file_is_refused(name, content, message):
    with pytest.raises(sw.Error) as raised:
        read(content, name)
    assert message in str(raised.value)


def test_every_format_gives_a_function_the_same_arguments():
    Path("f.py").write_text("def f(x, w):\n    return w @ x\n")
    x, w = np.array([1, 0, -1]), np.array(TABLE)
    np.save("x.npy", x)
    np.save("w.npy", w)
    Path("both.json").write_text(json.dumps({"arg1": TABLE, "arg0": x.tolist()}))
    Path("row.csv").write_text("1,0,-1")
    Path("column.csv").write_text("x\n1\n0\n-1")
    Path("w.csv").write_text(GERMAN)
    for inputs in ("x.npy w.npy", "both.json", "row.csv w.csv", "column.csv w.npy"):
        files = " ".join(f"--inputs {name}" for name in inputs.split())
        got = run(f"f.py:f {files} --bounds arg0=-1:1 --bounds arg1=-2:2000 --public arg1")
        np.testing.assert_allclose(got, w @ x, rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "dtype"), [("--bounds arg0=0:3", int), ("--bounds arg0=0:3.0", float), ("--samples s.csv", float)]
)
def test_whole_numbers_are_floats_if_the_samples_or_the_bounds_are(options, dtype):
    Path("f.py").write_text("def f(x):\n    return x + x\n")
    Path("x.csv").write_text("1,2")
    Path("s.csv").write_text("0.5,1\n2,3")
    got = run(f"f.py:f --inputs x.csv {options}")
    assert (got.tolist(), got.dtype) == ([2, 4], dtype)


def test_inputs_and_samples_with_their_columns_in_two_orders_are_refused():
    Path("x.csv").write_text("Age,height\n30,1.8")
    Path("s.csv").write_text("height,age\n1.7,40")
    with pytest.raises(sw.Error, match=r"x.csv: the columns here are in another order than in s.csv"):
        run("model.onnx --inputs x.csv --samples s.csv")


def test_a_table_takes_the_shape_that_a_file_declares():
    Path("rotate.mlir").write_text(CASES["rotate"][0])
    np.savetxt("x.csv", np.ones(12))
    np.savetxt("s.csv", normal(5, 12), delimiter=",")
    assert run("rotate.mlir --inputs x.csv --samples s.csv").tolist() == [1] * 12
    with pytest.raises(sw.Error, match=r"s.csv: this table has 5 rows of 12 numbers, which does not fit .* \(12,\)"):
        run("rotate.mlir --inputs s.csv --bounds arg0=-9:9")


@pytest.mark.parametrize("samples", ["rows.csv", "rows.npy", "batches.npy"])
@pytest.mark.parametrize("count", [1, 3])
def test_the_inputs_give_a_model_its_batch_size(count, samples, tmp_path):
    write(tmp_path, "y = MatMul(x, w)", "float[n,2,3] x", w=(w := normal(3, 2)))
    rows = normal(10, 2, 3)
    np.savetxt("x.csv", rows[:count].reshape(count, 6), delimiter=";", header="a;b;c;d;e;f", comments="")
    np.savetxt("rows.csv", rows.reshape(10, 6), delimiter=",")
    np.save("rows.npy", rows)
    np.save("batches.npy", rows.reshape(5, 2, 2, 3))
    np.testing.assert_allclose(run(f"model.onnx --inputs x.csv --samples {samples}"), rows[:count] @ w, atol=1e-3)
