"""From elements of a graph to the ops that compute them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Attribute, SSAValue

from slotwise.base.arrays import Array, numbered
from slotwise.compiler.ir.dialects.values import element_of
from slotwise.compiler.vectorize.algebra import simplify
from slotwise.compiler.vectorize.batches import Batches
from slotwise.compiler.vectorize.collect import collect
from slotwise.compiler.vectorize.emitter import Emitter
from slotwise.compiler.vectorize.graph import CONSTANT, HOLE, PLACE_MASK, TENSOR, Graph, by_node, node_numbers
from slotwise.compiler.vectorize.recurrences import solve_recurrences
from slotwise.compiler.vectorize.sharing import share_repeats
from slotwise.errors import located


def vectorise(emitter: Emitter, wanted: Sequence[Array], types: Sequence[Attribute]) -> list[SSAValue]:
    """A value of each type, which holds the wanted elements. No element is computed a second time by a later call."""
    graph, builder, location = emitter.graph, emitter.builder, emitter.builder.location
    if any(graph.nodes[number].kind.name not in (TENSOR, CONSTANT) for ids in wanted for number in node_numbers(ids)):
        with located(location):
            dag = collect(graph, wanted)
            simplify(dag, graph.keeps_order)
            share_repeats(dag)
            solve_recurrences(dag)
            batches = Batches(dag, emitter)
            computed = batches.compute()
        _remember(graph, dag.ids[computed], batches.ids[computed])
        wanted = [np.asarray(batches.ids[root]) for root in dag.roots]
        builder.location = location
    values = [emitter.read(ids, element_of(type)) for ids, type in zip(wanted, types, strict=True)]
    pairs = zip(values, types, strict=True)
    return [value if value.type == type else builder.gather([value], numbered(()), type) for value, type in pairs]


def _remember(graph: Graph, recorded: Array, computed: Array) -> None:
    for number, where in by_node(recorded) if len(recorded) else ():
        if (node := graph.nodes[number]).size == 1:
            node.done = int(computed[where][0])
        else:
            node.done = np.full(node.size, HOLE) if node.done is None else np.asarray(node.done)
            node.done[recorded[where] & PLACE_MASK] = computed[where]
