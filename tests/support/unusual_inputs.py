"""Runs a program as a client that has only its bundle does, on inputs that are unlike its samples."""

import random
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import slotwise as sw
from slotwise.deploy.batches import trim_rows
from slotwise.errors import InputError
from tests.support.checks import assert_same, samples
from tests.support.random_programs import TOLERANCE, random_program


def load_bundle(program):
    with tempfile.TemporaryDirectory() as folder:
        program.save_bundle(path := Path(folder, "bundle"))
        return sw.load(path)


def deploy(program):
    """Returns a function that takes all the arguments, and sends the secret ones from a client with only the bundle."""
    client = load_bundle(program).client()
    server, specs = program.server(client.evaluation_keys()), program._bundle.signature.specs

    def call(*arguments):
        secret, public = ([x for x, spec in zip(arguments, specs, strict=True) if spec.secret == s] for s in (1, 0))
        return client.decrypt(server.run(client.encrypt(*secret), *public))

    return call


def deploy_in_the_clear(program):
    """Like `deploy`, with the circuit's slots computed in the clear. It has the client's checks, but no noise."""
    inner = program._with_weights
    signature, ports = inner.signature, inner.executable.ports

    def call(*arguments):
        filled, rows = signature.fill(dict(enumerate(arguments)))
        signature.checks.check_arguments(filled, rows)
        arrays = [*filled.values()]
        with np.errstate(all="ignore"):
            results = ports.unpack(outputs := inner.runner.simulate_slots(arrays))
        signature.checks.check_results(outputs, results, rows)
        return signature.finish(trim_rows(signature.cast_results(results), rows))

    return call


def count_refusals(program, inputs):
    """Returns how many of these values of its one argument a client with only the bundle would be refused."""
    call, count = deploy_in_the_clear(program), 0
    for x in inputs:
        try:
            call(x)
        except sw.Error:
            count += 1
    return count


def make_unusual_inputs(function, specs, typical, seed):
    """Returns loud, quiet, constant, spiked and sign-aligned inputs, all within the specs' bounds."""
    rng = np.random.default_rng(seed)
    loudness = np.exp(rng.uniform(np.log(1.3), np.log(max(2, *(spec.bounds[1] for spec in specs)))))

    def spike(x, spec):
        spiked = x.astype(float).ravel()
        spiked[rng.integers(x.size)] = spec.bounds[1] * rng.choice([-1, 1]) * rng.uniform(0.3, 1)
        return spiked.reshape(x.shape)

    pairs = [*zip(typical, specs, strict=True)]
    kinds = {
        "loud": [loudness * x for x in typical],
        "quiet": [x * 10 ** rng.uniform(-3, -1) for x in typical],
        "constant": [np.full(x.shape, rng.uniform(*spec.bounds) * rng.choice([0.2, 1])) for x, spec in pairs],
        "spiked": [spike(*pair) for pair in pairs],
        "aligned": [signs * loudness * rng.uniform(0.5, 1) for signs in _find_gradient_signs(function, typical)],
    }
    return {kind: [*map(_fit_to_spec, inputs, specs)] for kind, inputs in kinds.items()}


def judge_random_program(seed, backend, most_ms=np.inf):
    """Returns how often each outcome came about. A wrong result fails, and so does any exception but a refusal.

    Every second program has bounds far wider than its samples. One that is predicted to take longer than `most_ms` is
    deployed in the clear.
    """
    program = random_program(random.Random(seed))
    specs = [_widen(spec) if seed % 2 else spec for spec in program.specs]
    try:
        options = {"samples": samples(program.specs), "tolerance": TOLERANCE, "backend": backend}
        compiled = sw.compile(program.function, *specs, **options)
        is_encrypted = backend != "simulate" and compiled.stats["predicted_ms"] <= most_ms
        call = deploy(compiled) if is_encrypted else deploy_in_the_clear(compiled)
    except sw.Error as error:
        assert error.way_out
        return Counter(["programs refused"])
    outcomes = Counter(["programs encrypted" if is_encrypted else "programs in the clear"])
    unusual = make_unusual_inputs(program.function, specs, program.inputs, seed)
    for kind, inputs in {"typical": program.inputs, **unusual}.items():
        outcomes[f"{'typical' if kind == 'typical' else 'unusual'} inputs {_judge(program, call, inputs, kind)}"] += 1
    return outcomes


def _judge(program, call, inputs, kind):
    try:
        result = call(*inputs)
    except sw.Error as error:
        assert type(error) is InputError and error.way_out, f"{kind} inputs of\n{program}"
        return "refused"
    with np.errstate(all="ignore"):
        if program.has_near_tie(inputs):
            return "with a near tie"
        try:
            assert_same(result, program.function(*inputs), TOLERANCE)
        except AssertionError as error:
            error.add_note(f"on {kind} inputs of\n{program}")
            raise
    return "right"


def _widen(spec):
    return type(spec)(spec.shape, spec.dtype, 16 * np.array(spec.bounds)) if spec.dtype.kind == "f" else spec


def _fit_to_spec(values, spec):
    values = np.clip(values, *spec.bounds)
    return np.asarray(values if spec.dtype.kind == "f" else np.rint(values)).astype(spec.dtype)


def _find_gradient_signs(function, inputs):
    """Returns for each element the direction in which it raises the first element of the result."""

    def measure(number, changed):
        result = function(*inputs[:number], changed, *inputs[number + 1 :])
        return float(np.ravel(result[0] if isinstance(result, tuple) else result)[0])

    signs = []
    with np.errstate(all="ignore"):
        for number, x in enumerate(inputs):
            start, steps = measure(number, x), np.eye(x.size).reshape(x.size, *x.shape).astype(x.dtype)
            changes = np.array([measure(number, np.asarray(x + step)) - start for step in steps])
            signs.append(np.where(changes < 0, -1.0, 1.0).reshape(x.shape))
    return signs
