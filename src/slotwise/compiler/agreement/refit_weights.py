"""Corrects the weights of a last layer, so that it comes nearer to its true result from an operand that has errors.

The fits' errors are not random: each tells a little of the others. A ridge regression takes that part out, and the
layer costs what it did.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from slotwise.base.arrays import Array
from slotwise.compiler.analysis.linear_ops import takes_level
from slotwise.compiler.ir.building.folding import constant_of
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp
from slotwise.compiler.ir.dialects.values import shape_of

_MOST_TERMS = 1024
_MOST_EQUATIONS = 1 << 13
_RIDGES = 10.0 ** np.arange(-4, 3.1, 0.5)  # times the mean variance of a term


class Correction(NamedTuple):
    """What to add to a contract's weights, and to its result. The second broadcasts."""

    weights: Array
    offsets: Array


class DenseLayer:
    """A contract as a matrix product: each output is a weighted sum of the same terms, at every position."""

    def __init__(self, op: ContractOp, place: int) -> None:
        """`place` is that of the weights among the two factors."""
        self.op, self.place, kept = op, place, len(shape_of(op.result.type))
        self._of_weights, self._of_operand = op.labels[place], op.labels[1 - place]
        self._outputs, self._positions = (
            [at for at in range(kept) if at in each] for each in (self._of_weights, self._of_operand)
        )
        self._terms = [*range(kept, len(op.sizes))]

    @staticmethod
    def of(op: Operation, secrets: Collection[SSAValue]) -> DenseLayer | None:
        """Returns the op as a layer, unless it is none, or has zeros among its weights that would cost work to fill."""
        if not isinstance(op, ContractOp) or not takes_level(op, secrets):
            return None
        for place, weights in enumerate(map(constant_of, op.factors)):
            if weights is not None and weights.all() and (layer := DenseLayer(op, place))._is_matrix_product:
                return layer
        return None

    @property
    def _is_matrix_product(self) -> bool:
        factors = (self._of_weights, self._outputs), (self._of_operand, self._positions)
        is_whole = all(sorted(labels) == kept + self._terms for labels, kept in factors)
        return is_whole and {*self._outputs}.isdisjoint(self._positions) and self._count(self._terms) <= _MOST_TERMS

    def correct(self, operand: Array, errors: Array, seen: Array) -> Correction:
        """Returns the correction that best gives the errors from the operand, where the result's elements are `seen`.

        All three have a first axis for the sample. The ridge is chosen by generalized cross-validation.
        """
        kept = [*range(errors.ndim - 1)]
        chosen = np.flatnonzero(self._to_matrix(seen, kept, self._outputs).all(axis=1))[:_MOST_EQUATIONS]
        terms = self._to_matrix(operand, self._of_operand, self._terms)[chosen]
        wanted = self._to_matrix(errors, kept, self._outputs)[chosen]
        solution = np.zeros((terms.shape[1], wanted.shape[1]))
        if not (len(chosen) and np.isfinite(terms).all() and np.isfinite(wanted).all()):
            return self._from_matrix(solution, solution[0])
        centred, rest = terms - terms.mean(axis=0), wanted - wanted.mean(axis=0)
        variances, axes = np.linalg.eigh(centred.T @ centred)
        if variances.mean() > 0:
            along = axes.T @ (centred.T @ rest)
            gains = 1 / (np.maximum(variances, 0) + _RIDGES[:, None] * variances.mean())
            residuals = (rest**2).sum() - (gains * (2 - gains * variances)) @ (along**2).sum(axis=1)
            freedoms = np.maximum(len(chosen) - 1 - 2 * gains @ variances, 1e-9)  # counted twice, to be wary
            solution = axes @ (gains[np.argmin(np.maximum(residuals, 0) / freedoms**2)][:, None] * along)
        return self._from_matrix(solution, wanted.mean(axis=0) - terms.mean(axis=0) @ solution)

    def _to_matrix(self, values: Array, labels: list[int], columns: list[int]) -> Array:
        axes = [0, *(1 + labels.index(loop) for loop in (*self._positions, *columns))]
        return values.transpose(axes).reshape(-1, self._count(columns))

    def _from_matrix(self, weights: Array, offsets: Array) -> Correction:
        loops, sizes = self._terms + self._outputs, self.op.sizes
        spread = [sizes[loop] if loop in self._outputs else 1 for loop in range(len(shape_of(self.op.result.type)))]
        by_loop = weights.reshape([sizes[loop] for loop in loops])
        return Correction(by_loop.transpose([*map(loops.index, self._of_weights)]), offsets.reshape(spread))

    def _count(self, loops: list[int]) -> int:
        return math.prod(self.op.sizes[loop] for loop in loops)
