"""A program that is compiled like an old one serves that one's clients, or is refused with what differs."""

import warnings
from functools import cache, reduce
from pathlib import Path

import numpy as np
import pytest

import slotwise as sw
from tests.support.checks import draw, ints, reals, slow

RANDOM = np.random.default_rng(0)
W, V, U = RANDOM.normal(size=(3, 8, 8)) / 2
COUNTS = RANDOM.integers(-9, 10, (8, 8))
WIDER = np.triu(np.tril(RANDOM.normal(size=(64, 64)), 9), -9) / 3
BANDED = np.triu(np.tril(WIDER, 4), -4) * 1.2

# The old function, the new one, their specs and the old options.
RETRAINED = {
    "larger weights": (lambda x: x @ W + 1, lambda x: x @ V * 1.2 - 1, [reals(4, 8)], {}),
    "whole weights": (lambda x: x * W[0], lambda x: x * 1.0, [reals(8)], {}),
    "all zero": (lambda x: x @ W, lambda x: x @ (0 * W), [reals(8)], {}),
    "fewer levels": (lambda x: (x @ W) ** 2 @ V, lambda x: x @ U, [reals(8)], {}),
    "no last product": (lambda x: x * x + x * W[0], lambda x: x * W[1], [reals(8)], {}),
    "two factors": (lambda x: (x @ W / 3, x @ V / 7), lambda x: (x @ V / 5, x @ W / 4), [reals(8)], {}),
    "public": (lambda x, p: x @ W * p, lambda x, p: x @ V * p, [reals(8), reals(8, kind=sw.Public)], {}),
    "public key": (lambda x: x @ W, lambda x: x @ V / 2, [reals(8)], {"public_key": True}),
    "integers": (lambda x: x @ COUNTS, lambda x: x @ -COUNTS[::-1], [ints(8)], {}),
    "bfv": (lambda x: (x @ COUNTS) ** 2, lambda x: (x @ (COUNTS // 2)) ** 2, [ints(8)], {"scheme": "bfv"}),
    "fewer integer levels": (lambda x: (x @ COUNTS) ** 3, lambda x: x @ COUNTS.T, [ints(8, bound=2)], {}),
    "small codes": (lambda x: x[:3].max(), lambda x: x[:3].max() - 1, [sw.Secret(4, "int16", (0, 3))], {}),
    "thresholds": (lambda x: (x > 300).sum(), lambda x: (x > -77).sum(), [ints(8, bound=1000)], {}),
}


@cache
def linear():
    return sw.compile(lambda x: x @ W, reals(4, 8))


def assert_close(got, expected, tolerance=1e-3):
    for one, other in zip(*(each if isinstance(each, tuple) else [each] for each in (got, expected)), strict=True):
        assert np.shape(one) == np.shape(other) and np.abs(one - other).max() <= tolerance


@pytest.mark.parametrize("backend", ["lattigo", slow("seal")])
@pytest.mark.parametrize("name", RETRAINED)
def test_the_old_bundle_and_keys_give_the_new_result(deploy, name, backend):
    before, after, specs, options = RETRAINED[name]
    old = sw.compile(before, *specs, backend=backend, **options)
    call, new = deploy(old), sw.compile(after, like=old)
    for arguments in (draw(specs), [np.full(each.shape, each.bounds[1]) for each in specs]):
        assert_close(call(new, arguments[0], public=arguments[1:]), after(*arguments))
    assert_close(new(*arguments), after(*arguments))
    assert_close(new.simulate(*arguments), after(*arguments))


def test_versions_chain_through_files_and_keep_the_description(deploy, tmp_path):
    call, (x,) = deploy(linear()), draw([reals(4, 8)])
    request = call.client.encrypt(x[:3])
    sw.compile(lambda x: x @ V, like=tmp_path / "old.bundle").save(tmp_path / "second")
    sw.compile(lambda row: row @ U, like=sw.load(tmp_path / "second")).save(tmp_path / "third")
    third = sw.load(tmp_path / "third")
    assert third._bundle.description == linear()._bundle.description
    assert third._bundle.fingerprint == linear()._bundle.fingerprint
    assert_close(call.client.decrypt(third.server(call.keys).run(request)), x[:3] @ U)
    assert_close(third(row=x), x @ U)
    assert "Keys" in str(third)


def test_it_is_deterministic():
    first, second = (sw.compile(lambda x: x @ V, like=linear())._with_weights.executable for _ in range(2))
    assert (first.values, first.instructions, first.tables) == (second.values, second.instructions, second.tables)


@pytest.mark.parametrize(("backend", "spec"), [("lattigo", reals(8)), ("seal", reals(8)), ("seal", ints(8))])
def test_a_rotation_without_a_key_is_made_of_several(deploy, backend, spec):
    old = sw.compile(lambda x: x + np.roll(x, 1) + np.roll(x, -1), spec, backend=backend)
    new, (x,) = sw.compile(lambda x: x + np.roll(x, 3) + np.roll(x, -2), like=old), draw([spec])
    assert new._bundle.spec.keys == old._bundle.spec.keys
    assert_close(deploy(old)(new, x), x + np.roll(x, 3) + np.roll(x, -2))


def test_weights_may_stop_being_zero(deploy):
    old = sw.compile(lambda x: BANDED @ x, reals(64))
    new, (x,) = sw.compile(lambda x: WIDER @ x, like=old), draw([reals(64)])
    assert new.stats["pt_multiplies"] > old.stats["pt_multiplies"]
    assert_close(deploy(old)(new, x), WIDER @ x)


@pytest.mark.parametrize("spec", [reals(8), ints(8, bound=3)], ids=["ckks", "bgv"])
def test_an_argument_may_go_unread(deploy, spec):
    old, (x, y) = sw.compile(lambda x, y: x**4 * COUNTS[0] + y, spec, spec), draw([spec, spec])
    assert_close(deploy(old)(sw.compile(lambda x, y: x * COUNTS[1], like=old), x, y), x * COUNTS[1])


def test_clean_slots_stay_clean():
    old = sw.compile(lambda x: x @ W[0], reals(8), clean_slots=True)
    new = sw.compile(lambda x: x @ V[0], like=old)._with_weights
    (slots,) = new.runner.simulate_slots([np.ones(8)])
    assert np.count_nonzero(slots) == 1


@pytest.mark.parametrize(
    ("function", "specs", "options", "complaint"),
    [
        (lambda x: x @ W * 40.5, [], {}, r"out0 could be [\d.]+ times as large as the parameters hold"),
        (lambda x: np.tanh(x @ W), [], {}, "round their results for another tolerance"),
        (lambda x: (x @ W) ** 4, [], {}, "levels? of products more than the parameters have"),
        (lambda x: x @ W[:, :3], [], {}, r"out0 has shape \(4, 3\), and had \(4, 8\)"),
        (lambda x: (x @ W, x), [], {}, "2 results in a tuple, and that gave 1 result"),
        (lambda x: (x @ W > 0).astype(int), [], {}, "out0 has dtype int64, and had float64"),
        (lambda x: (x - x.mean(0)) @ W / 4, [], {}, "every short batch"),
        (lambda x: x @ W, [reals(5, 8)], {}, r"arg0 \(x\) has shape \(5, 8\), and had \(4, 8\)"),
        (lambda x: x @ W, [reals(4, 8, bound=2)], {}, "has the bounds -2 to 2, and had the bounds -1 to 1"),
        (lambda x: x @ W, [sw.Stored((4, 8), "float32")], {}, "is Stored, and was Secret"),
        (lambda x: x @ W, [], {"samples": [[np.full((4, 8), 2.0)]]}, "100% of the samples of arg0"),
        (lambda x: x @ W, [], {"tolerance": 0.1}, "tolerance is 0.1, and was 0.001"),
        (lambda x: x @ W, [], {"backend": "seal"}, "backend is 'seal', and was 'lattigo'"),
        (lambda x: x @ W, [], {"clean_slots": True}, "clean_slots is True, and was False"),
        (lambda x: x @ W, [], {"public_key": True}, "public_key is True, and was False"),
        (lambda x: x @ W, [], {"scheme": "bgv"}, "scheme is 'bgv', and was 'ckks'"),
    ],
)
def test_a_refusal_says_what_differs(function, specs, options, complaint):
    with pytest.raises(sw.Error, match=complaint) as caught:
        sw.compile(function, *specs, like=linear(), **options)
    assert "without like=" in caught.value.way_out


@pytest.mark.parametrize(
    ("before", "after", "spec", "complaint"),
    [
        (lambda x: x * W[0], lambda x: np.roll(x, 1) * W[0] + x * W[1] / 9, reals(8), "rotation that the clients have"),
        (lambda x: x @ COUNTS, lambda x: x @ (COUNTS * 50), ints(8), "a result could reach"),
        (lambda x: x * 2, lambda x: x * 0.7, reals(8), "decode at a scale that its products cannot give"),
        (lambda x: x + 1, lambda x: (x * 0.5).astype("int32"), ints(8), "computes on floats"),
    ],
)
def test_what_the_old_parameters_lack_is_named(before, after, spec, complaint):
    with pytest.raises(sw.Error, match=complaint):
        sw.compile(after, like=sw.compile(before, spec))


def test_a_bundle_does_not_pass_for_one_of_a_looser_tolerance(tmp_path):
    sw.compile(lambda x: x @ W, reals(8), tolerance=1e-6).save_bundle(tmp_path / "bundle")
    with pytest.raises(sw.Error, match="another tolerance"):
        sw.compile(lambda x: x @ V / 2, like=tmp_path / "bundle")
    assert_close(
        sw.compile(lambda x: x @ V / 2, like=tmp_path / "bundle", tolerance=1e-6)(np.ones(8)), V.sum(0) / 2, 1e-6
    )


def test_the_largest_weights_that_are_accepted_are_right_at_their_worst_input(deploy):
    call, factor, accepted = deploy(linear()), 1.0, None
    with pytest.raises(sw.Error, match="the parameters hold"):
        while True:
            accepted, factor = (sw.compile(lambda x, w=V * factor: x @ w, like=linear()), factor), factor * 1.2
    new, factor = accepted
    x = np.tile(np.sign(V[:, np.abs(V).sum(0).argmax()]), (4, 1))
    assert_close(call(new, x), x @ V * factor)


@pytest.mark.parametrize("like", [3, Path(__file__), Path(__file__).parents[2] / "format_1/seal_bgv/program"])
def test_like_must_be_a_program_of_the_current_format(like):
    with (
        pytest.raises(sw.Error, match=r"a program or a path|not a program|format 1"),
        warnings.catch_warnings(action="ignore"),
    ):
        sw.compile(lambda x: x, reals(2), like=like)


@pytest.mark.thorough
def test_a_program_that_bootstraps():
    def network(weights):
        return lambda x: reduce(lambda h, _: np.tanh(h @ weights), range(12), x)

    samples = [draw([reals(8)], seed) for seed in range(50)]
    old = sw.compile(network(W), reals(8), samples=samples, tolerance=0.01)
    new = sw.compile(network(W * 0.97), samples=samples, like=old)
    assert new.stats["bootstraps"]
    assert_close(new(*samples[0]), network(W * 0.97)(*samples[0]), 0.01)
