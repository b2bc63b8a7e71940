"""Each function against NumPy: at the ends of the ranges, on ties, and on the very next value to a threshold."""

from itertools import product

import pytest

import slotwise as sw
from tests.support.checks import slow, thorough
from tests.support.rankings import FUNCTIONS, RANGES, assert_like_numpy_on, list_calls, make_case
from tests.support.unusual_inputs import deploy

EVERYDAY = {
    "constants": "float64",
    "choices": "wide",
    "bins": "bytes",
    "pairs": "int32",
    "public": "float32",
    "sorts": "wide",
    "quantiles": "small",
}
IN_CI = {"small", "float32"}


def mark(function, kind):
    return (pytest.param if EVERYDAY.get(function) == kind else slow if kind in IN_CI else thorough)(function, kind)


@pytest.mark.parametrize(("function", "kind"), [mark(*each) for each in product(FUNCTIONS, RANGES)])
def test_a_function_is_numpys(function, kind):
    body, specs = make_case(function, kind)
    assert_like_numpy_on(list_calls(specs, 8), sw.compile(body, *specs, backend="simulate"), body)


DEPLOYED = [
    slow("constants", "float32", "lattigo"),
    ("choices", "negative", "seal"),
    ("public", "wide", "lattigo"),
    slow("quantiles", "small", "lattigo"),
    slow("bins", "bytes", "seal"),
    slow("pairs", "float32", "lattigo"),
    slow("sorts", "small", "lattigo"),
    slow("columns", "small", "seal"),
    slow("extremes", "wide", "lattigo"),
    thorough("bins", "float64", "seal"),
    thorough("sorts", "float32", "lattigo"),
]


@pytest.mark.parametrize(("function", "kind", "library"), DEPLOYED)
def test_a_client_with_only_the_bundle_gets_numpys_result(function, kind, library):
    body, specs = make_case(function, kind)
    assert_like_numpy_on(list_calls(specs, 1), deploy(sw.compile(body, *specs, backend=library)), body)
