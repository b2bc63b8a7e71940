"""A program remembers its columns' names, and what reads a table later holds it to them."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import slotwise as sw
from slotwise.cli.array_files import read_arrays
from slotwise.cli.column_names import check_headers, merge_headers


def write(**tables):
    for name, text in tables.items():
        Path(f"{name}.csv").write_bytes(text if isinstance(text, bytes) else text.encode())


@pytest.fixture
def compare(in_empty_folder, capsys):
    """Checks tables against those that a program would be compiled from, and returns the notes."""

    def read(text):
        write(x=text)
        return read_arrays([Path("x.csv")])[0]

    def run(known, given):
        check_headers(dict(enumerate(map(read, given))), merge_headers([*map(read, known)]), "the program")
        return capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    ("known", "given"),
    [
        ("a,b\n5,3", '\ufeff"B" ; "A"\r\n3;5'),
        ("x,X\n5,3", "X,x\n3,5"),
        ("Net pay,age\n5,3", '"age" "Net.pay"\n"1" 3 5'),
        (",a,b\n0,5,3", "b,a\n3,5"),
        ("# a b\n5 3", "# b,a\n3,5"),
        ("a,b\nkg,m\n5,3", "Title\nb,a\n3,5"),
        ("a,b\n5,3", "b,a\nm,kg\n3,5"),
        ("a,b,c\n5,3,9", "b,a,renamed\n3,5,9"),
        ("Größe,b\n5,3", "b,Größe\n3,5".encode("cp1252")),
        ("年齢,収入\n5,3", "収入,年齢\n3,5"),
        ('"2020","2021"\n5,3', '"2021","2020"\n3,5'),
    ],
    ids=ascii,
)
def test_the_same_names_in_another_order_are_refused_however_they_were_saved(compare, known, given):
    with pytest.raises(sw.Error, match=r"x\.csv: the columns here are in another order"):
        compare([known], [given])
    assert not compare([known], [known])


def test_no_header_passes_and_other_names_get_a_note(compare):
    assert not compare(["a,b\n5,3"], ["5,3"]) + compare(["5,3"], ["b,a\n5,3"])
    assert "'q2', 'q3' are read by position, as 'q1', 'q2'" in compare(["q1,q2\n5,3"], ["q2,q3\n5,3"])


def test_files_in_another_order_are_refused(compare):
    with pytest.raises(sw.Error, match=r"is given as arg0, but has the columns of arg1(.|\n)*has the columns 'age'"):
        compare(["age\n5", "pay\n3"], ["pay\n3", "age\n5"])
    assert not compare(["age\n5", "pay\n3"], ["age\n5", "pay\n3"])


def test_names_that_have_lost_their_quotes_are_not_data(compare):
    with pytest.raises(sw.Error, match="put each name in double quotes"):
        compare(['"2020","2021"\n5,3'], ["2021,2020\n3,5"])
    assert not compare(['"2020","2021"\n5,3'], ['"2020","2021"\n2021,2020\n5,3'])


def test_a_client_and_a_server_hold_their_tables_to_the_names(slotwise):
    Path("m.py").write_text("def f(x, w):\n    return x[0] * w[0] + 100 * x[1] * w[1]\n")
    write(
        x="30,2", xs="age,<b>\x1b\n30,2\n40,1", w="u,v\n1,1", ws="1,1\n1,1", swapped="<b>\x1b,age\n2,30", vu="v,u\n1,1"
    )
    said = slotwise(
        "compile m.py:f --inputs x.csv --inputs w.csv --samples xs.csv --samples ws.csv --public arg1 "
        "--backend seal -o p --bundle b",
        errors=True,
    )
    assert "Note: w.csv:1: 'u,v' is skipped, as a header." in said
    assert "columns: 'age', '<b>\\x1b'" in slotwise("explain b")
    slotwise("keygen b --key k --evaluation-keys e")
    encrypt, evaluate = "encrypt b --key k -o q --inputs ", "eval p q --evaluation-keys e -o r --inputs "
    assert slotwise(encrypt + "swapped.csv", fails=True).endswith(
        "swapped.csv: the columns here are in another order than in the program\n"
        "Columns are read by position. Put them in this order: 'age', '<b>\\x1b'.\n"
    )
    write(mended="age,<b>\x1b\n30,2")
    assert not slotwise(encrypt + "x.csv", errors=True) + slotwise(encrypt + "mended.csv", errors=True)
    assert "vu.csv: the columns here are in another order" in slotwise(evaluate + "vu.csv", fails=True)
    slotwise(evaluate + "w.csv")
    assert slotwise("decrypt b r --key k") == "out0 = 230\n"

    class Frame(SimpleNamespace):
        def __array__(self, dtype=None, copy=None):
            return np.array([30, 2])

    client = sw.load("b").client("k")
    with pytest.raises(sw.Error, match="the columns of arg0 are in another order"):
        client.encrypt(Frame(columns=["<b>\x1b", "age"]))
    client.encrypt(Frame(columns=["age", "<b>\x1b"]))
