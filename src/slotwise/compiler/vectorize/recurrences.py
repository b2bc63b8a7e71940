"""Solves a `Dag`'s linear recurrences with constant weights, in place: running totals, filters and repeated stencils.

Step by step, each would move its operands with a mask, and so use a level. With the steps substituted into each other,
the whole is one linear map.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from slotwise.base.arrays import Array
from slotwise.compiler.vectorize.dag import SUM, Dag, label_components
from slotwise.compiler.vectorize.flatten import are_weights_exact

_FEW_STEPS = 4
_MAX_TERMS = 1 << 22
_MAX_WORK = 1 << 26


def solve_recurrences(dag: Dag) -> None:
    sums = dag.is_kind(SUM) & dag.restricted
    if not (sums[dag.owner] & sums[dag.operand]).any():
        return
    stage, steps = _find_stages(dag, sums)
    inner = sums[dag.owner] & sums[dag.operand] & (stage[dag.owner] == stage[dag.operand])
    family = label_components(dag.owner[inner], dag.operand[inner], dag.size)
    longest = np.ones(dag.size)
    np.maximum.at(longest, family, steps)
    width = np.bincount(family, minlength=dag.size) / longest
    # About log n steps on n elements is a fast algorithm already, such as a butterfly, and its matrix is dense.
    chosen = (longest > np.maximum(_FEW_STEPS, np.log2(np.maximum(width, 1)) + 1))[family][dag.owner]
    if not chosen.any():
        return

    def matrix(marked: Array) -> sparse.csr_array:
        owner, operand, weight = dag.edges(marked)
        return sparse.csr_array((weight, (owner, operand)), shape=(dag.size, dag.size))

    # Each round keeps `x = earlier @ x + inputs @ x` true, and halves the number of steps.
    earlier, inputs = matrix(chosen & inner), matrix(chosen & ~inner)
    while earlier.nnz and (np.diff(earlier.indptr) + np.diff(inputs.indptr))[earlier.indices].sum() <= _MAX_WORK:
        with np.errstate(all="ignore"):
            sizes = (abs(earlier) @ (abs(earlier) + abs(inputs)) + abs(inputs)).tocoo()
        if sizes.nnz > _MAX_TERMS or not are_weights_exact(dag, sizes.row, sizes.data):
            break
        earlier, inputs = earlier @ earlier, inputs + earlier @ inputs
    solved = (earlier + inputs).sorted_indices().tocoo()
    dag.set_edges(dag.edges(~chosen), (solved.row.astype(np.int64), solved.col.astype(np.int64), solved.data))


def _find_stages(dag: Dag, sums: Array) -> tuple[Array, Array]:
    """Returns each element's stage and its steps.

    The stage is the most other ops on a path to it. The steps are the most sums in a row that end in it within its
    stage.
    """
    stage, steps = np.zeros(dag.size, np.int64), np.zeros(dag.size, np.int64)
    for wave in dag.waves():
        edges, rows = dag.edges_of(wave)
        owner, operand = wave[rows], dag.operand[edges]
        np.maximum.at(stage, owner, stage[operand] * dag.restricted[operand])
        np.maximum.at(steps, owner, steps[operand] * (stage[operand] == stage[owner]))
        stage[wave] += ~sums[wave]
        steps[wave] = (steps[wave] + 1) * sums[wave]
    return stage, steps
