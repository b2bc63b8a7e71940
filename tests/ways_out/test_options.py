"""Each option, bound or sample that a refusal names makes the program compile and give NumPy's result."""

import json

import numpy as np
import pytest

import slotwise as sw
from tests.support.checks import assert_like_numpy, assert_same, draw, ints, reals, samples, slow, thorough
from tests.support.mlir_cases import expand
from tests.support.onnx_models import write
from tests.support.ways_out import advice_of, assert_gives, compile_simulated

CKKS, BGV = (rf'scheme="{name}" \(--scheme {name}\)' for name in ("ckks", "bgv"))
LATTIGO = r'backend="lattigo" \(--backend lattigo\)'


def between(low, high, dtype="float64", kind=sw.Secret):
    return kind(4, dtype, (low, high))


def squarings(count):
    def function(x):
        for _ in range(count):
            x = x * x
        return x

    return function


WIDE = {
    "maximum": np.maximum,
    "minimum": lambda x, y: np.minimum(x, 7),
    "abs": lambda x, y: abs(x),
    "clip": lambda x, y: np.clip(x, -5, 900),
    "greater": np.greater,
    "equal": np.equal,
    "max": lambda x, y: x.max(),
    "argmax": lambda x, y: x.argmax(),
}
IN_CI = [("maximum", 10**4), ("greater", 10**4), ("abs", 10**6)]


@pytest.mark.parametrize(
    ("name", "bound"),
    [(slow if (name, bound) in IN_CI else thorough)(name, bound) for name in WIDE for bound in (10**4, 10**6)],
)
def test_ckks_takes_the_integers_that_are_too_wide_for_a_table(name, bound):
    def function(x, y, zeros):
        return WIDE[name](x + zeros, y + zeros)  # which are computed, and so have no codes

    specs, zeros = [*[ints(4, bound=bound)] * 2, ints(4, bound=0)], np.zeros(4, "int32")
    advice_of(CKKS, compile_simulated, function, *specs, scheme="bgv")
    program = compile_simulated(function, *specs)
    ends, ties = [[bound, -bound, bound - 1, 7], [-bound, bound, bound, 7]], [[0, 1, -1, 1], [1, 0, -1, 2]]
    for arguments in (draw(specs)[:2], np.int32(ends), np.int32(ties)):
        assert_gives(program, function, [*arguments, zeros])


@pytest.mark.thorough
def test_a_wide_maximum_is_exact_when_loaded_and_encrypted(tmp_path):
    specs, arguments = [ints(4, bound=1100)] * 2, np.int32([[1100, -1100, 0, 5], [1099, 1100, 0, 6]])
    sw.compile(np.maximum, *specs, scheme="ckks").save(tmp_path / "program")
    assert_gives(sw.load(tmp_path / "program"), np.maximum, arguments)


@pytest.mark.parametrize(
    ("function", "bound"),
    [(lambda x: x // 3, 10**4), slow(lambda x: x % 7, 10**4), slow(lambda x: x & 5, 10**4)],
)
def test_ckks_is_not_named_where_it_would_be_refused_too(function, bound):
    advice_of(r"^Give the arguments tighter bounds\.$", compile_simulated, function, ints(4, bound=bound))
    advice_of("tighter bounds|narrower range", compile_simulated, function, ints(4, bound=bound), scheme="ckks")
    assert_like_numpy(function, ints(4, bound=2))


# The advice, the function, its specs, the options that are refused, and those that the advice names.
OPTIONS = [
    (CKKS, np.square, [reals(4)], {"scheme": "bgv"}, {"scheme": "ckks"}),
    thorough(BGV, lambda x: x % 3, [ints(4, bound=300)], {"scheme": "ckks"}, {"scheme": "bgv"}),
    (f"must be exact.*{BGV}", np.square, [ints(4, bound=2**26, dtype="int64")], {"scheme": "ckks"}, {"scheme": "bgv"}),
    (BGV, np.square, [ints(4, bound=2**23, dtype="int64")], {"scheme": "bfv", "backend": "openfhe"}, {"scheme": "bgv"}),
    (
        LATTIGO,
        np.square,
        [ints(4, bound=2**23, dtype="int64")],
        {"scheme": "bfv", "backend": "openfhe"},
        {"scheme": "bfv", "backend": "lattigo"},
    ),
    (
        LATTIGO,
        np.square,
        [ints(4)],
        {"backend": "openfhe", "public_key": True},
        {"backend": "lattigo", "public_key": True},
    ),
    slow(LATTIGO, squarings(19), [ints(4, bound=1)], {"backend": "seal"}, {"backend": "lattigo"}),
    slow(LATTIGO, squarings(50), [reals(4, bound=0.5)], {"backend": "seal"}, {"backend": "lattigo"}),
]


@pytest.mark.parametrize(("words", "function", "specs", "refused", "advised"), OPTIONS)
def test_the_option_that_is_named_works(words, function, specs, refused, advised):
    advice_of(words, compile_simulated, function, *specs, **refused)
    assert_gives(compile_simulated(function, *specs, **advised).simulate, function, draw(specs))


@pytest.mark.parametrize("option", ["scheme", "layouts", "backend"])
def test_each_choice_that_is_listed_works(option):
    choices = advice_of(r"Choose one of: (.*)\.", compile_simulated, np.square, ints(2), **{option: "other"})[1]
    for choice in choices.split(", "):
        assert_gives(compile_simulated(np.square, ints(2), **{option: choice}).simulate, np.square, draw([ints(2)]))


@pytest.mark.thorough
def test_a_backend_is_not_named_if_it_refuses_too():
    advice_of("^[^=]*$", compile_simulated, squarings(60), ints(4, bound=1), backend="seal")


@pytest.mark.slow
def test_a_program_for_the_backend_that_is_named_has_a_client():
    advice_of(LATTIGO, compile_simulated(np.square, ints(2)).client)
    program = sw.compile(np.square, ints(2), backend="lattigo")
    client = program.client()
    server = program.server(client.evaluation_keys())
    assert client.decrypt(server.run(client.encrypt([3, -9]))).tolist() == [9, 81]


def test_no_tolerance_is_named_for_an_integer_result():
    def function(x, y):
        return x * x, y * y

    specs = ints(4, bound=2**26, dtype="int64"), reals(4)
    advice_of("^Use fewer products in a row or tighter bounds: an integer", compile_simulated, function, *specs)
    assert_like_numpy(function, ints(4), reals(4))


def test_floats_hold_what_is_too_large_for_integers():
    advice_of("in floats with a tolerance", compile_simulated, np.square, ints(4, bound=2**31, dtype="int64"))
    assert_like_numpy(lambda x: x.astype(float) ** 2, ints(4, bound=2**31, dtype="int64"), tolerance=1e9)


# The advice, the function, the specs that are refused, narrower ones, and whether samples are named too.
RANGES = [
    ("Give it bounds", np.square, [sw.Secret(4, "float32")], [reals(4)], True),
    ("tighter bounds", np.square, [sw.Secret(4, "int64")], [ints(4, dtype="int64")], False),
    ("tighter bounds", np.log, [between(-1, 2)], [between(1, 2)], True),
    slow(
        "tighter bounds",
        lambda x: x * x > x[0],
        [ints(4, bound=20, dtype="int8")],
        [ints(4, bound=3, dtype="int8")],
        False,
    ),
    ("bounds that rule NaN out", lambda x: np.isnan(np.log(x)), [between(-1, 2)], [between(1, 2)], False),
    slow(
        "keep clear of that",
        np.divide,
        [reals(4), between(-2, 2, kind=sw.Public)],
        [reals(4), between(1, 2, kind=sw.Public)],
        True,
    ),
    slow("tighter bounds", lambda x, y: np.exp(x / y), [between(-2, 2)] * 2, [between(1, 2)] * 2, True),
]


@pytest.mark.parametrize(("words", "function", "wide", "narrow", "names_samples"), RANGES)
def test_tighter_bounds_work_and_so_do_samples(words, function, wide, narrow, names_samples):
    assert ("samples" in advice_of(words, compile_simulated, function, *wide).string) == names_samples
    assert_like_numpy(function, *narrow)
    if names_samples:
        rows = samples(narrow)
        assert_gives(compile_simulated(function, *wide, samples=rows), function, rows[0])


@pytest.mark.slow
def test_samples_in_place_of_bounds_shorten_a_rounding():
    advice_of("samples in their place", compile_simulated, np.floor, between(0, 1000))
    rows = samples([between(0.1, 1.9)])
    assert_gives(compile_simulated(np.floor, sw.Secret(4, "float64"), samples=rows), np.floor, rows[0])


@pytest.mark.slow
def test_a_sample_without_a_finite_result_can_be_removed():
    rows = [[np.array([1.0, 2.0])], [np.array([1.5, 1.2])], [np.array([-1.0, 2.0])]]
    spec = sw.Secret(2, "float64")
    advice_of("Remove that sample", compile_simulated, np.log, spec, samples=rows)
    assert_gives(compile_simulated(np.log, spec, samples=rows[:2]), np.log, rows[0])


@pytest.mark.parametrize(
    ("words", "refused", "mend"),
    [
        ("Clip it", np.array([10, 2]), lambda x: np.clip(x, -9, 9)),
        (r"\.astype\('int32'\)", np.array([1.0, 2.0]), lambda x: x.astype("int32")),
        (r"\.filled", np.ma.array([1, 2], mask=[0, 1]), lambda x: x.filled(0)),
        ("Reshape it", np.array([[1], [2]]), lambda x: x.reshape(2)),
    ],
)
def test_a_mended_argument_is_taken(words, refused, mend):
    program = compile_simulated(np.negative, ints(2))
    advice_of(words, program, refused)
    assert program(mend(refused)).tolist() == (-mend(refused)).tolist()


def test_a_model_takes_the_batch_axis_that_is_named(tmp_path):
    path, rows = write(tmp_path, "y = Mul(x, x)", "float[N,4] x"), draw([reals(3, 4)])[0]
    advice_of("such as a batch of 1", compile_simulated, path)
    advice_of(r"samples=\[\[x\[None\]\] for x in X\]", compile_simulated, path, samples=[[x] for x in rows])
    assert_gives(compile_simulated(path, samples=[[x[None]] for x in rows]), np.square, [rows[:1]])
    assert_gives(compile_simulated(path, reals(1, 4)), np.square, [rows[:1]])


SOURCES = {
    "f.py:f": "def f(x):\n    return x * x\n",
    "f.mlir": expand("func.func @f(%x: <2> SECRET) -> <2> { %r = arith.mulf %x, %x : <2> return %r : <2> }"),
}
BOUNDS = "--bounds arg0=-2:2"
# The advice, the command that is refused, and the one that follows it. `{}` is the program.
COMMANDS = [
    ("--bounds arg0=LOW:HIGH", "run {} --inputs x.json", f"run {{}} --inputs x.json {BOUNDS}"),
    (
        "--scheme ckks",
        f"run {{}} --inputs x.json {BOUNDS} --scheme bfv",
        f"run {{}} --inputs x.json {BOUNDS} --scheme ckks",
    ),
    ("pass samples", "run {} --inputs x.json", "run {} --inputs x.json --samples rows.json"),
]


@pytest.mark.parametrize("program", ["f.py:f", slow("f.mlir"), slow("model.onnx")])
@pytest.mark.parametrize(("words", "refused", "advised"), COMMANDS)
def test_the_flag_that_is_named_works_for_each_kind_of_source(program, words, refused, advised, slotwise, tmp_path):
    if program in SOURCES:
        (tmp_path / program.partition(":")[0]).write_text(SOURCES[program])
    else:
        program = str(write(tmp_path, "y = Mul(x, x)", "float[2] x"))
    (tmp_path / "x.json").write_text("[0.5, -1.5]")
    (tmp_path / "rows.json").write_text(json.dumps([[0.5, -1.5], [1.5, 0.25]]))
    assert words in slotwise(f"{refused.format(program)} --backend simulate", fails=True)
    slotwise(f"{advised.format(program)} --backend simulate --output y.npz")
    assert_same(np.load(tmp_path / "y.npz")["out0"], np.array([0.25, 2.25]), 1e-3)
