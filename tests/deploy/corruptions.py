"""Feeds damaged files and messages of each kind to what reads them, under a cap on memory and time.

python corruptions.py FOLDER COUNT [forged]

The folder is a fixture's, or else a backend's name stands for a program with kept arguments that is made here. It
prints how many of each kind were refused, as JSON. Any other error ends it.
A `forged` one gets a right checksum, and in a bundle a right fingerprint, so it reaches the checks behind those.
"""

import json
import resource
import signal
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import slotwise as sw
from slotwise.base.records import compress, decompress, digest
from slotwise.cli.state_files import updating_ledger
from slotwise.deploy.format import messages
from slotwise.deploy.format.envelope import Kind, open_envelope, scan_envelope
from slotwise.deploy.server import store_envelopes, use_ledger
from slotwise.errors import WorkerLostError
from slotwise.runtime.backends import BACKENDS

MEMORY, SECONDS = 4 << 30, 20


def damaged(data, random):
    """Most of a file is ciphertext, so half of the damage goes to its start."""
    at = int(random.integers(min(len(data), 200) if random.integers(2) else len(data)))
    length, junk = int(random.integers(1, 65)), random.bytes(64)
    ways = [
        lambda: data[:at] + bytes([data[at] ^ 1 << random.integers(8)]) + data[at + 1 :],
        lambda: data[:at],
        lambda: data[:at] + junk[:length] + data[at + length :],
        lambda: data[:at] + b"\xff" * 8 + data[at + 8 :],
        lambda: data[:at] + bytes(length) + data[at + length :],
        lambda: data[:at] + junk[:length] + data[at:],
        lambda: data[:at] + data[at + length :],
        lambda: data + junk[:length],
        lambda: data.replace(b"\n", b"\r\n"),
    ]
    result = ways[random.integers(len(ways))]()
    return result if result != data else damaged(data, random)


def renumbered(data, random):
    """Changes a digit of a description, which keeps its JSON well formed."""
    text = np.frombuffer(data, np.uint8)[: 16 + int.from_bytes(data[8:16], "little")]
    at = random.choice(16 + np.flatnonzero((text[16:] >= ord("0")) & (text[16:] <= ord("9"))))
    return data[:at] + b"%d" % random.integers(10) + data[at + 1 :]


def forged(data, random):
    envelope = open_envelope(data, *Kind)
    parts, at = [*map(bytes, envelope.parts)], random.integers(len(envelope.parts))
    if envelope.kind in (Kind.PROGRAM, Kind.BUNDLE) and at != 1:
        own = (renumbered if random.integers(4) else damaged)(decompress(parts[at], 1 << 30), random)
        parts[at], envelope = compress(own), envelope if at else replace(envelope, program=digest(own))
    else:
        parts[at : at + 1] = (
            [damaged(parts[at], random)] if random.integers(8) else [parts[at]] * 2 * random.integers(2)
        )
    return replace(envelope, parts=parts).seal()


def list_fixture_readers(folder, scratch):
    """Returns the bytes of each kind, and what reads them."""
    program, public = sw.load(folder / "program"), np.load(folder / "arguments.npz")["arg1"]
    stored = {path.name: path.read_bytes() for path in folder.iterdir()}
    client = program.client(folder / "secret_key")
    server = program.server(stored["evaluation_keys"])
    bundle = program._bundle
    stored["call"] = messages.seal_call(bundle, server._key, messages.make_call(bundle, stored["request"], [public]))

    def file(data):
        scratch.write_bytes(data)
        return scratch

    readers = {
        "program": lambda data: sw.load(file(data)),
        "bundle": lambda data: sw.load(file(data)).client().encrypt(np.load(folder / "arguments.npz")["arg0"]),
        "secret_key": lambda data: program.client(file(data)),
        "public_key": program.encryptor,
        "evaluation_keys": program.server,
        "request": lambda data: server.run(data, public),
        "call": lambda data: server._lane.run_once(
            0, stored["evaluation_keys"], messages.open_call(bundle, server._key, data)
        ),
        "result": client.decrypt,
    }
    return stored, readers


def list_kept_readers(backend, scratch, is_checked):
    """Returns the same for the formats of kept arguments. If `is_checked`, whatever is accepted must be right."""
    specs = sw.State(2, "int64", (0, 9), calls=9), sw.Stored(2, "int64", (0, 9)), sw.Secret(2, "int64", (0, 9))
    program = sw.compile(lambda total, step, x: total + step + x, *specs, backend=backend)
    client, bundle = program.client(), program._bundle
    server = program.server(client.evaluation_keys())
    server.store(first := client.encrypt(total=[1, 2], step=[3, 4]))
    request = client.encrypt([5, 6])
    with updating_ledger(scratch, bundle, server._key) as ledger:
        use_ledger(server, ledger)
        server.store(first)
        server.run(request)
    stored = dict.fromkeys(["first values", "file", "admitted file"], first) | {"request with an id": request}
    stored |= dict.fromkeys(["state", "stored state"], server.state()) | {"ledger": scratch.read_bytes()}
    stored |= {"bundle": bundle.seal(), "secret key": client._key.seal()}

    def file(data):
        scratch.write_bytes(data)
        return scratch

    def require_right(result, party=client):
        values = party.decrypt(result).tolist()
        assert values == [9, 12] or not is_checked, values

    def run(kept, sent=request):
        server.store(kept)
        require_right(server.run(sent))

    def run_file(admitted, later):
        store_envelopes(server, [scan_envelope(file(admitted), Kind.REQUEST)])
        file(later)
        require_right(server.run(request))

    def restore(data):
        server.store(data)
        require_right(server.state())

    def resend(data):
        with updating_ledger(file(data), bundle, server._key) as ledger:
            use_ledger(server, ledger)
            require_right(server.run(request))
            require_right(server.state())

    return stored, {
        "first values": run,
        "request with an id": lambda data: run(first, data),
        "file": lambda data: run_file(data, data),
        "admitted file": lambda data: run_file(first, data),
        "state": require_right,
        "stored state": lambda data: (server.store(first), restore(data)),
        "ledger": resend,
        "bundle": lambda data: sw.load(file(data)).client().encrypt(total=[1, 2], step=[3, 4]),
        "secret key": lambda data: require_right(stored["state"], program.client(file(data))),
    }


def count_refusals(stored, readers, count, spoil):
    refused = dict.fromkeys(readers, 0)
    for name, read in readers.items():
        read(stored[name])
        for seed in range(count):
            signal.alarm(SECONDS)
            try:
                read(spoil(stored[name], np.random.default_rng(seed)))
            except sw.Error as error:
                assert not isinstance(error, WorkerLostError), (name, seed, error)
                refused[name] += 1
    return refused


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    with tempfile.TemporaryDirectory() as temporary:
        how = forged if sys.argv[3:] else damaged
        source, scratch = sys.argv[1], Path(temporary, "file")
        if source in BACKENDS:
            found = list_kept_readers(source, scratch, is_checked=how is damaged)
        else:
            found = list_fixture_readers(Path(source), scratch)
        print(json.dumps(count_refusals(*found, int(sys.argv[2]), how)))
