"""A small network for the tests of what the compiler shows."""

import inspect

import numpy as np

import slotwise as sw
from tests.support.checks import reals

FIRST, SECOND = (np.random.default_rng(0).normal(size=shape) / 6 for shape in ((8, 32), (3, 8)))
SAMPLES = [[x] for x in np.random.default_rng(1).normal(0, 0.2, (32, 32)).clip(-1, 1)]


def network(x):
    hidden = FIRST @ x
    active = np.tanh(hidden)
    scores = SECOND @ active
    return scores * scores


def compiled(**options):
    return sw.compile(network, reals(32), **{"samples": SAMPLES, "tolerance": 0.01} | options)


def line_of(function, text):
    """As `file:line`."""
    lines, first = inspect.getsourcelines(function)
    return f"{inspect.getsourcefile(function)}:{first + next(at for at, line in enumerate(lines) if text in line)}"
