"""A table in each form that a caller may have it in, and what is refused."""

import io
import pickle
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import slotwise as sw
from slotwise.tables import Column, Table
from tests.support.credit import TABLE

FRAME = pd.DataFrame({"age": [30, 41], "note": ["a", None], "pay": [2.5, np.nan], "job": ["nurse", "clerk"]})
NUMBERS, FLAGS = [[30, 2.5], [41, 3]], [[0, 0, 1, 0], [1, 1, 0, 0]]
PLAIN = Table(tuple(Column(f"x{at}", is_number=True) for at in range(3)), is_named=False, dtype="float32")


class OtherFrame:
    """All that is asked of polars, Arrow and their like."""

    def __init__(self, frame):
        self.columns, self._cells = [*frame], {name: frame[name].to_numpy() for name in frame}

    def __getitem__(self, name):
        return self._cells[name]


FORMS = {
    "as it is": FRAME,
    "reordered": FRAME[["job", "pay", "age"]].assign(more=1j),
    "an unread column twice": pd.concat([FRAME, FRAME.note], axis=1),
    "nullable": FRAME.convert_dtypes(),
    "categorical": FRAME.astype("category"),
    "objects": FRAME.astype(object).assign(pay=pd.Series([Decimal("2.5"), pd.NA], dtype=object)),
    "numbers as text": FRAME.assign(age=["30", "41"]),
    "another library's": OtherFrame(FRAME[["pay", "job", "age"]]),
    "dict of lists": {"job": ["nurse", "clerk"], "age": [30, 41], "pay": [2.5, None], "other": 1},
    "dict of series": dict(FRAME),
    "records": [{"job": "nurse", "age": 30, "pay": 2.5}, {"age": 41, "job": "clerk"}],
    "list of series": [row[::-1] for _, row in FRAME.iterrows()],
    "structured": FRAME[["job", "age", "pay"]].to_records(index=False),
    "object array": FRAME.to_numpy(),
    "lists": FRAME.to_numpy().tolist(),
    "masked": np.ma.array(FRAME.fillna({"pay": 0}).to_numpy(), mask=FRAME.isna()),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_a_table_gives_the_same_arrays(form):
    numbers, flags = TABLE.encode(FORMS[form])
    assert (numbers.tolist(), numbers.dtype, flags.tolist(), flags.dtype) == (NUMBERS, "float64", FLAGS, "bool")


@pytest.mark.parametrize("row", [FRAME.iloc[1], FRAME.iloc[1].to_dict(), {"pay": pd.NA, "job": "clerk", "age": 41}])
def test_one_row_may_be_a_series_or_a_dict(row):
    assert [each.tolist() for each in TABLE.encode(row)] == [NUMBERS[1:], FLAGS[1:]]


def test_a_model_that_was_fitted_on_an_array_goes_by_position():
    rows = np.array([[0.1, 0, 2], [0, 4, 0]])
    frame, keyed = pd.DataFrame(rows, columns=["x2", "x1", "x0"]), {f"x{at}": rows[:, at] for at in (2, 0, 1)}
    for given in (rows, rows.tolist(), frame, scipy.sparse.csr_array(rows), scipy.sparse.coo_matrix(rows), keyed):
        (numbers,) = PLAIN.encode(given)
        np.testing.assert_array_equal(numbers, rows.astype("float32"), strict=True)


def test_a_sparse_matrix_is_refused_where_its_gaps_are_not_zeros():
    with pytest.raises(sw.Error, match="what a sparse matrix leaves out"):
        replace(PLAIN, takes_sparse=False).encode(scipy.sparse.eye(3))


def test_categories_may_be_numbers_booleans_and_missing():
    columns = Column("0", categories=(1, 2.5, None)), Column("1", categories=(False, True), takes_others=True)
    frame = pd.DataFrame({0: [1.0, 2.5, np.nan], 1: pd.array([True, None, False], "boolean")})
    (flags,) = Table(columns, is_named=True).encode(frame)
    assert flags.tolist() == [[1, 0, 0, 0, 1], [0, 1, 0, 0, 0], [0, 0, 1, 1, 0]]


def test_another_category_sets_no_flag_unless_it_only_has_the_wrong_type():
    table = Table((Column("zip", categories=(10, 20), takes_others=True),), is_named=True)
    assert table.encode({"zip": [20, 30, "elsewhere"]})[0].tolist() == [[0, 1], [0, 0], [0, 0]]
    with pytest.raises(sw.Error, match=r"(?s)column 'zip' holds '20'.*that category is the int 20"):
        table.encode({"zip": "20"})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (FRAME.assign(job=["nurse", "pilot"]), r"row 1, column 'job' holds 'pilot'.*\nGive 'clerk', 'nurse' or"),
        (FRAME.assign(job=["nurse", ["clerk"]]), r"row 1, column 'job' holds \['clerk'\]"),
        (FRAME.assign(job=[None, "clerk"]), "row 0, column 'job' is missing"),
        (FRAME.assign(age=pd.array([30, None], "Int64")), "row 1, column 'age' is missing"),
        (FRAME.assign(pay=[2, "much"]), "row 1, column 'pay' holds 'much', which is not a number"),
        (dict(FRAME) | {"pay": [2, 1j]}, "row 1, column 'pay' holds 1j"),
        (dict(FRAME) | {"age": np.array([0, 1], "M8[ns]")}, "row 0, column 'age' holds '1970"),
        (FRAME.assign(pay=[-np.inf, 1]), "row 0, column 'pay' holds -inf, which is not finite"),
        (FRAME.drop(columns=["age", "job"]), "no column 'age' or 'job'"),
        (FRAME.rename(columns={"pay": "Pay "}), "no column 'pay'\n.* If 'Pay ' is meant"),
        (pd.concat([FRAME, FRAME.pay], axis=1), "2 columns called 'pay'"),
        (FRAME.to_numpy()[:, :3], "has 3 columns, but the program takes 4\nGive 'age', 'note', 'pay' and 'job'"),
        (dict(FRAME) | {"job": "nurse"}, "differ in their rows: 'age' has 2, and 'job' has 1"),
        (dict(FRAME) | {"pay": [1]}, "differ in their rows: 'age' has 2, and 'pay' has 1"),
        (dict(FRAME) | {"pay": [[1], [2]]}, r"column 'pay' has the shape \(2, 1\)"),
        ([[30, "", 2, "nurse"], [41]], "rows of this table differ in their lengths"),
        ([30, "", 2, "nurse"], r"not the shape \(4,\)"),
        ("people.csv", "takes a table, not str"),
        (io.StringIO(), "takes a table, not StringIO"),
    ],
)
def test_a_refusal_names_the_column_the_row_and_the_value(given, message):
    with pytest.raises(sw.Error, match=message) as caught:
        TABLE.encode(given)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_number_that_its_dtype_cannot_hold_is_refused():
    with pytest.raises(sw.Error, match=r"row 0, column 'x1' holds 1e\+39, which is too large for float32"):
        PLAIN.encode([[0, 1e39, 0]])
    assert replace(PLAIN, dtype="float64").encode([[0, 1e39, 0]])[0][0, 1] == 1e39
