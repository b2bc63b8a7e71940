"""Each of NumPy's functions that the tracer takes, against NumPy itself: values, shapes and dtypes."""

import math
import re

import numpy as np
import pytest
from numpy.polynomial import Chebyshev, Polynomial, chebyshev, polynomial
from scipy import special

import slotwise as sw
from tests.support.checks import assert_like_numpy, assert_same, assert_traced_like_numpy, ints, reals, samples

RANDOM = np.random.default_rng(0)
W, TABLE, ROWS = RANDOM.normal(size=(4, 4)), RANDOM.integers(-50, 50, 10), RANDOM.integers(-9, 9, (10, 6))
GRID, MASK = np.array([0, 1, 1.5, 3, 3.2, 5]), np.array([True, False, True, True, False, False])


def positive(*shape, kind=sw.Secret):
    return kind(shape, "float32", (0.5, 2))


def digits(*shape, dtype="int16", kind=sw.Secret):
    return kind(shape, dtype, (0, 9))


def bits(*shape):
    return ints(*shape, bound=1, dtype="bool")


def written(*writes):
    """A program that gives a copy of its first argument after each of the writes."""

    def program(x, *others):
        copies = [x.copy() for _ in writes]
        for copy, write in zip(copies, writes, strict=True):
            write(copy, *others)
        return tuple(copies)

    return program


def masked_writes(x):
    y, z, w = x.copy(), x.copy(), np.zeros_like(x)
    y[x < 0] = 0
    z[z > 0] *= 2
    w[abs(x) > 2] = -x[abs(x) > 2]
    return y, z, w


def masked_rows(x, chosen):
    y, z = x.copy(), x.copy()
    y[chosen] = np.arange(4)
    z[chosen, 1:] += 3
    z[..., chosen[:4]] = 7
    return y, z, x[chosen].sum(0), (x[chosen] ** 2).sum(1).sum(), x[chosen, 0].sum()


def written_at_an_index(x, i):
    y = x.copy()
    y[i] = 5
    return y


def causal_softmax(x):
    scores = np.where(np.tri(3, dtype=bool), x, -np.inf)
    weights = np.exp(scores - scores.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True), np.exp(x + np.triu(np.full((3, 3), -np.inf), 1))


SUMS_AND_PRODUCTS = {
    "cumsum": (lambda x: (x.cumsum(), np.cumsum(x, 0), np.add.accumulate(x, -1, "int8")), ints(3, 37)),
    "cumulative": (
        lambda x: (np.cumulative_sum(x, include_initial=True), np.cumulative_prod(x), np.cumsum(x[0])),
        reals(6),
    ),
    "cumprod": (lambda x: (x.cumprod(), np.cumprod(x[:6].reshape(2, 3), 0), np.subtract.accumulate(x[:4])), reals(70)),
    "diff": (lambda x: (np.diff(x), np.diff(x, 2, 0, 1, x), np.ediff1d(x, 5, [1, 2])), ints(4, 5, dtype="int8")),
    "gradient": (lambda x: (*np.gradient(x, 2, GRID), np.gradient(x, GRID, axis=1, edge_order=2)), reals(2, 6)),
    "convolve": (
        lambda x, y: tuple(
            f(a, b, mode)
            for f in (np.convolve, np.correlate)
            for a, b in ((x, y), (y, x), (y[1:], x), (y, TABLE))
            for mode in ("full", "same", "valid")
        ),
        ints(7),
        ints(4, kind=sw.Public),
    ),
    "secret_kernel": (lambda x, y: (np.convolve(x, y), np.correlate(x, x, "same")), reals(9), reals(3)),
    "trapezoid_with_widths": (
        lambda x: (np.trapezoid(x, dx=[[1.0], [2.0]], axis=0), np.trapezoid(x, dx=[1.0, 3.0], axis=0)),
        reals(3, 2),
    ),
    "trapezoid": (lambda x: (np.trapezoid(x), np.trapezoid(x, GRID), np.trapezoid(x, x[::-1], axis=0)), reals(3, 6)),
    "resampled": (lambda y: (np.interp([-1, 0.4, 3.1, 9], GRID, y), np.linspace(y[0], y[1], 5)), reals(6)),
    "polyval": (lambda x: (np.polyval(W[0], x), np.polyval(x, 2), np.poly1d([1, 2, 3])(x), np.vander(x, 3)), reals(5)),
    "polynomial": (
        lambda x: (polynomial.polyval(x, W[0]), chebyshev.chebval(x, W[1]), Polynomial(W[2])(x[0])),
        reals(5),
    ),
    "fitted": (lambda x: Chebyshev.fit(GRID, np.sin(GRID), 3)(x), reals(5)),
    "coefficients": (
        lambda p: (np.polyfit(GRID, p, 2), np.polyder(p), np.polyadd(p, [1, 2]), np.polysub(1, p)),
        reals(6),
    ),
    "powers": (lambda x: (x[:, None] ** np.arange(4), np.float_power(x, 2), np.ldexp(x, 2)), ints(5, bound=3)),
    "averages": (
        lambda x: (np.average(x), *np.average(x, 1, GRID, True), x.mean(1, where=MASK), np.var(x, 0, correction=1)),
        reals(3, 6),
    ),
    "cov": (
        lambda x: (np.cov(x), np.cov(x[0], x[1], bias=True), np.cov(x[0]), np.cov(x.T, None, False, aweights=GRID)),
        reals(3, 6),
    ),
    "options": (
        lambda x: (x.sum(initial=3, where=MASK), x.prod(0, None, None, True), np.nansum(x), np.nanmean(x, 0)),
        ints(2, 6),
    ),
    "ufunc_methods": (
        lambda x: (np.subtract.outer(x, x[0]), np.multiply.outer([1, 2], x), np.subtract.reduce(x)),
        ints(3, 2),
    ),
    "matrix_power": (lambda x: tuple(np.linalg.matrix_power(x, n) for n in (0, 1, 3)), ints(3, 3)),
    "multi_dot": (lambda x: np.linalg.multi_dot([x[0], W, W, x, x[1]]), reals(4, 4)),
    "solve": (lambda x: (np.linalg.solve(W, x), np.linalg.solve(W, x[:, 0])), reals(4, 3)),
    "det": (lambda x: (np.linalg.det(x), np.linalg.det(x[:, :3, :3])), reals(2, 4, 4)),
    "kron": (lambda x: (np.kron(x, x[0]), np.kron(np.eye(2, dtype=int), x)), ints(2, 3)),
    "cross": (lambda x: (np.cross(x, x[0] + 1), np.linalg.cross(x.T, x, axis=0)), ints(3, 3)),
    "vecdot": (lambda x: (np.vecdot(x, W), np.vecdot(x, x, axis=0), np.matvec(W, x), np.vecmat(x, W)), reals(4, 4)),
    "joins": (
        lambda x: (np.append(x, 1.5), np.append([], x), np.insert(x, [0, 2], 7, 1), np.block([[x, x], [x[0], x[1]]])),
        ints(2, 3),
    ),
    "shapes": (
        lambda x: (np.atleast_3d(x), *np.atleast_2d(x[0], 1), np.resize(x, (3, 3)), np.diagflat(x), x.flat[::3]),
        ints(2, 4),
    ),
    "grids": (lambda x: (*np.meshgrid(x, TABLE), *np.broadcast_arrays(x[:, None], x)), ints(3)),
    "splits": (lambda x: (*np.hsplit(x, 2), *np.vsplit(x, [1]), *np.unstack(x, axis=1)), ints(2, 4)),
    "picks": (
        lambda x: (
            np.take_along_axis(x, abs(ROWS[:2]) % 6, 1),
            x.compress(MASK, 1),
            x[:, MASK],
            x[np.ones_like(x) > 0],
        ),
        ints(2, 6),
    ),
    "parts": (lambda x: (x.real, x.imag, x.conj(), np.nan_to_num(x), np.isfinite(x), np.degrees(x)), reals(3)),
    "writes": (
        written(
            lambda y: np.add.at(y, ([0, 0, 1], [2, 2, 0]), y[2]),
            lambda y: np.multiply.at(y, [1, 1], 2),
            lambda y: y.fill(y[0, 1]),
            lambda y: np.fill_diagonal(y, 0),
            lambda y: y.put([0, 4], y[1, :2]),
            lambda y: np.put_along_axis(y, np.array([[1, 0, 2]]), 9, 0),
            lambda y: np.copyto(y, -y.T, where=MASK[:3]),
            lambda y: np.add(y, 1, out=y, where=MASK[:3]),
            lambda y: np.sum(y, 0, y.dtype, out=y[1]),
        ),
        ints(3, 3),
    ),
    "grouped_sums": (lambda x: np.bincount([0, 2, 2, 1], x), reals(4)),
    "along_an_axis": (lambda x: np.apply_along_axis(lambda row: row[:2] * row.sum(), 0, x), ints(3, 5)),
    "logic": (
        lambda a, b: (a + b, a & b, a ^ b, ~a, np.where(a, b, ~b), a.any(0), b.all(), np.maximum(a, b), np.diff(a)),
        bits(3, 4),
        bits(4),
    ),
    "counts_of_booleans": (lambda a: (a.sum(), a.cumsum(), np.count_nonzero(a), a**2, a.mean()), bits(9)),
    "masked_rows": (masked_rows, ints(5, 4), bits(5)),
    "public_functions": (
        lambda x, w: x[0] + np.stack([w.max(), w.argmin(), (w % 0.25)[0], np.arctan2(*w[:2]), w.std(), np.sign(w[0])]),
        reals(1),
        reals(4, kind=sw.Public),
    ),
    "public_indices": (lambda x, i: (x[i], sw.take(TABLE, i) * x[0]), ints(10), digits(3, kind=sw.Public)),
}

OF_INTEGERS = {
    "comparisons": (lambda x, y: (x < y, x >= 2, x == y, x != 0.5, np.greater.outer(x, y)), ints(9), ints(9)),
    "unsigned": (
        lambda x: (x > -1, x < 300, x.sum(0) > 9, x.sum(0) // 2, x.sum(0) > x[0] - np.int8(3)),
        digits(2, 5, dtype="uint8"),
    ),
    "extremes": (lambda x: (x.max(), x.min(0), np.ptp(x, 1, keepdims=True), x.max(initial=3)), ints(2, 3, bound=4)),
    "running_maximum": (np.maximum.accumulate, ints(4, bound=4)),
    "kinks": (lambda x: (abs(x), np.sign(x), x.clip(-2, 3), x.clip(0), np.clip(x, -999, 1)), ints(20, dtype="int8")),
    "argmax": (lambda x: (x.argmax(), x.argmin(0), np.argmax(x, 1, keepdims=True)), ints(3, 4, bound=1)),
    "division": (lambda x: (x // 3, x % 3, x % -4, *divmod(x, -2), np.fmod(x, 4), x // [[2], [5]]), ints(20)),
    "rounding": (lambda x: (np.round(x * 5, -1), np.floor(x), round(x[0])), ints(20)),
    "bits": (lambda x: (x & 5, 3 | x, x ^ 6, ~x, x << 2, x[:, None] >> np.arange(3) & 1), ints(20)),
    "exponents": (lambda x: (2**x, 1 << x, (-1) ** x), digits(20)),
    "truth": (lambda x: (x.any(0), np.count_nonzero(x), np.logical_not(x), x.astype(bool)), ints(2, 9, bound=1)),
    "boolean_products": (lambda a: (a @ a.T, np.array_equal(a[0], a[1])), bits(4, 3)),
    "select": (lambda x: (np.select([x < -3, x < 3], [-x, 0], x * x), np.isin(x, [1, 2, 7])), ints(20)),
    "masked_writes": (masked_writes, ints(4, 5)),
    "masked_sums": (lambda x: (x[x > 0].sum(), np.sum(x[x < 0] ** 2), (x[x > 2] % 2).any()), ints(9)),
    "choose": (
        lambda x, y: (np.choose(x, TABLE), np.choose(y, TABLE, mode="wrap"), y.choose([x, 1, -y], mode="clip")),
        digits(12),
        ints(12),
    ),
    "take": (
        lambda x: (sw.take(TABLE, x), sw.take(ROWS, x), sw.take(ROWS[:, :2].T, x, 1), sw.take(TABLE, x[0, 0])),
        ints(2, 5),
    ),
    "secret_tables": (
        lambda x, i: (x[i[0]], x[:, i], x[np.arange(3), i], np.take_along_axis(x, i[:, None], 1)),
        ints(3, 4),
        ints(3, bound=2),
    ),
    "written_at_an_index": (written_at_an_index, ints(10), ints()),
    "bins": (
        lambda x: (np.digitize(x, GRID), np.digitize(x, GRID[::-1], True), np.searchsorted([1, 4, 4], x, "right")),
        ints(20),
    ),
    "counts": (
        lambda x, y: (
            np.bincount(x, minlength=10),
            np.histogram(x, 3, (0, 7))[0],
            np.histogram(x, [1, 3], weights=y)[0],
        ),
        digits(20),
        ints(20),
    ),
    "counted_in_place": (written(lambda y, i: np.add.at(y, i, 2)), ints(10), ints(7)),
}

OF_FLOATS = {
    **{
        ufunc.__name__: (ufunc, reals(5, bound=0.9))
        for ufunc in (
            *(np.exp2, np.expm1, np.log1p, np.tan, np.sinh, np.cosh, np.arcsin, np.arccos, np.arctan, np.arcsinh),
            *(
                np.arctanh,
                np.sinc,
                np.fabs,
                special.erfc,
                special.ndtr,
                special.expit,
                special.log_expit,
                special.exp10,
            ),
        )
    },
    "of_positives": (
        lambda x: (np.log10(x), np.cbrt(x), np.reciprocal(x), x**-2, x**1.5, np.arccosh(x + 1), special.logit(x / 3)),
        positive(5),
    ),
    "exponents": (lambda x, y: (2**x, y**x, (GRID + 1) ** x, y**GRID), reals(6), positive(6)),
    "pairs": (
        lambda x, y: (np.hypot(x, y), np.logaddexp(x, y), np.logaddexp2(0, x), np.arctan2(x, y)),
        reals(5),
        positive(5),
    ),
    "entropies": (
        lambda p, q: (special.entr(p), special.kl_div(p, q), special.xlogy(MASK, q)),
        positive(6),
        positive(6),
    ),
    "losses": (lambda x: (special.huber(0.5, x), special.pseudo_huber(0.5, x), np.logaddexp.reduce(x)), reals(5)),
    "kinks": (lambda x: (np.clip(x, -0.5, np.inf), np.fmin(x, x[::-1]), np.interp(x * 5, GRID, GRID**2 / 9)), reals(5)),
    "steps": (lambda x: (np.sign(x), np.heaviside(x, 0.5), np.copysign(2, x), np.isclose(x, 0, atol=0.5)), reals(5)),
    "rounding": (lambda x: (np.floor(x), np.round(x / 9, 1), x.astype(int), x % 1, round(x[0])), reals(5, bound=2)),
    "piecewise": (lambda x: np.piecewise(x, [x < 0, x > 0.5], [np.sin, 2, lambda v: v * v]), reals(9)),
    "extremes": (lambda x: (x.max(1), x.argmax(1), np.argmin(x[0])), reals(2, 5)),
    "spreads": (lambda x: (x.std(), np.nanstd(x, 1, ddof=1), np.corrcoef(x)), reals(3, 40)),
    "weighted": (lambda x, w: np.average(x, weights=w), reals(6), positive(6)),
    "norms": (
        lambda x: (
            *(np.linalg.norm(x, order) for order in (None, "fro", 1, np.inf)),
            *(np.linalg.norm(x, order, 1, True) for order in (1, 2, 3, np.inf)),
            np.linalg.vector_norm(x, ord=4),
        ),
        positive(2, 3),
    ),
    "inverse": (lambda x: np.linalg.inv(x / 4 + np.eye(3)), reals(3, 3)),
    "causal_softmax": (causal_softmax, reals(3, 3)),
    "infinite_ends": (lambda x: (np.minimum(x, np.inf), x < np.inf, np.digitize(x, [-np.inf, 0])), reals(5)),
    "masked_mean": (lambda x: x[x > 0].mean(), reals(40)),
    "bins": (lambda x: (np.digitize(x, [-0.5, 0.5]), np.histogram(x, 4, (-1, 1))[0]), reals(9)),
}

PROGRAMS = {
    f"{kind}-{name}": program
    for kind, table in (("plain", SUMS_AND_PRODUCTS), ("integer", OF_INTEGERS), ("float", OF_FLOATS))
    for name, program in table.items()
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_trace_means_what_numpy_does(name):
    assert_traced_like_numpy(*PROGRAMS[name])


COMPILED = [
    *(f"plain-{name}" for name in ("cumsum", "convolve", "polyval", "logic", "public_indices")),
    *(f"integer-{name}" for name in ("argmax", "division", "masked_writes", "choose", "take", "counts")),
    *(f"float-{name}" for name in ("pairs", "kinks", "piecewise", "spreads", "causal_softmax", "bins")),
]


@pytest.mark.slow
@pytest.mark.parametrize("name", COMPILED)
def test_it_compiles_to_what_numpy_does(name):
    function, *specs = PROGRAMS[name]
    assert_like_numpy(function, *specs, samples=samples(specs, 32), tolerance=1e-2)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_a_long_argmax_goes_in_rounds_and_takes_the_first_of_a_tie(dtype):
    assert_traced_like_numpy(lambda x: ((x // 1).argmax(1), (x // 1).argmin()), sw.Secret((3, 700), dtype, (-50, 50)))


def test_a_long_running_total_is_shallow_and_takes_few_rotations():
    stats = assert_like_numpy(lambda x: np.cumsum(x * x), ints(5000, bound=2, dtype="int16"), backend="seal").stats
    assert stats["rotations"] <= 32
    assert stats["depth"] <= 4


def test_polyval_takes_the_least_depth():
    assert assert_like_numpy(lambda x: np.polyval(W.ravel(), x), reals(8)).stats["depth"] == 4


def test_an_integer_is_compared_with_float_constants_among_integers():
    def compared(x):
        return x < 2.5, np.greater_equal(-0.5, x), x != GRID, np.digitize(x, GRID)

    assert assert_like_numpy(compared, ints(6, bound=4)).stats["scheme"] == "bgv"


def test_an_argmax_is_proven_to_index_its_axis():
    assert_like_numpy(lambda x: sw.take(TABLE[:3], x.argmax()), ints(3, bound=1))


def test_take_is_plain_indexing_on_ordinary_arrays():
    assert_same((sw.take(ROWS, [1, -1]), sw.take(list(TABLE), 3)), (ROWS[[1, -1]], TABLE[3]), 0)


REFUSALS = [
    ("np.where", lambda x: x if x[0] > 0 else -x),
    ("np.maximum", lambda x: max(x[0], 0)),
    ("`and`", lambda x: 0 < x[0] < 1),
    ("sw.take.*np.choose", lambda x: TABLE[x]),
    ("sw.take.*np.choose", lambda x: TABLE[x[0]]),
    ("sw.take.*np.choose", lambda x: np.take(TABLE, x)),
    ("sw.take.*np.choose", lambda x: [1, 2][x[0]]),
    ("np.zeros_like", lambda x: np.zeros(4).__setitem__(0, x[0])),
    ("np.zeros_like", lambda x: np.add.at(np.zeros(4), [0], x[0])),
    ("those of `math`", lambda x: math.exp(x[0])),
    (r"softmax would do[\s\S]*np.exp\(x\) /", lambda x: special.softmax(x)),
    (r"logsumexp would do[\s\S]*np.log\(", lambda x: special.logsumexp(x)),
    ("gammaln is not supported", lambda x: special.gammaln(x)),
    ("quantiles must be constants", lambda x: np.quantile(x, x[0])),
    ("depend on the values", lambda x: np.where(x > 0)),
    (r"length of x\[mask\]", lambda x: x[x > 0]),
    (r"length of x\[mask\]", lambda x: x[x > 0] + x[x > 1]),
    (r"length of x\[mask\]", lambda x: x[x > 0].max()),
    ("minlength", lambda x: np.bincount(x)),
    ("Give their edges", lambda x: np.histogram(x)),
    ("singular values", lambda x: np.linalg.norm(np.outer(x, x), 2)),
    (r"\(period=\)", lambda x: np.interp(x, GRID, GRID, period=2)),
    ("negative integer powers", lambda x: x**-1),
    ("out of bounds for int32", lambda x: x + 2**40),
]


@pytest.mark.parametrize(("words", "function"), REFUSALS)
def test_a_refusal_names_the_line_and_what_to_write(words, function):
    with pytest.raises(sw.Error) as caught:
        sw.compile(function, ints(4))
    assert re.search(words, f"{caught.value.cause}\n{caught.value.way_out}")
    assert (caught.value.location.file, caught.value.location.line) == (__file__, function.__code__.co_firstlineno)
