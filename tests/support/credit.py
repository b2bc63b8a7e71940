"""A small model that takes a table. It is put together by hand, so that what a caller sees is tested by itself."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

import slotwise as sw
from slotwise.api import build
from slotwise.compiler.frontends.numpy.trace import trace
from slotwise.compiler.like.options import SharedOptions
from slotwise.outputs import Output
from slotwise.program import Program
from slotwise.tables import Column, Table

JOBS = {"clerk": 0.1, "nurse": 0.9, "<b>chef</b>": -0.7}
TABLE = Table(
    (
        Column("age", is_number=True),
        Column("note"),
        Column("pay", is_number=True, fill=3.0),
        Column("job", categories=tuple(JOBS)),
    ),
    is_named=True,
)
LABELS = Output(0, "object", (), steps=("positive",), classes=("no", "=yes"))
SHARES = Output(0, "float64", (2,), steps=("opposite", "sigmoid"), columns=("no", "yes"))
NUMBERS, FLAGS = np.array([[0.05], [-0.5]]), np.array([[-0.3], *([weight] for weight in JOBS.values())])


def people(rows, seed=0):
    rng = np.random.default_rng(seed)
    pay = np.where(np.arange(rows) % 3 == 1, np.nan, rng.uniform(1, 9, rows).round(2))
    columns = {"age": rng.integers(20, 70, rows), "note": "", "pay": pay, "job": rng.choice([*JOBS], rows)}
    return pd.DataFrame(columns, index=np.arange(rows) * 10 + 7)


def score(frame):
    return (0.05 * frame.age - 0.5 * frame.pay.fillna(3) - 0.3 * frame.pay.isna() + frame.job.map(JOBS)).to_numpy()


def assert_right(result, frame):
    labels, shares = result
    assert labels.tolist() == np.where(score(frame) > 0, "=yes", "no").tolist()
    np.testing.assert_allclose(shares["yes"], 1 / (1 + np.exp(-score(frame))), atol=1e-3)


def compile_model(function, specs, samples=(), backend="lattigo", **fields):
    """Compiles a function as a frontend for models would: `fields` are those of its `Source`."""
    source = replace(trace(function, specs), **{"takes_any_rows": True, "declares_batch": True} | fields)
    return Program(build(lambda: (source, [*samples]), SharedOptions(backend)))


@cache
def credit_model(batch):
    specs = sw.Secret((batch, 2), "float64", ([18, 0], [99, 10])), sw.Secret((batch, 4), "bool", (0, 1))
    fields = {"names": ("X",), "table": TABLE, "outputs": (LABELS, SHARES), "returns_tuple": True}
    return compile_model(lambda numbers, flags: numbers @ NUMBERS + flags @ FLAGS, specs, **fields)
