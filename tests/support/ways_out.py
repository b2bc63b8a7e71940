"""What the tests of the ways out share: to provoke a refusal and match its advice, and to follow it."""

import re

import numpy as np

import slotwise as sw
from tests.support.checks import assert_same, refusal


def advice_of(words, call, *arguments, **options):
    """Returns the match of `words` in the way out that the call is refused with."""
    error = refusal(call, *arguments, **options)
    found = re.search(words, error.way_out)
    assert found, str(error)
    return found


def compile_simulated(source, *specs, **options):
    return sw.compile(source, *specs, **{"backend": "simulate", **options})


def assert_gives(program, meant, arguments, tolerance=1e-3):
    """The program gives what the function that was first written does in NumPy."""
    wide = [x.astype(float) if x.dtype.kind == "f" else x.copy() for x in map(np.asarray, arguments)]
    assert_same(program(*arguments), meant(*wide), tolerance)
