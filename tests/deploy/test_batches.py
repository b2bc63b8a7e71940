"""Calls with fewer rows than the batch that a program was compiled for."""

import numpy as np
import pytest
from onnx import TensorProto, helper, save

import slotwise as sw
from tests.support.checks import assert_same, draw, ints, reals, samples
from tests.support.deployed import PROGRAMS, WEIGHTS, compiled

SQUARE = np.arange(36).reshape(6, 6) / 36


def by_rows(x):
    return np.stack([row * row[::-1] for row in x])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.tanh(x @ WEIGHTS),
        lambda x: (x - x.mean(1, keepdims=True), (x * x).sum(1)),
        lambda x: (SQUARE @ x.T).T.reshape(len(x), 2, 3),
        by_rows,
    ],
)
def test_a_batch_may_be_shorter(function):
    program, (x,) = sw.compile(function, reals(6, 6), backend="simulate"), draw([reals(6, 6)])
    for rows in (1, 5):
        assert_same(program(x[:rows]), function(x[:rows].astype(float)), 1e-3)
    for rows in (0, 7):
        with pytest.raises(sw.Error, match="has shape"):
            program(np.zeros((rows, 6)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x - x.mean(0),
        lambda x: x[::-1],
        lambda x: x.T,
        lambda x: x @ x,
        lambda x: x.sum(0),
        lambda x: x / len(x),
        lambda x: x + SQUARE,
        lambda x: x + (x > 0.9 + len(x) / 100),
        lambda x: x * x if len(x) > 3 else x + x,
        lambda x: (x, x[0]),
    ],
)
def test_rows_that_depend_on_the_batch_are_no_batch(function):
    program = sw.compile(function, reals(6, 6), backend="simulate", tolerance=0.05)
    with pytest.raises(sw.Error, match=r"has shape \(3, 6\)"):
        program(np.zeros((3, 6)))


def test_a_vector_is_one_example_and_square_weights_are_no_batch():
    with pytest.raises(sw.Error, match="has shape"):
        sw.compile(np.square, ints(4))([1, 2])
    x, w = draw(specs := [ints(3, 3), ints(3, 3, kind=sw.Public)])
    assert_same(sw.compile(np.matmul, *specs)(x[:2], w), x[:2] @ w, 0)


@pytest.mark.parametrize("size", ["batch", 4])
def test_a_model_says_whether_it_has_a_batch(size, tmp_path):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [size]) for name in "xy")
    save(
        helper.make_model(helper.make_graph([helper.make_node("Mul", "xx", "y")], "square", [x], [y])),
        tmp_path / "m.onnx",
    )
    program = sw.compile(tmp_path / "m.onnx", samples=samples([reals(4)]))
    if size == "batch":
        assert_same(program([0.5, -1]), np.array([0.25, 1]), 1e-3)
    else:
        with pytest.raises(sw.Error, match="has shape"):
            program([0.5, -1])


def test_a_short_batch_travels_and_its_parts_must_agree():
    program, (x, y, factors) = compiled("bgv"), draw(PROGRAMS["bgv"][1])
    client = program.client()
    server = program.server(client.evaluation_keys())
    assert_same(client.decrypt(server.run(client.encrypt(x[:3], y[:3]), factors[:3]))[1], (x - y)[:3], 0)
    for mistake in (
        lambda: client.encrypt(x[:3], y),
        lambda: server.run(client.encrypt(x[:3], y[:3]), factors),
        lambda: server.run([client.encrypt(arg0=x[:3]), client.encrypt(arg1=y[:2])], factors[:3]),
    ):
        with pytest.raises(sw.Error, match="differ in their rows"):
            mistake()
