"""Functions of secrets: polynomials for floats, and exact tables for integers."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import erf

import slotwise as sw
from slotwise.compiler.approximate.approximate import Approximate
from slotwise.compiler.ir.dialects.functions import entry_function
from slotwise.compiler.ir.dialects.syntax import context, parse
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from slotwise.compiler.layout.layout_propagation import LayoutPropagation
from slotwise.compiler.pack.to_ciphertext_tensors import ToCiphertextTensors
from tests.support.checks import (
    assert_like_numpy,
    assert_reparses,
    assert_same,
    draw,
    ints,
    reals,
    samples,
    slow,
    thorough,
)
from tests.support.numpy_cases import ARITHMETIC, FUNCTIONS
from tests.support.suites import build, find_faults

WEIGHTS = np.random.default_rng(0).normal(size=(3, 12, 12)) / 3
TABLE = np.random.default_rng(0).integers(-99, 99, 256)


def between(low, high, *shape, dtype="float64", kind=sw.Secret):
    return kind(shape, dtype, (low, high))


def refusal(call, *arguments, **options):
    with pytest.raises(sw.Error) as caught:
        call(*arguments, **options)
    return caught.value


# The depth and the products of ciphertexts. The recurrence is too large to encrypt here.
COUNTS = {
    "sigmoid": (6, 9),
    "tanh": (5, 8),
    "log": (6, 10),
    "norm": (5, 6),
    "ratio": (7, 10),
    "relu": (6, 9),
    "largest": (22, 47),
    "softmax": (10, 16),
    "layer_norm": (7, 8),
    "attention": (15, 22),
    "count_above": (5, 12),
    "choose": (4, 6),
    "look_up": (4, 8),
}


MARKS = {"tanh": (), "look_up": (), "attention": pytest.mark.thorough}


@pytest.mark.parametrize("name", [pytest.param(name, marks=MARKS.get(name, pytest.mark.slow)) for name in COUNTS])
def test_the_acceptance_cases_hold_encrypted_and_take_their_pinned_counts(backend, name):
    program = build(case := FUNCTIONS[name](), backend=backend)
    assert not find_faults(case, program, backend)
    assert program.stats["depth"] <= COUNTS[name][0]
    assert program.stats["ct_multiplies"] <= COUNTS[name][1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ARITHMETIC)
def test_ordinary_arithmetic_holds_encrypted(name):
    case = ARITHMETIC[name]()
    stats_but_time = {key: most for key, most in case.at_most.items() if key != "compile_s"}
    assert not find_faults(replace(case, at_most=stats_but_time), build(case, backend="seal"), "seal")


@pytest.mark.parametrize(
    ("function", "spec", "depth"),
    [
        (lambda x: x * 0.5 * (1 + erf(x / 2**0.5)), between(-6, 6, 50), 6),
        (lambda x: x / (1 + np.exp(-x)), between(-6, 6, 50), 6),
        (lambda x: np.where(x > 0, x, 0.1 * x), between(-1, 1, 50), 9),
        (lambda p: np.where(p > 0, p * np.log(p), 0), between(0, 1, 50), 9),
        (np.polynomial.Chebyshev(np.ones(20)), between(-1, 1, 50), 6),
        (np.sqrt, between(0, 255, 50, dtype="int32"), 7),
        (lambda x: np.clip(x, -1, 2), between(-5, 5, 50), 17),
    ],
)
def test_an_expression_of_one_variable_is_shallow_and_right_on_all_its_bounds(function, spec, depth):
    program = sw.compile(function, spec, backend="simulate")
    x = np.linspace(*spec.bounds, 50).astype(spec.dtype)
    with np.errstate(all="ignore"):
        assert_same(program(x), function(x), 1e-3)
    assert program.stats["depth"] <= depth


def test_a_looser_tolerance_is_shallower():
    depths = [assert_like_numpy(np.abs, reals(9), tolerance=each).stats["depth"] for each in (1e-1, 1e-2, 2e-4)]
    assert depths == [4, 7, 16]


def test_the_scale_of_an_activation_goes_into_the_weights_before_it():
    def block(x):
        return np.tanh(WEIGHTS[0] @ x + x)

    alone = sw.compile(np.tanh, between(-5, 5, 12), backend="simulate").stats["depth"]
    assert assert_like_numpy(block, reals(12), samples=samples([reals(12)])).stats["depth"] <= alone


def test_junk_beside_a_sum_does_not_reach_a_polynomial(backend):
    assert_like_numpy(lambda x: np.exp(x.reshape(3, 5).sum(axis=1) / 5 - 9), between(9, 10, 15), backend=backend)


@pytest.mark.parametrize("backend_name", ["simulate", slow("seal")])
def test_equal_floats_compare_as_in_numpy(backend_name):
    def compare(x, y):
        return x > y, x >= y, x == y

    x, y = np.array([0, 0.5, 0.5, -1, 0.25]), np.array([0, 0.5, 0.44, 1, 0.31])
    program = sw.compile(compare, *[between(-1, 1, 5)] * 2, tolerance=0.05, backend=backend_name)
    assert_same(program(x, y), compare(x, y), 0)


def test_roundings_are_right_at_their_jumps():
    def rounded(x):
        return np.floor(x), np.ceil(x), np.rint(x), x.astype(int)

    x = np.array([-2, -1.5, -0.7, 0, 0.5, 1, 1.3])
    assert_same(sw.compile(rounded, between(-2, 2, 7), tolerance=0.1, backend="simulate")(x), rounded(x), 0.1)


def test_samples_set_the_range_and_other_inputs_are_refused_even_in_simulation():
    program = sw.compile(np.linalg.norm, reals(50), samples=samples([reals(50)]), backend="simulate")
    for run in (program, program.simulate):
        error = refusal(run, np.zeros(50))
        assert "too unlike the samples" in error.cause
        assert "now gets 0" in error.cause


def test_columns_of_very_different_sizes_are_standardised():
    def standardised(x):
        return (x - x.mean(axis=0)) / x.std(axis=0)

    *tables, held_out = np.random.default_rng(0).normal(size=(9, 40, 4)) * np.logspace(-2, 2, 4)
    program = sw.compile(standardised, sw.Secret((40, 4), "float64"), samples=[[x] for x in tables], backend="simulate")
    assert_same(program(held_out), standardised(held_out), 1e-3)


@pytest.mark.parametrize("sampled", [True, slow(False)])
def test_a_network_of_relus_meets_its_tolerance(sampled):
    def network(x):
        return np.maximum(np.maximum(x @ WEIGHTS[0], 0) @ WEIGHTS[1], 0) @ WEIGHTS[2]

    assert_like_numpy(network, reals(12), tolerance=0.1, samples=samples([reals(12)]) if sampled else None)


@pytest.mark.thorough
def test_the_noise_of_a_composition_stays_within_the_tolerance_at_its_kink(backend):
    x = np.append(np.geomspace(1e-6, 1, 500), -np.geomspace(1e-6, 1, 500))
    assert_same(sw.compile(np.abs, between(-1, 1, 1000), tolerance=1e-4, backend=backend)(x), np.abs(x), 1e-4)


def takes_a_root(x):
    scaled = 100 * np.roll(x, 1)
    return np.sqrt(scaled + x)


def test_a_tolerance_out_of_reach_names_the_op_and_one_that_can_be_met():
    error = refusal(sw.compile, takes_a_root, between(0, 1, 4), backend="simulate")
    assert "this sqrt, on values from 0 to 101" in error.cause
    assert "return np.sqrt(scaled + x)" in str(error)
    assert "A tolerance of 0.01 can be met" in error.way_out
    assert_like_numpy(takes_a_root, between(0, 1, 4), tolerance=0.01)


@pytest.mark.slow
def test_a_program_too_deep_for_its_backend_names_the_op_and_a_tolerance():
    error = refusal(sw.compile, lambda x: np.max(x * x[::-1]), reals(8), backend="seal")
    assert "this maximum" in error.cause
    assert "A tolerance of 0.1 can be met" in error.way_out or "A tolerance of 0.01 can be met" in error.way_out


@pytest.mark.parametrize(
    ("cause", "function", "specs"),
    [
        ("this log, on values from -1 to 1, is undefined", np.log, [reals(4)]),
        ("this division, on values from -1 to 1, is undefined", np.reciprocal, [reals(4)]),
        ("a table of 6e.04 integers", lambda x, y: (x + y) % 7, [ints(4, bound=15_000)] * 2),
        ("divides an integer by zero", np.floor_divide, [ints(4)] * 2),
        ("outside its table", lambda x: np.choose(x, TABLE[:5]), [between(0, 5, 4, dtype="int8")]),
        ("may already have wrapped", lambda x, y: x * y > y, [ints(4, bound=20, dtype="int8")] * 2),
    ],
)
def test_what_has_no_polynomial_is_refused(cause, function, specs):
    assert re.search(cause, refusal(sw.compile, function, *specs, backend="simulate").cause)


def all_pairs(count):
    return np.divmod(np.arange(count * count), count)


@pytest.mark.parametrize("scheme", [slow("bgv"), thorough("bfv"), slow("ckks")])
def test_functions_of_a_byte_are_exact_for_every_value(scheme):
    def functions(x):
        return x // 7, x % 7, x * x > 9, abs(x), sw.take(TABLE, x)

    x = np.arange(-128, 128).astype(np.int8)
    program = sw.compile(functions, sw.Secret(256, "int8"), backend="simulate", scheme=scheme)
    assert_same(program(x), functions(x), 0)
    assert program.stats["depth"] <= (8 if scheme != "ckks" else 10)


@pytest.mark.parametrize("kind", [sw.Secret, sw.Public])
def test_functions_of_two_integers_are_exact_for_every_pair(kind):
    def functions(x, y):
        return np.maximum(x, y), x <= y, x != y, x // y, x & y

    x, y = all_pairs(6)
    specs = between(-3, 2, 36, dtype="int64"), between(1, 6, 36, dtype="int64", kind=kind)
    assert_same(sw.compile(functions, *specs, backend="simulate")(x - 3, y + 1), functions(x - 3, y + 1), 0)


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["bgv", "bfv"])
def test_bytes_compare_exactly_while_encrypted(backend, scheme):
    specs = [sw.Secret(64, "uint8")] * 2
    x, y = draw([ints(64, bound=255, dtype="uint8")] * 2)
    x[:3], y[:3] = (0, 255, 7), (255, 0, 7)
    assert_same(sw.compile(np.less, *specs, backend=backend, scheme=scheme)(x, y), x < y, 0)


RELU = """
func.func @f(%x: tensor<4xf32> {secret.secret}) -> tensor<4xf32> {
  %zero = arith.constant dense<0.0> : tensor<4xf32>
  %above = arith.cmpf ogt, %x, %zero {domain_lower = -3.0, domain_upper = 2.0} : tensor<4xf32>
  %r = arith.select %above, %x, %zero : tensor<4xi1>, tensor<4xf32>
  return %r : tensor<4xf32>
}"""
GENERIC = """
#all = affine_map<(i) -> (i)>
func.func @f(%x: tensor<4xf32> {secret.secret}) -> tensor<4xf32> {
  %square = arith.mulf %x, %x : tensor<4xf32>
  %r = linalg.generic {indexing_maps = [#all, #all], iterator_types = ["parallel"]}
      ins(%square : tensor<4xf32>) outs(%x : tensor<4xf32>) attrs = {domain_lower = 1.0, domain_upper = 9.0} {
    ^bb0(%in: f32, %out: f32):
      %log = math.log %in : f32
      linalg.yield %log : f32
  } -> tensor<4xf32>
  return %r : tensor<4xf32>
}"""


def test_a_domain_in_mlir_stands_for_bounds(tmp_path):
    (path := tmp_path / "relu.mlir").write_text(RELU)
    program, x = sw.compile(path, tolerance=0.02, backend="simulate"), np.array([-3, -0.01, 0.01, 2])
    assert_same(program(x), np.maximum(x, 0), 0.02)
    assert program.stats["depth"] <= 7
    assert "outside the range -3 to 2" in refusal(program, x + 1).cause
    path.write_text(RELU.replace("-3.0", "3.0"))
    assert refusal(sw.compile, path).location.line == 4


def test_a_domain_in_mlir_is_trusted_when_compiling_and_checked_at_each_call(tmp_path):
    (path := tmp_path / "log.mlir").write_text(GENERIC)
    program, x = sw.compile(path, reals(4, bound=3), backend="simulate"), np.array([-3, -1, 1.5, 3])
    assert_same(program(x), np.log(x * x), 1e-3)
    error = refusal(program, [0.5, 1, 1, 1])
    assert "is 0.25, outside the range 1 to 9" in error.cause
    assert error.location.line == 5


@pytest.mark.parametrize(
    ("type", "body", "exact"),
    [("f64", "math.tanh %x", np.tanh), ("i32", "math.absi %x", np.abs)],
)
def test_the_passes_print_parse_and_keep_the_meaning_within_the_tolerance(type, body, exact):
    tensor = f"tensor<3x{type}>"
    text = f"func.func @f(%x: {tensor} {{secret.secret}}) -> {tensor} {{ %r = {body} : {tensor} return %r : {tensor} }}"
    module, x = parse(text), np.array([-3, 1, 2])
    for each in (Approximate(-3, 3), LayoutPropagation(), ToCiphertextTensors()):
        each.apply(context(), module)
        module = assert_reparses(module)
        np.testing.assert_allclose(evaluate(entry_function(module), [x])[0], exact(x), atol=1e-3)
