"""Evaluates a polynomial at the least depth, with about 2 sqrt(degree) products, over any kind of value.

This is Paterson and Stockmeyer's method. The polynomial is divided by the largest power of two in its basis, again and
again, until what is left is a weighted sum of a few baby steps. On the path of the leading coefficient there is no
level to spare for those weights, so there the division goes on down to degree 1.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Generic, Protocol, TypeVar

import numpy as np

from slotwise.base.arrays import Array

T = TypeVar("T")


class Arithmetic(Protocol[T]):
    def mul(self, a: T, b: T) -> T: ...

    def add(self, a: T, b: T) -> T: ...

    def sub(self, a: T, b: T) -> T: ...

    def plus(self, a: T, constant: Array) -> T: ...

    def weighted_sum(self, values: Sequence[T], weights: Array) -> T:
        """Returns the weighted sum, which takes a level."""


def least_depth(degree: int) -> int:
    return degree.bit_length()


def estimate_products(degree: int) -> int:
    """Returns about how many products of ciphertexts an evaluation takes."""
    babies = _count_baby_steps(degree, sparse=False)
    return max(babies - 2, 0) + degree // babies + least_depth(degree) - 1


def evaluate_polynomial(coefficients: Array, x: T, arithmetic: Arithmetic[T], chebyshev: bool) -> T:
    """Evaluates the series in Chebyshev's polynomials, or else in the powers of x."""
    coefficients = _trim(coefficients)
    degree, sparse = len(coefficients) - 1, not (coefficients[3::2].any() and coefficients[2::2].any())
    return _Evaluation(x, arithmetic, chebyshev, _count_baby_steps(degree, sparse)).series(
        coefficients, least_depth(degree)
    )


def _count_baby_steps(degree: int, sparse: bool) -> int:
    """Returns the number of baby steps. An odd or an even polynomial needs only half of them."""
    return 1 << max(round(math.log2((degree + 1) * (1 + sparse)) / 2 - 0.01), 1)


def _trim(coefficients: Array) -> Array:
    return coefficients[: int(np.flatnonzero(coefficients).max(initial=0)) + 1]


class _Evaluation(Generic[T]):
    def __init__(self, x: T, arithmetic: Arithmetic[T], chebyshev: bool, babies: int) -> None:
        self.arithmetic, self.chebyshev, self.babies, self.basis = arithmetic, chebyshev, babies, {1: x}

    def series(self, coefficients: Array, depth: int) -> T:
        do, degree = self.arithmetic, len(coefficients) - 1
        if degree <= 1 or (degree <= self.babies and (degree - 1).bit_length() < depth):
            used = np.flatnonzero(coefficients[1:]) + 1
            return do.plus(do.weighted_sum([*map(self.term, used.tolist())], coefficients[used]), coefficients[0])
        half = 1 << (degree.bit_length() - 1)
        quotient, remainder = coefficients[half:].copy(), coefficients[:half].copy()
        if self.chebyshev:
            remainder[half - np.arange(1, len(quotient))] -= quotient[1:]
            quotient[1:] *= 2
        if len(quotient) == 1:
            upper = do.weighted_sum([self.term(half)], quotient)
        else:
            upper = do.mul(self.series(quotient, depth - 1), self.term(half))
        remainder = _trim(remainder)
        return do.add(upper, self.series(remainder, depth)) if len(remainder) > 1 else do.plus(upper, remainder[0])

    def term(self, degree: int) -> T:
        """Returns a term of the basis.

        A power of two is always a factor, so an odd polynomial needs no other even term.
        """
        if degree not in self.basis:
            do, larger = self.arithmetic, 1 << ((degree - 1).bit_length() - 1)
            value = do.mul(self.term(larger), self.term(degree - larger))
            if self.chebyshev:
                value, rest = do.add(value, value), 2 * larger - degree
                value = do.sub(value, self.term(rest)) if rest else do.plus(value, np.asarray(-1.0))
            self.basis[degree] = value
        return self.basis[degree]
