"""Takes the ids of some elements of a `Graph`, and emits the ops on whole tensors that compute them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Attribute, SSAValue

from slotwise.base.arrays import Array, element_numbers
from slotwise.compiler.ir.dialects.values import element_of
from slotwise.compiler.vectorize.batches import BatchScheduler
from slotwise.compiler.vectorize.build_dag import build_dag
from slotwise.compiler.vectorize.common_subexpressions import merge_common_subexpressions
from slotwise.compiler.vectorize.emitter import Emitter
from slotwise.compiler.vectorize.flatten import flatten
from slotwise.compiler.vectorize.graph import CONSTANT, HOLE, PLACE_MASK, TENSOR, Graph, group_by_node, node_numbers
from slotwise.compiler.vectorize.integer_chains import mark_integer_chains
from slotwise.compiler.vectorize.recurrences import solve_recurrences
from slotwise.errors import locating


def vectorize(emitter: Emitter, wanted: Sequence[Array], types: Sequence[Attribute]) -> list[SSAValue]:
    """Returns a value of each type, which holds the wanted elements.

    No element is computed a second time by a later call.
    """
    graph, builder, location = emitter.graph, emitter.builder, emitter.builder.location
    if any(graph.nodes[number].kind.name not in (TENSOR, CONSTANT) for ids in wanted for number in node_numbers(ids)):
        with locating(location):
            dag = build_dag(graph, wanted)
            flatten(dag, graph.keeps_order, mark_integer_chains(dag, graph))
            merge_common_subexpressions(dag)
            solve_recurrences(dag)
            scheduler = BatchScheduler(dag, emitter)
            computed = scheduler.emit()
        _record_computed(graph, dag.ids[computed], scheduler.ids[computed])
        wanted = [np.asarray(scheduler.ids[root]) for root in dag.roots]
        builder.location = location
    values = [emitter.read(ids, element_of(type)) for ids, type in zip(wanted, types, strict=True)]
    pairs = zip(values, types, strict=True)
    return [
        value if value.type == type else builder.gather([value], element_numbers(()), type) for value, type in pairs
    ]


def _record_computed(graph: Graph, recorded: Array, computed: Array) -> None:
    for number, where in group_by_node(recorded) if len(recorded) else ():
        if (node := graph.nodes[number]).size == 1:
            node.computed_as = int(computed[where][0])
        else:
            node.computed_as = np.full(node.size, HOLE) if node.computed_as is None else np.asarray(node.computed_as)
            node.computed_as[recorded[where] & PLACE_MASK] = computed[where]
