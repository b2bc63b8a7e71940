"""Whole jobs at the sizes of real data. Each takes its sizes as arguments, so that tests can run it small."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tests.support.case import Argument, Array, Case, ints, reals


@dataclass(frozen=True)
class Job(Case):
    """A case with few samples or none, whose inputs need not be uniform."""

    sample_count: int = 0
    make_call: Callable[[np.random.Generator], list[Array]] | None = None

    def draw(self, seed: int) -> list[Array]:
        return self.make_call(np.random.default_rng(seed)) if self.make_call else super().draw(seed)

    def samples(self) -> list[list[Array]] | None:
        return [self.draw(1000 + number) for number in range(self.sample_count)] or None


def directions(rng: np.random.Generator, *shape: int) -> Array:
    return normalize(rng.standard_normal(shape, np.float32))


def normalize(rows: Array) -> Array:
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def public_table(rows: int, width: int) -> Job:
    """The similarity of a secret query with each row of a public table."""
    table = directions(np.random.default_rng(0), rows, width)
    return Job(lambda query: table @ query, (reals(width),), make_call=lambda rng: [directions(rng, width)])


def secret_table(rows: int, width: int) -> Job:
    """How many rows of a secret table are like a secret query. A row is either much like it or hardly at all."""
    rng = np.random.default_rng(0)
    centres = directions(rng, rows // 16, width)
    table = normalize(centres[rng.integers(len(centres), size=rows)] + directions(rng, rows, width) / 4)

    def make_call(rng: np.random.Generator) -> list[Array]:
        return [table, normalize(rng.choice(centres) + directions(rng, width) / 4)]

    def count(table: Array, query: Array) -> Array:
        return (table @ query > 0.8).sum()

    return Job(count, (reals(rows, width), reals(width)), tolerance=0.08, sample_count=4, make_call=make_call)


def stored_table(rows: int, width: int, payloads: bool = False) -> Job:
    """The same count over a table that the server keeps, or with `payloads` the values of the rows that match.

    These are the two tasks of HomomorphicEncryption.org's fetch-by-similarity benchmark.
    """
    job = secret_table(rows, width)
    table, query = job.arguments
    if not payloads:
        return replace(job, arguments=(replace(table, stored=True), query))
    values = replace(ints(rows, 7, bound=511, low=0, dtype="int64"), stored=True)
    drawn = values.draw(np.random.default_rng(0))

    def make_call(rng: np.random.Generator) -> list[Array]:
        assert job.make_call
        embeddings, wanted = job.make_call(rng)
        return [embeddings, drawn, wanted]

    def fetch(table: Array, values: Array, query: Array) -> Array:
        return np.where((table @ query > 0.8)[:, None], values + 1, 0)

    return replace(job, reference=fetch, arguments=(replace(table, stored=True), values, query), make_call=make_call)


def look_up(rows: int) -> Job:
    """The value that a stored table has for a secret key."""
    keys, values = (replace(ints(rows, bound=most, low=0, dtype="int64"), stored=True) for most in (4095, 100))
    rng = np.random.default_rng(0)
    table = [keys.draw(rng), values.draw(rng)]

    def find(keys: Array, values: Array, key: Array) -> Array:
        return ((keys == key) * values).sum()

    key = ints(bound=4095, low=0, dtype="int64")
    return Job(find, (keys, values, key), make_call=lambda rng: [*table, np.asarray(rng.choice(table[0]))])


def group_by(rows: int, wide: bool = False) -> Job:
    """The number of people over 40 in each of eight groups, and their total pay. A `wide` filter is on their pay."""

    def totals(age: Array, group: Array, pay: Array) -> tuple[Array, Array]:
        wanted = ((group == np.arange(8)[:, None]) & (pay > 50_000 if wide else age > 40)).astype(int)
        return wanted.sum(axis=1), (wanted * pay).sum(axis=1)

    return Job(totals, tuple(ints(rows, bound=most, low=0, dtype="int64") for most in (100, 7, 200_000)))


def best_match(rows: int, width: int) -> Job:
    """The row of a public table that is most like a secret query."""
    table = directions(np.random.default_rng(0), rows, width)

    def make_call(rng: np.random.Generator) -> list[Array]:
        return [normalize(rng.choice(table) + directions(rng, width))]

    def best(query: Array) -> Array:
        return np.argmax(table @ query)

    return Job(best, (reals(width),), tolerance=0.02, sample_count=200, make_call=make_call)


def encoder_block(tokens: int, width: int, heads: int) -> Job:
    """One block of a transformer: attention, a layer norm, two layers with a GELU, and another layer norm."""
    rng = np.random.default_rng(0)
    shapes = [(width, width)] * 4 + [(width, 2 * width), (2 * width, width)]
    *projections, out, up, down = (rng.normal(size=shape) / (2 * shape[0]) ** 0.5 for shape in shapes)

    def layer_norm(x: Array) -> Array:
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)

    def block(x: Array) -> Array:
        q, k, v = ((x @ w).reshape(tokens, heads, -1).transpose(1, 0, 2) for w in projections)
        weights = np.exp(q @ k.transpose(0, 2, 1) / (width / heads) ** 0.5)
        mixed = (weights / weights.sum(-1, keepdims=True)) @ v
        x = layer_norm(x + mixed.transpose(1, 0, 2).reshape(tokens, width) @ out)
        hidden = x @ up
        return layer_norm(x + (0.5 * hidden * (1 + np.tanh(0.7979 * (hidden + 0.0447 * hidden**3)))) @ down)

    def make_call(rng: np.random.Generator) -> list[Array]:
        return [rng.normal(size=(tokens, width))]

    argument = Argument((tokens, width), "float64", -8, 8)
    return Job(block, (argument,), tolerance=0.05, sample_count=64, make_call=make_call)


def symmetrise(side: int) -> Job:
    return Job(lambda x: x + x.T, (reals(side, side),))


def running_sum(length: int) -> Job:
    return Job(np.cumsum, (Argument((length,), "float64", -1, 1),))


def on_integers(function: Callable[..., Array], size: int, low: int, high: int, arguments: int = 1) -> Job:
    """A function whose results must be exact, even as floats."""
    return Job(function, (ints(size, bound=high, low=low, dtype="int64"),) * arguments, tolerance=1e-9)


def on_floats(function: Callable[..., Array], size: int) -> Job:
    return Job(function, (reals(size),))


def find_quartiles(x: Array) -> Array:
    return np.percentile(x, [25, 50, 75])


def find_top_three(x: Array) -> Array:
    return np.argsort(-x, stable=True)[:3]


def compare_product(x: Array, y: Array) -> Array:
    return x * y > 250_000


JOBS: dict[str, Callable[[], Case]] = {
    "public_table": partial(public_table, 100_000, 384),
    "secret_table": partial(secret_table, 50_000, 128),
    "group_by": partial(group_by, 10_000),
    "best_match": partial(best_match, 100, 384),
    "symmetrise": partial(symmetrise, 500),
    "running_sum": partial(running_sum, 100_000),
    "encoder_block": partial(encoder_block, 16, 64, 4),
}

RANKINGS: dict[str, Callable[[], Case]] = {
    "wide_filter": partial(group_by, 10_000, wide=True),
    "wide_maximum": partial(on_integers, np.maximum, 1000, -(10**6), 10**6, arguments=2),
    "computed": partial(on_integers, compare_product, 1000, 0, 1000, arguments=2),
    "sort_bytes": partial(on_integers, np.sort, 128, 0, 255),
    "sort_wide": partial(on_integers, np.sort, 128, -(10**6), 10**6),
    "sort_floats": partial(on_floats, np.sort, 32),
    "top_three": partial(on_floats, find_top_three, 50),
    "median_ages": partial(on_integers, np.median, 101, 0, 120),
    "quartiles": partial(on_integers, find_quartiles, 10_000, 0, 100),
    "median_pay": partial(on_integers, np.median, 1001, 0, 200_000),
    "best_match": partial(best_match, 100, 384),
}
