"""A client and a server that are apart, and the files that they keep."""

import os
import pickle
import re
import subprocess
import sys

import numpy as np
import pytest

import slotwise as sw
from slotwise.base.records import decompress
from slotwise.compiler.ir.dialects.syntax import to_text
from slotwise.deploy.format.envelope import Kind, open_envelope
from tests.support.checks import assert_same, draw, ints, reals, samples
from tests.support.deployed import PROGRAMS, WEIGHTS, compiled, scores, split, tallies


def reloaded(program, folder):
    program.save(folder / "program")
    return sw.load(folder / "program")


@pytest.mark.parametrize("scheme", PROGRAMS)
def test_a_bundle_and_a_loaded_program_work_together(backend, scheme, tmp_path):
    program, (function, specs) = compiled(scheme, backend), PROGRAMS[scheme]
    program.save_bundle(tmp_path / "bundle")
    bundle, whole = sw.load(tmp_path / "bundle"), reloaded(program, tmp_path)
    assert bundle.stats == whole.stats == program.stats
    client = bundle.client()
    server = whole.server(client.evaluation_keys())
    client.save(tmp_path / "key")
    assert (tmp_path / "key").stat().st_mode & 0o777 == 0o600
    for seed, decrypting in enumerate([client, program.client(tmp_path / "key")]):
        secret, public = split(scheme, inputs := draw(specs, seed))
        assert_same(decrypting.decrypt(server.run(client.encrypt(*secret), *public)), function(*inputs), 1e-3)
    for needs_weights in (lambda: bundle(*inputs), lambda: bundle.server(client.evaluation_keys())):
        with pytest.raises(sw.Error, match="only a client's bundle"):
            needs_weights()


@pytest.mark.parametrize("scheme", ["bgv", "ckks"])
def test_two_parties_encrypt_one_argument_each(backend, scheme):
    program, (x, y, factors) = compiled("bgv", backend, public_key=True), draw(PROGRAMS["bgv"][1])
    if scheme == "ckks":
        program = sw.compile(tallies, *PROGRAMS["bgv"][1], scheme=scheme, backend=backend, public_key=True)
    client = program.client()
    other, server = program.encryptor(client.public_key()), program.server(client.evaluation_keys())
    assert not hasattr(other, "decrypt")
    requests = [other.encrypt(arg1=y), client.encrypt(arg0=x)]
    got = client.decrypt(server.run(requests, factors))
    assert [each.tolist() for each in got] == [each.tolist() for each in tallies(x, y, factors)]
    for message, wrong in (("no request holds arg0", requests[:1]), ("two of these requests hold arg1", requests * 2)):
        with pytest.raises(sw.Error, match=message):
            server.run(wrong, factors)


def test_inputs_at_several_levels_travel(backend):
    def function(x, y):
        return (x**4 + 1) ** 4 * y

    specs = [ints(5, bound=1), ints(5)]
    program = sw.compile(function, *specs, backend=backend)
    client = program.client()
    result = program.server(client.evaluation_keys()).run(client.encrypt(*draw(specs)))
    assert_same(client.decrypt(result), function(*draw(specs)), 0)


SERVER = """
import sys, numpy as np, slotwise as sw
from slotwise.base.frames import read_parts, write_parts
keys, request = read_parts(sys.stdin.buffer)
write_parts(sys.stdout.buffer, [sw.load("program").server(keys).run(request, np.ones(3))])
"""


def holds_any(data, secret, length):
    """Whether some stretch of the secret is in the data."""
    return any(
        secret[at : at + length] in data for at in range(0, len(secret) - length + 1, max(len(secret) // 64, length))
    )


def test_the_server_gets_no_secret_key_and_the_client_no_weights(backend, tmp_path):
    ours, theirs = (tmp_path / name for name in ("client", "server"))
    for folder in (ours, theirs):
        folder.mkdir()
    compiled("ckks", backend).save(theirs / "program")
    compiled("ckks", backend).save_bundle(ours / "bundle")
    client, (x, _) = sw.load(ours / "bundle").client(), draw(PROGRAMS["ckks"][1])
    client.save(ours / "key")
    sent = [client.evaluation_keys(), client.encrypt(x)]
    stream = b"".join([(2).to_bytes(8, "little"), *(len(each).to_bytes(8, "little") + each for each in sent)])
    received = subprocess.run([sys.executable, "-c", SERVER], input=stream, cwd=theirs, capture_output=True, check=True)
    assert_same(client.decrypt(result := received.stdout[16:]), scores(x, 1), 1e-3)

    def contents(path):
        parts = open_envelope(path.read_bytes(), *Kind).parts
        return b"".join(decompress(part, 1 << 30) if number != 1 else bytes(part) for number, part in enumerate(parts))

    secret = bytes(open_envelope((ours / "key").read_bytes(), Kind.SECRET_KEY).parts[0])
    assert holds_any((ours / "key").read_bytes(), secret, 16)
    assert not holds_any(stream + contents(theirs / "program"), secret, 16)
    assert not holds_any(stream, x.astype(float).tobytes(), 8)
    assert holds_any(contents(theirs / "program"), WEIGHTS.tobytes(), 8)
    assert not holds_any(contents(ours / "bundle") + result, WEIGHTS.tobytes(), 8)
    assert [path.name for path in theirs.iterdir()] == ["program"]


def test_a_bundle_differs_with_the_weights_only_in_its_digest():
    first, second = (sw.compile(lambda x, w=w: x * w, ints(3))._bundle for w in ([1, 2, 9], [9, 2, 1]))
    ours, theirs = (np.frombuffer(decompress(each.description, 1 << 20), np.uint8) for each in (first, second))
    assert 0 < np.ptp(np.flatnonzero(ours != theirs)) < 44


def test_two_compilations_of_one_program_share_their_keys():
    first, second = (sw.compile(lambda x: x * x, ints(3)), sw.compile(lambda y: y * y, ints(3)))
    client = first.client()
    assert client.decrypt(second.server(client.evaluation_keys()).run(client.encrypt([1, 2, 3]))).tolist() == [1, 4, 9]


def test_results_are_rounded_to_a_part_of_the_tolerance(backend):
    program, (x, bias) = compiled("ckks", backend), draw(PROGRAMS["ckks"][1])
    client = program.client()
    for result in (
        program(x, bias),
        client.decrypt(program.server(client.evaluation_keys()).run(client.encrypt(x), bias)),
    ):
        assert not (result % 2.0**-11).any() and (result % 2.0**-10).any()
    assert (program.simulate(x, bias) % 2.0**-11).any()


def test_mistakes_are_named(tmp_path):
    program, other, (x, bias) = compiled("ckks"), compiled("bgv"), draw(PROGRAMS["ckks"][1])
    client, stranger = program.client(), program.client()
    server, request = program.server(keys := client.evaluation_keys()), client.encrypt(x)
    result = server.run(request, bias)
    client.save(key := tmp_path / "key")
    client.save(key)
    for message, mistake in [
        ("a result for the key", lambda: stranger.decrypt(result)),
        ("a request for the key", lambda: server.run(stranger.encrypt(x), bias)),
        ("evaluation keys for the program", lambda: other.server(keys)),
        ("key: this is a secret key for the program", lambda: other.client(key)),
        ("a request, not a result", lambda: client.decrypt(request)),
        ("a secret key, not a program", lambda: sw.load(key)),
        ("must be bytes, not str", lambda: client.decrypt("result")),
        ("cut short", lambda: client.decrypt(result[:-1])),
        ("format 3(?s:.*)Upgrade", lambda: client.decrypt(result[:8] + b"\3" + result[9:])),
        ("takes 1 public argument, but is given 0", lambda: server.run(request)),
        ("arg1 holds 2, outside", lambda: server.run(request, bias * 0 + 2)),
        ("arg0 holds 2, outside", lambda: client.encrypt(x * 0 + 2)),
        ("takes 1 secret argument, but is given 2", lambda: client.encrypt(x, bias)),
        ("arg1 is not a secret argument", lambda: client.encrypt(arg1=bias)),
        ("public_key=True", client.public_key),
        ("would be lost for good", lambda: stranger.save(key)),
        ("would be lost for good", lambda: program.save(key)),
        ("cannot read this file", lambda: sw.load(tmp_path / "none")),
        ("cannot write here", lambda: program.save(tmp_path / "none" / "program")),
        ("cannot be pickled", lambda: pickle.dumps(client)),
        ("no separate client and server", compiled("ckks", "simulate").client),
    ]:
        with pytest.raises(sw.Error) as caught:
            mistake()
        # The whole message quotes the line above, in which any pattern would find itself.
        assert re.search(message, f"{caught.value.location}: {caught.value.cause}\n{caught.value.way_out}")
    assert_same(program.client(key).decrypt(server.run(request, bias)), scores(x, bias), 1e-3)


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    (path := tmp_path / "program").write_bytes(b"old")
    script = f"""
import resource, slotwise as sw
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
try:
    sw.compile(lambda x: x + x, sw.Secret(3, "int8")).save({str(path)!r})
except sw.Error as error:
    print(error.cause)
"""
    assert "cannot write here" in subprocess.run([sys.executable, "-Bc", script], capture_output=True, text=True).stdout
    assert (os.listdir(tmp_path), path.read_bytes()) == (["program"], b"old")


def test_both_sides_outlive_their_workers():
    program, (x, bias) = compiled("ckks", "lattigo"), draw(PROGRAMS["ckks"][1])
    client = program.client()
    server, request = program.server(client.evaluation_keys()), client.encrypt(x)
    server._lane._worker._server.worker.child.kill()
    client._client.get(None).worker.child.kill()
    result = server.run(request, bias)
    with pytest.raises(sw.Error, match="the engine was killed"):
        client.decrypt(result)
    assert_same(client.decrypt(result), scores(x, bias), 1e-3)


CHECKED = {
    "smooth": lambda x: np.where(x > 0, x * np.log(x), 0) + np.exp(x[::-1]) / (2 + x),
    "kinks": lambda x: np.maximum(x, x[::-1]) + np.minimum(x, np.arange(4)),
    "steps": lambda x: np.argmax(x * x[0]),
    "tables": lambda x: sw.take([3.0, 1.5, -2.0], (x * x > 0.01).astype(int) + (x[::-1] > 0.2)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CHECKED)
def test_a_loaded_program_gives_and_refuses_what_it_did(name, tmp_path):
    def outcome(program, x):
        try:
            return program(x).tolist()
        except sw.Error as error:
            return error.cause

    rows = [[np.abs(x) / 2 + 0.05] for (x,) in samples([reals(4)])]
    program = sw.compile(CHECKED[name], reals(4, bound=9), samples=rows, backend="simulate", tolerance=0.02)
    inputs = [*(row[0] for row in rows[:4]), np.array([0.3, 0.31, 0.1, 0.2]), np.array([9, 0.1, 0.2, 0.3])]
    before, loaded = [outcome(program, x) for x in inputs], reloaded(program, tmp_path)
    assert {type(each) is str for each in before} == {True, False}
    assert [outcome(loaded, x) for x in inputs] == before
    assert reloaded(loaded, tmp_path)._contents.seal() == program._contents.seal()


def test_a_circuit_with_work_in_the_clear_is_saved_exactly(tmp_path):
    def function(x, w):
        return x * np.tanh(w[::-1]).cumsum() + np.array([0.0, -0.0, 1e-300]) - (w > 0) * x[0]

    program = sw.compile(function, reals(3), reals(3, kind=sw.Public), backend="simulate")
    ours, theirs = (each._with_weights.compiled.circuit.function for each in (program, reloaded(program, tmp_path)))
    assert to_text(ours) == to_text(theirs)
    assert [op.location for op in ours.walk()][1] == [op.location for op in theirs.walk()][1]
