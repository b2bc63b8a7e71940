"""A model's rows in the files that people have, and its results as a CSV file."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import slotwise as sw
from slotwise.cli.model_rows import read_inputs
from slotwise.cli.results import give_results
from slotwise.tables import Column, Table
from tests.support.credit import credit_model, people, score

pytestmark = pytest.mark.usefixtures("in_empty_folder")

TABLE = Table(
    (
        Column("Größe", is_number=True),
        Column("pay", is_number=True, fill=-1.0),
        Column("job", categories=("clerk, senior", " NA", "007", None)),
        Column("grade", categories=(1, float(np.float32(0.1)))),
        Column("owns", categories=(False, True)),
    ),
    is_named=True,
)
CLEAN = 'Größe,pay,job,grade,owns\n1.5,1234.25,"clerk, senior",1,True\n2,,NA,0.1,False\n3,4,007,1,True\n4,5,,1,True\n'
GERMAN = CLEAN.replace(",", ";").replace('"clerk; senior"', "clerk, senior").replace(".", ",")
NUMBERS = [[1.5, 1234.25], [2, -1], [3, 4], [4, 5]]
FLAGS = [
    [0, 1, 0, 0, 0, 1, 0, 0, 1],
    [1, 0, 1, 0, 0, 0, 1, 1, 0],
    [0, 0, 0, 1, 0, 1, 0, 0, 1],
    [0, 0, 0, 0, 1, 1, 0, 0, 1],
]
COLUMNS = {
    "owns": [True, False, True, True],
    "Größe": [1.5, 2, 3, 4],
    "pay": [1234.25, None, 4, 5],
    "job": ["clerk, senior", " NA", "007", None],
    "grade": [1, TABLE.columns[3].categories[1], 1, 1],
}
FRAME = pd.DataFrame(COLUMNS)


def encode(content, table=TABLE, name="in.csv", known=()):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with (given := read_inputs([Path(name)], table, ["X"], known)).locating():
        return [each.tolist() for each in table.encode(given.values[0])]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        GERMAN,
        "sep=;\n" + GERMAN.replace("1234", "1.234"),
        GERMAN.replace(";", "\t"),
        "Loans; by job\nExported,2024-01-31\n\n" + CLEAN,
        CLEAN.replace("\n", ",,\n\n") + ",,,,,,\n",
        CLEAN.replace(",", " , ").replace("clerk ,  senior", "clerk, senior"),
        CLEAN.replace("ö", "o\u0308").replace("True", "TRUE").replace("False", "0").replace(",1,", ",1.0,"),
        CLEAN.replace("2,,", "2,NaN,").replace("5,,", "5,NULL,").replace("1234.25", '"1,234.25"'),
        CLEAN.replace("\n", ",é\n").encode().replace("é".encode(), "é".encode("cp1252")),
        CLEAN.partition("\n")[2],
        CLEAN.replace("pay", "PAY"),
        FRAME.assign(Pay=0).to_csv(),
        FRAME.assign(note='two\nlines; "quoted"', more="?").to_csv(index=False, quoting=1),
        FRAME.set_axis([*"abcd"]).to_csv(sep=" ", index_label=False, na_rep="N/A").replace("  NA", ' " NA"'),
    ],
    ids=ascii,
)
def test_a_table_with_text_is_the_same_however_it_was_saved(content):
    assert encode(content) == [NUMBERS, FLAGS]


@pytest.mark.parametrize(
    "rows",
    [
        COLUMNS,
        {"X": COLUMNS},
        {"arg0": [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]},
    ],
)
def test_json_may_hold_columns_or_records(rows):
    assert encode(json.dumps(rows), name="in.json") == [NUMBERS, FLAGS]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("007", "7"), "in.csv:4: in row 2, column 'job' holds '7', which is not one of its categories"),
        (CLEAN.replace("\n2,", "\n\n,"), "in.csv:4: in row 1, column 'Größe' is missing"),
        (CLEAN.replace("3,4", "3,4 kg"), "in.csv:4: column 'pay' holds '4 kg', which is not a number"),
        (CLEAN.replace("3,4", "3,1e999"), "in.csv:4: in row 2, column 'pay' holds inf"),
        (
            CLEAN.replace("pay", "pays"),
            "in.csv: this table has no column 'pay'\nColumns are found by their names. If 'pays'",
        ),
        (
            "a,b,c,d,e\n" + CLEAN.partition("\n")[2],
            "in.csv: this table has no column 'Größe', 'pay', 'job', 'grade' or 'owns'",
        ),
        (CLEAN.replace("grade", "pay"), "in.csv:1: this table has 2 columns called 'pay'"),
        (CLEAN.replace("1.5", "1,5"), "in.csv:2: this line has 6 values, but line 1 has 5"),
        (GERMAN.replace("1,5", "1.5"), "in.csv:2: '1234,25' has a decimal comma, but '1.5' on line 2"),
        (CLEAN.encode("cp1252"), "in.csv:1: this file is not UTF-8 text, so the name"),
        (CLEAN.encode().replace(b"007", b"caf\xe9"), "in.csv:4: this file is not UTF-8 text, so 'caf"),
        (CLEAN.encode("utf-16"), "in.csv: this file is not UTF-8 text"),
        (CLEAN.partition("\n")[0], "in.csv: this file has a header and no rows"),
        ("5,6\n7,8\n", "in.csv: this table has 2 columns, but the program takes 5"),
    ],
    ids=ascii,
)
def test_a_refusal_names_the_line_and_the_cause(content, message):
    with pytest.raises(sw.Error) as raised:
        encode(content)
    assert str(raised.value).startswith(message)


def test_a_model_without_names_goes_by_position_and_minds_the_order_of_its_samples():
    table = Table(tuple(Column(f"x{at}", is_number=True, fill=0.0) for at in range(2)), is_named=False)
    for content in ("5,\n7,8\n", "a,b\n5,NA\n7,8\n", ",a,b\n0,5,\n1,7,8\n"):
        assert encode(content, table, known=[("a", "b")]) == [[[5, 0], [7, 8]], [[0, 1], [0, 0]]]
    with pytest.raises(sw.Error, match="in another order than in the samples"):
        encode("b,a\n5,6\n", table, known=[("a", "b")])
    with pytest.raises(sw.Error, match=r"in\.csv:3: this line could be a row in which every value is missing"):
        encode("x0,x1\n5,6\n,\n7,8\n", replace(table, is_named=True))


def test_a_bundle_takes_a_csv_file_and_gives_labels_by_name(slotwise):
    (program := credit_model(4)).save("program")
    program.save_bundle("bundle")
    (frame := people(9)).iloc[:, ::-1].to_csv("rows.csv", sep=";", decimal=",")
    slotwise("keygen bundle --key key --evaluation-keys keys")
    assert not slotwise("encrypt bundle --key key --inputs rows.csv --only X -o request", errors=True)
    slotwise("eval program request --evaluation-keys keys -o result")
    labels = np.where(score(frame) > 0, "=yes", "no")
    printed = slotwise("decrypt bundle result --key key")
    assert printed.startswith(f"out0 = {labels}\nout1 has the columns 'no', 'yes'\nout1 = [[")
    for name in ("out.npz", "out.csv"):
        slotwise(f"decrypt bundle result --key key -o {name}")
    with np.load("out.npz") as arrays:
        assert arrays["out0"].tolist() == labels.tolist()
        saved = pd.read_csv("out.csv")
        np.testing.assert_allclose(saved[["no", "yes"]], arrays["out1"])
    assert saved.out0.tolist() == [label.replace("=", "'=") for label in labels]
    frame.assign(age=[30] * 6 + [120, 30, 30]).to_csv("rows.csv")
    said = slotwise("encrypt bundle --key key --inputs rows.csv -o request", fails=True)
    assert said.startswith("rows.csv:8: in row 6, column 'age' holds 120, outside the range 18 to 99")


def test_text_stays_text_in_a_csv_file():
    labels = np.array(["007", "-1", "+", "@x", " =1+1", 'a,"b"', "é"], object)
    give_results((labels, np.arange(14).reshape(7, 2) - 1), Path("out.csv"))
    assert Path("out.csv").read_text("utf-8-sig").splitlines() == [
        '"out0","out1_0","out1_1"',
        *('"007",-1,0', '"-1",1,2', '"+",3,4', '"\'@x",5,6', '"\' =1+1",7,8', '"a,""b""",9,10', '"é",11,12'),
    ]
    with pytest.raises(sw.Error, match=r"shapes \(7,\), \(\) do not fit one table"):
        give_results((labels, np.float64(1)), Path("out.csv"))
