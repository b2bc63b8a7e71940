"""Marks the float ops of a `Dag` whose rounding must stay NumPy's, since a comparison may be exact in its last bit."""

from __future__ import annotations

import numpy as np

from slotwise.base.arrays import Array
from slotwise.compiler.ir.building.decisions import comes_from_integers
from slotwise.compiler.ir.dialects.values import is_float
from slotwise.compiler.vectorize.dag import Dag, mark_reachable
from slotwise.compiler.vectorize.graph import CONSTANT, PLACE_BITS, TENSOR, Graph


def mark_integer_chains(dag: Dag, graph: Graph) -> Array:
    """Marks the floats that come from integers, except the terms of a sum of several, which is reordered anyway."""
    floats = np.array([is_float(kind.element) for kind in dag.kinds])[dag.kind]
    if not graph.keeps_order or not floats.any():
        return np.zeros(dag.size, bool)
    leaves = np.flatnonzero(floats & dag.is_kind(TENSOR))
    nodes = dag.ids[leaves] >> PLACE_BITS
    values = {number: graph.nodes[number].value for number in np.unique(nodes).tolist()}
    real = [number for number, value in values.items() if not (value and comes_from_integers(value))]
    owner, operand, _ = dag.edges(floats[dag.owner] & floats[dag.operand])
    from_reals = mark_reachable(operand, owner, leaves[np.isin(nodes, real)], dag.size)
    terms = np.bincount(owner[~dag.is_kind(CONSTANT)[operand]], minlength=dag.size)
    sums = np.flatnonzero(dag.is_kind("arith.addf", "arith.subf") & (terms > 1))
    return np.asarray(floats & ~from_reals & ~mark_reachable(owner, operand, sums, dag.size))
