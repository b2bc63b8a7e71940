"""Takes a skeleton and the fits of its units, and returns one in which those curves are sums and products.

Each coefficient is a tensor, with a number for each unit. Two factors are left for `balance-products` to move into
weights, where they take no level: the one that brings the argument between -1 and 1, and the leading coefficient. So a
series of degree `2**k` takes `k` levels between two layers.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np
from xdsl.dialects.builtin import UnitAttr, f64
from xdsl.ir import Block, Operation, SSAValue

from slotwise.base.arrays import Array, element_numbers
from slotwise.compiler.agreement.refit_weights import Correction, DenseLayer
from slotwise.compiler.agreement.trials import Trial
from slotwise.compiler.agreement.unit_fits import UnitFits
from slotwise.compiler.approximate.curves import Curve, Skeleton, build_function_like
from slotwise.compiler.approximate.norm_witness import MASKING_IDENTITY
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.dialects.functions import dependents, secret_values
from slotwise.compiler.ir.dialects.nonlinear import AssumeOp, PolynomialOp
from slotwise.compiler.ir.dialects.tensor_ext import GatherOp
from slotwise.compiler.ir.dialects.values import is_float, location_of, shape_of

# The slots that hold no element may hold partial sums, which a longer series would blow up beyond any modulus. So its
# argument passes through a `polynomial` op, which masks them.
MOST_WITH_JUNK = 8
_SMALLEST_CIPHERTEXT = 1024  # in elements that it may hold, if it has junk among them


def write_fits(skeleton: Skeleton, trial: Trial, units: Mapping[SSAValue, Array]) -> Skeleton:
    """Returns the new skeleton. Each series reads its argument through an assumption that is marked `witnessed`."""
    fits, layers = trial.fits, dict[Operation, DenseLayer]((layer.op, layer) for layer in trial.corrections)
    old, inexact = skeleton.function, dependents(op.results[0] for op in fits)
    block = Block(arg_types=old.body.block.arg_types)
    values: dict[SSAValue, SSAValue] = dict(zip(old.args, block.args, strict=True))
    builder = TensorBuilder(block, (values[each] for each in secret_values(old).intersection(old.args)))
    writer, curves = _Writer(builder, values, units), dict[Operation, Curve]()
    pairs = {result: each for result, each in skeleton.paired_extremes.items() if each[2] in fits}
    paired = {curve for _, _, curve in pairs.values()}
    for op in (op for op in skeleton.ops if op not in paired):
        builder.location, result = location_of(op), op.results[0]
        if result in pairs:
            a, b, curve = pairs[result]
            values[result] = writer.write_extreme(a, b, fits[curve])
        elif op in fits:
            values[result] = writer.write_curve(op.operands[0], fits[op])
        elif op in layers:
            values[result] = writer.write_layer(layers[op], trial.corrections[layers[op]])
        elif isinstance(op, AssumeOp) and result in inexact and is_float(skeleton.origins[result].type):
            values[result] = values[op.value]  # what held of the true functions need not hold of their fits
        else:
            values[result] = builder.append(copy := op.clone(values))
            curves |= {copy: skeleton.curves[op]} if op in skeleton.curves else {}
    function = build_function_like(old, block, [values[each] for each in skeleton.results])
    origins = {values[new]: origin for new, origin in skeleton.origins.items() if new in values}
    extremes = {
        values[result]: (values[a], values[b], copied)
        for result, (a, b, curve) in skeleton.extremes.items()
        if curve not in fits and result in values and isinstance(copied := values[curve.results[0]].owner, Operation)
    }
    return Skeleton(function, {op: curve for op, curve in curves.items() if op.parent}, origins, extremes)


class _Writer:
    """Writes the fitted curves and the corrected layers. `values` has the copy of each value of the old skeleton."""

    def __init__(
        self, builder: TensorBuilder, values: Mapping[SSAValue, SSAValue], units: Mapping[SSAValue, Array]
    ) -> None:
        self._builder, self._values, self._units = builder, values, units

    def write_curve(self, argument: SSAValue, fits: UnitFits) -> SSAValue:
        units = fits.units.reshape(shape_of(argument.type))
        if fits.degree == 1:
            slopes = fits.coefficients[1] / fits.radii
            series = _Series(self._builder, self._values[argument], units)
            return series.evaluate(np.array([fits.coefficients[0] - slopes * fits.middles, slopes]))
        [scaled] = self._scale([argument], 1 / fits.radii[units])
        return self._write_series(scaled, fits, units, None)

    def write_extreme(self, a: SSAValue, b: SSAValue, fits: UnitFits) -> SSAValue:
        """Scales both operands, and takes their mean from the scaled ones. Nothing else then reads the unscaled."""
        units = fits.units.reshape(shape_of(a.type))
        scaled = self._scale([a, b], 1 / fits.radii[units])
        difference, total = (self._builder.arithmetic(kind, *scaled) for kind in ("sub", "add"))
        return self._write_series(difference, fits, units, total)

    def write_layer(self, layer: DenseLayer, correction: Correction) -> SSAValue:
        builder, op = self._builder, layer.op
        factors = [self._values[each] for each in op.factors]
        factors[layer.place] = builder.arithmetic(
            "add", factors[layer.place], builder.constant(correction.weights, f64)
        )
        total = builder.contract(factors, op.labels, range(len(shape_of(op.result.type))))
        return builder.arithmetic("add", total, builder.constant(correction.offsets, f64))

    def _write_series(self, scaled: SSAValue, fits: UnitFits, units: Array, total: SSAValue | None) -> SSAValue:
        """Writes the series of an argument that is divided by its radius, and adds half of such a `total`."""
        builder, leads = self._builder, fits.leads
        u = builder.arithmetic("sub", scaled, builder.constant((fits.middles / fits.radii)[units], f64))
        # A pool's rounds rely on coefficients to mask junk, which scalars do not: where one unit fills a ciphertext.
        has_scalars = len(fits.radii) == 1 or units.size > _SMALLEST_CIPHERTEXT * len(fits.radii)
        if fits.degree > (1 if has_scalars and total is not None else MOST_WITH_JUNK):
            u = builder.append(PolynomialOp(u, MASKING_IDENTITY))
        if fits.degree > 1:
            ends = [builder.constant(np.full(units.shape, end), f64) for end in (-1.0, 1.0)]
            marks = {"sampled": UnitAttr(), "witnessed": UnitAttr()}
            u = builder.append(AssumeOp.create(operands=[u, *ends], result_types=[u.type], properties=marks))
        series = _Series(builder, u, units)
        value = (series.evaluate_monic if fits.is_monic else series.evaluate)(fits.coefficients / leads)
        if total is not None:
            value = builder.arithmetic("add", value, series.times(total, fits.radii / leads / 2))
        return series.times(value, leads)

    def _scale(self, operands: Sequence[SSAValue], factor: Array) -> list[SSAValue]:
        """Returns the products with the factor. It goes before a gather, where each unit of the source has one."""
        builder, reads = self._builder, [*map(_read_through, operands)]
        tables = {source: np.ones(self._units[source].max() + 1) for source, _ in reads}
        places = [(tables[source], self._units[source].ravel()[index]) for source, index in reads]
        for table, at in places:
            table[at] = factor
        if not all((table[at] == factor).all() for table, at in places):
            return [builder.arithmetic("mul", self._values[each], builder.constant(factor, f64)) for each in operands]
        scaled = {
            source: builder.arithmetic("mul", self._values[source], builder.constant(table[self._units[source]], f64))
            for source, table in tables.items()
        }
        return [builder.gather([scaled[source]], index) for source, index in reads]


def _read_through(value: SSAValue) -> tuple[SSAValue, Array]:
    """Returns the value that this one picks its elements from, which may be itself, and the index."""
    if isinstance(op := value.owner, GatherOp) and op.is_selection:
        return op.sources[0], op.index
    return value, element_numbers(shape_of(value.type))


class _Series:
    """Evaluates Chebyshev series of one argument by Paterson and Stockmeyer's method. They are `[degree, unit]`."""

    def __init__(self, builder: TensorBuilder, u: SSAValue, units: Array) -> None:
        self._builder, self._units, self._basis = builder, units, {1: u}

    def times(self, value: SSAValue, weights: Array) -> SSAValue:
        return self._builder.arithmetic("mul", value, self._builder.constant(weights[self._units], f64))

    def evaluate(self, series: Array, spare_levels: int = 0) -> SSAValue:
        """Returns a series of `2**k` terms, which takes `k` levels and at most so many more."""
        if len(series) <= 2 or (spare_levels and len(series) <= 8):
            terms = (self.times(self._term(degree), series[degree]) for degree in range(1, len(series)))
            return self._plus(reduce(self._add, terms), series[0])
        quotient, remainder = _divide(series, half := len(series) // 2)
        upper = self._builder.arithmetic("mul", self.evaluate(quotient, spare_levels), self._term(half))
        return self._add(upper, self.evaluate(remainder, spare_levels + 1))

    def evaluate_monic(self, series: Array) -> SSAValue:
        """Returns a series of degree `2**k` whose last coefficient is a half, which takes `k` levels."""
        quotient, remainder = _divide(series, half := len(series) // 2)
        term = self._term(half)
        if half == 1:
            return self._plus(self._builder.arithmetic("mul", self._plus(term, quotient[0]), term), remainder[0])
        upper = self._builder.arithmetic("mul", self._add(term, self.evaluate(quotient[:-1])), term)
        return self._add(upper, self.evaluate(remainder, 1))

    def _term(self, degree: int) -> SSAValue:
        if degree not in self._basis:
            builder, larger = self._builder, 1 << ((degree - 1).bit_length() - 1)
            product = builder.arithmetic("mul", self._term(larger), self._term(degree - larger))
            rest = self._term(2 * larger - degree) if degree < 2 * larger else builder.constant(np.ones(()), f64)
            self._basis[degree] = builder.arithmetic("sub", self._add(product, product), rest)
        return self._basis[degree]

    def _add(self, a: SSAValue, b: SSAValue) -> SSAValue:
        return self._builder.arithmetic("add", a, b)

    def _plus(self, value: SSAValue, constants: Array) -> SSAValue:
        return self._add(value, self._builder.constant(constants[self._units], f64))


def _divide(series: Array, half: int) -> tuple[Array, Array]:
    """Returns the quotient and the remainder by the Chebyshev polynomial of degree `half`."""
    quotient, remainder = series[half:].copy(), series[:half].copy()
    remainder[half - np.arange(1, len(quotient))] -= quotient[1:]
    quotient[1:] *= 2
    return quotient, remainder
