"""Takes a batch of sums or products, and sorts its terms into tables that each read one tensor, or one pair of them."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from slotwise.base.arrays import Array, Shape, group_by, ranks
from slotwise.compiler.vectorize.dag import PRODUCT, Dag
from slotwise.compiler.vectorize.frames import Anchors, rotation_amounts
from slotwise.compiler.vectorize.graph import HOLE

_MAX_ROTATIONS = 9  # beyond a 3 x 3 stencil, baby and giant steps take fewer
_MAX_ALIGNED_PRODUCTS = 32
_MAX_STATEMENTS = 4


@dataclass(frozen=True, eq=False)
class TermTable:
    """Terms of a batch of sums, in the order of their lanes. A lane is a place in the batch's frame.

    Term `t` adds `weight[t] * first[t] * second[t]` to the element at `lane[t]`.
    """

    lane: Array
    atom: Array  # the product of the two factors
    first: Array  # restricted, if either is
    second: Array  # HOLE if there is one factor
    weight: Array

    def __getitem__(self, chosen: Array) -> TermTable:
        return TermTable(
            self.lane[chosen], self.atom[chosen], self.first[chosen], self.second[chosen], self.weight[chosen]
        )

    @property
    def has_two_factors(self) -> bool:
        return bool(self.second[0] != HOLE)

    @cached_property
    def lanes(self) -> int:
        return int(np.count_nonzero(np.bincount(self.lane)))

    @cached_property
    def columns(self) -> int:
        return int(np.bincount(self.lane).max())

    def tabulate(self, values: Array, frame: Array, missing: float, holes: float = HOLE) -> Array:
        """Returns a row of the values for each lane of the frame. `missing` fills up the short ones."""
        table = np.where(frame == HOLE, holes, missing).astype(values.dtype).reshape(-1, 1).repeat(self.columns, 1)
        table[self.lane, ranks(self.lane)] = values
        return table.reshape(*frame.shape, -1)


class TermSorter:
    """Splits the terms of a batch into tables, each of which one contract or one elementwise op can compute."""

    def __init__(self, dag: Dag, anchors: Anchors, batch: Array, rotates: bool) -> None:
        """Takes each element's `batch`: those with one number will be in one tensor, if they are asked for together."""
        self.dag, self.anchors, self.rotates = dag, anchors, rotates
        self.used_once = dag.is_pending() & (dag.uses == 1)
        self.is_pair = dag.is_kind(PRODUCT) & (dag.arity == 2)
        self.source = (batch * (len(dag.shapes) + 1) + anchors.tensor + 1) * 2 + self.is_pair

    def operands(self, frame: Array) -> TermTable:
        """Returns the operands of the frame's elements, as they are."""
        lanes = np.flatnonzero(frame != HOLE)
        edges, rows = self.dag.edges_of(frame.ravel()[lanes])
        atoms = self.dag.operand[edges]
        return TermTable(lanes[rows], atoms, atoms, np.full(len(atoms), HOLE), self.dag.weight[edges])

    def split_sums(self, frame: Array) -> Iterator[TermTable]:
        for alike in self._split_by_source(self.operands(frame)):
            for paired in self._fuse_products(alike):
                linear = not (self.has_two_restricted(paired) or self.used_once[paired.first].all())
                yield from self._split_by_shift(paired, frame.shape, linear) or self._split_by_statement(paired, linear)

    def group_overlapping(self, tables: list[TermTable]) -> list[list[TermTable]]:
        """Groups the tables that lie slot for slot over each other, as in `total += x[i] - y[i]`."""
        joined: dict[Hashable, list[TermTable]] = {}
        for terms in tables:
            key: Hashable = terms
            if terms.columns > 2 and self.dag.restricted[terms.first[0]] and self.is_injective(terms.first):
                terms = terms[np.lexsort((self.anchors.place[terms.first], terms.lane))]
                key = (self.anchors.shape(terms.first), terms.lane.tobytes(), self.anchors.place[terms.first].tobytes())
            joined.setdefault(key, []).append(terms)
        return list(joined.values())

    def is_injective(self, elements: Array) -> bool:
        """Returns whether each element has an anchor of its own."""
        places = self.anchors.place[elements]
        return bool(places.min() >= 0 and np.bincount(places).max() == 1)

    def split_products(self, frame: Array) -> Iterator[TermTable]:
        terms = self.operands(frame)
        if len(terms.lane) == 2 * np.count_nonzero(frame != HOLE) and terms.columns == 2:
            order = np.lexsort((~self.dag.restricted[terms.atom], terms.lane))
            yield from (terms[order[slot::2]] for slot in (0, 1))
            return
        for alike in self._split_by_source(terms):
            yield from self._split_by_shift(alike, frame.shape, False) or (
                _split_into_columns(alike) if alike.columns < 4 else [alike]
            )

    def _split_by_source(self, terms: TermTable) -> list[TermTable]:
        """Splits the terms by the tensors that their factors come from.

        A second factor that is gathered in the clear can come from anywhere.
        """
        second = np.where(self.dag.restricted[terms.second], self.source[terms.second], -1)
        return [
            terms[group] for group in group_by(self.source[terms.first], np.where(terms.second == HOLE, -2, second))
        ]

    def sort_by_place(self, terms: TermTable) -> TermTable:
        """Returns the terms of a single sum or product, in the order in which their tensor holds them."""
        return terms[np.argsort(self.anchors.place[terms.first])] if self.is_injective(terms.first) else terms

    def has_two_restricted(self, terms: TermTable) -> bool:
        return terms.has_two_factors and bool(self.dag.restricted[terms.second[0]])

    def _restricted_factors(self, terms: TermTable) -> list[Array]:
        return [terms.first, terms.second] if self.has_two_restricted(terms) else [terms.first]

    def _fuse_products(self, terms: TermTable) -> list[TermTable]:
        """Returns the terms as pairs of factors, if they are products that little else uses."""
        dag, atoms = self.dag, terms.atom
        if not self.is_pair[atoms[0]] or self.used_once[atoms].mean() < 0.5:
            return [terms]
        lhs, rhs = (dag.operand[dag.first[atoms] + slot] for slot in (0, 1))
        swapped = dag.restricted[rhs] & ~dag.restricted[lhs]
        factored = replace(terms, first=np.where(swapped, rhs, lhs), second=np.where(swapped, lhs, rhs))
        tables = []
        for pairs in self._split_by_source(factored):
            # A contract has two factors, so weights on two restricted ones are applied to whole tables or to products.
            parts = group_by(pairs.weight * self.has_two_restricted(pairs))
            if len(parts) <= 2:
                tables += [pairs[group] for group in parts]
            else:
                tables.append(replace(pairs, first=pairs.atom, second=np.full(len(pairs.atom), HOLE)))
        return tables

    def _split_by_shift(self, terms: TermTable, shape: Shape, linear: bool) -> list[TermTable]:
        """Splits the terms into columns that are each a rotation of the frame, if there are few.

        A product then needs no mask before it.
        """
        factors = self._restricted_factors(terms)
        if terms.columns == 1 or not self.dag.restricted[terms.first[0]] or (linear and not self.rotates):
            return []
        max_columns = min(
            _MAX_ROTATIONS if linear else _MAX_ALIGNED_PRODUCTS, max(2, 3 * terms.lanes), 2 * terms.columns
        )
        # With all shifts it is a dense matrix, and no stencil.
        max_columns = min(max_columns, max(2, 3 * math.prod(shape) // 4))
        if terms.columns > max_columns or not shape or any(self.anchors.shape(factor) != shape for factor in factors):
            return []
        for by_axis in (False, True):
            keys = [rotation_amounts(self.anchors.place[factor], terms.lane, shape, by_axis) for factor in factors]
            if len(parts := group_by(*keys)) <= max_columns:
                return [column for group in parts for column in _split_into_columns(terms[group])]
        return []

    def _split_by_statement(self, terms: TermTable, linear: bool) -> list[TermTable]:
        """Separates functions of overlapping windows, or of the same elements, as in `total += f(x[i]) + g(x[i])`."""
        if terms.columns == 2 and linear and terms.lanes > 4 * len(np.unique(terms.first)):
            return _split_into_columns(terms)  # two broadcasts, as in `x[i] - x[j]`
        if terms.columns == 1 or linear:
            return [terms]
        if terms.columns <= min(_MAX_ALIGNED_PRODUCTS, terms.lanes) and not self.is_injective(terms.first):
            columns = _split_into_columns(terms)
            if all(self.is_injective(factor) for column in columns for factor in self._restricted_factors(column)):
                return columns
        keys = [
            terms.lane,
            *(self.anchors.place[factor] for factor in (terms.first, terms.second)[: 1 + terms.has_two_factors]),
        ]
        order = np.lexsort(keys[::-1])
        repeats = np.empty(len(order), np.int64)
        repeats[order] = ranks(np.cumsum(np.any([np.diff(key[order], prepend=0) != 0 for key in keys], axis=0)))
        return [terms[group] for group in group_by(repeats)] if 0 < repeats.max() < _MAX_STATEMENTS else [terms]


def _split_into_columns(terms: TermTable) -> list[TermTable]:
    return [terms[group] for group in group_by(ranks(terms.lane))]
