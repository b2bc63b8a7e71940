"""Programs with a State, each run for all its calls on a real backend, with the State never leaving the server."""

import re

import numpy as np
import pytest

import slotwise as sw
from tests.support.checks import assert_same, draw, slow, thorough

RNG = np.random.default_rng(0)
WEIGHTS, COUNTS = RNG.normal(size=(5, 12)), RNG.integers(-3, 4, (5, 12))


def tally(shape, calls=40, first=0, dtype="int64"):
    return sw.State(shape, dtype, (first, first), calls)


def total(shape, calls=40, first=0):
    return tally(shape, calls, first, "float64")


def digits(*shape, high=9):
    return sw.Secret(shape, "int64", (0, high))


def units(*shape):
    return sw.Secret(shape, "float64", (-1, 1))


def moments(sums, x):
    sums = sums.copy()
    sums[0] += 1
    sums[1] += x.sum()
    sums[2] += (x * x).sum()
    return sums


def mean(sums, count, x):
    return sums + x, count + 1, (sums + x) / (count + 1)


def alert(spent, x):
    return spent + x, spent + x > 30


def momentum(weights, speed, gradient):
    speed = 0.9 * speed + gradient
    return weights - 0.1 * speed, speed


def run_all_calls(function, specs, extreme=False, **options):
    """With `extreme`, every argument is at its upper bound in every call."""
    program = sw.compile(function, *specs, **options)
    client = program.client()
    server = program.server(client.evaluation_keys())
    states = [number for number, spec in enumerate(specs) if isinstance(spec, sw.State)]
    kept = {number: x for number, x in enumerate(draw(specs)) if isinstance(specs[number], sw.State | sw.Stored)}
    server.store(client.encrypt(**{f"arg{number}": x for number, x in kept.items()}))
    for call in range(specs[states[0]].calls):
        drawn = [np.full(spec.shape, spec.bounds[1]) for spec in specs] if extreme else draw(specs, call + 1)
        given = {number: x for number, x in enumerate(drawn) if number not in kept}
        request = client.encrypt(**{f"arg{number}": x for number, x in given.items() if specs[number].secret})
        result = server.run(request, *(x for number, x in given.items() if not specs[number].secret))
        expected = function(*({**given, **kept}[number] for number in range(len(specs))))
        assert_same(client.decrypt(result), expected, options.get("tolerance", 1e-3))
        kept.update(zip(states, expected if isinstance(expected, tuple) else [expected], strict=False))
    return program


ADDED_TO = {
    "integers": (np.add, [tally(3), digits(3)]),
    "floats": (np.add, [total(5), units(5)]),
    "a product with junk in its padding": (lambda s, x: s + COUNTS @ x, [tally(5), digits(12)]),
    "floats with junk": (lambda s, x: (s + WEIGHTS @ x, (s * s).sum()), [total(5, 10), units(12)]),
    "a product of secrets": (lambda s, x: s + x * x, [tally(5), digits(5)]),
    "also summed": (lambda s, x: (t := x @ WEIGHTS[:, :5] - s, t.sum()), [total((5, 5), 4), units(5, 5)]),
    "in place": (moments, [tally(3), digits(12)]),
    "a histogram": (lambda s, x: s + (x[:, None] == np.arange(10)).sum(0), [tally(10), digits(20)]),
    "one state into another": (lambda p, v, a: (p + 0.1 * v, v + 0.1 * a), [total(2), total(2), units(2)]),
    "a weighted mean": (lambda s, n, x, k: (s + k * x, n + k), [total(6), tally(()), units(6), digits()]),
    "second": (lambda x, s: (s + x.T @ x, 2 * x), [units(4, 3), total((3, 3), 10)]),
    "public": (lambda s, x, r: s + r * x, [total(5), units(5), sw.Public((), "float64", (0, 1))]),
    "stored": (lambda s, t, x: s + t @ x, [total(6, 10), sw.Stored((6, 4), "float64", (-1, 1)), units(4)]),
    "alone": (lambda s: s + 1, [tally(())]),
    "rotated": (lambda s, x: np.roll(s, 1) + x, [tally(8), digits(8)]),
    "swapped": (lambda a, b, x: (b, a + x), [tally(3), tally(3), digits(3)]),
    "negated": (lambda s, x: x - s, [tally(3), digits(3)]),
    "replaced": (lambda s, x: (x, x - s), [total(5), units(5)]),
    "narrower": (np.add, [tally(5, dtype="float32"), units(5)]),
}


@pytest.mark.parametrize("name", ADDED_TO)
def test_a_state_that_is_only_added_to_needs_no_bootstrap(name):
    program = run_all_calls(*ADDED_TO[name], extreme=name in ("integers", "in place", "one state into another"))
    assert program.stats["bootstraps"] == 0
    assert program.stats["ring_degree"] <= 8192


@pytest.mark.parametrize("name", ["integers", "floats with junk", "a product of secrets"])
def test_seal_keeps_a_state(name):
    run_all_calls(*ADDED_TO[name], backend="seal")


@pytest.mark.parametrize(
    "options", [{"scheme": "bfv"}, {"clean_slots": True}, {"layouts": "propagate"}, {"public_key": True}], ids=str
)
def test_a_state_suits_every_option(options):
    run_all_calls(lambda s, x: (s + COUNTS @ (x * x), s.sum()), [tally(5, 10), digits(12)], **options)


def test_a_file_may_have_a_state(tmp_path):
    (path := tmp_path / "total.mlir").write_text(
        "func.func @main(%s: tensor<3xi64>, %x: tensor<3xi64>) -> tensor<3xi64> {\n"
        "  %t = arith.addi %s, %x : tensor<3xi64>\n  return %t : tensor<3xi64>\n}"
    )
    program = sw.compile(path, tally(3), digits(3))
    client = program.client()
    server = program.server(client.evaluation_keys())
    server.store(client.encrypt(arg0=[0, 0, 0]))
    for _ in range(3):
        server.run(client.encrypt([1, 2, 9]))
    assert client.decrypt(server.state()).tolist() == [3, 6, 27]


def test_an_integer_state_may_be_multiplied_for_a_few_calls():
    run_all_calls(lambda s, x: s * x + 1, [tally(3, 5, first=1), digits(3, high=2)], extreme=True)


@pytest.mark.parametrize(
    ("function", "specs", "tolerance"),
    [
        slow(np.add, [total(5, 1000), units(5)], 1e-3),
        slow(np.add, [tally(5, 1000), digits(5, high=10**6)], 1e-3),
        slow(mean, [total(5, 10), tally((), 10), units(5)], 1e-2),
        slow(alert, [tally((), 10), digits()], 1e-3),
        slow(lambda s, x: s / 2 + x, [total(5, 2), units(5)], 1e-2),
        thorough(lambda s, x: s + np.tanh(WEIGHTS @ x), [total(5, 100), units(12)], 1e-2),
        thorough(lambda s, x: s + (WEIGHTS @ x > 0).sum(), [tally((), 10), units(12)], 1e-2),
        thorough(lambda s, x: s + 0.1 * (x - s), [total(5, 20), units(5)], 1e-3),
        thorough(momentum, [total(8, 5), total(8, 5), units(8)], 1e-3),
        thorough(np.maximum, [total(5, 4, first=-1), units(5)], 1e-2),
        thorough(lambda s, x: np.sort(s + x), [tally(4, 3), digits(4, high=3)], 1e-3),
    ],
)
def test_a_state_is_right_at_every_call(function, specs, tolerance):
    run_all_calls(function, specs, tolerance=tolerance)


def test_a_state_that_is_multiplied_is_bootstrapped_and_keeps_its_range():
    program = sw.compile(lambda s, x: s + 0.1 * (x - s), total(5, 10**6), units(5))
    assert program.stats["bootstraps"] == 1
    with pytest.raises(sw.Error, match=r"outside the range -1\.001 to 1\.001"):
        program.simulate(np.full(5, 1.1), np.zeros(5))


def test_more_calls_take_more_bits():
    few, many = (sw.compile(np.add, total(5, calls), units(5)).stats["log_qp"] for calls in (10, 10**4))
    assert many >= few + 1.5 * np.log2(1000)  # for the range, and nearly as many again for the error


def test_a_whole_program_takes_any_state_that_the_calls_can_reach():
    program = sw.compile(np.add, tally(2, 100), digits(2))
    assert program([891, 0], [9, 9]).tolist() == [900, 9]
    with pytest.raises(sw.Error, match="outside the range 0 to 891"):
        program([892, 0], [9, 9])


def test_samples_give_a_range_but_prove_nothing():
    samples = [[np.zeros(3), x] for x in np.random.default_rng(1).uniform(-1, 1, (20, 3))]
    program = sw.compile(np.add, total(3, 100), sw.Secret(3, "float64"), samples=samples)
    assert_same(program(np.full(3, 120.0), np.ones(3)), np.full(3, 121.0), 1e-3)


@pytest.mark.parametrize(
    ("function", "make_specs", "cause"),
    [
        (np.add, lambda calls: [tally(3, calls, dtype="int8"), digits(3)], "too much for a State of int8"),
        (lambda s, x: 2 * s + x, lambda calls: [tally(3, calls), digits(3)], "too much for a State of int64"),
        (np.multiply, lambda calls: [tally(3, calls, first=1), digits(3, high=1)], "largest ring"),
        slow(np.maximum, lambda calls: [total(5, calls, first=-1), units(5)], "would grow beyond the tolerance"),
    ],
)
def test_a_refusal_names_a_number_of_calls_that_can_be_met(function, make_specs, cause):
    with pytest.raises(sw.Error, match=f"cannot be kept right for 1,000 calls: .*{cause}") as refused:
        sw.compile(function, *make_specs(1000), tolerance=1e-2)
    calls = int(re.search(r"calls=(\d+) can be met", str(refused.value))[1])
    assert calls >= 10
    sw.compile(function, *make_specs(calls), tolerance=1e-2)


@pytest.mark.parametrize(
    ("function", "specs", "options", "cause"),
    [
        (lambda s, x: x.sum(), [total(3), units(3)], {}, r"out0 is a float64 of shape \(\), and replaces arg0"),
        (lambda s, x: s + x, [tally(3), units(3)], {}, "a State that is a int64"),
        (lambda a, b: a + b, [tally(3), tally(3)], {}, "2 States, but only 1 result"),
        (lambda s, x: s + np.log(x + 1), [total(3), units(3)], {}, "no bound can be proven for the State arg0"),
        (lambda s, x: s / 2 + x, [total(3), units(3)], {"backend": "seal"}, "needs a bootstrap"),
        (lambda s, x: s + np.where(x.sum() > 0, 0.3, 0), [total((), 2), units(3)], {"tolerance": 0.1}, "near tie"),
        (lambda s, x: (s + (x.sum() > 0), 100 * s), [tally((), 2), units(3)], {"tolerance": 0.1}, "near tie"),
    ],
)
def test_a_state_that_cannot_be_kept_right_is_refused(function, specs, options, cause):
    with pytest.raises(sw.Error, match=cause):
        sw.compile(function, *specs, **options)


@pytest.mark.parametrize(
    ("update", "specs", "cause"),
    [
        (lambda n, x: (x - 5, n + 0), [tally(2, 2), sw.Secret(2, "uint8", (0, 9))], "reach -5, .* computed in uint8"),
        (lambda n, x: (n + x).astype("int8"), [tally(2, 2), digits(2, high=200)], "computed in int8"),
        (lambda n, x: (x * x, n + 0), [total(2, 2), sw.Secret(2, "int8", (0, 20))], "reach 400, .* computed in int8"),
        (np.subtract, [tally(2, 1, 100, "uint8"), sw.Secret(2, "uint8", (0, 136))], "reach -36, .* State of uint8"),
    ],
)
def test_a_new_value_that_numpy_would_wrap_is_refused(update, specs, cause):
    with pytest.raises(sw.Error, match=cause):
        sw.compile(update, *specs)


@pytest.mark.parametrize("calls", [0, -1, 1.5, True, "9", None, 2**40])
def test_calls_must_be_a_positive_integer(calls):
    with pytest.raises(sw.Error, match="calls cannot be"):
        sw.State(3, "int64", (0, 0), calls)


def test_a_state_needs_bounds():
    with pytest.raises(sw.Error, match="the bounds of its first value"):
        sw.State(3, "int64", None)
