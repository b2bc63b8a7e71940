"""Takes a batch's frame, and returns a plan that computes it: by an elementwise op, contracts or a tree of products.

A plan is a function that emits ops. Making it only requests the operands, so batches can be planned from the results
back, and emitted in the opposite order.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np
from xdsl.dialects.builtin import f64, i1
from xdsl.ir import Attribute, SSAValue

from slotwise.base.arrays import Array, Shape, element_numbers
from slotwise.compiler.ir.building.builder import LOGIC
from slotwise.compiler.ir.dialects.arith import ARITHMETIC
from slotwise.compiler.ir.dialects.values import dtype_of, is_float
from slotwise.compiler.vectorize.dag import MAXIMA, MINIMA, PRODUCT, SUM
from slotwise.compiler.vectorize.emitter import Emitter
from slotwise.compiler.vectorize.frames import MAX_SPARSE_FRAME, shrink_repeated_axes
from slotwise.compiler.vectorize.graph import HOLE, ZERO, Kind
from slotwise.compiler.vectorize.rotating_emitter import RotatingEmitter
from slotwise.compiler.vectorize.term_tables import TermSorter, TermTable

Plan = Callable[[], SSAValue]  # writes its ops when it is called
ScaledPlan = tuple[Plan, float]  # and a factor that its result still lacks

ONE = -2  # pads a table of factors
_FEW_OPERANDS = 3  # a tree of so few is no shallower than a chain


class BatchPlanner:
    """Chooses the ops that compute a batch. `read` requests a table of operands, and returns a plan that gives it."""

    def __init__(
        self, sorter: TermSorter, levels: Array, emitter: Emitter, read: Callable[[Array, Attribute], Plan]
    ) -> None:
        self.dag, self.sorter, self.levels, self.read = sorter.dag, sorter, levels, read
        self.emitter, self.builder = emitter, emitter.builder

    def plan(self, frame: Array) -> tuple[Array, Plan]:
        """Returns the frame that the plan fills, and the plan."""
        dag, held = self.dag, frame[frame != HOLE]
        kind, first = dag.kinds[dag.kind[held[0]]], dag.first[np.where(frame != HOLE, frame, held[0])]
        if kind.name in (SUM, PRODUCT) or (kind.name in LOGIC and kind.element == i1):
            if len(held) == 1 and dag.arity[held[0]] > 2:
                frame = held.reshape(())
            if kind.name == SUM:
                return frame, self._plan_sums(frame, kind.element)
            name = ARITHMETIC["mul"][is_float(kind.element)] if kind.name == PRODUCT else kind.name
            return frame, self._plan_products(name, frame, kind.element)
        if kind.name in MAXIMA + MINIMA and (dag.arity[held] != 2).any():
            return frame, self._plan_extremes(kind, frame)
        operands = [
            self.read(np.where(frame != HOLE, dag.operand[first + slot], HOLE), type)
            for slot, type in enumerate(kind.operands)
        ]
        return frame, lambda: kind.build(self.builder, [read() for read in operands])

    def _plan_sums(self, frame: Array, element: Attribute) -> Plan:
        tables, restricted = list(self.sorter.split_sums(frame)), self.dag.restricted
        tables.sort(key=lambda terms: (restricted[terms.first[0]], self.levels[terms.atom[0]]))
        # A weight may be the product of several constants, which a narrow float would round.
        with np.errstate(over="ignore"):
            rounds = is_float(element) and any((t.weight.astype(dtype_of(element)) != t.weight).any() for t in tables)
        type = f64 if rounds else element
        parts = [self._plan_summand(joined, frame, type) for joined in self.sorter.group_overlapping(tables)]
        total = self._plan_total(parts, frame.shape, type)
        return total if type == element else lambda: self.builder.elementwise("arith.truncf", [total()], element)

    def _plan_total(self, parts: list[ScaledPlan], shape: Shape, type: Attribute) -> Plan:
        def write() -> SSAValue:
            builder = self.builder
            total = builder.constant(np.zeros(()), type)
            for plan, scale in parts:
                part = builder.arithmetic("mul", plan(), builder.constant(np.asarray(abs(scale)), type))
                total = builder.arithmetic("sub" if scale < 0 else "add", total, part)
            return builder.broadcast(total, shape)

        return write

    def _plan_summand(self, tables: list[TermTable], frame: Array, type: Attribute) -> ScaledPlan:
        """Plans the part of the sums that these tables of terms make up."""
        terms, emitter = tables[0], self.emitter
        if terms.columns == 1:
            return self._plan_column(terms, frame, type)
        if not frame.shape and self.dag.restricted[terms.first[0]] and isinstance(emitter, RotatingEmitter):
            return self._plan_single_reduction(emitter, "add", tables, type), 1.0
        if len(tables) == 1:
            scale = self._common_weight(terms)
            terms = terms if frame.shape else self.sorter.sort_by_place(terms)
            return self._plan_contract(terms, frame, scale is None, type), 1.0 if scale is None else scale
        rows = terms.tabulate(terms.first, frame, ZERO)
        total = self._plan_overlay(tables, rows, np.flatnonzero(rows > ZERO), type)
        return lambda: emitter.contract(
            [rows], [self.builder.gather([total()], element_numbers(rows.squeeze().shape))]
        ), 1.0

    def _common_weight(self, terms: TermTable) -> float | None:
        """Returns the weight of all the terms, if they have one and it is best applied last."""
        weight = float(terms.weight[0])
        last = weight.is_integer() or self.sorter.has_two_restricted(terms)
        return weight if last and (terms.weight == weight).all() else None

    def _plan_column(self, terms: TermTable, frame: Array, type: Attribute) -> ScaledPlan:
        """Plans a table with at most one term in each lane.

        Where a lane has no term, one zero factor will do, and one in the clear needs no mask.
        """
        scale, both = self._common_weight(terms), self.sorter.has_two_restricted(terms)
        unmasked = self.dag.restricted[terms.first[0]] and (scale is None or (terms.has_two_factors and not both))
        tables = [terms.tabulate(terms.first, frame, HOLE if unmasked else ZERO)[..., 0]]
        tables += [terms.tabulate(terms.second, frame, HOLE if both else ZERO)[..., 0]] if terms.has_two_factors else []
        if scale is None:
            weights = terms.tabulate(terms.weight, frame, 0, terms.weight[0])[..., 0]
            return self._plan_product(tables, weights, type), 1.0
        return self._plan_product(tables, None, type), scale

    def _plan_overlay(self, tables: list[TermTable], frame: Array, lanes: Array, type: Attribute) -> Plan:
        """Plans the sum of the tables, with the terms of each at these lanes."""
        columns = [self._plan_column(replace(terms, lane=lanes), frame, type) for terms in tables]
        return self._plan_total(columns, frame.shape, type)

    def _plan_product(self, tables: list[Array], weights: Array | None, type: Attribute) -> Plan:
        """Plans the first table times the others. These meet each other first, since they may be in the clear."""
        first, *others = (self.read(table, type) for table in tables)

        def write() -> SSAValue:
            factor = self.builder.constant(np.ones(()) if weights is None else weights, type)
            for read in others:
                factor = self.builder.arithmetic("mul", read(), factor)
            return self.builder.arithmetic("mul", first(), factor)

        return write

    def _plan_contract(self, terms: TermTable, frame: Array, weighted: bool, type: Attribute) -> Plan:
        first = terms.tabulate(terms.first, frame, ZERO)
        present = first > ZERO if self.dag.restricted[terms.first[0]] else first != HOLE
        tables = [shrink_repeated_axes(first, first != HOLE, keeps_last=True)]
        factors = [self.read(tables[0].squeeze(), type)]
        if terms.has_two_factors:
            second = terms.tabulate(terms.second, frame, ZERO)
            if weighted:
                weights = terms.tabulate(terms.weight, frame, 0, 0)
                tables.append(second)
                factors.append(self._plan_product([second.squeeze()], weights.squeeze(), type))
            else:
                tables.append(shrink_repeated_axes(second, present))
                factors.append(self.read(tables[1].squeeze(), type))
        elif weighted:
            tables.append(shrink_repeated_axes(terms.tabulate(terms.weight, frame, 0, 0), present))
            factors.append(lambda: self.builder.constant(tables[1].squeeze(), type))
        return lambda: self.emitter.contract(tables, [read() for read in factors])

    def _plan_single_reduction(
        self, emitter: RotatingEmitter, kind: str, tables: list[TermTable], type: Attribute
    ) -> Plan:
        """Plans one sum or product.

        Its terms are computed in one tensor, each beside its first factor if there is room.
        """
        first, anchors = tables[0].first, self.sorter.anchors
        shape, places = anchors.shape(first), anchors.place[first]
        max_size = MAX_SPARSE_FRAME + 4 * len(first)
        if not (shape and math.prod(shape) <= max_size and self.sorter.is_injective(first)):
            shape, places = first.shape, np.arange(len(first))
        frame = np.full(shape, HOLE)
        frame.flat[places] = first
        total = self._plan_overlay(tables, frame, places, type)
        return lambda: emitter.emit_reduction_chain(kind, total(), places)

    def _plan_extremes(self, kind: Kind, frame: Array) -> Plan:
        """Plans maxima or minima. A short row is filled up with its first operand, which changes nothing."""
        terms = self.sorter.operands(frame)
        terms = terms[np.lexsort((~self.dag.restricted[terms.atom], terms.lane))]
        table = terms.tabulate(terms.atom, frame, HOLE)
        table = np.where(table == HOLE, table[..., :1], table)
        if terms.columns > _FEW_OPERANDS:
            rows = self.read(table, kind.element)
            return lambda: self.builder.reduce(kind.name, rows(), [frame.ndim])
        columns = [self.read(table[..., at], kind.element) for at in range(terms.columns)]
        return lambda: reduce(lambda *pair: kind.build(self.builder, pair), (read() for read in columns))

    def _plan_products(self, name: str, frame: Array, element: Attribute) -> Plan:
        factors: list[tuple[int, Plan]] = []
        for terms in self.sorter.split_products(frame):
            depth = int(self.levels[terms.atom].max()) + (terms.columns - 1).bit_length()
            factors.append((depth, self._plan_factor(name, terms, frame, element)))

        def write() -> SSAValue:
            """Multiplies the factors, the shallowest two first."""
            heap = sorted((depth, number, plan()) for number, (depth, plan) in enumerate(factors))
            while len(heap) > 1:
                (_, _, lhs), (depth, number, rhs) = heapq.heappop(heap), heapq.heappop(heap)
                heapq.heappush(heap, (depth + 1, number, self.builder.elementwise(name, [lhs, rhs])))
            return heap[0][2] if heap else self.builder.constant(np.ones(frame.shape), element)

        return write

    def _plan_factor(self, name: str, terms: TermTable, frame: Array, element: Attribute) -> Plan:
        if not frame.shape and terms.columns > 1:
            if isinstance(self.emitter, RotatingEmitter) and self.dag.restricted[terms.atom[0]] and name not in LOGIC:
                return self._plan_single_reduction(self.emitter, "mul", [self.sorter.sort_by_place(terms)], element)
            terms = self.sorter.sort_by_place(terms)
        table = terms.tabulate(terms.atom, frame, ZERO if name in ("arith.ori", "arith.xori") else ONE)
        if terms.columns == 1:
            return self.read(table[..., 0], element)
        read = self.read(table, element)
        return lambda: self.builder.reduce(name, read(), [frame.ndim])
