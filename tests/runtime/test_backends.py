"""Every op on each real library, and the traps that each library sets."""

import gc
import os
import tempfile
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import slotwise as sw
from slotwise.compiler import circuit
from slotwise.errors import SecurityWarning
from slotwise.fhe.parameters import MAX_LOG_QP
from tests.support.checks import assert_like_numpy, assert_same, draw, ints, reals

MATRIX = np.random.default_rng(0).integers(-2, 3, (6, 6))
SCHEMES = ["bgv", "bfv", "ckks"]


def spec(scheme, *shape, **options):
    return reals(*shape, **options) if scheme == "ckks" else ints(*shape, bound=3, **options)


def everything(x, y, w):
    product = x * y
    # The first result subtracts degree 2 from degree 1, and the second adds across three levels.
    return x - product, (MATRIX @ product) * x - 3 * np.roll(y, 1) + 7 - w, (w * x).sum() - y, -x


@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_op(library, scheme):
    assert_every_op_is_right(library, scheme, public_key=False)


@pytest.mark.slow
@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_op_with_a_public_key(backend, scheme):
    assert_every_op_is_right(backend, scheme, public_key=True)


def assert_every_op_is_right(backend, scheme, public_key):
    specs = [spec(scheme, 6), spec(scheme, 6), spec(scheme, 6, kind=sw.Public)]
    program = assert_like_numpy(everything, *specs, backend=backend, scheme=scheme, public_key=public_key)
    assert program.stats["scheme"] == scheme
    assert program.stats["log_qp"] <= MAX_LOG_QP[program.stats["ring_degree"]]
    # New public values replace the old ones, and the corners of the range hold too.
    for inputs in (draw(specs, 1), *([np.full(6, each.bounds[end], each.dtype) for each in specs] for end in (0, 1))):
        assert_same(program(*inputs), everything(*inputs), 1e-3)
        assert_same(program.simulate(*inputs), everything(*inputs), 1e-4)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_results_that_stop_depending_on_the_secret(library, scheme):
    def function(x, w):
        return ((x + 1) - x) * x, x * 0 + 2, np.roll((x * w) ** 2, 1) + 1

    specs = [spec(scheme, 4), spec(scheme, 4, kind=sw.Public)]
    program = sw.compile(function, *specs, backend=library, scheme=scheme)
    x, w = draw(specs)
    assert_same(program(x, w * 0), function(x, w * 0), 1e-3)


@pytest.mark.parametrize("scheme", ["bgv", "bfv"])
def test_integers_beyond_double_precision_are_exact(library, scheme):
    def cubes(bound):
        program = sw.compile(lambda x: x * x * x, ints(3, bound=bound, dtype="int64"), backend=library, scheme=scheme)
        assert_same(program(x := np.array([bound, -bound, bound * 5 // 6])), x**3, 0)

    if (library, scheme) == ("openfhe", "bfv"):
        with pytest.raises(sw.Error, match="BFV holds 42"):
            cubes(400_001)
    cubes(12_001 if (library, scheme) == ("openfhe", "bfv") else 400_001)


def test_a_program_that_mixes_integers_and_floats_rounds(library):
    program = assert_like_numpy(lambda n, x: (n * n - 5, n * x), ints(5, bound=100), reals(5), backend=library)
    assert program.stats["scheme"] == "ckks"


@pytest.mark.slow
@pytest.mark.parametrize(("bound", "tolerance"), [(1, 1e-9), (1e4, 1e-3), (1e-4, 1e-12), (100, 10)])
def test_the_tolerance_holds_at_any_magnitude(bound, tolerance, library):
    secret = sw.Secret(9, "float64", (-bound, bound))
    assert_like_numpy(lambda x: x * np.roll(x, 1) / 3 + x, secret, backend=library, tolerance=tolerance)


def test_encodings_beyond_the_budget_are_made_at_each_use(library, monkeypatch):
    monkeypatch.setattr(circuit, "ENCODING_BUDGET", 100_000)
    assert_like_numpy(lambda x, w: MATRIX @ x + w @ x, reals(6), reals(6, 6, kind=sw.Public), backend=library)


def test_calls_from_several_threads_keep_their_own_results(backend):
    program = sw.compile(lambda x, w: x * w, ints(4), ints(4, kind=sw.Public), backend=backend)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda k: program(np.arange(4), np.full(4, k)), range(8)))
    np.testing.assert_array_equal(results, np.outer(range(8), range(4)))


@pytest.mark.parametrize("clean_slots", [False, True])
def test_clean_slots_leaves_nothing_but_the_result(clean_slots):
    program = assert_like_numpy(lambda x: x @ MATRIX[0], ints(5, 6), backend="seal", clean_slots=clean_slots)
    runner, (x,) = program._with_weights.runner, draw([ints(5, 6)])
    (slots,), _ = runner.open_session().run(*runner.prepare([x]))
    assert (np.count_nonzero(slots) == np.count_nonzero(x @ MATRIX[0])) == clean_slots


def test_an_engine_that_is_killed_is_reported_and_replaced():
    program = assert_like_numpy(np.negative, ints(3), backend="lattigo")
    program._with_weights.runner.open_session().server.worker.child.kill()
    with pytest.raises(sw.Error, match="the engine was killed by signal 9"):
        program([1, 2, 3])
    assert program([1, 2, 3]).tolist() == [-1, -2, -3]


@pytest.mark.parametrize("saved", [False, True])
def test_the_keys_go_with_their_program_and_wait_for_no_collection(backend, saved, tmp_path):
    program = sw.compile(np.multiply, ints(3), ints(3, kind=sw.Public), backend=backend)
    if saved:
        program.save(tmp_path / "program")
        program = sw.load(tmp_path / "program")
    gc.disable()
    try:
        assert program([1, 2, 3], [2, 2, 2]).tolist() == [2, 4, 6]
        server = weakref.ref(program._with_weights.runner.open_session().server)
        engine = server().worker.child if backend == "lattigo" else None
        del program
        assert server() is None and (engine is None or engine.poll() is not None)
    finally:
        gc.enable()


def test_the_engine_needs_no_temporary_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "none"))
    assert_like_numpy(np.negative, ints(3), backend="lattigo")


def test_a_result_that_is_zero_drops_several_levels(library):
    program = sw.compile(lambda x, w: (x * w + x**16, x * w), reals(3), reals(3, kind=sw.Public), backend=library)
    assert_same(program([1, 0.5, -1], [0, 0, 0]), (np.array([1, 0.5**16, 1]), np.zeros(3)), 1e-3)


def test_openfhe_hoists_rotations_and_adds_in_place(openfhe):
    weights = np.random.default_rng(0).normal(size=(64, 64))
    circuit = assert_like_numpy(
        lambda x: weights @ x, reals(64), backend="openfhe", layouts="propagate"
    )._with_weights.compiled.circuit
    assert max(len(op.results) for op in circuit.ops) >= 7
    assert all(op.into[0] is op.lhs for op in circuit.ops if op.name == "rlwe.add")


def test_openfhe_refuses_a_public_key():
    with pytest.raises(sw.Error, match="the openfhe backend has no public keys"):
        sw.compile(np.negative, ints(3), backend="openfhe", public_key=True)


def test_lattigo_is_the_default():
    assert "BGV on lattigo" in str(sw.compile(np.negative, ints(3)))


def test_seal_says_when_a_secret_key_passes_through_a_file(monkeypatch, tmp_path):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    program = sw.compile(np.negative, ints(3), backend="seal")
    with pytest.warns(SecurityWarning, match="passes the secret key through a private file"):
        (client := program.client()).save(tmp_path / "key")
    with pytest.warns(SecurityWarning, match="passes the secret key through a private file"):
        program.client(tmp_path / "key")
    with warnings.catch_warnings(action="error"):
        result = program.server(client.evaluation_keys()).run(client.encrypt([1, 2, 3]))
        assert client.decrypt(result).tolist() == program([1, 2, 3]).tolist() == [-1, -2, -3]
