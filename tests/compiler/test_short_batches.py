"""Which row counts are shown right. NumPy says which are: no other may be taken."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper, save

import slotwise as sw
from slotwise.compiler import short_batches
from slotwise.compiler.frontends.numpy.trace import trace
from slotwise.compiler.frontends.onnx.importer import import_model
from slotwise.compiler.frontends.onnx.model import read_model
from slotwise.compiler.short_batches import find_short_counts
from tests.support.checks import assert_same, draw, ints, reals

W = np.arange(9).reshape(3, 3) - 4


def writing(key, value=0):
    def function(x):
        y = x * 2
        y[key(y)] = value
        return y

    return function


def find_counts(function, spec):
    return find_short_counts(trace(function, [spec]), [0], spec.shape[0])


@pytest.mark.parametrize(
    "function",
    [
        writing(lambda y: -1),
        writing(lambda y: slice(4)),
        writing(lambda y: slice(-20, -4)),
        writing(lambda y: len(y) // 2),
        lambda x: np.tril(x, x.shape[1] - x.shape[0]),
        lambda x: x * (np.arange(len(x)) >= len(x) // 2)[:, None],
        lambda x: x + 1 if len(x) == 5 else x,
        lambda x: x * (2 if np.size(x) == 12 else 1),
        lambda x: x * (1 + (len(x) % 4 == 3)),
        lambda x: x + np.full_like(x, len(x)),
        lambda x: x + np.ones_like(x).sum(0),
        lambda x: x + np.einsum("ij,kj->ij", x, np.ones_like(x)),
        lambda x: x + np.ones_like(x).cumsum(0)[::-1] % 7,
        lambda x: np.roll(x, 56, 0),
        lambda x: x.T.reshape(x.shape),
        lambda x: x.sum(1, keepdims=True).squeeze(),
        lambda x: np.stack([row * number for number, row in enumerate(x)]),
    ],
)
def test_a_count_is_taken_only_if_numpy_gives_the_first_rows(function):
    (x,) = draw([spec := sw.Secret((8, 3), "int64", (1, 99))])
    right = {count for count in range(1, 8) if np.array_equal(function(x[:count]), function(x)[:count])}
    taken = find_counts(function, spec)
    assert taken <= right
    assert taken == right or len(right) < 5  # the search stops after three misses


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.argmax(np.maximum(x @ W, 0), axis=1),
        lambda x: (lambda a, b, c: a * b + np.tanh(c))(*x.T),
        lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True),
        lambda x: (np.cumsum(x, 1)[:, ::-1], np.einsum("ni,ij,nj->n", x, W, x), np.tril(x[:, None] * x[..., None])),
        lambda x: sw.take(W, (x > 0).astype(int)).reshape(-1, 3).sum(1).reshape(-1, 3),
        lambda x: np.hstack([x, np.ones((len(x), 1))]).reshape(x.shape[0], 2, 2),
        writing(lambda y: y < 0),
        writing(lambda y: (slice(None), -1)),
    ],
)
def test_row_wise_calls_are_shown_for_every_count(function):
    assert find_counts(function, reals(400, 3)) == set(range(1, 400))


def test_a_function_that_reads_no_size_is_not_called_again():
    calls = []
    assert len(find_counts(lambda x: calls.append(0) or x @ W, ints(5000, 3))) == 4999
    assert len(calls) == 1


def test_one_count_among_many_is_found():
    assert find_counts(lambda x: x * (1 + (len(x) == 177)), ints(300, 3)) == set(range(1, 300)) - {177}


def test_it_is_the_function_as_it_was_compiled_that_counts():
    scales = [len]
    source = trace(lambda x: x * (scales[0](x) + 0 * len(x)), [ints(4, 3)])
    scales[0] = lambda x: 1
    assert not find_short_counts(source, [0], 4)


def test_a_model_may_reshape_by_its_own_batch_size(tmp_path):
    nodes = [
        helper.make_node("Shape", ["x"], ["rows"], end=1),
        helper.make_node("Concat", ["rows", "rest"], ["shape"], axis=0),
        helper.make_node("Reshape", ["x", "shape"], ["flat"]),
        helper.make_node("Softmax", ["flat"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(*each) for each in (("x", 1, ["n", 2, 2]), ("y", TensorProto.FLOAT, None)))
    graph = helper.make_graph(nodes, "g", [x], [y], [numpy_helper.from_array(np.array([-1]), "rest")])
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "m.onnx")
    assert len(find_short_counts(import_model(read_model(tmp_path / "m.onnx"), [reals(200, 2, 2)]), [0], 200)) == 199


def test_a_bundle_refuses_the_counts_that_are_not_shown(tmp_path):
    def function(x):
        return x * (3 if len(x) == 2 else 2)

    program, (x,) = sw.compile(function, ints(4, 3), backend="seal"), draw([ints(4, 3)])
    program.save_bundle(tmp_path / "bundle")
    client = sw.load(tmp_path / "bundle").client()
    server = program.server(client.evaluation_keys())
    assert_same(client.decrypt(server.run(client.encrypt(x[:3]))), function(x[:3]), 0)
    with pytest.raises(sw.Error, match=r"(?s)own result for 2 rows.*Compile the program for this shape"):
        client.encrypt(x[:2])
    assert_same(sw.compile(function, ints(2, 3), backend="simulate")(x[:2]), function(x[:2]), 0)


def test_a_loop_over_more_rows_than_are_shown_takes_a_filled_batch(monkeypatch):
    def function(x):
        return np.stack([row * 2 for row in x])

    monkeypatch.setattr(short_batches, "_MOST_TRACED_CALLS", 5)
    program, (x,) = sw.compile(function, ints(6, 3), backend="simulate"), draw([ints(4, 3)])
    assert_same(program(x[:2]), function(x[:2]), 0)
    with pytest.raises(sw.Error, match=r"(?s)for 3 to 5 rows.*fill the batch up to 6"):
        program(x)
    assert_same(program(np.resize(x, (6, 3)))[:4], function(x), 0)
