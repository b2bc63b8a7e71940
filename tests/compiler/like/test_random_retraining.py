"""Random programs whose constants and samples change, called by the first version's client on unusual inputs."""

import random
import re
from collections import Counter
from dataclasses import replace

import pytest

import slotwise as sw
from tests.support.checks import draw, samples, slow, thorough
from tests.support.random_programs import TOLERANCE, random_program
from tests.support.unusual_inputs import _judge, _widen, deploy_in_the_clear, load_bundle, make_unusual_inputs

_MOST_MS = 100  # of a program that is encrypted


def retrain(program, generator):
    """Returns the program with each fraction a little changed, and other weights."""
    factor = generator.uniform(0.8, 1.2)

    def change(text):
        text = re.sub(r"\b\d+\.\d+\b", lambda found: f"{float(found[0]) * factor:.4f}", text)
        return text.replace("weights(", "(lambda shape: np.flip(weights(shape)))(")

    return replace(program, source=change(program.source), gaps=change(program.gaps))


def judge_retraining(seed, backend):
    first = random_program(generator := random.Random(seed))
    second, specs = retrain(first, generator), [_widen(spec) if seed % 2 else spec for spec in first.specs]
    try:
        old = sw.compile(first.function, *specs, samples=samples(first.specs), tolerance=TOLERANCE, backend=backend)
        client = load_bundle(old).client()
    except sw.Error:
        return Counter()
    try:
        new = sw.compile(second.function, samples=[draw(first.specs, 50 + at) for at in range(16)], like=old)
    except sw.Error:
        return Counter(["programs refused"])
    if new.stats["predicted_ms"] > _MOST_MS:
        call = deploy_in_the_clear(new)
    else:
        server = new.server(client.evaluation_keys())

        def call(*arguments):
            secret, public = ([x for x, spec in zip(arguments, specs, strict=True) if spec.secret == s] for s in (1, 0))
            return client.decrypt(server.run(client.encrypt(*secret), *public))

    calls = {"typical": first.inputs, **make_unusual_inputs(second.function, specs, first.inputs, seed)}
    return Counter(["programs", *(_judge(second, call, inputs, kind) for kind, inputs in calls.items())])


@pytest.mark.parametrize(
    ("backend", "seeds"), [slow("lattigo", range(5)), thorough("lattigo", range(5, 200)), thorough("seal", range(100))]
)
def test_every_call_is_right_or_refused(backend, seeds):
    outcomes = sum((judge_retraining(seed, backend) for seed in seeds), Counter())
    assert outcomes["programs"] > outcomes["programs refused"] and outcomes["right"] > outcomes["refused"]
