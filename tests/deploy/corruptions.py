"""Feeds damaged files and messages of each kind to what reads them, under a cap on memory and time.

python corruptions.py FOLDER COUNT [forged]

The folder is a fixture's. It prints how many of each kind were refused, as JSON. Any other error ends it.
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
from slotwise.deploy.format import messages
from slotwise.deploy.format.envelope import Kind, open_envelope
from slotwise.errors import WorkerLostError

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


def refusals(folder, scratch, count, spoil):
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
        print(json.dumps(refusals(Path(sys.argv[1]), Path(temporary, "file"), int(sys.argv[2]), how)))
