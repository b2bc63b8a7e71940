"""Merges a `Dag`'s equal elements, in place, such as the cast of `x[j]` in every row of a matrix product."""

from __future__ import annotations

import numpy as np

from slotwise.base.arrays import Array, group_by
from slotwise.compiler.vectorize.dag import NOWHERE, PRODUCT, SUM, Dag

# A few chance repeats are left alone: they would only make a regular table ragged.
_MIN_REPETITION = 1.5


def merge_common_subexpressions(dag: Dag) -> None:
    # The two halves of `x[i] * x[j]` stay apart: as a whole it is two broadcasts, and a triangle is not.
    representative, arity, commutes = np.arange(dag.size), dag.arity, dag.is_kind(SUM, PRODUCT) & (dag.arity > 2)
    for wave in dag.waves():
        for group in group_by(dag.kind[wave], arity[wave]) if len(wave) > 1 else ():
            elements = wave[group]
            edges = dag.first[elements, None] + np.arange(arity[elements[0]])
            first = _find_first_equal(representative[dag.operand[edges]], dag.weight[edges], commutes[elements[0]])
            representative[elements] = elements[first]
    if (representative != np.arange(dag.size)).any():
        # Something that is stored in many places belongs in none of them.
        repeated = representative[representative != np.arange(dag.size)]
        dag.tensor[repeated] = dag.place[repeated] = NOWHERE
        dag.roots = [np.asarray(representative[root]) for root in dag.roots]
        dag.set_edges((dag.owner, representative[dag.operand], dag.weight))


def _find_first_equal(operands: Array, weights: Array, commutes: bool) -> Array:
    """Returns, for each row, the first one like it. Rows are matched by a hash, and then compared."""
    rows = np.arange(len(operands))
    mixed = (operands + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + weights.view(np.uint64)
    mixed = (mixed ^ mixed >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = mixed ^ mixed >> np.uint64(32)
    hashes = (mixed if commutes else mixed * np.arange(1, 1 + operands.shape[1], dtype=np.uint64)).sum(axis=1)
    if _MIN_REPETITION * (1 + np.count_nonzero(np.diff(np.sort(hashes)))) > len(rows):
        return rows
    _, first, which = np.unique(hashes, return_index=True, return_inverse=True)
    if commutes:
        order = np.argsort(operands, axis=1)
        operands, weights = np.take_along_axis(operands, order, 1), np.take_along_axis(weights, order, 1)
    first = first[which]
    return np.where(((operands == operands[first]) & (weights == weights[first])).all(axis=1), first, rows)
