"""The part of a `Graph` that some results need, as flat arrays, so that a million elements are rewritten at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from xdsl.dialects.builtin import i1
from xdsl.ir import Attribute

from slotwise.base.arrays import Array, Shape, expand_ranges
from slotwise.base.limits import RECURRENCE_STEPS
from slotwise.compiler.vectorize.graph import CONSTANT, HOLE, TENSOR, Kind
from slotwise.errors import CapacityError

SUM, PRODUCT = "sum", "product"
MAXIMA = ("arith.maxsi", "arith.maximumf", "arith.maxnumf")
MINIMA = ("arith.minsi", "arith.minimumf", "arith.minnumf")

NOWHERE = -1


@dataclass(eq=False)
class Dag:
    """The elements that some results need, and the edges between them.

    Elements are numbered from 0, which is a zero. Edges lead from an `owner` to each `operand`, in order.

    A `SUM` has any number of edges, each with a weight, and a `PRODUCT` any number of factors. Both are written by
    `flatten`, in place of the ops that were recorded. It also gives restricted maxima and minima any number.
    """

    kinds: list[Kind]
    shapes: list[Shape]  # of the tensors that elements come from or are stored in

    # For each element
    ids: Array  # in the graph. One that was added has `HOLE - id`, for an element of the same source line.
    kind: Array
    value: Array  # of a constant, as a float
    restricted: Array
    tensor: Array  # the one of `shapes` that holds it, or NOWHERE
    place: Array  # where in that

    # For each edge
    owner: Array
    operand: Array
    weight: Array

    roots: list[Array]  # the wanted tensors
    first: Array = field(init=False)  # each element's first edge
    arity: Array = field(init=False)
    uses: Array = field(init=False)

    @property
    def size(self) -> int:
        return len(self.kind)

    def is_kind(self, *names: str) -> Array:
        """Marks the elements whose kind has one of the names."""
        return np.asarray(np.array([kind.name in names for kind in self.kinds])[self.kind])

    def is_boolean(self) -> Array:
        return np.asarray(np.array([kind.element == i1 for kind in self.kinds])[self.kind])

    def is_pending(self) -> Array:
        """Marks the elements that are needed, and are yet to be computed."""
        return np.asarray((self.uses > 0) & ~self.is_kind(TENSOR, CONSTANT))

    def derive_kinds(self, kinds: Array, derive: Callable[[Attribute], Kind]) -> Array:
        """Returns, for each of the kinds, the number of the one that `derive` makes from its element type."""
        others = [derive(kind.element) for kind in self.kinds]
        self.kinds += [kind for kind in dict.fromkeys(others) if kind not in self.kinds]
        return np.asarray(np.array([self.kinds.index(kind) for kind in others])[kinds])

    def add_elements(self, like: Array, kinds: Array, restricted: Array) -> Array:
        """Adds an element for each of `like`, which gives it a source line. They have no edges until `set_edges`."""
        start, nowhere = self.size, np.full(len(like), NOWHERE)
        self.ids = np.concatenate([self.ids, np.minimum(self.ids[like], HOLE - self.ids[like])])
        self.kind, self.restricted = np.concatenate([self.kind, kinds]), np.concatenate([self.restricted, restricted])
        self.value = np.concatenate([self.value, np.zeros(len(like))])
        self.tensor, self.place = np.concatenate([self.tensor, nowhere]), np.concatenate([self.place, nowhere])
        return np.arange(start, self.size)

    def set_edges(self, *groups: tuple[Array, Array, Array]) -> None:
        """Replaces the edges with these groups of owners, operands and weights, less any that no root needs."""
        owner, operand, weight = groups[0] if len(groups) == 1 else map(np.concatenate, zip(*groups, strict=True))
        if (owner[1:] < owner[:-1]).any():
            order = np.argsort(owner, kind="stable")
            owner, operand, weight = owner[order], operand[order], weight[order]
        wanted = np.concatenate([root.ravel() for root in self.roots])
        self.owner, self.operand, self.weight = owner, operand, weight
        self.arity = np.bincount(owner, minlength=self.size)
        self.first = np.concatenate([[0], np.cumsum(self.arity)])
        self.uses = np.bincount(operand, minlength=self.size)
        np.add.at(self.uses, wanted, 1)
        if self.arity[self.uses == 0].any():
            self.set_edges(self.edges(mark_reachable(owner, operand, wanted, self.size)[owner]))

    def edges(self, marked: Array) -> tuple[Array, Array, Array]:
        return self.owner[marked], self.operand[marked], self.weight[marked]

    def edges_of(self, elements: Array) -> tuple[Array, Array]:
        """Returns the elements' edges, and for each the place of its owner in `elements`."""
        return expand_ranges(self.first[elements], self.first[elements + 1])

    def waves(self) -> Iterator[Array]:
        """Yields the pending elements in topological order, each in the first wave after all its operands."""
        pending = self.is_pending()
        inner = np.flatnonzero(pending[self.operand])
        waiting = np.bincount(self.owner[inner], minlength=self.size)
        users = self.owner[inner[np.argsort(self.operand[inner], kind="stable")]]
        first_user = np.concatenate([[0], np.cumsum(np.bincount(self.operand[inner], minlength=self.size))])
        wave = np.flatnonzero(pending & (waiting == 0))
        for _ in range(RECURRENCE_STEPS):
            if not len(wave):
                return
            yield wave
            notified = users[expand_ranges(first_user[wave], first_user[wave + 1])[0]]
            np.subtract.at(waiting, notified, 1)
            ready = np.sort(notified[waiting[notified] == 0])
            wave = ready[np.diff(ready, prepend=-1) > 0]
        raise CapacityError(
            f"this recurrence takes more than {RECURRENCE_STEPS:,} steps, each of which needs the one before",
            "Use fewer steps, or write it as a sum or a matrix product.",
        )

    def levels(self) -> Array:
        """Returns the number of each element's wave, from 1. Tensors and constants have 0."""
        levels = np.zeros(self.size, np.int64)
        for level, wave in enumerate(self.waves(), 1):
            levels[wave] = level
        return levels


def mark_reachable(starts: Array, ends: Array, seeds: Array, size: int) -> Array:
    """Marks the seeds, and all that edges lead to from them."""
    # One more vertex leads to all the seeds, so that one search finds everything.
    rows = np.concatenate([starts, np.full(len(seeds), size)], dtype=np.int32)
    columns = np.concatenate([ends, seeds], dtype=np.int32)
    edges = sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(size + 1, size + 1))
    marks = np.zeros(size + 1, bool)
    marks[csgraph.breadth_first_order(edges, size, return_predecessors=False)] = True
    return marks[:size]


def label_components(starts: Sequence[int] | Array, ends: Sequence[int] | Array, size: int) -> Array:
    """Returns a label for each vertex, shared by those that edges join."""
    edges = sparse.coo_array((np.ones(len(starts)), (starts, ends)), shape=(size, size))
    return np.asarray(csgraph.connected_components(edges, directed=False)[1])
