"""The steps that extend a plan by one op, and charge it for that.

An argument has no layout until something needs it in one, and neither has what is computed from it slot by slot. So the
first contract that reads it can have the client pack it as that contract likes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import TypeVar, cast

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from slotwise.base.arrays import Shape
from slotwise.compiler.analysis.depths import find_relinearized_products, remaining_depths
from slotwise.compiler.analysis.linear_map import Access, LinearMap
from slotwise.compiler.analysis.linear_ops import linear_map_of, secret_factors, takes_level
from slotwise.compiler.costs.op_prices import OpPrices
from slotwise.compiler.costs.sketch import KernelCounts, Sketch
from slotwise.compiler.costs.work_budget import CALL, Budget
from slotwise.compiler.ir.building.folding import constant_of
from slotwise.compiler.ir.dialects.functions import (
    inner_arguments,
    kept_arguments,
    only_generic,
    secret_values,
    terminator,
)
from slotwise.compiler.ir.dialects.nonlinear import LookupOp, PolynomialOp
from slotwise.compiler.ir.dialects.secret import plain_type
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.layout import aligned_kernel, shift_network
from slotwise.compiler.layout.baby_giant import FORBIDDEN, HOISTED, SEPARATE
from slotwise.compiler.layout.candidates import max_ciphertexts, pull_back_layout
from slotwise.compiler.layout.diagonal_kernel import DiagonalKernel, MatrixProduct, find_matrix_products, sketch_kernel
from slotwise.compiler.layout.op_counts import count_estimate_work, estimate_op_counts
from slotwise.compiler.layout.pins import read_result_pins, read_state_layouts
from slotwise.compiler.layout.plan import Decision, Placement, Plan
from slotwise.compiler.layout.seeds import read_seeds
from slotwise.fhe.approximant import Stage
from slotwise.fhe.layout import Layout, power_of_two
from slotwise.fhe.parameters import Ring

T = TypeVar("T")

_PASSES = 8  # over each element, to build a layout
_MIN_NETWORK_DIAGONALS = 256
_SMALL_RING = 8192
_MIN_DIAGONALS = 4  # that are worth spreading over more slots


def count_useful_slots(function: FuncOp, ring: Ring) -> int:
    """Returns the number of slots to plan for.

    A ring that is large only for the program's depth has more slots than its kernels can use.

    Plans that keep to fewer of them, and repeat, run about as fast and compile much sooner.
    """
    if ring.degree <= _SMALL_RING:
        return ring.slots
    sizes = [2 * math.prod(shape_of(plain_type(value.type))) for value in secret_values(function)]
    sizes += [math.prod(op.sizes) // _MIN_DIAGONALS for op in function.walk() if isinstance(op, ContractOp)]
    return min(ring.slots, power_of_two(max(_SMALL_RING // 2, *sizes)))


@lru_cache(1 << 13)
def _cache_entry(*digests: Hashable) -> list[KernelCounts]:
    """Returns the list that keeps one kernel's estimate, which is empty at first.

    Like layers share it, and so do the searches of a function's variants.
    """
    return []


class Planner:
    """Adds ops to a plan, and charges it for them. The methods change the plan that they are given."""

    def __init__(self, function: FuncOp, prices: OpPrices, budget: Budget) -> None:
        self.block, self.secrets = only_generic(function).body.block, secret_values(function)
        self.prices, self.budget, self.slots = prices, budget, count_useful_slots(function, prices.target.ring)
        self.remaining, self.seeds = remaining_depths(self.block, self.secrets), read_seeds(function)
        returned = zip(terminator(self.block).operands, read_result_pins(function), strict=True)
        self.pinned_results = [(value, layout) for value, layout in returned if layout and value in self.secrets]
        self._state_layouts = read_state_layouts(function)
        self.kept = {inner_arguments(function)[number] for number in kept_arguments(function)}
        self.network_bits = 0  # with any, each permutation of many diagonals takes a shift network
        self._relinearized = find_relinearized_products(self.block, self.secrets)
        self.baby_cost = HOISTED if prices.target.library.hoists else SEPARATE
        if prices.target.scheme == "ckks" and not prices.moduli.switching.special:
            self.baby_cost = FORBIDDEN
        self._op_counts: dict[Hashable, KernelCounts] = {}
        self._memo: dict[Hashable, object] = {}

    def factors(self, op: ContractOp) -> list[tuple[SSAValue, Access]]:
        return self.memoize((op, "factors"), 0, lambda: secret_factors(op, self.secrets))

    def linear_map(self, op: ContractOp) -> tuple[LinearMap, SSAValue | None]:
        return self.memoize((op, "map"), 0, lambda: linear_map_of(op, self.factors(op)[0][1], self.secrets))

    def matrix_products(self, op: ContractOp) -> list[MatrixProduct]:
        values, accesses = zip(*self.factors(op), strict=True)
        find = partial(find_matrix_products, accesses, [shape_of(value.type) for value in values])
        return self.memoize((op, "matrices"), accesses[0].outputs, find)

    def diagonal_kernel(self, plan: Plan, op: ContractOp) -> DiagonalKernel | None:
        """Returns the kernel for a contract of two secrets that have layouts, if one of those is by diagonals."""
        layouts = [plan.placed[value].layout for value, _ in self.factors(op)]
        return DiagonalKernel.of(self.matrix_products(op), layouts, self.slots)

    def list_moves(self, op: GatherOp) -> list[tuple[SSAValue, LinearMap]]:
        """Returns each secret source of the gather, and the map that takes from it alone."""

        def list_moves() -> list[tuple[SSAValue, LinearMap]]:
            return [
                (source, LinearMap(Access.gather(index))) for source, index in op.by_source() if source in self.secrets
            ]

        return self.memoize((op, "moves"), 0, list_moves)

    def view(self, move: LinearMap, source: Layout) -> Layout | None:
        """Returns the layout in which a gather moves nothing, if there is one."""
        return self.memoize((move, source, "view"), move.source.outputs, lambda: source.view_through(move.index))

    def memoize(self, key: Hashable, elements: int, make: Callable[[], T]) -> T:
        """Returns what `make` does, which goes over so many elements a few times. It is run and paid for only once."""
        if key not in self._memo:
            self.budget.spend(CALL + _PASSES * elements)
            self._memo[key] = make()
        return cast(T, self._memo[key])

    def unpacked_arguments(self, plan: Plan, value: SSAValue) -> list[SSAValue]:
        """Returns the arguments without a layout that the value is waiting for."""
        found, stack = {}, [value]
        while stack:
            if (value := stack.pop()) in self.secrets and value not in plan.placed and value not in found:
                found[value] = isinstance(value.owner, Block)
                stack += value.owner.operands if isinstance(value.owner, Operation) else ()
        return [value for value, is_argument in found.items() if is_argument]

    def secret_operands(self, plan: Plan, op: Operation) -> list[SSAValue]:
        """Returns the op's distinct secret operands. Those that have a layout come first."""
        operands = [operand for operand in dict.fromkeys(op.operands) if operand in self.secrets]
        return sorted(operands, key=lambda operand: operand not in plan.placed)

    def ciphertexts_of(self, layout: Layout) -> int:
        return len(layout.index(self.slots))

    def require_layout(self, plan: Plan, value: SSAValue, layout: Layout) -> Placement:
        """Brings the value to this layout: computes it there if it is not computed yet, and else converts it."""
        if value not in plan.placed:
            if isinstance(value.owner, Operation):
                self.compute(plan, value.owner, self._state_layouts.get(value, layout))
            else:
                fits = self.ciphertexts_of(layout) <= max_ciphertexts(layout.shape, self.slots)
                self.pack(plan, value, layout if fits else self.default_layout(value))
        if (current := plan.placed[value]).layout == layout:
            return current
        if (value, layout) not in plan.converted:
            plan.converted[value, layout] = self._add_move(
                plan, value, current, _make_identity_map(layout.shape), layout
            )
        return plan.converted[value, layout]

    def default_layout(self, value: SSAValue) -> Layout:
        padded = Layout.row_major(shape := shape_of(value.type))
        return padded if self.ciphertexts_of(padded) <= max_ciphertexts(shape, self.slots) else Layout.unpadded(shape)

    def pack(self, plan: Plan, argument: SSAValue, layout: Layout) -> None:
        plan.charge(self.prices.price(Sketch.add_inputs, self.ciphertexts_of(layout), argument in self.kept))
        self._place(plan, argument, Placement(layout, 0, True))

    def compute(self, plan: Plan, op: Operation, layout: Layout, space: Layout | None = None) -> None:
        """Adds the op, with its result in this layout. The factors of a contract must have their layouts already."""
        if isinstance(op, GatherOp):
            placed = self._add_gather(plan, op, layout)
        elif isinstance(op, PolynomialOp | LookupOp):
            placed = self._add_polynomial(plan, op, layout)
        elif not isinstance(op, ContractOp):
            placed = self._add_elementwise(plan, op, layout)
        elif len(self.factors(op)) == 1:
            placed = self._add_weighted_sum(plan, op, plan.placed[self.factors(op)[0][0]], layout)
        elif space is None:
            placed = self._add_diagonal_kernel(plan, op, layout)
        else:
            placed = self._add_aligned_kernel(plan, op, space, layout)
        self._place(plan, op.results[0], placed)

    def convert_and_compute(self, plan: Plan, op: ContractOp, source: Layout, layout: Layout) -> None:
        """Adds a contract of one secret, which is first converted to the `source` layout."""
        converted = self.require_layout(plan, self.factors(op)[0][0], source)
        plan.last = Decision(plan.last, op.result, source, "reads")
        self._place(plan, op.result, self._add_weighted_sum(plan, op, converted, layout))

    def _add_weighted_sum(self, plan: Plan, op: ContractOp, source: Placement, layout: Layout) -> Placement:
        linear, weights = self.linear_map(op)
        has_late_weights = weights is not None and linear.constants is None
        return self._add_linear_kernel(plan, linear, source, layout, has_late_weights)

    def _place(self, plan: Plan, value: SSAValue, placed: Placement) -> None:
        plan.placed[value], plan.last = placed, Decision(plan.last, value, placed.layout)
        plan.depth = max(plan.depth, placed.depth + self.remaining[value])

    def _add_elementwise(self, plan: Plan, op: Operation, layout: Layout) -> Placement:
        secret = [operand for operand in op.operands if operand in self.secrets]
        # A gather goes last, or it would pull its source into a layout that suits it alone.
        secret.sort(key=lambda operand: isinstance(operand.owner, GatherOp))
        operands = [self.require_layout(plan, each, layout) for each in secret]
        level, count = takes_level(op, self.secrets), self.ciphertexts_of(layout)
        depth, clean = max(each.depth for each in operands) + level, [each.clean for each in operands]
        plan.charge(self.prices.price(self._sketch_elementwise, op, depth, count))
        return Placement(layout, depth, any(clean) if level else all(clean))

    def _sketch_elementwise(self, sketch: Sketch, op: Operation, depth: int, count: int) -> None:
        public = [constant_of(operand) for operand in op.operands if operand not in self.secrets]
        sketch.add("encode", depth, count * any(each is None for each in public))
        if not takes_level(op, self.secrets):
            sketch.add("add_plain" if public else "add", depth, count * (len(op.operands) == 2))
            return
        if public:
            sketch.add_weights(depth, count, public[0] is not None and public[0].min() == public[0].max())
        else:
            sketch.add_squares(depth, count, count * (op in self._relinearized))
        sketch.add_level(depth, count)

    def _add_polynomial(self, plan: Plan, op: PolynomialOp | LookupOp, layout: Layout) -> Placement:
        source, count = self.require_layout(plan, op.operands[0], layout), self.ciphertexts_of(layout)
        # Junk is masked, which a scale does anyway.
        is_masked = isinstance(op, PolynomialOp) and (op.scale.value.data != 1 or not source.clean)
        plan.charge(priced := self.prices.price(_sketch_polynomial, op, source.depth, count, is_masked))
        return Placement(layout, max(priced.sketch.depth, source.depth), source.clean or isinstance(op, PolynomialOp))

    def _add_gather(self, plan: Plan, op: GatherOp, layout: Layout) -> Placement:
        parts = []
        for source, move in self.list_moves(op):
            if source not in plan.placed:
                pulled = None
                if self.unpacked_arguments(plan, source):
                    pull = partial(pull_back_layout, layout, move.index, shape_of(source.type), self.slots)
                    pulled = self.memoize((move, layout), layout.size, pull)
                wanted = pulled or self.layout_beside_operands(plan, source) or self.default_layout(source)
                self.require_layout(plan, source, wanted)
            parts.append(self._add_move(plan, op.result, plan.placed[source], move, layout, len(op.sources) == 1))
        return Placement(layout, max(part.depth for part in parts), all(part.clean for part in parts))

    def layout_beside_operands(self, plan: Plan, value: SSAValue) -> Layout | None:
        """Returns the layout in which one of the value's operands needs no move, if it has not been computed yet."""
        if value in plan.placed:
            return plan.placed[value].layout
        if isinstance(op := value.owner, GatherOp):
            source = self.layout_beside_operands(plan, op.sources[0]) if len(op.sources) == 1 else None
            return source and self.view(self.list_moves(op)[0][1], source)
        operands = self.secret_operands(plan, op)[:1] if isinstance(op, Operation) else []
        return self.layout_beside_operands(plan, operands[0]) if operands else None

    def _add_aligned_kernel(self, plan: Plan, op: ContractOp, space: Layout, layout: Layout) -> Placement:
        spread, count = [], self.ciphertexts_of(space)
        for value, access in self.factors(op):
            copying = self.memoize((access, "spread"), 0, partial(aligned_kernel.broadcast_map, access))
            placed = self._add_linear_kernel(plan, copying, source := plan.placed[value], space)
            spread.append(placed._replace(clean=placed.clean or source.clean))
        depth, outputs = max(each.depth for each in spread) + 1, self.ciphertexts_of(layout)
        plan.last = Decision(plan.last, op.result, space, "spaces")
        terms = Placement(space, depth, any(each.clean for each in spread))
        counts = self._count_ops(aligned_kernel.summation_map(op.sizes, len(layout.shape)), terms, layout)
        # Products are added up first, unless each is rotated or masked by itself.
        is_bare = not (counts.folds or counts.rotations or op in self._relinearized)
        relinearized = count if counts.levels else max(counts.inputs, 0 if is_bare else outputs)
        plan.charge(self.prices.price(Sketch.add_squares, depth, count, relinearized))
        plan.charge(self.prices.price(Sketch.add_level, depth, count if counts.levels else outputs))
        return self._charge_kernel(plan, counts, terms, layout)

    def _add_diagonal_kernel(self, plan: Plan, op: ContractOp, layout: Layout) -> Placement:
        kernel = self.diagonal_kernel(plan, op)
        assert kernel
        matrix, vectors = (self.factors(op)[side][0] for side in (kernel.product.side, 1 - kernel.product.side))
        factors = plan.placed[matrix], self.require_layout(plan, vectors, kernel.vector_layout)
        depth = max(each.depth for each in factors) + 1
        plan.charge(self.prices.price(sketch_kernel, kernel, depth))
        return Placement(layout, depth, kernel.is_clean and factors[0].clean)

    def _add_move(
        self, plan: Plan, value: SSAValue, source: Placement, move: LinearMap, layout: Layout, is_whole: bool = True
    ) -> Placement:
        """Adds a conversion, a gather, or the part of a gather that takes from one of its sources."""
        counts = self._count_ops(move, source, layout)
        is_heavy = counts.diagonals >= max(_MIN_NETWORK_DIAGONALS, self.slots // 3) * self.ciphertexts_of(layout)
        if not (is_whole and is_heavy and shift_network.is_permutation(move.index, layout)):
            return self._charge_kernel(plan, counts, source, layout)
        plan.has_permutation = True
        if not (bits := self.network_bits):
            return self._charge_kernel(plan, counts, source, layout)
        plan.last = Decision(plan.last, value, layout, network_bits=bits)
        route = partial(shift_network.plan_shift_network, move.index, source.layout, layout, self.slots, bits)
        for stage in (*self.memoize((move, source.layout, layout, bits), _PASSES * layout.size, route), layout):
            source, move = self._add_linear_kernel(plan, move, source, stage), _make_identity_map(layout.shape)
        return source

    def _add_linear_kernel(
        self, plan: Plan, linear: LinearMap, source: Placement, layout: Layout, has_late_weights: bool = False
    ) -> Placement:
        return self._charge_kernel(plan, self._count_ops(linear, source, layout), source, layout, has_late_weights)

    def _count_ops(self, linear: LinearMap, source: Placement, layout: Layout) -> KernelCounts:
        if (key := (linear.signature, source.layout.key, source.clean, layout.key)) not in self._op_counts:
            # It is paid for even if another search has left it in the cache, or the choice would depend on that.
            self.budget.spend(count_estimate_work(linear, layout, self.slots))
            if not (found := _cache_entry(key, self.slots, self.baby_cost)):
                found.append(
                    estimate_op_counts(linear, source.layout, source.clean, layout, self.slots, self.baby_cost)
                )
            self._op_counts[key] = found[0]
        return self._op_counts[key]

    def _charge_kernel(
        self, plan: Plan, counts: KernelCounts, source: Placement, layout: Layout, has_late_weights: bool = False
    ) -> Placement:
        # Between bootstraps, plaintexts are too large to keep, so all are encoded in every run.
        depth, encodes = source.depth + counts.levels, has_late_weights or self.prices.bootstraps
        plan.charge(self.prices.price(Sketch.add_kernel, counts, depth, encodes))
        return Placement(layout, depth, counts.clean)


@lru_cache(64)
def _make_identity_map(shape: Shape) -> LinearMap:
    return LinearMap(Access.identity(shape))


def _sketch_polynomial(sketch: Sketch, op: PolynomialOp | LookupOp, depth: int, count: int, is_masked: bool) -> None:
    if isinstance(op, LookupOp):
        # Its coefficients depend on the modulus, and as a rule are large.
        sketch.add_polynomial([Stage(np.full(len(op.table), 0.5))], depth, count, chebyshev=False)
        return
    if is_masked:
        sketch.add_weights(depth + 1, count)
        sketch.add_level(depth + 1, count)
    sketch.add_polynomial(op.approximant.stages, depth + is_masked, count, chebyshev=True)
