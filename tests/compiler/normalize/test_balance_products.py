"""Trees of products take the least depth, and constant factors go into weights."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import slotwise as sw
from slotwise.compiler.frontends.numpy.trace import trace
from slotwise.compiler.ingest.wrap_generic import WrapGeneric
from slotwise.compiler.ir.dialects.functions import entry_function, secret_values
from slotwise.compiler.ir.dialects.syntax import context, parse, to_text
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from slotwise.compiler.layout.layout_search import min_depth_of
from slotwise.compiler.normalize.balance_products import BalanceProducts
from slotwise.compiler.pipeline import NORMALIZATION_PASSES
from tests.support.checks import assert_like_numpy, draw, ints, reals

W, V = np.random.default_rng(0).uniform(-0.5, 0.5, (2, 4, 4)).astype("float32")
B = np.array([0.1, 0.2, 0.3, 0.4], "float32")

# The function, its depth and its products of two ciphertexts.
PINNED = {
    "eight": (lambda x, y, z: x * y * z * (x + 1) * (y + 1) * (z + 1) * (x + y) * (y + z), 3, 7),
    "fourth power": (lambda x, y, z: x * x * x * x, 2, 2),
    "repeated pair": (lambda x, y, z: x * y * x * y, 2, 2),
    "deep factor": (lambda x, y, z: (x**4 + 1) * y * z, 3, 4),
    "two constants": (lambda x, y, z: 0.5 * x * y * z * 0.3, 2, 2),
    "divisions": (lambda x, y, z: x * y / 3 * z / 7, 2, 2),
    "constants that cancel": (lambda x, y, z: 0.5 * x * y * 4, 1, 1),
    "cubic term": (lambda x, y, z: 0.5 + 0.2 * x - 0.004 * x**3, 2, 2),
    "scaled square": (lambda x, y, z: -0.3 * (W @ x + B) ** 2, 2, 1),
    "square scaled by element": (lambda x, y, z: B * (W @ x) ** 2, 2, 1),
    "scaled gate": (lambda x, y, z: (W @ x + B) * (V @ x) * 0.3, 2, 1),
    "weights in one factor": (lambda x, y, z: 0.3 * x * y * (W @ z), 2, 2),
    "mean squared error": (lambda x, y, z: ((W @ x - B) ** 2).mean(), 2, 1),
    "scaled score": (lambda x, y, z: (W @ x) @ (V @ y) / 3, 2, 1),
    "weights after": (lambda x, y, z: V @ (0.3 * x * y), 2, 1),
}


@pytest.mark.parametrize(("function", "depth", "products"), PINNED.values(), ids=PINNED)
def test_depths_and_products(function, depth, products):
    stats = assert_like_numpy(function, *[reals(4)] * 3).stats
    assert (stats["depth"], stats["ct_multiplies"]) == (depth, products)


def unbalanced(function, *specs):
    module = trace(function, specs).module
    for each in NORMALIZATION_PASSES:
        if not isinstance(each, BalanceProducts):
            each.apply(context(), module)
    return module


def costs(module):
    secrets = secret_values(function := entry_function(module))
    products = [op for op in function.walk() if op.name.startswith("arith.mul") and secrets.issuperset(op.operands)]
    return np.array([min_depth_of(function), len(products)])


def assert_no_worse(function, *specs):
    """To double precision, which a constant that was rounded to 32 bits would miss."""
    module, inputs = unbalanced(function, *specs), draw(specs)
    before, expected = costs(module), evaluate(entry_function(module), inputs)
    BalanceProducts().apply(context(), module)
    module.verify()
    for got, wanted in zip(evaluate(entry_function(module), inputs), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-10)
    assert (costs(module) <= before).all()
    return costs(module)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x * y * x,
        lambda x, y: 0.3 * x * y,
        lambda x, y: (B - 0.25) * (W @ x) ** 2,
        lambda x, y: (0.3 * (h := W @ x) ** 2, h),
        lambda x, y: 0.3 * (W @ x + y) ** 2,
        lambda x, y: x * y * (x + y) * (x[[2, 0, 3, 3]] + y)[::-1][[1, 1, 0, 2]] ** 4,
    ],
)
def test_a_tree_that_gains_nothing_stays(function):
    text = to_text(module := unbalanced(function, reals(4), reals(4)))
    BalanceProducts().apply(context(), module)
    assert to_text(module) == text


def test_factors_fold_along_the_axes_that_the_weights_have():
    assert assert_no_worse(lambda x: B * (x @ W) ** 2, reals(4, 4))[0] == 2
    assert assert_no_worse(lambda x: B[:, None] * (x @ W) ** 2, reals(4, 4))[0] == 3
    assert assert_no_worse(lambda x, w: 0.3 * (w @ x[::-1])[1:] ** 2, reals(4), reals(4, 4, kind=sw.Public))[0] == 2


def test_factors_go_on_to_later_weights_if_all_readers_have_some():
    def pooled(x):
        return (x * x + x).reshape(4, 2, 4).mean(1)

    assert assert_no_worse(lambda x: (W @ (h := pooled(x)), h[::-1] @ V), reals(8, 4))[0] == 2
    assert assert_no_worse(lambda x: (W @ (h := pooled(x)), h), reals(8, 4))[0] == 3
    assert assert_no_worse(lambda x: np.pad(x[1:] * B[1:, None], [(1, 0), (0, 0)]).T @ W, reals(4, 4))[0] == 1
    assert assert_no_worse(lambda x: (x * B[:, None]) @ W, reals(4, 4))[0] == 2
    assert assert_no_worse(lambda x: (x * B).sum(1) @ W, reals(4, 4))[0] == 2
    assert assert_no_worse(lambda x: (x / 1e6) @ W, reals(4, 4))[0] == 2


def test_narrow_constants_neither_overflow_nor_round():
    spec = sw.Secret((4,), "float16", (-1, 1))
    for factor in (300.5, 2e-3):
        assert assert_no_worse(lambda x, y, c=factor: c * x * y * c * x, spec, spec)[0] == 2


def test_constants_that_keep_values_in_range_stay_with_them():
    program = assert_like_numpy(lambda x, y, z: (x / 1e6) * (y / 1e6) * (z / 1e6), *[reals(4, bound=1e6)] * 3)
    assert program.stats["depth"] == 3
    assert_like_numpy(lambda x: (x / 1e6 * x / 1e6 + 0.1) * x / 1e6, reals(4, bound=1e6))


def test_public_factors_that_would_wrap_do_not_spoil_a_widening():
    secret = sw.Secret((4,), "int8", (-1, 0))
    twos, sixty_fours = np.array([2, 1, 2, 1], "int8"), np.array([64, 64, 3, 3], "int8")
    assert_like_numpy(lambda x: (x * sixty_fours * twos).astype("int32"), secret)
    public = [sw.Public((4,), "int8", bounds) for bounds in ((63, 64), (1, 2))]
    assert_like_numpy(lambda x, p, q: (x * p * q).astype("int32"), secret, *public)


def test_a_square_keeps_its_sign_for_a_widening():
    bit = ints(4, dtype="uint8", bound=1)
    assert_like_numpy(lambda x, y, z: ((x * y - z) ** 2 * x * y * z).astype("int32"), bit, bit, bit)


def test_a_long_chain():
    products = "\n".join(f"%v{step + 1} = arith.mulf %v{step}, %v0 : f64" for step in range(1023))
    module = parse(f"func.func @f(%v0: f64 {{secret.secret}}) -> f64 {{\n{products}\nreturn %v1023 : f64\n}}")
    for each in (WrapGeneric(), BalanceProducts()):
        each.apply(context(), module)
    assert costs(module).tolist() == [10, 10]


def trees(*leaves):
    """As source text, since the tracer would balance a product that a loop builds."""
    return st.recursive(st.sampled_from(leaves), lambda each: st.builds("({} * {})".format, each, each), max_leaves=5)


TREES = trees("x", "y", "(x + y)", "x[::-1]", "(w @ y)", "p", "q", "c", "2", "v")


@pytest.mark.slow
@settings(max_examples=12)
@given(st.sampled_from(["int8", "uint8", "int32", "float32", "float64"]), TREES, TREES, TREES)
def test_random_trees(dtype, shared, first, second):
    real = dtype.startswith("float")
    w, v, c = (W, B, 0.75) if real else (np.tri(4), np.array([50, 0, 7, 1]), 3)
    text = f"lambda x, y, p, q: ((s := x * {shared}) * {first} * y, {second} * y * s * c * x)"
    function = eval(text, {"w": w.astype(dtype), "v": v.astype(dtype), "c": c})
    kinds = [sw.Secret, sw.Secret, sw.Public, sw.Public]
    specs = [kind((4,), dtype, (-0.5, 0.5) if real else (0, 1)) for kind in kinds]
    assert_no_worse(function, *specs)
    assert_like_numpy(function, *specs)
