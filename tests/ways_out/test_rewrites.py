"""Each rewrite of a program that a refusal names compiles, and gives what the refused program does in NumPy."""

import math

import numpy as np
import pytest
from scipy import special

import slotwise as sw
from slotwise.base.arrays import widen
from slotwise.compiler.frontends.numpy.trace import trace
from slotwise.compiler.ir.dialects.functions import entry_function
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from tests.support.checks import assert_like_numpy, draw, ints, reals, thorough
from tests.support.mlir_cases import expand
from tests.support.ways_out import advice_of, assert_gives, compile_simulated

TABLE, MATRIX = np.array([3, 1, 4, 1]), np.eye(7) + np.tri(7)
SMALL, INDICES, REALS = [ints(4, bound=2)], [ints(4, bound=3, dtype="uint8")], [reals(4)]
PUBLIC = sw.Public(4, "float64", (1, 2))
GRID = [ints(2, 2, bound=2)]


def trace_only(function, *specs):
    """Returns the trace, to be run in the clear. That takes a fraction of the time of a compilation."""
    source = trace(function, specs)

    def run(*arguments):
        [result] = evaluate(entry_function(source.module), [widen(x) for x in arguments])
        return np.asarray(result).astype(source.result_dtypes[0])

    return run


RUNS = [trace_only, thorough(compile_simulated)]


def assigns(start):
    def function(x):
        y = start(x)
        y[1] = x[0]
        return y

    return function


def writes(view, index):
    def function(x):
        y = x.reshape(2, 2).T * 2
        view(y)[index] = 0
        return y[0, 0]

    return function


def lower_median_of_positives(x):
    upto = np.cumsum(np.bincount(x[x > 0], minlength=4))
    return (2 * upto < (x > 0).sum()).sum().astype(x.dtype)


def counts_by_index(x):
    y = np.zeros_like(x)
    y[x] = 1
    return y


def counts_at(x):
    np.add.at(y := np.zeros_like(x), x, 1)
    return np.minimum(y, 1)


def sets_shape(x):
    y = x + 1
    y.shape = (2, 2)
    return y


def zeroes_columns(x):
    return x[:, x[0] > 0].sum()


def inner(x):
    return np.einsum(x, [0], x, [0])


REWRITES = [
    (r"np\.where\(condition", lambda x: x if x[0] > 0 else -x, lambda x: np.where(x[0] > 0, x, -x), SMALL),
    ("np.maximum or np.max for max", lambda x: max(x[0], x[1]), lambda x: np.maximum(x[0], x[1]), SMALL),
    ("np.minimum or np.min for min", lambda x: min(x), np.min, SMALL),
    ("& *, . and ~", lambda x: x[0] > 0 and x[1] < 1, lambda x: (x[0] > 0) & (x[1] < 1), SMALL),
    ("those of `math`", lambda x: math.exp(x[0]), lambda x: np.exp(x[0]), REALS),
    (r"sw\.take\(TABLE, x\)", lambda x: TABLE[x], lambda x: sw.take(TABLE, x), INDICES),
    (r"np\.choose\(x, TABLE\)", lambda x: np.take(TABLE, x), lambda x: np.choose(x, TABLE), INDICES),
    ("np.zeros_like", assigns(lambda x: np.zeros(3, "int32")), assigns(lambda x: np.zeros_like(x, shape=3)), SMALL),
    ("np.stack", lambda x: np.array([x[1], x[0]]), lambda x: np.stack([x[1], x[0]]), SMALL),
    ("Leave out np.array and np.asarray", lambda x: np.asarray(x) * 2, lambda x: x * 2, SMALL),
    ("W @ x", lambda x: TABLE.dot(x), lambda x: TABLE @ x, SMALL),
    (r"a = a \+ x", lambda x: TABLE.copy().__iadd__(x), lambda x: TABLE + x, SMALL),
    (r"major \* 1000", lambda x: np.lexsort((x, x * x)), lambda x: np.argsort(x * x * 1000 + x, stable=True), SMALL),
    (r"np\.where\(mask, x, 0\)", lambda x: x[np.nonzero(x > 0)].sum(), lambda x: np.where(x > 0, x, 0).sum(), SMALL),
    (r"np\.where\(mask, x, other", lambda x: np.ptp(x[x > -3]), lambda x: np.ptp(np.where(x > -3, x, x[0])), SMALL),
    (r"mask, x, low\)\.max", lambda x: x[x > -2].max(), lambda x: np.where(x > -2, x, -3).max(), SMALL),
    (r"mask, x, high\)\.min", lambda x: np.min(x[x > -2]), lambda x: np.where(x > -2, x, 3).min(), SMALL),
    (r"np\.sort\(np\.where", lambda x: np.sort(x[x > -2])[0], lambda x: np.sort(np.where(x > -2, x, 3))[0], SMALL),
    (r"with mask\.sum\(\)", lambda x: np.int64(len(x[x > 0])), lambda x: (x > 0).sum(), SMALL),
    (
        r"np\.arange\(n\), -1",
        lambda x: np.flatnonzero(x > -2)[-1],
        lambda x: np.where(x > -2, range(4), -1).max(),
        SMALL,
    ),
    (
        r"np\.bincount\(x, minl",
        lambda x: np.int64(np.unique(x).size),
        lambda x: (np.bincount(x, None, 4) > 0).sum(),
        INDICES,
    ),
    ("the lower median is", lambda x: np.quantile(x[x > 0], 0.5, method="lower"), lower_median_of_positives, INDICES),
    ("with np.where", zeroes_columns, lambda x: np.where(x[0] > 0, x, 0).sum(), GRID),
    (
        r"x\.ravel\(\)\[i \* n \+ j\]",
        lambda x: x[x[0, 0], x[0, 1]],
        lambda x: x.ravel()[x[0, 0] * 2 + x[0, 1]],
        [ints(2, 2, bound=1, dtype="uint8")],
    ),
    ("np.add.at", counts_by_index, counts_at, INDICES),
    ("minlength above", lambda x: np.bincount(x)[0], lambda x: np.bincount(x, minlength=4)[0], INDICES),
    (
        "edges, or a range",
        lambda x: np.histogram(x, 2)[0].sum(),
        lambda x: np.histogram(x, 2, (0, 3))[0].sum(),
        INDICES,
    ),
    (
        r"x\[\(np\.arange\(n\) - shift\) % n\]",
        lambda x, k: np.roll(x, k),
        lambda x, k: x[(np.arange(4) - k) % 4],
        [*SMALL, ints(bound=3, kind=sw.Public)],
    ),
    (
        r"x\[\(np\.arange\(n\) - shift\) % n\]",
        lambda x: np.roll(x, x[0]),
        lambda x: x[(np.arange(4) - x[0]) % 4],
        SMALL,
    ),
    ("Leave them out", lambda x: x.ravel("K"), np.ravel, GRID),
    ("ij,jk->ik", inner, lambda x: np.einsum("i,i->", x, x), SMALL),
    ("with .reshape", sets_shape, lambda x: (x + 1).reshape(2, 2), SMALL),
    (r"\.copy\(\)", writes(np.ravel, 1), writes(lambda y: y.ravel().copy(), 1), SMALL),
    ("index the array itself", writes(np.ravel, 1), writes(lambda y: y, (0, 1)), SMALL),
    ("plain NumPy array", lambda x: np.sum(x * np.matrix(TABLE).T), lambda x: np.sum(x @ TABLE), SMALL),
    (
        r"\.astype\(int\)",
        lambda x, u, w: x * (u > w),
        lambda x, u, w: x * (u.astype(int) > w),
        [*SMALL, ints(4, dtype="uint64", kind=sw.Public), ints(4, kind=sw.Public)],
    ),
    (
        r"np\.floor\(x / y\) for x // y",
        lambda x, w: x * (w // 0.3),
        lambda x, w: x * np.floor(w / 0.3),
        [*REALS, PUBLIC],
    ),
    (
        r"x - y \* np\.floor",
        lambda x, w: x * (w % 0.3),
        lambda x, w: x * (w - 0.3 * np.floor(w / 0.3)),
        [*REALS, PUBLIC],
    ),
    (
        "in 64 bits",
        lambda x, w: x * (w * 10).astype(int),
        lambda x, w: x * (w.astype(float) * 10).astype(int),
        [*REALS, reals(4, kind=sw.Public)],
    ),
    ("spacing afterwards", lambda x, h: np.gradient(x, h[0]), lambda x, h: np.gradient(x) / h[0], [*REALS, PUBLIC]),
    (r"x < 0 for np\.isnan", lambda x: np.isnan(np.log(x)), lambda x: x < 0, REALS),
    (
        r"Write np\.exp\(x\) / np\.exp\(x\)\.sum\(axis, keepdims=True\)",
        special.softmax,
        lambda x: np.exp(x) / np.exp(x).sum(0, keepdims=True),
        REALS,
    ),
    (
        r"Write x - np\.log\(np\.exp\(x\)\.sum\(axis, keepdims=True\)\)",
        special.log_softmax,
        lambda x: x - np.log(np.exp(x).sum(0, keepdims=True)),
        REALS,
    ),
    (r"Write np\.log\(np\.exp\(x\)\.sum\(axis\)\)", special.logsumexp, lambda x: np.log(np.exp(x).sum(0)), REALS),
]


@pytest.mark.filterwarnings("ignore:invalid value", "ignore:the matrix subclass", "ignore:Setting the shape")
@pytest.mark.parametrize(("words", "refused", "rewritten", "specs"), REWRITES)
@pytest.mark.parametrize("run", RUNS)
def test_the_rewrite_gives_what_was_meant(words, refused, rewritten, specs, run):
    advice_of(words, compile_simulated, refused, *specs)
    assert_gives(run(rewritten, *specs), refused, draw(specs))


# Here the advice changes what is computed, since the program as written has no result that slotwise could give.
CHANGES = [
    ("np.clip", lambda x: sw.take(TABLE, x * 3), lambda x: sw.take(TABLE, np.clip(x * 3, 0, 3)), SMALL),
    ("divisor away from zero", lambda x: 7 // x, lambda x: 7 // np.maximum(x, 1), SMALL),
    (
        "wider type before",
        lambda x: (x * x).astype(int) * x[0],
        lambda x: x.astype(int) ** 2 * x[0],
        [ints(4, bound=20, dtype="int8")],
    ),
    ("Leave some out", lambda x: np.pad(x, 1, stat_length=1), lambda x: np.pad(x, 1), SMALL),
    (
        "Make the matrix a constant",
        lambda x: np.linalg.solve(MATRIX * x, x),
        lambda x: np.linalg.solve(MATRIX, x),
        [reals(7)],
    ),
    ("Make x and w constants", lambda x: np.polyfit(x, x, 1), lambda x: np.polyfit(TABLE, x, 1), REALS),
    ("Sort them outside", lambda x: np.interp(x, [2, -2], [0, 1]), lambda x: np.interp(x, [-2, 2], [1, 0]), REALS),
    ("Compute them outside", lambda x: np.histogram(x, x)[0], lambda x: np.histogram(x, [-2, 0, 2])[0], SMALL),
    ("np.inf", lambda x: np.linalg.norm(x, 2), lambda x: np.linalg.norm(x, np.inf), [sw.Secret((1, 2), float, (1, 2))]),
    (
        "'fro'",
        lambda x: np.linalg.norm(x, "nuc"),
        lambda x: np.linalg.norm(x, "fro"),
        [sw.Secret((2, 2), float, (1, 2))],
    ),
]


@pytest.mark.parametrize(("words", "refused", "changed", "specs"), CHANGES)
@pytest.mark.parametrize("run", RUNS)
def test_the_changed_program_is_right(words, refused, changed, specs, run):
    advice_of(words, compile_simulated, refused, *specs)
    assert_gives(run(changed, *specs), changed, draw(specs))


def test_each_mode_that_is_named_pads():
    modes = advice_of(r"Use one of: (.*)\.", compile_simulated, lambda x: np.pad(x, 1, "median"), *SMALL)[1]
    assert_like_numpy(lambda x: tuple(np.pad(x, 1, mode) for mode in modes.split(", ")), *SMALL)


SECRET, SQUARE = "%x: <4> SECRET", "%r = arith.mulf %x, %x : <4>"
CONSTANTS = "%c0 = arith.constant 0 : index %c1 = arith.constant 1 : index %c2 = arith.constant 2 : index"


def function(body, arguments=SECRET, name="f"):
    return f"func.func @{name}({arguments}) -> <4> {{\n{body}\nreturn %r : <4>\n}}\n"


def doubling(bounds, arguments=SECRET):
    loop = f"%r = scf.for %i = {bounds} iter_args(%a = %x) -> <4> {{ %b = arith.addf %a, %a : <4> scf.yield %b : <4> }}"
    return function(f"{CONSTANTS} %down = arith.constant -1 : index\n{loop}", arguments)


MLIR = [
    (
        "name one @main",
        function(SQUARE) + function(SQUARE, name="g"),
        function(SQUARE) + function(SQUARE, name="main"),
        np.square,
    ),
    (
        "Define it in the same file",
        "func.func private @g(<4>) -> <4>\n" + function("%r = call @g(%x) : (<4>) -> <4>"),
        function(SQUARE, "%x: <4>", "g") + function("%r = call @g(%x) : (<4>) -> <4>"),
        np.square,
    ),
    (
        "scf.for that carry tensors",
        function("%r = scf.while (%a = %x) : (<4>) -> <4> { } do { }"),
        doubling("%c0 to %c2 step %c1"),
        lambda x: 4 * x,
    ),
    ("Count upward", doubling("%c2 to %c0 step %down"), doubling("%c0 to %c2 step %c1"), lambda x: 4 * x),
    (
        "constant bound",
        doubling("%c0 to %n step %c1", f"{SECRET}, %n: index"),
        doubling("%c0 to %c1 step %c1"),
        lambda x: 2 * x,
    ),
]


@pytest.mark.parametrize(("words", "refused", "rewritten", "meant"), MLIR, ids=[row[0] for row in MLIR])
def test_the_rewritten_mlir_gives_what_was_meant(words, refused, rewritten, meant, tmp_path):
    (path := tmp_path / "f.mlir").write_text(expand(refused))
    advice_of(words, compile_simulated, path)
    path.write_text(expand(rewritten))
    assert_gives(compile_simulated(path, *REALS), meant, draw(REALS))
