"""Specs, inputs and comparisons with NumPy, for every test to use."""

import numpy as np
import pytest

import slotwise as sw
from slotwise.base.arrays import widen
from slotwise.compiler.frontends.numpy.trace import trace
from slotwise.compiler.ir.dialects.functions import entry_function
from slotwise.compiler.ir.dialects.syntax import context, parse, to_text
from slotwise.compiler.ir.evaluate.interpreter import evaluate


def slow(*values):
    """One case of a test, left out of the everyday ones."""
    return pytest.param(*values, marks=pytest.mark.slow)


def thorough(*values):
    """One case of a test, left out of CI too."""
    return pytest.param(*values, marks=pytest.mark.thorough)


def reals(*shape, bound=1.0, kind=sw.Secret):
    return kind(shape, "float32", (-bound, bound))


def ints(*shape, bound=9, dtype="int32", kind=sw.Secret):
    return kind(shape, dtype, (0 if np.dtype(dtype).kind in "ub" else -bound, bound))


def draw(specs, seed=0):
    rng = np.random.default_rng(seed)

    def one(spec):
        low, high = spec.bounds
        values = (
            rng.uniform(low, high, spec.shape) if spec.dtype.kind == "f" else rng.integers(low, high + 1, spec.shape)
        )
        return np.asarray(values, spec.dtype)

    return [one(spec) for spec in specs]


def samples(specs, count=16):
    return [draw(specs, 1000 + number) for number in range(count)]


def refusal(call, *arguments, **options):
    """Returns the error that the call must raise, which must have a way out."""
    with pytest.raises(sw.Error) as caught:
        call(*arguments, **options)
    assert caught.value.way_out
    return caught.value


def assert_same(got, expected, tolerance):
    """Integers must be exact, and in NumPy's dtype."""
    assert isinstance(got, tuple) == isinstance(expected, tuple)
    for ours, theirs in zip(*(each if isinstance(each, tuple) else (each,) for each in (got, expected)), strict=True):
        theirs = np.asarray(theirs)
        assert ours.shape == theirs.shape
        if theirs.dtype.kind == "f":
            assert ours.dtype.kind == "f"
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def assert_like_numpy(function, *specs, **options):
    program = sw.compile(function, *specs, **{"backend": "simulate", **options})
    inputs = draw(specs)
    expected = function(*(x.astype(float) if x.dtype.kind == "f" else x.copy() for x in inputs))
    assert_same(program(*inputs), expected, options.get("tolerance", 1e-3))
    return program


def assert_traced_like_numpy(function, *specs):
    """The trace alone, in the clear. NumPy computes narrow floats less precisely."""
    source = trace(function, specs)
    for seed in range(3):
        inputs = draw(specs, seed)
        expected = function(*(x.copy() for x in inputs))
        results = evaluate(entry_function(source.module), [widen(x) for x in inputs])
        pairs = zip(results, source.result_dtypes, expected if source.returns_tuple else [expected], strict=True)
        for number, (result, dtype, wanted) in enumerate(pairs):
            slack = 100 * np.finfo(dtype if dtype == "f2" else "f4").eps * (dtype.kind == "f")
            got = np.asarray(result).astype(dtype)
            np.testing.assert_allclose(got, np.asarray(wanted), slack, slack, err_msg=f"result {number}", strict=True)


def assert_reparses(module):
    text = to_text(module)
    again = parse(text)
    assert to_text(again) == text
    return again


def assert_passes_keep(module, passes, inputs, expected):
    """After each pass the module verifies, prints, parses again and still computes `expected`."""
    text = ""
    for each in (None, *passes):
        if each:
            each.apply(context(), module)
        module.verify()
        if text == (text := to_text(module)):
            continue
        results = evaluate(entry_function(assert_reparses(module)), inputs)
        for got, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=1e-6, err_msg=f"after {each}")
            assert got.shape == np.shape(wanted)
