"""Comparisons and sorts of arguments, with calls that sit at the ends of the ranges, on ties and beside thresholds."""

from functools import partial

import numpy as np

import slotwise as sw
from tests.support.checks import assert_same

RANGES = {
    "small": ("int64", 0, 20),
    "negative": ("int16", -300, -3),
    "bytes": ("uint8", 0, 255),
    "wide": ("int64", -(10**6), 10**6),
    "int32": ("int32", -(2**31), 2**31 - 1),
    "float32": ("float32", -1000, 1000),
    "float64": ("float64", -0.5, 1e4),
}


def list_landmarks(dtype, low, high):
    """Returns a few values across the range, in order. Thresholds are taken from these."""
    return np.sort(np.array([low, low + (high - low) * 0.3, min(max(0, low + 1), high - 1), high]).astype(dtype))


def draw_hard(spec, rng):
    """Returns an argument in which most elements are a landmark or the very next value to one."""
    (low, high), dtype = spec.bounds, spec.dtype
    marks = list_landmarks(dtype, low, high)
    if dtype.kind == "f":
        beside = [np.nextafter(marks, dtype.type(end)) for end in (low, high)] + [[-0.0] if low < 0 < high else []]
        others = rng.uniform(low, high, 6)
    else:
        beside = [[min(max(int(each) + step, low), high) for each in marks] for step in (-1, 1)]
        others = rng.integers(low, high, 6, endpoint=True)
    pool = np.concatenate([np.asarray(each, dtype) for each in (marks, marks, *beside, others)])
    return rng.choice(pool, spec.shape)


def list_calls(specs, count, seed=0):
    rng = np.random.default_rng(seed)
    ends = [[np.full(spec.shape, spec.bounds[end], spec.dtype) for spec in specs] for end in (0, 1)]
    return [*([draw_hard(spec, rng) for spec in specs] for _ in range(count)), *ends]


def against_constants(marks, x):
    return x > marks[1], x <= marks[2], marks[1] == x, x != marks[3], x[:, None] >= marks


def choices(marks, x):
    return np.where(x < marks[1], x, marks[0]), np.maximum(x, marks[2]), np.clip(x, marks[1], marks[2])


def bins(marks, x):
    found = np.isin(x, marks[1:]), np.digitize(x, marks), np.searchsorted(marks, x, "right")
    return *found, np.histogram(x, marks)[0]


def pairs(marks, x, y):
    return x > y, x == y, y >= x[::-1], np.maximum(x, y), np.minimum(x, y)


def sorts(marks, x):
    return np.sort(x), np.argsort(x, stable=True)


def columns(marks, x):
    table = x.reshape(4, 3)
    return np.sort(table, axis=0)[-2:], np.argsort(table, 1, stable=True)[:, 0], np.partition(table, 1, axis=None)[1]


def quantiles(marks, x):
    return np.median(x), np.quantile(x[1:], [0, 0.25, 0.9, 1]), np.percentile(x, 40, method="nearest")


def extremes(marks, x):
    return x.max(), x.min(), np.argmax(x), np.argmin(x)


FUNCTIONS = {
    "constants": (against_constants, [sw.Secret]),
    "choices": (choices, [sw.Secret]),
    "bins": (bins, [sw.Secret]),
    "pairs": (pairs, [sw.Secret] * 2),
    "public": (pairs, [sw.Secret, sw.Public]),
    "sorts": (sorts, [sw.Secret]),
    "columns": (columns, [sw.Secret]),
    "quantiles": (quantiles, [sw.Secret]),
    "extremes": (extremes, [sw.Secret]),
}


def make_case(function, kind):
    """Returns the function and its specs, by their names."""
    (body, kinds), (dtype, low, high) = FUNCTIONS[function], RANGES[kind]
    return partial(body, list_landmarks(dtype, low, high)), [each((12,), dtype, (low, high)) for each in kinds]


def assert_like_numpy_on(calls, run, function, tolerance=1e-3):
    """A float that comes from integers must be NumPy's but for rounding. NumPy is given floats in double precision."""
    for call in calls:
        wide = [x.astype(float) if x.dtype.kind == "f" else x for x in call]
        assert_same(run(*call), function(*wide), tolerance if call[0].dtype.kind == "f" else 1e-6)
