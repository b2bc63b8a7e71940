"""Small programs with a Stored table and with a State."""

from functools import cache

import numpy as np

import slotwise as sw
from slotwise.deploy.client import stream_request
from slotwise.deploy.format.envelope import Kind, scan_envelope
from slotwise.deploy.ledger import KEPT_RESULTS
from slotwise.deploy.server import store_envelopes

TABLE, QUERY = np.random.default_rng(0).integers(-9, 10, (40, 6)), np.arange(6) - 2
CALLS = KEPT_RESULTS + 4


@cache
def compile_search(backend="lattigo"):
    specs = sw.Stored(TABLE.shape, "int64", (-9, 9)), sw.Secret(6, "int64", (-9, 9))
    return sw.compile(lambda table, query: table @ query, *specs, backend=backend)


@cache
def compile_total(backend="lattigo", calls=CALLS, public_key=False):
    specs = sw.State(3, "int64", (0, 20), calls=calls), sw.Secret(3, "int64", (0, 9))
    return sw.compile(lambda total, x: total + x, *specs, backend=backend, public_key=public_key)


def compile_shared_total(backend="seal", calls=1000):
    """Returns a total that invited parties can add to."""
    return compile_total(backend, calls, public_key=True)


def open_sides(program, threads=1):
    client = program.client()
    return client, program.server(client.evaluation_keys(), threads)


def open_total(backend="lattigo"):
    client, server = open_sides(compile_total(backend))
    server.store(client.encrypt(total=[0, 10, 20]))
    return client, server


def store_file(client, server, path, table):
    with path.open("wb") as file:
        file.writelines(stream_request(client, {0: table}).pieces)
    store_envelopes(server, [scan_envelope(path, Kind.REQUEST)])
