"""Interval arithmetic on Taylor coefficients: bounds on a function and its derivatives, on many cells at once.

A bound of NaN is no bound: the function may be undefined in that cell, or not that smooth. Ends are rounded to nearest,
as the function's own values are, so the bounds hold up to the rounding of doubles.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import polynomial

from slotwise.base.arrays import Array


@dataclass(frozen=True, eq=False)
class Taylor:
    """`bounds[0, k, i] <= f^(k)(x) / k! <= bounds[1, k, i]` for every `x` in cell `i`.

    At a kink, the bounds of order 1 are on the slopes of chords.
    """

    bounds: Array

    @staticmethod
    def of_variable(ends: Array, order: int) -> Taylor:
        """Returns the identity, on cells from `ends[0]` to `ends[1]`."""
        bounds = np.zeros((2, order + 1, ends.shape[1]))
        bounds[:, 0], bounds[:, 1:2] = ends, 1
        return Taylor(bounds)

    @property
    def order(self) -> int:
        return int(self.bounds.shape[1]) - 1

    @property
    def values(self) -> Array:
        """The lower and the upper bound on the function itself."""
        return self.bounds[:, 0]

    def magnitude(self, order: int) -> Array:
        return np.asarray(np.abs(self.bounds[:, order]).max(axis=0))

    def constant(self, value: Array | float) -> Taylor:
        """Returns a function on the same cells that is constant in each."""
        bounds = np.zeros_like(self.bounds)
        bounds[:, 0] = value
        return Taylor(bounds)

    def jumping(self, values: Array | float) -> Taylor:
        """Returns a function on the same cells that is constant where its two bounds agree, and else may jump."""
        result = self.constant(values)
        result.bounds[:, 1:, result.values[0] != result.values[1]] = np.nan
        return result

    def with_values(self, values: Array) -> Taylor:
        return Taylor(np.concatenate([values[:, None], self.bounds[:, 1:]], axis=1))

    def __add__(self, other: Taylor | float) -> Taylor:
        if isinstance(other, Taylor):
            return Taylor(self.bounds + other.bounds)
        return self.with_values(self.values + other)

    def __neg__(self) -> Taylor:
        return Taylor(-self.bounds[::-1])

    def __sub__(self, other: Taylor | float) -> Taylor:
        return self + -other

    def __mul__(self, other: Taylor | float) -> Taylor:
        if not isinstance(other, Taylor):
            return Taylor(_sort(self.bounds * other))
        for factor, rest in ((other, self), (self, other)):
            if not factor.bounds[:, 1:].any():
                product = _apply_at_corners(np.multiply, factor.bounds[:, :1], rest.bounds)
                break
        else:
            product = _convolve(self.bounds, other.bounds)
        if other is self:
            product[0, 0] = np.maximum(product[0, 0], 0)
        return Taylor(product)

    def __truediv__(self, other: Taylor) -> Taylor:
        quotients = _apply_at_corners(np.divide, self.values, other.values)
        return (self * other**-1).with_values(np.where(_holds_zero(other.values), np.nan, quotients))

    def __pow__(self, power: float) -> Taylor:
        terms, binomial = [], 1.0
        for order in range(self.order + 1):
            term = binomial * _bound_power(self.values, power - order) if binomial else np.zeros_like(self.values)
            terms.append(_sort(term))
            binomial *= (power - order) / (order + 1)
        return compose(np.stack(terms, axis=1), self)

    def __abs__(self) -> Taylor:
        result = maximum(self, -self)
        return result.with_values(np.maximum(result.values, 0))


def compose(outer: Array, inner: Taylor) -> Taylor:
    """Applies a function whose Taylor coefficients, on the values of `inner`, lie within `outer`."""
    result = outer[:, -1:]
    for order in reversed(range(inner.order)):
        rest = _convolve(result, inner.bounds[:, 1 : inner.order - order + 1])
        result = np.concatenate([outer[:, order : order + 1], rest], axis=1)
    return Taylor(result)


def choose(condition: Array, if_true: Taylor, if_false: Taylor) -> Taylor:
    """Takes each cell from one of the two."""
    return Taylor(np.where(condition, if_true.bounds, if_false.bounds))


def maximum(a: Taylor, b: Taylor) -> Taylor:
    kink = np.stack([np.minimum(a.bounds[0], b.bounds[0]), np.maximum(a.bounds[1], b.bounds[1])])
    kink[:, 0], kink[:, 2:] = np.maximum(a.values, b.values), np.nan
    return choose(a.values[0] >= b.values[1], a, choose(b.values[0] >= a.values[1], b, Taylor(kink)))


def minimum(a: Taylor, b: Taylor) -> Taylor:
    return -maximum(-a, -b)


def power(base: Taylor, exponent: Taylor) -> Taylor:
    if not exponent.bounds[:, 1:].any() and np.ptp(exponent.values) == 0:
        return base ** float(exponent.values[0, 0])
    values = np.where(base.values[0] >= 0, _apply_at_corners(np.power, base.values, exponent.values), np.nan)
    return exp(exponent * apply_monotone(np.log, lambda x: x**-1, base)).with_values(values)


def apply_monotone(function: Callable[[Array], Array], derivative: Callable[[Taylor], Taylor], x: Taylor) -> Taylor:
    """Applies a function that rises or falls throughout the one interval on which it is defined."""
    outer = _sort(function(x.values))[:, None]
    if x.order:
        slopes = derivative(Taylor.of_variable(x.values, x.order - 1)).bounds
        outer = np.concatenate([outer, slopes / np.arange(1, x.order + 1)[:, None]], axis=1)
    return compose(np.where(np.isnan(outer[0, 0]), np.nan, outer), x)


def exp(x: Taylor) -> Taylor:
    return _apply_cyclic([np.exp(x.values)], x)


def sin(x: Taylor) -> Taylor:
    sine, cosine = _bound_waves(x.values)
    return _apply_cyclic([sine, cosine, -sine[::-1], -cosine[::-1]], x)


def cos(x: Taylor) -> Taylor:
    sine, cosine = _bound_waves(x.values)
    return _apply_cyclic([cosine, -sine[::-1], -cosine[::-1], sine], x)


def sinh(x: Taylor) -> Taylor:
    return _apply_cyclic([np.sinh(x.values), np.cosh(abs(x).values)], x)


def cosh(x: Taylor) -> Taylor:
    return _apply_cyclic([np.cosh(abs(x).values), np.sinh(x.values)], x)


def tan(x: Taylor) -> Taylor:
    has_pole = _holds_zero(_bound_waves(x.values)[1])
    return _apply_tangent(np.where(has_pole, np.nan, np.tan(x.values)), 1, x)


def tanh(x: Taylor) -> Taylor:
    return _apply_tangent(np.tanh(x.values), -1, x)


def atan(x: Taylor) -> Taylor:
    return apply_monotone(np.arctan, lambda x: (x * x + 1) ** -1, x)


def atan2(y: Taylor, x: Taylor) -> Taylor:
    steep = y.constant(np.copysign(np.pi / 2, y.values[0])) - atan(x / y)
    return choose(x.values[0] > 0, atan(y / x), steep)


def _apply_cyclic(derivatives: Sequence[Array], x: Taylor) -> Taylor:
    """Applies a function whose derivatives repeat, given bounds on the first few."""
    terms = [derivatives[order % len(derivatives)] / math.factorial(order) for order in range(x.order + 1)]
    return compose(np.stack(terms, axis=1), x)


def _apply_tangent(values: Array, sign: int, x: Taylor) -> Taylor:
    """Applies the function `t` with these values, for which `t' = 1 + sign * t^2`."""
    powers = np.stack([_bound_power(values, each) for each in range(x.order + 2)], axis=1)
    terms, weights = [values], np.array([0.0, 1.0])
    for order in range(1, x.order + 1):
        weights = np.convolve(polynomial.polyder(weights), [1, 0, sign]) / order
        terms.append(_sort(powers[:, : len(weights)] * weights[:, None]).sum(axis=1))
    return compose(np.stack(terms, axis=1), x)


def _bound_waves(ends: Array) -> tuple[Array, Array]:
    """Returns bounds on the sine and on the cosine."""
    found = []
    for wave, crest in ((np.sin, 0.25), (np.cos, 0.0)):
        (low, high), turns = _sort(wave(ends)), ends / (2 * np.pi) - crest
        has_trough, has_crest = (np.floor(each[1]) > np.floor(each[0]) for each in (turns + 0.5, turns))
        found.append(np.stack([np.where(has_trough, -1, low), np.where(has_crest, 1, high)]) + 0 * low)
    return found[0], found[1]


def _bound_power(ends: Array, power: float) -> Array:
    bounds = _sort(np.power(ends, power))
    if power < 0:
        return np.where(_holds_zero(ends), np.nan, bounds)
    if power:
        bounds[0] = np.where(_holds_zero(ends), np.minimum(bounds[0], 0), bounds[0])
    return bounds


def _holds_zero(ends: Array) -> Array:
    return np.asarray((ends[0] <= 0) & (ends[1] >= 0))


def _sort(pair: Array) -> Array:
    return np.array([np.minimum(pair[0], pair[1]), np.maximum(pair[0], pair[1])])


def _apply_at_corners(function: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
    corners = function(a[:, None], b[None])
    return np.array([corners.min(axis=(0, 1)), corners.max(axis=(0, 1))])


def _convolve(a: Array, b: Array) -> Array:
    """Multiplies two series of one length, and keeps that length."""
    terms = _apply_at_corners(np.multiply, a[:, :, None], b[:, None])
    product = terms[:, 0]
    for order in range(1, a.shape[1]):
        product[:, order:] += terms[:, order, :-order]
    return product.copy()
