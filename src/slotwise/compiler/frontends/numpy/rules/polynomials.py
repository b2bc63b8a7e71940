"""Traces NumPy's polynomials, whose coefficients are listed from the highest power down."""

from __future__ import annotations

from typing import Any

import numpy as np

from slotwise.compiler.frontends.numpy.composite import DType, composes
from slotwise.compiler.frontends.numpy.traced import Traced, fold_constants, holds_traced
from slotwise.errors import UnsupportedError


@composes(np.polyval)
def _polyval(dtype: DType, p: Traced, x: Traced) -> Any:
    """Evaluates the polynomial by Estrin's scheme, whose depth is the logarithm of Horner's."""
    power, terms = x.astype(dtype), list(p.astype(dtype))[::-1]
    while len(terms) > 1:
        paired = [low + high * power for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, power = paired + terms[2 * len(paired) :], power * power
    return terms[0] + np.zeros(x.shape, dtype)


@composes(np.vander)
def _vander(dtype: DType, x: Traced, N: int | None = None, increasing: bool = False) -> Any:
    return x.astype(dtype)[:, None] ** np.arange(len(x) if N is None else N)[:: 1 if increasing else -1]


@composes(np.polyfit)
def _polyfit(dtype: DType, x: Any, y: Traced, deg: int, rcond: Any = None, w: Any = None) -> Any:
    x, w = fold_constants([x, w])
    if holds_traced([x, w]):
        raise UnsupportedError("only the y of np.polyfit can depend on the arguments", "Make x and w constants.")
    weights = np.ones(len(y)) if w is None else np.asarray(w, float)
    powers = np.vander(np.asarray(x, float), deg + 1) * weights[:, None]
    norms = np.linalg.norm(powers, axis=0)  # as NumPy scales them
    inverse = np.linalg.pinv(powers / norms, len(y) * np.finfo(float).eps if rcond is None else rcond)
    return (inverse * weights / norms[:, None]) @ y


@composes(np.polyder)
def _polyder(dtype: DType, p: Traced, m: int = 1) -> Any:
    return p[: len(p) - m] * np.polyder(np.ones(len(p), dtype), m)


def _pad_to_same_degree(dtype: DType, *polynomials: Traced) -> list[Any]:
    rows = [np.atleast_1d(each.astype(dtype)) for each in polynomials]
    return [np.pad(each, [(max(map(len, rows)) - len(each), 0), *[(0, 0)] * (each.ndim - 1)]) for each in rows]


@composes(np.polyadd)
def _polyadd(dtype: DType, a1: Traced, a2: Traced) -> Any:
    return np.add(*_pad_to_same_degree(dtype, a1, a2))


@composes(np.polysub)
def _polysub(dtype: DType, a1: Traced, a2: Traced) -> Any:
    return np.subtract(*_pad_to_same_degree(dtype, a1, a2))
