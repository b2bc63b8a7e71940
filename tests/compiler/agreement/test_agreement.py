"""Programs that keep a share of their labels, in place of a tolerance."""

from functools import cache, partial

import numpy as np
import pytest

import slotwise as sw
from slotwise.compiler.agreement.labels import Goal, find_distinct_rows, split_rows
from slotwise.compiler.analysis.rows import BatchAxis
from tests.support.checks import thorough
from tests.support.unusual_inputs import count_refusals, deploy, deploy_in_the_clear, load_bundle

WIDTH = 12
BY_CHANCE = 0.95  # the least share of new rows, if 0.97 was measured on 300
ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "leaky": lambda x: np.where(x > 0, x, 0.1 * x),
    "root": lambda x: np.sqrt(x * x + 0.1),
}
RANDOM = np.random.default_rng(0)
# The units differ in size and in their means, as trained ones do.
FIRST, BIAS = RANDOM.normal(size=(WIDTH, 16)) * RANDOM.uniform(0.1, 0.6, 16), RANDOM.normal(size=16)
SECOND, LAST = RANDOM.normal(size=(16, 8)) / 3, RANDOM.normal(size=(8, 4))
CENTRES = RANDOM.normal(size=(6, WIDTH))


def draw(count, seed):
    random = np.random.default_rng(seed)
    return CENTRES[random.integers(len(CENTRES), size=count)] + 0.4 * random.normal(size=(count, WIDTH))


TRAINING, HELD_OUT = draw(600, 1), draw(1000, 2)
ALIGNED = 1.5 * np.sign(FIRST[:, (TRAINING @ FIRST / np.abs(FIRST).sum(0)).std(0).argmin()])  # as loud as a sample


def network(x, activation="relu"):
    scores = ACTIVATIONS[activation](ACTIVATIONS[activation](x @ FIRST + BIAS) @ SECOND) @ LAST
    return scores - MEANS.get(activation, 0)


MEANS = {}
MEANS |= {name: network(TRAINING, name).mean(axis=0) for name in ACTIVATIONS}


def batches(rows, size):
    return rows[: len(rows) // size * size].reshape(-1, size, *rows.shape[1:])


def compile_on(function, rows=TRAINING, batch=20, agreement=0.97):
    spec, samples = sw.Secret((batch, *rows.shape[1:]), "float64", (-50, 50)), [[x] for x in batches(rows, batch)]
    return sw.compile(function, spec, samples=samples, agreement=agreement)


@cache
def compile_network(activation="relu", agreement=0.97):
    return compile_on(partial(network, activation=activation), agreement=agreement)


def share_kept(program, function, label=lambda scores: scores.argmax(-1), rows=HELD_OUT):
    """Goes by a client that has only the bundle, and so fails if any call is refused."""
    call, size = deploy_in_the_clear(program), program._bundle.signature.specs[0].shape[0]
    return np.mean([label(call(x)) == label(function(x)) for x in batches(rows, size)])


@pytest.mark.parametrize("activation", ["relu", "tanh", *map(thorough, ["logistic", "leaky", "root"])])
def test_new_rows_keep_their_labels(activation):
    program = compile_network() if activation == "relu" else compile_network(activation)
    assert 0.97 <= program.stats["agreement"] <= 1
    assert share_kept(program, partial(network, activation=activation)) >= BY_CHANCE


@pytest.mark.thorough
def test_more_agreement_takes_more_levels_and_fewer_than_a_tolerance():
    loose, tight = compile_network(agreement=0.8), compile_network()
    spec, samples = sw.Secret((20, WIDTH), "float64", (-50, 50)), [[x] for x in batches(TRAINING, 20)]
    exact = sw.compile(network, spec, samples=samples, tolerance=0.5, backend="simulate")
    assert loose.stats["depth"] < tight.stats["depth"] < exact.stats["depth"]
    assert "agreement" not in exact.stats and "Agreement" not in str(exact)


def test_a_fit_between_two_layers_takes_only_the_logarithm_of_its_degree():
    program = compile_on(network, TRAINING[:200], batch=1, agreement=0.9)
    degrees = program._with_weights.compiled.agreement.degrees
    assert all(degree.bit_count() == 1 for degree in degrees)
    assert program.stats["depth"] <= 3 + sum(np.log2(degrees)) + 1  # the layers, and a mask for the witness


def test_an_encrypted_result_is_the_cheaper_programs_own():
    """Its series are long enough to blow up any junk that is not masked."""
    program = compile_network()
    call, x, tolerance = deploy(program), HELD_OUT[:20], program._with_weights.compiled.errors[0].tolerance
    assert np.abs(call(x) - program.simulate(x)).max() <= tolerance < network(TRAINING).std() / 32
    loud = x.copy()
    loud[3] = ALIGNED
    with pytest.raises(sw.Error, match="outside the range"):
        call(loud)


def test_a_row_beyond_a_units_range_is_refused_and_named():
    program, x = compile_network(), HELD_OUT[:20].copy()
    x[7] = ALIGNED
    with pytest.raises(sw.Error, match="in row 7, these arguments take a function outside the range"):
        deploy_in_the_clear(program)(x)
    with pytest.raises(sw.Error, match="too unlike the samples: a unit's value"):
        program.simulate(x)


@pytest.mark.thorough
def test_a_large_batch_is_hardly_ever_refused():
    assert count_refusals(compile_on(network, batch=200, agreement=0.9), batches(draw(10_000, 3), 200)) == 0


@pytest.mark.thorough
def test_the_rows_of_a_batch_that_fills_the_slots_meet_only_scalars():
    def scores(x):
        return np.tanh(x @ FIRST[:, :4]) @ LAST[:4]

    program, x = compile_on(scores, draw(16384, 4), batch=16384, agreement=0.9), draw(16384, 5)
    tables = program._with_weights.compiled.circuit.tables.fixed.values()
    assert program.stats["rotations"] == 0 and {table.shape[-1] for table in tables} == {1}
    assert np.mean(deploy(program)(x).argmax(axis=1) == scores(x).argmax(axis=1)) >= 0.88


def test_the_agreement_is_saved_and_explained(tmp_path):
    (program := compile_network()).save(tmp_path / "program")
    loaded, bundle = sw.load(tmp_path / "program"), load_bundle(program)
    assert loaded.stats["agreement"] == bundle.stats["agreement"] == program.stats["agreement"]
    assert "of the labels were the model's, on 300 sample rows that the fits did not see" in str(loaded)
    assert "of the labels were the model's" in str(bundle)
    np.testing.assert_array_equal(loaded.simulate(HELD_OUT[:20]), program.simulate(HELD_OUT[:20]))
    with pytest.raises(sw.Error, match="a unit's value"):
        loaded.simulate(np.full((20, WIDTH), 9.0))


def test_a_single_score_is_labelled_by_its_sign():
    def score(x):
        return np.tanh(x @ FIRST + BIAS) @ SECOND[:, 0] - middle

    middle = np.median(np.tanh(TRAINING @ FIRST + BIAS) @ SECOND[:, 0])
    assert share_kept(compile_on(score), score, lambda scores: scores > 0) >= BY_CHANCE


@pytest.mark.parametrize(
    "decide",
    [lambda scores: scores[:, 0] > 0, thorough(lambda scores: scores.argmax(axis=1))],
    ids=["threshold", "argmax"],
)
def test_a_label_that_the_server_decides_is_compared_as_it_is(decide):
    def label(x):
        return decide(network(x, "tanh"))

    call, kept = deploy_in_the_clear(compile_on(label, batch=2)), []
    for x in batches(HELD_OUT[:200], 2):
        try:
            kept.append(call(x) == label(x))
        except sw.Error as error:
            assert "which one wins" in str(error)
    assert len(kept) >= 98 and np.mean(kept) >= BY_CHANCE


def test_a_convolution_and_a_max_pool_have_a_fit_for_each_channel():
    filters, dense = RANDOM.normal(size=(3, 4)) * [0.2, 0.5, 1, 2], np.random.default_rng(3).normal(size=(20, 3))

    def scores(x):
        windows = np.lib.stride_tricks.sliding_window_view(x, 3, axis=1)
        pooled = np.maximum(windows @ filters, 0).reshape(len(x), 5, 2, 4).max(axis=2)
        return (pooled.reshape(len(x), -1) - 1) @ dense

    program = compile_on(scores, batch=4)
    assert share_kept(program, scores, rows=HELD_OUT[:400]) >= BY_CHANCE
    degrees = program._with_weights.compiled.agreement.degrees
    assert program.stats["depth"] <= 2 + sum((degree - 1).bit_length() for degree in degrees) + 2


def test_a_program_with_nothing_to_fit_needs_few_samples_and_suits_small_scores():
    def scores(x):
        return x @ FIRST * 1e-4

    program = compile_on(scores, TRAINING[:40], agreement=0.99)
    assert program.stats["agreement"] == 1 and "on 40 sample rows\n" in str(program)
    assert (program(HELD_OUT[:20]).argmax(axis=1) == scores(HELD_OUT[:20]).argmax(axis=1)).all()


def test_a_program_on_integers_keeps_every_label():
    samples = [[x] for x in np.random.default_rng(0).integers(0, 9, (20, 3))]
    spec = sw.Secret(3, "int64", (0, 8))
    program = sw.compile(lambda x: x.sum() > 12, spec, samples=samples, agreement=0.99, backend="simulate")
    assert program.stats["agreement"] == 1


@pytest.mark.parametrize(
    ("function", "rows", "message"),
    [
        (network, TRAINING[:100], "takes 150 different sample rows.* only 100"),
        (network, np.tile(TRAINING[:100], (6, 1)), "takes 150 different sample rows.* only 100"),
        (lambda x: np.exp(x @ FIRST[:, 0] / 9), TRAINING, "all the samples have the same one"),
        (lambda x: (network(x), x), TRAINING, "which of the 2 results"),
        (network, TRAINING[:0], "there are none"),
    ],
    ids=["few", "repeated", "regression", "two_results", "no_samples"],
)
def test_what_cannot_be_measured_is_refused(function, rows, message):
    with pytest.raises(sw.Error, match=message) as refusal:
        compile_on(function, rows, agreement=0.99)
    assert "tolerance" in refusal.value.way_out


def test_labels_that_no_short_polynomial_keeps_are_kept_by_a_tolerance():
    def waves(x):
        return np.sin(30 * (x @ FIRST[:, :2]))

    program = compile_on(waves)
    assert "on 600 sample rows\n" in str(program) and share_kept(program, waves, rows=HELD_OUT[:200]) >= 0.97


def test_a_repeated_row_is_neither_seen_nor_unseen():
    samples = [[x] for x in batches(np.concatenate([TRAINING[:250], TRAINING[:50]]), 100)]
    seen, unseen = split_rows(find_distinct_rows(samples, BatchAxis(100, (0,))), Goal(0.99, np.argmax))
    assert (seen.sum(), unseen.sum()) == (125, 125) and not (seen & unseen).any()
    assert not (seen | unseen)[2, 50:].any()
