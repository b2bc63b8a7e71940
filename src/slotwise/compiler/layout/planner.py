"""Partial choices of layouts, with their cost so far, and the steps that extend one.

An argument has no layout until something needs it in one, and neither has what is computed from it slot by slot. So the
first contract that reads it can have the client pack it as that contract likes.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal, NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from slotwise.base.arrays import Array, element_numbers
from slotwise.compiler.analysis.linear_map import Access, LinearMap
from slotwise.compiler.analysis.linear_ops import count_levels, linear_map_of, secret_factors, takes_level
from slotwise.compiler.ir.building.folding import constant_of
from slotwise.compiler.ir.dialects.functions import only_generic, secret_values
from slotwise.compiler.ir.dialects.nonlinear import LookupOp, PolynomialOp
from slotwise.compiler.ir.dialects.secret import plain_type
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.layout import aligned_kernel, shift_network
from slotwise.compiler.layout.candidates import max_ciphertexts, pull_back_layout
from slotwise.compiler.layout.choice import LayoutChoice
from slotwise.compiler.layout.cost_model import CostModel
from slotwise.compiler.layout.op_counts import OpCounts, estimate_op_counts
from slotwise.fhe.layout import Layout, power_of_two
from slotwise.fhe.parameters import Ring
from slotwise.fhe.polynomial_evaluation import estimate_products

_MIN_NETWORK_DIAGONALS = 256
_SMALL_RING = 8192
_MIN_DIAGONALS = 4  # that are worth spreading over more slots


class Placement(NamedTuple):
    layout: Layout
    depth: int
    clean: bool  # whether the unused slots hold zero, and not junk


class Decision(NamedTuple):
    earlier: Decision | None
    value: SSAValue
    layout: Layout
    role: Literal["layouts", "spaces", "reads"] = "layouts"
    network_bits: int = 0


@dataclass
class Plan:
    """The layouts of the ops so far, with their cost: one entry of the search's beam."""

    placed: dict[SSAValue, Placement] = field(default_factory=dict)  # the live values
    converted: dict[tuple[SSAValue, Layout], Placement] = field(default_factory=dict)
    ms: float = 0.0
    depth: int = 0  # the least that the whole program can still have
    last: Decision | None = None

    def copy(self) -> Plan:
        return replace(self, placed=dict(self.placed), converted=dict(self.converted))

    def to_choice(self) -> LayoutChoice:
        choice, decision = LayoutChoice(), self.last
        while decision:
            if decision.network_bits:
                choice.networks[decision.value, decision.layout] = decision.network_bits
            else:
                getattr(choice, decision.role)[decision.value] = decision.layout
            decision = decision.earlier
        return choice


def remaining_depths(block: Block, secrets: set[SSAValue]) -> dict[SSAValue, int]:
    """Returns, for each secret value, the most products after it that no layout can avoid."""
    remaining = dict.fromkeys(secrets, 0)
    for op in reversed(block.ops):
        for operand in secrets.intersection(op.operands) if op.results else ():
            remaining[operand] = max(remaining[operand], remaining[op.results[0]] + count_levels(op, secrets))
    return remaining


def _useful_slots(block: Block, secrets: set[SSAValue], ring: Ring) -> int:
    """Returns the number of slots to plan for.

    A ring that is large only for the program's depth has more slots than its kernels can use.

    Plans that keep to fewer of them, and repeat, run about as fast and compile much sooner.
    """
    if ring.degree <= _SMALL_RING:
        return ring.slots
    sizes = [2 * math.prod(shape_of(plain_type(value.type))) for value in secrets]
    sizes += [math.prod(op.sizes) // _MIN_DIAGONALS for op in block.ops if isinstance(op, ContractOp)]
    return min(ring.slots, power_of_two(max(_SMALL_RING // 2, *sizes)))


@lru_cache(1 << 13)
def _cache_entry(*digests: Hashable) -> list[OpCounts]:
    """Returns the list that keeps one kernel's estimate, which is empty at first.

    Like layers share it, and so do the searches of a function's variants.
    """
    return []


class Planner:
    """Adds ops to a plan, and charges it for them. The methods change the plan that they are given."""

    def __init__(self, function: FuncOp, cost_model: CostModel) -> None:
        self.block, self.secrets = only_generic(function).body.block, secret_values(function)
        self.cost_model, self.slots = cost_model, _useful_slots(self.block, self.secrets, cost_model.target.ring)
        self.remaining = remaining_depths(self.block, self.secrets)
        self.network_bits = 0  # with any, each permutation of many diagonals takes a shift network
        self.saw_permutation = False  # of that many diagonals
        self._op_counts: dict[Hashable, OpCounts] = {}
        self._networks: dict[Hashable, list[Layout]] = {}
        self._factors: dict[Operation, list[tuple[SSAValue, Access]]] = {}
        self._maps: dict[Operation, tuple[LinearMap, SSAValue | None]] = {}

    def factors(self, op: ContractOp) -> list[tuple[SSAValue, Access]]:
        if op not in self._factors:
            self._factors[op] = secret_factors(op, self.secrets)
        return self._factors[op]

    def linear_map(self, op: ContractOp) -> tuple[LinearMap, SSAValue | None]:
        if op not in self._maps:
            self._maps[op] = linear_map_of(op, self.factors(op)[0][1], self.secrets)
        return self._maps[op]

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
                self.compute(plan, value.owner, layout)
            else:
                fits = self.ciphertexts_of(layout) <= max_ciphertexts(layout.shape, self.slots)
                self.pack(plan, value, layout if fits else self.default_layout(value))
        if (current := plan.placed[value]).layout == layout:
            return current
        if (value, layout) not in plan.converted:
            plan.converted[value, layout] = self._add_move(
                plan, None, value, current, element_numbers(layout.shape), layout
            )
        return plan.converted[value, layout]

    def default_layout(self, value: SSAValue) -> Layout:
        padded = Layout.row_major(shape := shape_of(value.type))
        return padded if self.ciphertexts_of(padded) <= max_ciphertexts(shape, self.slots) else Layout.unpadded(shape)

    def pack(self, plan: Plan, argument: SSAValue, layout: Layout) -> None:
        plan.ms += self.ciphertexts_of(layout) * self.cost_model.argument_ms()
        self._place(plan, argument, Placement(layout, 0, True))

    def compute(self, plan: Plan, op: Operation, layout: Layout, space: Layout | None = None) -> None:
        """Adds the op, with its result in this layout. The factors of a contract must have their layouts already."""
        if isinstance(op, GatherOp):
            placed = self._add_gather(plan, op, layout)
        elif isinstance(op, PolynomialOp | LookupOp):
            placed = self._add_polynomial(plan, op, layout)
        elif not isinstance(op, ContractOp):
            placed = self._add_elementwise(plan, op, layout)
        elif space is None:
            placed = self._add_weighted_sum(plan, op, plan.placed[self.factors(op)[0][0]], layout)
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
        ends = [(each.shape, each.digest, each.period) for each in (source.layout, layout)]
        baby_cost = self.cost_model.baby_step_cost
        if not (found := _cache_entry(linear.signature, *ends, source.clean, self.slots, baby_cost)):
            found.append(estimate_op_counts(linear, source.layout, source.clean, layout, self.slots, baby_cost))
        return self._charge_kernel(plan, found[0], source, layout, has_late_weights)

    def _place(self, plan: Plan, value: SSAValue, placed: Placement) -> None:
        plan.placed[value], plan.last = placed, Decision(plan.last, value, placed.layout)
        plan.depth = max(plan.depth, placed.depth + self.remaining[value])

    def _add_elementwise(self, plan: Plan, op: Operation, layout: Layout) -> Placement:
        secret = [operand for operand in op.operands if operand in self.secrets]
        # A gather goes last, or it would pull its source into a layout that suits it alone.
        secret.sort(key=lambda operand: isinstance(operand.owner, GatherOp))
        operands = [self.require_layout(plan, each, layout) for each in secret]
        model, level = self.cost_model, takes_level(op, self.secrets)
        depth, clean = max(each.depth for each in operands) + level, [each.clean for each in operands]
        if not level:
            ms = model.op_ms("add", depth) * (len(op.operands) == 2)
        elif len(secret) == 2:
            ms = model.after_product_ms(depth) + (model.op_ms("mul", depth) + model.op_ms("relinearize", depth))
        else:
            ms = model.after_product_ms(depth) + model.op_ms("dot", depth)
        if any(operand not in self.secrets and constant_of(operand) is None for operand in op.operands):
            ms += model.op_ms("encode", depth)
        plan.ms += ms * self.ciphertexts_of(layout)
        return Placement(layout, depth, any(clean) if level else all(clean))

    def _add_polynomial(self, plan: Plan, op: PolynomialOp | LookupOp, layout: Layout) -> Placement:
        source = self.require_layout(plan, op.operands[0], layout)
        model, count = self.cost_model, count_levels(op, self.secrets)
        if isinstance(op, LookupOp):
            muls, terms = estimate_products(len(op.table) - 1), len(op.table)
        else:
            muls, terms = op.approximant.products, op.approximant.terms
            # Junk is masked, which a scale does anyway.
            count += op.approximant.scale == 1 and not source.clean
        middle = source.depth + (count + 1) // 2
        each = model.op_ms("mul", middle) + model.op_ms("relinearize", middle) + 2 * model.rescale_ms(middle)
        ms = muls * each + terms * model.op_ms("dot", middle) + count * model.level_ms()
        plan.ms += self.ciphertexts_of(layout) * ms
        return Placement(layout, source.depth + count, source.clean or isinstance(op, PolynomialOp))

    def _add_gather(self, plan: Plan, op: GatherOp, layout: Layout) -> Placement:
        parts = []
        for source, index in op.by_source():
            if source in self.secrets:
                if source not in plan.placed:
                    free = self.unpacked_arguments(plan, source)
                    pulled = pull_back_layout(layout, index, shape_of(source.type), self.slots) if free else None
                    wanted = pulled or self._layout_beside_operands(plan, source) or self.default_layout(source)
                    self.require_layout(plan, source, wanted)
                parts.append(self._add_move(plan, (op, source), op.result, plan.placed[source], index, layout))
        return Placement(layout, max(part.depth for part in parts), all(part.clean for part in parts))

    def _layout_beside_operands(self, plan: Plan, value: SSAValue) -> Layout | None:
        """Returns the layout in which one of the value's operands needs no move, if it has not been computed yet."""
        if value in plan.placed:
            return plan.placed[value].layout
        if isinstance(op := value.owner, GatherOp):
            source = self._layout_beside_operands(plan, op.sources[0]) if len(op.sources) == 1 else None
            return source and source.view_through(op.index)
        operands = self.secret_operands(plan, op)[:1] if isinstance(op, Operation) else []
        return self._layout_beside_operands(plan, operands[0]) if operands else None

    def _add_aligned_kernel(self, plan: Plan, op: ContractOp, space: Layout, layout: Layout) -> Placement:
        spread = []
        for number, (value, access) in enumerate(self.factors(op)):
            source = plan.placed[value]
            counts = self._count_ops((op, number), aligned_kernel.broadcast_map(access, op.sizes), source, space)
            spread.append(self._charge_kernel(plan, counts, source, space)._replace(clean=counts.clean or source.clean))
        model, depth = self.cost_model, max(each.depth for each in spread) + 1
        plan.ms += self.ciphertexts_of(space) * model.op_ms("mul", depth)
        plan.ms += self.ciphertexts_of(layout) * (model.op_ms("relinearize", depth) + model.after_product_ms(depth))
        plan.last = Decision(plan.last, op.result, space, "spaces")
        terms = Placement(space, depth, any(each.clean for each in spread))
        return self._add_linear_kernel(
            plan, op, aligned_kernel.summation_map(op.sizes, len(layout.shape)), terms, layout
        )

    def _add_move(
        self, plan: Plan, key: Hashable, value: SSAValue, source: Placement, index: Array, layout: Layout
    ) -> Placement:
        """Adds a gather, or a conversion if there is no key."""
        counts = self._count_ops(key, LinearMap(Access.gather(index)), source, layout)
        has_one_source = not isinstance(key, tuple) or len(key[0].sources) == 1
        if (
            has_one_source
            and counts.diagonals >= max(_MIN_NETWORK_DIAGONALS, self.slots // 3) * self.ciphertexts_of(layout)
            and shift_network.is_permutation(index, layout)
        ):
            self.saw_permutation = True
            if self.network_bits:
                plan.last = Decision(plan.last, value, layout, network_bits=self.network_bits)
                if (route := (key, source.layout, layout, self.network_bits)) not in self._networks:
                    self._networks[route] = shift_network.plan_shift_network(
                        index, source.layout, layout, self.slots, self.network_bits
                    )
                for stage in (*self._networks[route], layout):
                    source = self._add_linear_kernel(plan, key, LinearMap(Access.gather(index)), source, stage)
                    key, index = None, element_numbers(layout.shape)
                return source
        return self._charge_kernel(plan, counts, source, layout)

    def _add_linear_kernel(
        self, plan: Plan, key: Hashable, linear: LinearMap, source: Placement, layout: Layout
    ) -> Placement:
        return self._charge_kernel(plan, self._count_ops(key, linear, source, layout), source, layout)

    def _count_ops(self, key: Hashable, linear: LinearMap, source: Placement, layout: Layout) -> OpCounts:
        if (key := (key, source.layout, source.clean, layout)) not in self._op_counts:
            self._op_counts[key] = estimate_op_counts(
                linear, source.layout, source.clean, layout, self.slots, self.cost_model.baby_step_cost
            )
        return self._op_counts[key]

    def _charge_kernel(
        self, plan: Plan, counts: OpCounts, source: Placement, layout: Layout, has_late_weights: bool = False
    ) -> Placement:
        depth = source.depth + counts.levels
        rescaling = counts.levels * counts.outputs * self.cost_model.after_product_ms(depth)
        plan.ms += self.cost_model.kernel_ms(counts, depth, has_late_weights) + rescaling
        return Placement(layout, depth, counts.clean)
