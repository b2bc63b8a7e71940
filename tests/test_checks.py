"""A party without the weights gets a right result or a refusal, and each refusal's way out works."""

from dataclasses import replace

import numpy as np
import pytest

import slotwise as sw
from slotwise import api
from slotwise.checks import Checks
from slotwise.compiler.approximate.demands import Rigor
from slotwise.compiler.frontends.numpy.trace import trace
from slotwise.errors import InputError
from tests.support.checks import assert_same, refusal
from tests.support.unusual_inputs import count_refusals, deploy, deploy_in_the_clear, load_bundle

RANDOM = np.random.default_rng(0)
FIRST, SECOND = RANDOM.normal(size=(2, 16, 16)) / 4
SCORES = RANDOM.normal(size=8) / 2


def normal(count, *shape, seed=1):
    return np.random.default_rng(seed).normal(size=(count, *shape))


def compile_on_normal_samples(function, shape, bound, more=(), **options):
    samples = [[x] for x in (*normal(60, *shape), *more)]
    spec = sw.Secret(shape, "float64", (-bound, bound))
    return sw.compile(function, spec, samples=samples, **{"backend": "simulate", "tolerance": 1e-2, **options})


def checks_of(program):
    return program._bundle.signature.checks


def kinds_of(program):
    return [each.kind for each in checks_of(program).witnesses]


def input_refusal(call, *arguments):
    error = refusal(call, *arguments)
    assert type(error) is InputError
    return error


def logistic(x):
    return 1 / (1 + np.exp(-(x @ SCORES)))


def squares(x):
    return ((x @ FIRST) ** 2 @ SECOND) ** 2


def test_a_variance_is_proven_for_all_of_its_bounds(backend):
    program = compile_on_normal_samples(np.var, (64,), 100, backend=backend, tolerance=1e-3)
    assert checks_of(program) == Checks() and "for all inputs within the bounds" in str(program)
    call = deploy(program)
    for x in (10.8 * normal(1, 64)[0], np.resize([-100.0, 100.0], 64)):
        assert_same(call(x), np.var(x), 1e-3)


@pytest.mark.parametrize("function", [np.tanh, lambda x: np.maximum(x, 0), lambda x: x @ SCORES, lambda x: x > 0])
def test_nothing_is_spent_where_ranges_are_proven(function):
    program = compile_on_normal_samples(function, (8,), 5, tolerance=0.1)
    assert checks_of(program) == Checks() and program.stats["output_ciphertexts"] == 1


def test_an_argument_is_checked_before_it_is_encrypted(backend):
    program = compile_on_normal_samples(lambda x: x**3, (4, 2), 1e4, backend=backend)
    assert not kinds_of(program)
    loud = np.ones((4, 2))
    loud[2, 1] = 900
    error = input_refusal(load_bundle(program).client().encrypt, loud)
    assert error.cause.startswith("in row 2, these arguments are too unlike the samples: arg0 holds 900")
    assert "among the samples" in error.way_out
    again = compile_on_normal_samples(lambda x: x**3, (4, 2), 1e4, [loud], backend=backend)
    assert_same(deploy(again)(loud), loud**3, 1e-2)


def test_a_witness_names_the_rows_that_leave_a_polynomials_range(backend):
    program = compile_on_normal_samples(logistic, (4, 8), 8, backend=backend)
    assert kinds_of(program) == ["range"] and "one number for each row" in str(program)
    call, x = deploy(program), normal(1, 4, 8, seed=2)[0]
    assert_same(call(x), logistic(x), 1e-2)
    x[[1, 2]] = 11 * SCORES / (SCORES @ SCORES)
    assert input_refusal(call, x).cause.startswith("in rows 1 and 2, these arguments take a function outside the range")
    assert input_refusal(call, x[:2]).cause.startswith("in row 1, ")
    x[1] = 8 * np.sign(SCORES)
    assert "among the samples" in input_refusal(call, x).way_out
    assert_same(deploy_in_the_clear(compile_on_normal_samples(logistic, (4, 8), 8, [x]))(x), logistic(x), 1e-2)


@pytest.mark.parametrize("shape", [(16,), (3, 16)])
def test_a_witness_shows_one_number_for_each_row(shape):
    program = compile_on_normal_samples(lambda x: np.tanh(x @ FIRST) @ SECOND, shape, 50)
    *_, slots = program._with_weights.runner.simulate_slots([normal(1, *shape, seed=2)[0]])
    assert kinds_of(program) == ["range"]
    assert len(np.unique(slots[slots != 0].round(6))) == np.prod(shape[:-1])


def test_a_large_value_in_between_is_refused(backend):
    program = compile_on_normal_samples(squares, (16,), 30, backend=backend)
    assert kinds_of(program) == ["size"] and "statistical" in str(program)
    call, typical = deploy(program), normal(1, 16, seed=2)[0]
    assert_same(call(typical), squares(typical), 1e-2)
    along = np.linalg.svd(FIRST)[0][:, 0] * 4 * 0.99 * checks_of(program).extents[0].rms
    assert "a value in between is so large" in input_refusal(call, along).cause
    assert_same(
        deploy_in_the_clear(compile_on_normal_samples(squares, (16,), 30, [along]))(along), squares(along), 1e-2
    )


@pytest.mark.parametrize("function", [lambda x: (x**8).mean(), lambda x: x**8])
def test_an_overflow_shows_even_in_a_result_that_is_equal_in_all_slots(function, backend):
    """The checks on the arguments and the witness are taken away, as they would refuse these first."""
    program = compile_on_normal_samples(function, (4,), 1e3, backend=backend, tolerance=1.0)
    client = load_bundle(program).client()
    server, bundle = program.server(client.evaluation_keys()), client._bundle
    checks = replace(bundle.signature.checks, extents=(), witnesses=())
    client._bundle = replace(bundle, signature=replace(bundle.signature, checks=checks))
    for size in np.geomspace(20, 1e3, 8):
        assert "unlike the samples" in input_refusal(client.decrypt, server.run(client.encrypt(np.full(4, size)))).cause


def test_a_second_party_and_a_public_argument_are_checked(backend):
    specs = [kind((4,), "float64", (-1e5, 1e5)) for kind in (sw.Secret, sw.Secret, sw.Public)]
    options = {"samples": normal(60, 3, 4), "backend": backend, "public_key": True, "tolerance": 1e-2}
    program = sw.compile(lambda x, y, z: x * y * z, *specs, **options)
    client, (x, y, z) = program.client(), normal(1, 3, 4, seed=2)[0]
    party, server = load_bundle(program).encryptor(client.public_key()), program.server(client.evaluation_keys())
    requests = [client.encrypt(arg0=x), party.encrypt(arg1=y)]
    assert_same(client.decrypt(server.run(requests, z)), x * y * z, 1e-2)
    assert "arg1 holds" in input_refusal(lambda: party.encrypt(arg1=1e4 * y)).cause
    assert "arg2 holds" in input_refusal(server.run, requests, 1e4 * z).cause


def test_a_whole_program_takes_what_only_a_run_in_the_clear_can_vouch_for(backend):
    program = compile_on_normal_samples(squares, (16,), 30, backend=backend)
    spiked = np.linalg.svd(FIRST)[0][:, -1] * 30  # which the first layer all but cancels
    assert "unlike the samples" in input_refusal(deploy_in_the_clear(program), spiked).cause
    client = program.client()
    for result in (
        program(spiked),
        client.decrypt(program.server(client.evaluation_keys()).run(client.encrypt(spiked))),
    ):
        assert_same(result, squares(spiked), 1e-2)


def test_a_large_factor_does_not_magnify_a_polynomials_error():
    def gate(x):
        return np.tanh(x[:8]) * (x @ FIRST[:, :8]) ** 2

    call = deploy_in_the_clear(compile_on_normal_samples(gate, (16,), 100))
    outcomes = []
    for size in np.geomspace(0.5, 20, 12):
        try:
            assert_same(call(x := size * np.sign(FIRST[:, 0])), gate(x), 1e-2)
        except sw.Error:
            outcomes.append(size)
    assert 0 < len(outcomes) < 12


def test_errors_that_line_up_with_the_weights_stay_within_the_tolerance():
    weights = normal(1, 64)[0]
    call = deploy_in_the_clear(compile_on_normal_samples(lambda x: np.tanh(x) @ weights, (64,), 5))
    for x in np.linspace(0, 5, 40)[:, None] * np.sign(weights):
        assert_same(call(x), np.tanh(x) @ weights, 1e-2)


@pytest.mark.parametrize(
    ("function", "shape"),
    [(lambda x: np.log(abs(x) + 0.01).mean(), (256,)), (lambda x: np.exp(-5 * abs(x[0] - x[1])).mean(), (2, 256))],
)
def test_errors_that_line_up_on_a_quiet_input_stay_within_the_tolerance(function, shape):
    call = deploy_in_the_clear(compile_on_normal_samples(function, shape, 6))
    for size in (0, 1e-3, 3e-3, 0.03, 0.3):
        for x in (np.full(shape, size), size * normal(1, *shape, seed=2)[0]):
            assert_same(call(x), function(x), 1e-2)


def test_a_domain_that_the_program_gives_is_checked(tmp_path):
    text = """func.func @main(%x: tensor<2xf64> {secret.secret}) -> tensor<2xf64> {
      %s = arith.mulf %x, %x : tensor<2xf64>
      %y = math.exp %s {domain_lower = 0.0 : f64, domain_upper = HIGH : f64} : tensor<2xf64>
      return %y : tensor<2xf64>
    }"""

    def deploy_with(high):
        (path := tmp_path / "f.mlir").write_text(text.replace("HIGH", high))
        return deploy_in_the_clear(sw.compile(path, sw.Secret(2, "float64", (-2, 2)), backend="simulate"))

    narrow, x = deploy_with("1.0"), np.array([0.0, 1.2])
    assert_same(narrow([0, 1]), np.exp([0.0, 1.0]), 1e-3)
    assert "widen it" in input_refusal(narrow, x).way_out
    assert_same(deploy_with("2.0")(x), np.exp(x * x), 1e-3)


def test_an_integer_beyond_the_samples_has_a_margin_and_is_then_refused():
    samples = [[np.array([age])] for age in range(20, 80)]
    program = sw.compile(lambda n: (n * 0.1) ** 3, sw.Secret(1, "int64"), samples=samples, backend="simulate")
    call = deploy_in_the_clear(program)
    assert_same(call([90]), np.array([729.0]), 1e-3)
    assert "arg0 holds 900" in input_refusal(call, [900]).cause


@pytest.mark.parametrize("rows", [1, 200])
def test_a_typical_batch_passes_whatever_its_size(rows):
    program = compile_on_normal_samples(logistic, (rows, 8), 30)
    assert not count_refusals(program, normal(100, rows, 8, seed=2))


def test_a_program_without_room_for_its_checks_runs_only_whole(tmp_path):
    spec = sw.Secret((8,), "float64", (-8, 8))
    options = {"shared": api.SharedOptions(tolerance=0.1), "rigor": Rigor.UNCHECKED}
    program = sw.Program(api.build(lambda: (trace(logistic, [spec]), [[x] for x in normal(60, 8)]), **options))
    assert "no room for the checks" in input_refusal(program.save_bundle, tmp_path / "bundle").cause
    assert "no room for the checks" in input_refusal(deploy_in_the_clear(program), np.ones(8)).cause
    assert_same(program(np.ones(8)), logistic(np.ones(8)), 0.1)
