"""Takes a `Graph` and the ids of some results, and returns the `Dag` of the elements that they need.

Copies are passed over, and so is what is computed already.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from slotwise.base.arrays import Array, Shape, find_roots
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.vectorize.dag import NOWHERE, Dag, mark_reachable
from slotwise.compiler.vectorize.graph import COPY, HOLE, PLACE_BITS, PLACE_MASK, Graph, Kind, Node, node_numbers


def build_dag(graph: Graph, wanted: Sequence[Array]) -> Dag:
    numbers = np.array(_find_needed_nodes(graph, wanted))
    nodes = [graph.nodes[number] for number in numbers.tolist()]
    starts = np.cumsum([0, *(node.size for node in nodes)])

    def to_local(ids: Array) -> Array:
        return np.asarray(starts[np.searchsorted(numbers, ids >> PLACE_BITS)] + (ids & PLACE_MASK))

    edges, copies, homes = _EdgeList(), _EdgeList(), _EdgeList()
    shapes: dict[Shape, int] = {}
    for node, start in zip(nodes, starts.tolist(), strict=False):
        if not _is_computed(node):
            (copies if node.kind.name == COPY else edges).add(start, node.operands)
        if isinstance(node.computed_as, np.ndarray):
            places = np.flatnonzero(node.computed_as != HOLE)
            copies.arrays.append((start + places, node.computed_as[places]))
        elif node.computed_as is not None:
            copies.add(start, (node.computed_as,))
        if node.stored_at:
            stored_at = (shapes.setdefault(node.stored_at[0], len(shapes)) << PLACE_BITS) + node.stored_at[1]
            homes.add(start, stored_at[:, None] if isinstance(stored_at, np.ndarray) else (stored_at,))

    original_of = np.arange(starts[-1])
    copy, original = copies.columns()
    original_of[copy] = to_local(original)
    original_of = find_roots(original_of)
    is_original = original_of == np.arange(len(original_of))
    originals, renumbered = np.flatnonzero(is_original), (np.cumsum(is_original) - 1)[original_of]
    node_of = np.searchsorted(starts, originals, side="right") - 1
    kinds, kind_numbers = _number_kinds(nodes)
    owner, operand = edges.columns()
    owner, operand = renumbered[owner[is_original[owner]]], renumbered[to_local(operand[is_original[owner]])]
    seeds = np.flatnonzero(np.array([node.restricted for node in nodes])[node_of])
    dag = Dag(
        kind=kind_numbers[node_of],
        kinds=kinds,
        shapes=list(shapes),
        ids=(numbers[node_of] << PLACE_BITS) + originals - starts[node_of],
        value=np.zeros(len(originals)),
        restricted=mark_reachable(operand, owner, seeds, len(originals)),
        tensor=np.full(len(originals), NOWHERE),
        place=np.full(len(originals), NOWHERE),
        owner=owner,
        operand=operand,
        weight=np.ones(len(owner)),
        roots=[np.asarray(renumbered[to_local(ids)]) for ids in wanted],
    )
    # Where an element is stored twice, the last place counts.
    stored, stored_at = homes.columns()
    order = np.argsort(stored, kind="stable")
    stored, stored_at = stored[order], stored_at[order]
    stored, stored_at = renumbered[stored[stored_at >= 0]], stored_at[stored_at >= 0]
    dag.tensor[stored], dag.place[stored] = stored_at >> PLACE_BITS, stored_at & PLACE_MASK
    for node, start in zip(nodes, renumbered[starts[:-1]].tolist(), strict=True):
        if node.constant is not None:
            dag.value[start : start + node.size] = node.constant.ravel()
        elif node.value is not None:
            dag.tensor[start : start + node.size] = len(dag.shapes)
            dag.place[start : start + node.size] = np.arange(node.size)
            dag.shapes.append(shape_of(node.value.type))
    dag.set_edges((owner, operand, dag.weight))
    return dag


class _EdgeList:
    """Gathers each element's number beside each of its operands. Single elements are many, so they go in lists."""

    def __init__(self) -> None:
        self.arrays: list[tuple[Array, Array]] = []
        self._owners: list[int] = []
        self._operands: list[int] = []

    def add(self, start: int, operands: Array | tuple[int, ...]) -> None:
        if isinstance(operands, tuple):
            self._owners += [start] * len(operands)
            self._operands += operands
        else:
            self.arrays.append((np.arange(start, start + len(operands)).repeat(operands.shape[1]), operands.ravel()))

    def columns(self) -> tuple[Array, Array]:
        lists = (np.array(self._owners, np.int64), np.array(self._operands, np.int64))
        owners, operands = zip(lists, *self.arrays, strict=True)
        return np.concatenate(owners), np.concatenate(operands)


def _number_kinds(nodes: Sequence[Node]) -> tuple[list[Kind], Array]:
    """Returns the distinct kinds, and the number of each node's.

    A type is slow to hash, so kinds are first told apart by the identity of their parts.
    """
    kinds: dict[Kind, int] = {}
    seen: dict[Hashable, int] = {}
    numbers = []
    for kind in (node.kind for node in nodes):
        if (key := (kind.name, id(kind.element), id(kind.predicate), *map(id, kind.operands))) not in seen:
            seen[key] = kinds.setdefault(kind, len(kinds))
        numbers.append(seen[key])
    return list(kinds), np.array(numbers)


def _is_computed(node: Node) -> bool:
    return node.computed_as is not None and (
        isinstance(node.computed_as, int) or bool((node.computed_as != HOLE).all())
    )


def _find_needed_nodes(graph: Graph, wanted: Sequence[Array]) -> list[int]:
    found, stack = {0}, [number for ids in wanted for number in node_numbers(ids)]
    while stack:
        if (number := stack.pop()) in found:
            continue
        found.add(number)
        node = graph.nodes[number]
        if node.computed_as is not None:
            stack += node_numbers(np.maximum(node.computed_as, 0))
        if not _is_computed(node):
            operands = node.operands
            stack += [id >> PLACE_BITS for id in operands] if isinstance(operands, tuple) else node_numbers(operands)
    return sorted(found)
