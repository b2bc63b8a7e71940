"""Which codes a program takes, what they cost, and that the rest of the product knows of them."""

from dataclasses import replace

import numpy as np
import pytest

import slotwise as sw
from slotwise.deploy.format.bundle import Bundle
from tests.support.checks import assert_like_numpy, assert_same, draw, reals, samples, slow
from tests.support.jobs import group_by
from tests.support.suites import build
from tests.support.unusual_inputs import deploy, deploy_in_the_clear
from tests.support.ways_out import compile_simulated

PAY = sw.Secret(20, "int64", (0, 200_000))


def list_forms(program):
    return [(form.argument, form.describe()) for form in program._bundle.signature.forms]


def count_ops(program, *names):
    return [program.stats[name] for name in names]


@pytest.mark.parametrize(
    ("spec", "thresholds"),
    [(PAY, [0, 50_000, 199_999, 10**7]), (sw.Secret(20, "int8", (0, 100)), [3, 99]), (reals(20), [0.0, -0.37])],
)
def test_a_bundle_shows_nothing_of_a_threshold(spec, thresholds):
    programs = [compile_simulated(lambda x, limit=limit: x > limit, spec) for limit in thresholds]
    first, *others = (program._bundle for program in programs)
    assert first.signature.coded_forms
    for bundle in others:
        assert (bundle.signature.forms, bundle.ports, bundle.spec) == (first.signature.forms, first.ports, first.spec)
        assert {**bundle.stats, "compile_s": 0} == {**first.stats, "compile_s": 0}


def test_an_argument_that_is_compared_and_summed_is_sent_in_both_forms(tmp_path):
    program = assert_like_numpy(lambda pay: np.where(pay > 50_000, pay, 0).sum(), PAY, backend="lattigo")
    program.save_bundle(tmp_path / "bundle")
    program.save_html(tmp_path / "page.html")
    code = "4 digits of base 22 in a thermometer code"
    assert list_forms(program) == [(0, "it is"), (0, code)]
    assert all(f"sent as {code}" in str(each) for each in (program, sw.load(tmp_path / "bundle")))
    assert f"arg0 as {code}" in (tmp_path / "page.html").read_text("utf-8")
    assert count_ops(program, "scheme", "depth", "ct_multiplies") == ["bgv", 4, 4]


def test_categories_are_one_hot_and_need_no_product():
    program = assert_like_numpy(lambda x: np.bincount(x, minlength=8), sw.Secret(1000, "int64", (0, 7)))
    assert list_forms(program) == [(0, "1 digit of base 8 in a one-hot code")]
    assert count_ops(program, "depth", "ct_multiplies") == [0, 0]


def test_a_code_is_not_taken_where_its_upload_costs_more_than_a_polynomial():
    assert list_forms(compile_simulated(lambda x: x > 0, reals(200_000), tolerance=0.2)) == [(0, "it is")]


def test_the_whole_of_an_int64_is_compared():
    ends = np.array([-(2**63), -(2**63) + 1, -1, 2**62, 2**62 + 1, 2**63 - 1])
    program = compile_simulated(lambda x, y: (x > 2**62, x < y), *[sw.Secret(6, "int64")] * 2)
    assert_same(program(ends, np.roll(ends, -1)), (ends > 2**62, ends < np.roll(ends, -1)), 0)


@pytest.mark.filterwarnings("error")
def test_a_float_that_is_only_compared_needs_no_range():
    x = np.array([-3e38, 0.1, np.nextafter(np.float32(0.1), 1), 3e38], "float32")
    assert_same(compile_simulated(lambda x: x > 0.1, sw.Secret(4, "float32"))(x), x > 0.1, 0)
    assert compile_simulated(lambda x: x > 0.1, sw.Secret((), "float64"))(1e300)
    for function in (lambda x: np.where(x > 0.1, x, 0), np.sort):
        with pytest.raises(sw.Error, match="the range of arg0 is not known"):
            compile_simulated(function, sw.Secret(4, "float32"))


def test_monotone_steps_fold_into_the_threshold():
    def tests(x, n):
        return np.log(x * [2, -0.5, 0, 4] + 40) >= 3.5, n // 1000 == 7, np.maximum(-n, -7999) < -7000

    program = compile_simulated(tests, sw.Secret(4, "float64", (-9, 15)), sw.Secret(4, "int32", (0, 10**6)))
    turns = (np.exp(3.5) - 40) / np.array([2, -0.5, np.inf, 4])
    for steps, n in zip(
        range(-8, 8, 4), np.array([6999, 7000, 7001, 7999, 8000, 0, 10**6]).repeat(4).reshape(-1, 4), strict=False
    ):
        x = turns + steps * np.spacing(turns)
        assert_same(program(x, n), tests(x, n), 0)
    assert program.stats["scheme"] == "bgv"


@pytest.mark.parametrize(
    ("function", "dtype", "bounds", "x"),
    [
        (lambda x: np.log(x[1:]) < 2, "float64", ([-5, 1, 1], [5, 100, 9]), [0, 50, 2]),
        (lambda x: x[0] * 10**9 > 5 * 10**9, "int64", (0, [10**4, 10**12]), [10**4, 10**12]),
        (lambda x: x + 1 == [8, 1, 10**6 + 1], "int64", ([7, 0, 9], [9, 10**7, 10**6]), [7, 0, 10**6]),
        (lambda x: np.log(x[:2] - x[2:] - 1) < 1, "float64", ([7, 7, 0, 0], [20, 20, 5, 5]), [7, 20, 5, 0]),
    ],
)
def test_a_step_is_taken_only_within_each_elements_bounds(function, dtype, bounds, x):
    x = np.array(x, dtype)
    assert_same(compile_simulated(function, sw.Secret(x.shape, dtype, bounds), tolerance=0.1)(x), function(x), 0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_tie_after_steps_that_round_is_still_a_tie(dtype):
    def function(x):
        return x[0] / 10 <= 0.3, x[0] / 100 - 0.35 > 0, x[0] / 49 == 1, x[1] * 10 >= 7, x[1] - 0.1 > 0

    x = np.array([[3, 35, 49, 49.001], [0.7, 0.1, 0.69999, 0.10001]], dtype)
    program = compile_simulated(function, sw.Secret(x.shape, dtype, (0, 100)))
    assert_same(program(x), function(x), 0)
    assert program.stats["scheme"] == "bgv"


def test_a_step_that_may_wrap_is_not_folded():
    program = compile_simulated(lambda x: x * np.int8(3) > 0, sw.Secret(3, "int8", (0, 100)))
    assert program([1, 43, 100]).tolist() == [True, False, True]


def test_a_step_that_is_undefined_for_a_rounded_bound_is_not_folded():
    assert float(np.float32(0.7)) < 0.7
    program = compile_simulated(lambda x: np.sqrt(x - 0.7) < 0.5, sw.Secret(3, "float32", (0.7, 1.7)), tolerance=0.05)
    assert program([0.8, 1.2, 1.7]).tolist() == [True, False, False]


def test_the_absolute_value_of_the_least_integer_wraps_as_in_numpy(tmp_path):
    (path := tmp_path / "f.mlir").write_text(
        """func.func @f(%x: tensor<3xi16> {secret.secret}) -> tensor<3xi16> {
          %r = math.absi %x : tensor<3xi16>
          return %r : tensor<3xi16>
        }"""
    )
    x = np.array([-(2**15), 1 - 2**15, 2**15 - 1], "int16")
    assert_same(compile_simulated(path)(x), abs(x), 0)


def test_a_public_value_may_lie_beyond_the_secrets_range():
    program = compile_simulated(lambda x, p: (x > p, x == p), sw.Secret(4, "int32", (-5, 10**5)), sw.Public(4, "int64"))
    x, p = np.array([-5, -5, 10**5, 10**5]), np.array([-(2**63), -5, 10**5, 2**63 - 1])
    assert_same(program(x, p), (x > p, x == p), 0)


def test_arguments_of_different_types_are_compared_as_numpy_does():
    specs = sw.Secret(3, "int32", (0, 2**30)), sw.Secret(3, "float32", (0, 2**30))
    n, x = np.array([2**24 + 1, 3, 0], "int32"), np.array([2**24, 3, 1e-40], "float32")
    assert_same(compile_simulated(lambda n, x: (n > x, n == x), *specs)(n, x), (n > x, n == x), 0)


def test_a_file_of_mlir_takes_codes_too(tmp_path):
    (path := tmp_path / "f.mlir").write_text(
        """func.func @f(%x: tensor<4xi32> {secret.secret}, %y: tensor<4xi32> {secret.secret}) -> tensor<4xi32> {
          %r = arith.maxsi %x, %y : tensor<4xi32>
          return %r : tensor<4xi32>
        }"""
    )
    x, y = np.array([-(2**31), 2**31 - 1, 5, -1], "int32"), np.array([2**31 - 1, -(2**31), 5, 0], "int32")
    assert_same(compile_simulated(path)(x, y), np.maximum(x, y), 0)


def test_a_tie_that_no_sample_comes_near_is_still_decided():
    def function(x):
        return np.tanh(x.sum(1)) * (x[:, 0] > 0.25)

    program = compile_simulated(function, sw.Secret((3, 2), "float32"), samples=samples([reals(3, 2)]))
    x = np.array([[0.25, 0.5], [np.nextafter(np.float32(0.25), 1), 0.5], [0, 0]], "float32")
    assert program._bundle.signature.coded_forms
    for run in (program, deploy_in_the_clear(program)):
        assert_same(run(x), function(x), 1e-3)
        assert_same(run(x[:2]), function(x[:2]), 1e-3)


def test_parties_send_their_own_codes_to_a_saved_program(tmp_path):
    def function(a, factor, b):
        return np.maximum(a, b) * factor

    specs = PAY, sw.Public((), "int64", (0, 3)), PAY
    sw.compile(function, *specs, public_key=True, clean_slots=True).save(tmp_path / "program")
    client, (a, factor, b) = (program := sw.load(tmp_path / "program")).client(), draw(specs)
    requests = [program.encryptor(client.public_key()).encrypt(arg2=b), client.encrypt(arg0=a)]
    assert_same(
        client.decrypt(program.server(client.evaluation_keys()).run(requests, factor)), function(a, factor, b), 0
    )


def test_a_debugging_run_takes_codes_and_units():
    x = np.array([9, 0, 4, 7])
    found = sw.compile(np.median, sw.Secret(4, "int64", (0, 9))).debug(x)
    assert (found.result, found.line) == (5.5, None)


def test_a_bundle_whose_code_cannot_hold_its_argument_is_refused(tmp_path):
    bundle = sw.compile(lambda x: x > 5, sw.Secret(4, "int64", (0, 99)))._bundle
    [form] = bundle.signature.forms
    signature = replace(bundle.signature, coded_forms=(form._replace(code=replace(form.code, lowest=1)),))
    forged = Bundle.create(bundle.backend, bundle.spec, bundle.ports, signature, bundle.stats, b"")
    (tmp_path / "bundle").write_bytes(forged.seal())
    with pytest.raises(sw.Error, match="a code"):
        sw.load(tmp_path / "bundle")


@pytest.mark.parametrize("run", [deploy_in_the_clear, slow(deploy)])
def test_computed_integers_are_compared_beyond_any_table(run):
    def function(x, y):
        return x * y > 250_000, np.minimum(x + y, 5 * y)

    x, y = np.array([500, 500, 1000, 0, 4]), np.array([500, 501, 1000, 0, 1])
    program = sw.compile(function, *[sw.Secret(5, "int64", (0, 1000))] * 2)
    assert_same(run(program)(x, y), function(x, y), 0)
    assert count_ops(program, "scheme", "bootstraps") == ["ckks", 0]


@pytest.mark.slow
def test_a_wide_filter_of_a_real_size_keeps_its_counts():
    program = build(group_by(10_000, wide=True))
    assert count_ops(program, "ring_degree", "depth", "ct_multiplies") == [16384, 6, 27]
