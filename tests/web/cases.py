"""Draws the inputs of test vectors for any program: good ones, and one that is wrong in each way."""

import base64
import copy
import io
import json
from dataclasses import replace

import numpy as np
import pandas as pd

from slotwise.base.frames import list_pieces, read_parts
from slotwise.base.records import compress, decompress, digest
from slotwise.deploy.batches import split_rows
from slotwise.deploy.format.bundle import LARGEST_BUNDLE
from slotwise.deploy.format.envelope import Kind, open_envelope
from slotwise.deploy.format.messages import read_result
from tests.web.answers import answer_case, describe_to_engine, is_cyclic, to_json


def make_vectors(program, typical, every_forgery=False):
    """Returns the vectors of a program, given typical arguments. A model's have more rows than its batch."""
    bundle = program._bundle
    requests = vary_table(typical[0], bundle.signature.table) if bundle.signature.table else vary(bundle, typical)
    cases = {
        "requests": [{"arguments": to_json(each)} for each in requests],
        "results": [*list_results(program, typical)],
        "forgeries": [{"bundle": base64.b64encode(each).decode()} for each in forge(bundle)],
    }
    answered = {kind: [answer_case(kind, bundle, case) for case in own] for kind, own in cases.items()}
    refused = [each for each in answered["forgeries"] if "refusal" in each]
    answered["forgeries"] = refused if every_forgery else [*{each["refusal"]: each for each in refused}.values()]
    return {"bundle": base64.b64encode(bundle.seal()).decode(), "engine": describe_to_engine(bundle), **answered}


def vary(bundle, typical):
    signature = bundle.signature
    numbers = signature.numbers(secret=True)
    yield {number: typical[number] for number in numbers}
    for rows in (1, 2, None):
        yield {number: typical[number][: rows or 1 + number] for number in numbers if np.ndim(typical[number])}
    for number, given in enumerate(typical):
        spec, given = signature.states.get(number, signature.specs[number]), np.array(given)
        if is_cyclic(given):
            continue
        given = given.astype(float if spec.dtype.kind == "f" else object)
        low, high = (np.resize(np.broadcast_to(end, spec.shape), given.shape) for end in spec.accepted_range())
        yield from ({number: each} for each in (given, low, high, given[None], given[..., None]))
        for extent in (each for each in signature.checks.extents if each.argument == number and each.rms):
            (changed := given.copy())[-1] = (extent.rms + extent.high) / 2
            yield {number: changed}
        beyond = [np.nextafter(low.flat[-1], -np.inf), 2 * abs(high.flat[-1].item()) + 1, np.nan, -0.0, 1e-45]
        whole = [value for value in (int(low.flat[-1]) - 1, int(high.flat[-1]) + 1) if abs(value) < 1 << 63]
        for value in [high.flat[-1].item(), *(beyond if spec.dtype.kind == "f" else whole)]:
            (changed := given.copy()).flat[-1] = value
            yield {number: changed}


def vary_table(table, description):
    rows = to_json(pd.DataFrame(table))["rows"]
    names = [column.name for column in description.columns]
    records = [dict(zip(names, row, strict=True)) for row in rows]
    tables = [rows, rows[:1], rows[0], [], [row[1:] for row in rows], [rows[0], rows[1][1:]], records, records[1]]
    tables += [{name: [each[name] for each in records] for name in reversed(names)}, {**records[0], "spare": "x"}]
    tables += [{name: records[0][name] for name in names[1:]}, {**records[0], names[-1]: [records[0][names[-1]]] * 2}]
    tables += [{"header": names, "rows": rows[:2]}, {"header": names[::-1], "rows": [rows[0][::-1]]}]
    tables += [{"header": [*names, names[0]], "rows": [[*rows[0], rows[0][0]]]}]
    tables += [[rows[0], [each] * len(names)] for each in (5, 10, 20)]
    for column in description.columns[:1] + description.columns[-4:]:
        cells = [None, 500, 10**9, -1e300, "1.5", "nothing", 0, *column.categories[:2], *[np.inf] * column.is_number]
        cells += [str(each) for each in column.categories[:1]]
        tables += [[records[0], {**records[1], column.name: cell}] for cell in cells]
    return [{0: each} for each in tables]


def list_results(program, typical):
    """Yields really decrypted slots, and then those with a fault for each check."""
    bundle, signature = program._bundle, program._bundle.signature
    checks, ports = signature.checks, bundle.ports
    given = {0: typical[0]} if signature.table else dict(enumerate(typical))
    batch = split_rows(signature, given)[-1]
    vectors = decrypt_slots(program, batch)
    span = [batch.span.start, batch.span.stop] if signature.batch_rows else None
    places = []  # where each result's elements are read from
    for packing, outputs in zip(ports.results, ports.group_by_result(range(len(vectors))), strict=True):
        read = (divmod(each, packing.index.shape[1]) for each in packing._places.tolist())
        places.append([(outputs[at], slot) for at, slot in read])
    zeros = [(output, slots[0]) for output, slots, _ in checks.zeros if slots]
    good = {place: vectors[place[0]][place[1]].item() for own in [*places, zeros] for place in own}
    limits = [*checks.ceilings, *enumerate((each.limit for each in checks.witnesses), len(signature.result_dtypes))]
    faults = [{}, *({place: 1e6} for place in zeros[:1])]
    for number, limit in limits:
        faults += [
            dict.fromkeys(own, -1.01 * limit) for own in (places[number][:1], places[number][-2:], places[number])
        ]
        faults += [{places[number][0]: 2 * limit, place: 1e6} for place in zeros[:1]]
    if ports.real:
        faults += [{(0, ports.slots - 1): value} for value in (1e300, np.nan)]
    else:
        half = bundle.spec.parameters.plain_modulus // 2
        faults = [{}, *({own[0]: value for own in places} for value in (half, -half, 300, -1))]
    for fault in faults:
        slots = [[*place, value] for place, value in (good | fault).items() if value]
        yield {"slots": to_json(slots), "rows": batch.rows, "span": span}
        if fault and span and batch.rows:
            yield {"slots": to_json(slots), "rows": 0, "span": [5, 5 + signature.batch_rows]}


def decrypt_slots(program, batch):
    bundle, client = program._bundle, program.client()
    secret = {number: array for number, array in batch.arrays.items() if bundle.signature.specs[number].secret}
    public = [array for number, array in batch.arrays.items() if number not in secret]
    request = client._encrypt_batch(batch._replace(arrays=secret, rows=0))
    result = program.server(client.evaluation_keys()).run(request, *public)
    with client._borrow_client() as library:
        outputs, _ = read_result(bundle, library.sizes, client._key.key, result)
        return library.decrypt(outputs, bundle.spec.outputs).items


def forge(bundle):
    """Yields the bundle damaged, and then with a right checksum and each value of its description changed."""
    sealed = bundle.seal()
    yield from (sealed[:40], sealed[:-1], b"<html>", sealed[:8] + b"\x03" + sealed[9:], sealed[:-1] + b"?")
    envelope = open_envelope(sealed, Kind.BUNDLE)
    yield from (replace(envelope, kind=Kind.SECRET_KEY).seal(), replace(envelope, program=bytes(32)).seal())
    text, *blobs = read_parts(io.BytesIO(decompress(envelope.parts[0], LARGEST_BUNDLE)))
    description = json.loads(text)
    for path, value in list_changes(description):
        holder = changed = copy.deepcopy(description)
        for key in path[:-1]:
            holder = holder[key]
        holder[path[-1]] = value
        pieces = list_pieces([json.dumps(changed).encode(), *blobs])
        yield replace(envelope, program=digest(*pieces), parts=[compress(*pieces), envelope.parts[1]]).seal()


def list_changes(value, path=()):
    if isinstance(value, bool):
        yield path, not value
    elif isinstance(value, int | float):
        yield from ((path, each) for each in (-1, 0, value + 1, value * 2, value // 2))
    elif isinstance(value, list):
        yield from ((path, each) for each in (value[:-1], value + value[-1:]))
        for at in sorted({0, 1, 2, len(value) - 1} & {*range(len(value))}):
            yield from list_changes(value[at], (*path, at))
    elif isinstance(value, dict):
        for key, each in value.items():
            yield from list_changes(each, (*path, key))


def write_vectors(path, vectors):
    """Writes a line for each case."""

    def spell(value):
        if isinstance(value, list):
            return "[\n" + ",\n".join(json.dumps(each, allow_nan=False, ensure_ascii=False) for each in value) + "\n]"
        return json.dumps(value)

    path.write_text("{\n" + ",\n".join(f'"{name}": {spell(each)}' for name, each in vectors.items()) + "\n}\n", "utf-8")
