"""Bounds the long polynomials within an expression, each as a whole.

Op by op, the terms of Horner's or Clenshaw's rule cancel, and intervals grow exponentially with the degree. But a
polynomial is known exactly from its values at a few more points than its degree.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from scipy.fft import dct
from xdsl.ir import SSAValue

from slotwise.compiler.approximate.expressions import Expression
from slotwise.compiler.approximate.taylor import Taylor, compose

_LEAST_DEGREE, _MOST_DEGREE = 8, 2048
_RING_OPS = {f"arith.{name}" for name in ("addf", "subf", "mulf", "negf", "extf", "truncf")}
_ROUNDING = 1e-15  # of the largest value


class Polynomial(NamedTuple):
    """A part of an expression that is a polynomial in one earlier value."""

    expression: Expression
    degree: int

    def enclose(self, x: Taylor) -> Taylor:
        """Returns bounds on it, given those on its variable."""
        finite = x.values[np.isfinite(x.values)]
        if not len(finite) or not (radius := np.ptp(finite) / 2):
            return x * np.nan
        middle, nodes = finite.min() + radius, np.cos(np.linspace(0, np.pi, self.degree + 1))
        series = dct(self.expression(middle + radius * nodes), type=1) / self.degree
        series[[0, -1]] /= 2
        centres, reach = (x.values.mean(axis=0) - middle) / radius, np.ptp(x.values, axis=0) / 2 / radius
        derivatives = [chebyshev.chebder(series, order) for order in range(x.order + 3)]
        at_centres = [chebyshev.chebval(centres, each) for each in derivatives[:-1]]
        noise, terms = _ROUNDING * self.degree * np.abs(series).sum(), []
        for order in range(x.order + 1):
            change = np.abs(at_centres[order + 1]) * reach + np.abs(derivatives[order + 2]).sum() * reach**2 / 2
            change += noise * float(self.degree) ** (2 * order)
            terms.append((at_centres[order] + np.outer([-1, 1], change)) / radius**order / math.factorial(order))
        return compose(np.stack(terms, axis=1), x)


def find_polynomials(expression: Expression) -> dict[SSAValue, Polynomial]:
    """Returns the values that are long polynomials in one earlier value, and no part of a longer one."""
    terms: dict[SSAValue, tuple[SSAValue, int]] = {}  # the variable and the degree
    whole: set[SSAValue] = {expression.ops[-1].results[0]}
    for op in expression.ops:
        operands = [terms.get(each, (each, 1)) for each in op.operands if each not in expression.constants]
        variables, degrees = zip(*operands, strict=True)
        degree = sum(degrees) if op.name == "arith.mulf" else max(degrees)
        if op.name in _RING_OPS and len(set(variables)) == 1 and degree <= _MOST_DEGREE:
            terms[op.results[0]] = variables[0], degree
        else:
            whole.update(op.operands)
    found = {}
    for value, (variable, degree) in terms.items():
        if value in whole and degree >= _LEAST_DEGREE:
            ops = [op for op in expression.ops if terms.get(op.results[0], [None])[0] is variable]
            last = next(place for place, op in enumerate(ops) if op.results[0] is value)
            found[value] = Polynomial(Expression(ops[: last + 1], variable), degree)
    return found
