"""Ordinary NumPy programs. Most are of a kind that some FHE tool has refused or got silently wrong."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.support.case import Argument, Array, Case, ints, reals
from tests.support.workloads import weights


def case(function: Callable[..., Any], *arguments: Argument, **settings: Any) -> Callable[[], Case]:
    return lambda: Case(function, arguments, **settings)


def shared_intermediate(x: Array, y: Array) -> tuple[Array, Array]:
    total = x + y
    return total, total + np.roll(total, 1)


def correlate(image: Array, kernel: Array) -> Array:
    return np.einsum("hwij,ij->hw", sliding_window_view(image, kernel.shape), kernel)


def softmax(x: Array) -> Array:
    return np.exp(x) / np.exp(x).sum()


def layer_norm(x: Array) -> Array:
    return (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 0.1)


def attention(x: Array) -> Array:
    q, k, v = (x @ weights(seed, 16, 16, fan_in=16) for seed in (1, 2, 3))
    scores = np.exp(q @ k.T / 4)
    return scores / scores.sum(axis=1, keepdims=True) @ v


def recurrence(x: Array, y: Array) -> Array:
    for _ in range(72):
        x = x + 0.02 * (np.roll(y, 1) - x * x)
    return x


WIDE = weights(1, 100, 4050, fan_in=100)
TABLE = np.random.default_rng(0).integers(0, 100, 16)

ARITHMETIC = {
    "shared_intermediate": case(shared_intermediate, ints(8), ints(8)),
    "odd_matmul": case(lambda x, y: x @ y, reals(6, 7), reals(7, 11)),
    "bfv_affine": case(lambda x, y: x * y + 5, ints(4), ints(4), options={"scheme": "bfv"}),
    "negative_constant": case(lambda x: -3 * x, ints(8)),
    "large_product": case(lambda x, y: x * y, *[ints(4, bound=30_000, dtype="int32")] * 2),
    "kernel_at_run_time": case(correlate, reals(4, 4), reals(2, 2, secret=False)),
    "stack": case(lambda x, y: np.stack([x, y]) ** 2, reals(5), reals(5)),
    "concatenate": case(lambda x, y: np.concatenate([x * x, y]) * 2, reals(5), reals(9)),
    "long_dot": case(np.dot, reals(100_000), reals(100_000), at_most={"rotations": 16, "compile_s": 10}),
    "wide_matvec": case(lambda x: x @ WIDE, reals(100)),
    "ninth_power": case(lambda x: x**9, reals(16), at_most={"depth": 4}),
    "cancels": case(lambda x, y: (x - x) + y * 0, reals(8), reals(8)),
    "vanishes": case(lambda x: x * 1e-15 + 1, reals(8)),
    "outer": case(np.outer, reals(12), reals(20)),
    "short_roll": case(lambda x: x * np.roll(x * x, 3), reals(5)),
    "mixed_depth": case(lambda x, y: x - x * y + 0.25, reals(8), reals(8)),
    "mixed_depth_ints": case(lambda x, y: x - x * y * y, ints(8), ints(8)),
    "column_means": case(lambda x: (x * x).mean(axis=0), reals(3, 5)),
    "both_axes": case(lambda x: (x * x).sum(axis=0) + (x * x).sum(axis=1), ints(32, 32)),
    "variance": case(np.var, reals(1000, low=150, bound=200), tolerance=1e-2),
    "centre_columns": case(lambda x: (x - x.mean(axis=0)) ** 2, reals(100, 7)),
    "gram": case(lambda x: x.T @ x, reals(200, 6)),
    "transpose_product": case(lambda x: (x * x).T + x * x, reals(24, 24)),
    "running_total": case(lambda x: np.cumsum(x * x), ints(5000, bound=2), at_most={"rotations": 40}),
    "slices": case(lambda x: (x * x)[1:, ::2] - (x * x)[:-1, 1::2], reals(9, 14)),
}

FUNCTIONS = {
    "sigmoid": case(lambda x: 1 / (1 + np.exp(-x)), reals(100, bound=8)),
    "tanh": case(np.tanh, reals(100, bound=3)),
    "log": case(np.log, reals(100, low=0.5, bound=20)),
    "norm": case(np.linalg.norm, reals(50)),
    "ratio": case(lambda x, y: x / y, reals(32), reals(32, low=0.5, bound=10)),
    "relu": case(lambda x: np.maximum(x, 0), reals(256), tolerance=1e-2),
    "largest": case(np.max, reals(8), tolerance=5e-2),
    "softmax": case(softmax, reals(10, bound=2), tolerance=1e-2),
    "layer_norm": case(layer_norm, reals(4, 32), tolerance=1e-2),
    "attention": case(attention, reals(8, 16), tolerance=2e-2),
    "count_above": case(lambda x, y: (x > y).sum(), ints(100, low=0, bound=15), ints(100, low=0, bound=15)),
    "choose": case(lambda x, y: np.where(x == 3, y, -y), ints(16, low=0, bound=7), ints(16)),
    "look_up": case(lambda x: np.choose(x, TABLE), ints(50, low=0, bound=15)),
    "recurrence": case(recurrence, reals(64, low=0), reals(64, low=0), backends=("simulate", "lattigo")),
}
