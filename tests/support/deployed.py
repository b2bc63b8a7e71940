"""Small programs for the tests of deployment."""

from functools import cache

import numpy as np

import slotwise as sw
from tests.support.checks import ints, reals

WEIGHTS = np.random.default_rng(0).uniform(-1, 1, (6, 3))
COUNTS = np.random.default_rng(0).integers(-3, 4, (6, 3))


def scores(x, bias):
    return (x @ WEIGHTS) ** 2 + bias


def tallies(x, y, factors):
    return (x * y) @ COUNTS * factors, x - y


PROGRAMS = {
    "ckks": (scores, (reals(4, 6), reals(3, kind=sw.Public))),
    "bgv": (tallies, (ints(4, 6), ints(4, 6), ints(4, 3, kind=sw.Public))),
}
PROGRAMS["bfv"] = PROGRAMS["bgv"]


@cache
def compiled(scheme, backend="seal", public_key=False):
    function, specs = PROGRAMS[scheme]
    return sw.compile(function, *specs, scheme=scheme, backend=backend, public_key=public_key)


def split(scheme, arguments):
    """Into the secret and the public ones."""
    pairs = list(zip(arguments, PROGRAMS[scheme][1], strict=True))
    return [x for x, spec in pairs if spec.secret], [x for x, spec in pairs if not spec.secret]
