"""A bundle describes a regular layout in a few numbers, which a reader does not trust."""

import json
from dataclasses import replace

import pytest

import slotwise as sw
from slotwise.base.records import Blobs, compress, decompress, deserialize, digest, serialize
from slotwise.deploy.format.bundle import Bundle
from slotwise.deploy.format.envelope import Kind, open_envelope
from tests.support.checks import reals


@pytest.fixture(scope="module")
def bundle():
    return sw.compile(lambda t, q: t @ q, reals(20_000, 16, kind=sw.Stored), reals(16))._contents.bundle


def change_packing(bundle, side, change):
    envelope = open_envelope(bundle.seal(), Kind.BUNDLE)
    description, blobs = deserialize(decompress(envelope.parts[0], 1 << 30), dict)
    change(description[side][0]["packing"])
    pieces = serialize(description, Blobs(blobs.parts))
    return replace(envelope, parts=[compress(*pieces), *envelope.parts[1:]], program=digest(*pieces))


def test_a_table_needs_no_index(bundle):
    read = Bundle.read(change_packing(bundle, "arguments", lambda packing: None))
    assert (read.ports.arguments, read.ports.results) == (bundle.ports.arguments, bundle.ports.results)
    description = deserialize(decompress(bundle.description, 1 << 30), dict)[0]
    assert all(len(json.dumps(description[side][0]["packing"])) < 300 for side in ("arguments", "results"))


@pytest.mark.parametrize(
    ("side", "path", "value"),
    [
        *(
            ("arguments", ["diagonals", field], value)
            for field in ("columns", "slots", "segments", "count", "baby_steps")
            for value in (0, -4, 1 << 70)
        ),
        ("arguments", ["diagonals", "count"], 3),
        ("arguments", ["diagonals", "shape"], [16, 20_000]),
        ("arguments", ["diagonals"], None),
        ("arguments", ["ciphertexts"], 1 << 40),
        *((side, ["period"], value) for side in ("arguments", "results") for value in (0, 64, 3 << 30, 1 << 70)),
        *(
            ("results", ["digits", "pieces", 0, field], value)
            for field in ("axis", "size", "stride", "step")
            for value in (-1, 1 << 70)
        ),
        ("results", ["digits", "pieces", 0, "size"], 2),
        ("results", ["digits", "pieces", 0, "step"], 0),
        ("results", ["digits", "pieces", 0, "step"], 1000),
        ("results", ["digits", "pieces"], []),
        ("results", ["digits", "first"], -1),
        ("results", ["digits", "first"], 1 << 62),
    ],
)
def test_numbers_that_give_no_layout_are_refused(bundle, side, path, value):
    def change(packing):
        for key in path[:-1]:
            packing = packing[key]
        packing[path[-1]] = value

    with pytest.raises(sw.Error, match="does not hold what it should"):
        Bundle.read(change_packing(bundle, side, change))
