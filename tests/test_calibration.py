"""Measuring the costs of ops, and the table of them that takes the shipped one's place."""

import json

import numpy as np
import pytest

import slotwise as sw
from slotwise.calibration import Point, measure
from slotwise.fhe.costs import OPS, calibrated_path, load_costs
from slotwise.fhe.parameters import Ring
from slotwise.runtime.backends import find_backend
from tests.support.checks import reals
from tests.support.cost_tables import with_cost


@pytest.mark.parametrize("scheme", ["ckks", "bgv", "bfv"])
def test_every_op_is_measured(backend, scheme):
    ms = measure(find_backend(backend), Point(scheme, 4096, 2, wide=False), runs=3).ms
    assert list(ms) == list(OPS)
    assert all(ms[op] > 0 for op in ("switch", "mul", "dot", "add", "encrypt", "decrypt"))


@pytest.fixture
def own_table(tmp_path, monkeypatch):
    monkeypatch.setenv("SLOTWISE_CACHE", str(tmp_path))
    return calibrated_path("lattigo")


def test_a_calibrated_table_takes_the_place_of_the_shipped_one(own_table):
    shipped = sw.compile(np.negative, reals(3)).stats["predicted_ms"]
    own_table.write_text(with_cost(load_costs("lattigo"), "encrypt", 100).text())
    assert sw.compile(np.negative, reals(3)).stats["predicted_ms"] > 10 * shipped


def test_a_table_of_format_1_prices_all_primes_alike(own_table):
    rows = [row for row in json.loads(load_costs("lattigo").text())["measurements"] if not row.pop("wide")]
    split = "split", "ckks", Ring(8192), 2
    shipped = load_costs("lattigo")
    own_table.write_text(json.dumps({"format": 1, "measurements": rows}))
    assert load_costs("lattigo").ms(*split, wide=1) == shipped.ms(*split) < shipped.ms(*split, wide=1)


@pytest.mark.parametrize("text", ["", "[]", '{"format": 3}', '{"format": 1, "measurements": []}', None])
def test_a_damaged_table_is_refused_by_name(own_table, text):
    table = json.loads(load_costs("lattigo").text())
    table["measurements"][0]["ms"]["switch"] = "fast"
    own_table.write_text(json.dumps(table) if text is None else text)
    with pytest.raises(sw.Error, match="cannot read this table") as caught:
        sw.compile(np.negative, reals(3))
    assert caught.value.location.file == str(own_table)
