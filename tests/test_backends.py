"""Every op on each real library, and the traps that each library sets."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checks import assert_like_numpy, assert_same, draw, ints, reals

import slotwise as sw
from slotwise.backends import circuit
from slotwise.schemes.parameters import MAX_LOG_QP

MATRIX = np.random.default_rng(0).integers(-2, 3, (6, 6))
SCHEMES = ["bgv", "bfv", "ckks"]


def spec(scheme, *shape, **options):
    return reals(*shape, **options) if scheme == "ckks" else ints(*shape, bound=3, **options)


def everything(x, y, w):
    product = x * y
    # The first result subtracts degree 2 from degree 1, and the second adds across three levels.
    return x - product, (MATRIX @ product) * x - 3 * np.roll(y, 1) + 7 - w, (w * x).sum() - y, -x


@pytest.mark.parametrize("public_key", [False, True])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_op(backend, scheme, public_key):
    specs = [spec(scheme, 6), spec(scheme, 6), spec(scheme, 6, kind=sw.Public)]
    program = assert_like_numpy(everything, *specs, backend=backend, scheme=scheme, public_key=public_key)
    assert program.stats["scheme"] == scheme
    assert program.stats["log_qp"] <= MAX_LOG_QP[program.stats["ring_degree"]]
    # New public values replace the old ones, and the corners of the range hold too.
    for inputs in (draw(specs, 1), *([np.full(6, each.bounds[end], each.dtype) for each in specs] for end in (0, 1))):
        assert_same(program(*inputs), everything(*inputs), 1e-3)
        assert_same(program.simulate(*inputs), everything(*inputs), 1e-4)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_results_that_stop_depending_on_the_secret(backend, scheme):
    def function(x, w):
        return ((x + 1) - x) * x, x * 0 + 2, np.roll((x * w) ** 2, 1) + 1

    specs = [spec(scheme, 4), spec(scheme, 4, kind=sw.Public)]
    program = sw.compile(function, *specs, backend=backend, scheme=scheme)
    x, w = draw(specs)
    assert_same(program(x, w * 0), function(x, w * 0), 1e-3)


@pytest.mark.parametrize("scheme", ["bgv", "bfv"])
def test_integers_beyond_double_precision_are_exact(backend, scheme):
    bound = 400_001
    program = sw.compile(lambda x: x * x * x, ints(3, bound=bound, dtype="int64"), backend=backend, scheme=scheme)
    x = np.array([bound, -bound, 333_333])
    assert_same(program(x), x**3, 0)


def test_a_program_that_mixes_integers_and_floats_rounds(backend):
    program = assert_like_numpy(lambda n, x: (n * n - 5, n * x), ints(5, bound=100), reals(5), backend=backend)
    assert program.stats["scheme"] == "ckks"


@pytest.mark.parametrize(("bound", "tolerance"), [(1, 1e-9), (1e4, 1e-3), (1e-4, 1e-12), (100, 10)])
def test_the_tolerance_holds_at_any_magnitude(bound, tolerance, backend):
    secret = sw.Secret(9, "float64", (-bound, bound))
    assert_like_numpy(lambda x: x * np.roll(x, 1) / 3 + x, secret, backend=backend, tolerance=tolerance)


def test_encodings_beyond_the_budget_are_made_at_each_use(backend, monkeypatch):
    monkeypatch.setattr(circuit, "ENCODING_BUDGET", 100_000)
    assert_like_numpy(lambda x, w: MATRIX @ x + w @ x, reals(6), reals(6, 6, kind=sw.Public), backend=backend)


def test_calls_from_several_threads_keep_their_own_results(backend):
    program = sw.compile(lambda x, w: x * w, ints(4), ints(4, kind=sw.Public), backend=backend)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda k: program(np.arange(4), np.full(4, k)), range(8)))
    np.testing.assert_array_equal(results, np.outer(range(8), range(4)))


@pytest.mark.parametrize("clean_slots", [False, True])
def test_clean_slots_leaves_nothing_but_the_result(clean_slots):
    program = assert_like_numpy(lambda x: x @ MATRIX[0], ints(5, 6), backend="seal", clean_slots=clean_slots)
    runner, (x,) = program._runner, draw([ints(5, 6)])
    (slots,), _ = runner.session().run(runner.compiled.circuit.interface.pack([x]), {})
    assert (np.count_nonzero(slots) == np.count_nonzero(x @ MATRIX[0])) == clean_slots


def test_the_worker_is_built_once_and_holds_no_weights(go, monkeypatch):
    def scaling(*weights):
        return assert_like_numpy(lambda x: x * np.array(weights), ints(3), backend="lattigo")

    first = scaling(2, 3, 5)
    monkeypatch.setenv("PATH", "")
    second = scaling(5, 3, 2)
    assert first._runner.session()._process.args[0] == second._runner.session()._process.args[0]


def test_a_worker_that_dies_is_reported_and_replaced(go):
    program = assert_like_numpy(np.negative, ints(3), backend="lattigo")
    program._runner.session()._process.kill()
    with pytest.raises(sw.Error, match="worker stopped"):
        program([1, 2, 3])
    assert program([1, 2, 3]).tolist() == [-1, -2, -3]


def test_the_worker_ends_with_its_program(go):
    program = assert_like_numpy(np.negative, ints(3), backend="lattigo")
    process = program._runner.session()._process
    del program
    gc.collect()
    assert process.poll() is not None


def test_without_go_the_error_says_how_to_get_it(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SLOTWISE_CACHE", str(tmp_path))
    with pytest.raises(sw.Error, match=r"needs Go(?s:.*)https://go\.dev/dl/"):
        sw.compile(np.negative, ints(3), backend="lattigo")([1, 2, 3])


def test_a_result_that_is_zero_drops_several_levels(backend):
    program = sw.compile(lambda x, w: (x * w + x**16, x * w), reals(3), reals(3, kind=sw.Public), backend=backend)
    assert_same(program([1, 0.5, -1], [0, 0, 0]), (np.array([1, 0.5**16, 1]), np.zeros(3)), 1e-3)
