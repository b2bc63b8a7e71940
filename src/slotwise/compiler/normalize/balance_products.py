"""Rebuilds each tree of elementwise products of secrets at the least depth, in a function in normal form.

Public factors are multiplied in the clear. Their product goes into earlier weights if it can, else onto the shallowest
secret if that adds no depth, and else last, where later weights take it in if they can. A tree that gains nothing
stays.

Float constants are gathered only while their product is within 2^20 of 1, since CKKS is fixed point. Public integers
stay apart where their wrapping could spoil a range proof.
"""

from __future__ import annotations

import heapq
import math
from collections import Counter
from dataclasses import dataclass
from functools import reduce
from itertools import count
from typing import NamedTuple

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, f64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

from slotwise.base.arrays import element_numbers, peak
from slotwise.compiler.analysis.linear_ops import count_levels, is_read_through, takes_level
from slotwise.compiler.ir.building.builder import FREE_CASTS, TensorBuilder
from slotwise.compiler.ir.building.decisions import find_deciding_ops
from slotwise.compiler.ir.building.folding import constant_of, remove_dead
from slotwise.compiler.ir.dialects.arith import MULTIPLICATIONS
from slotwise.compiler.ir.dialects.functions import functions, only_generic, secret_arguments, secret_values
from slotwise.compiler.ir.dialects.layouts import has_layouts
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import dtype_of, element_of, is_float, location_of, shape_of
from slotwise.compiler.normalize.defer_factors import defer_factors
from slotwise.compiler.normalize.fold_factors import FLOAT_CASTS, cast_to_f64, find_free_scaling, is_moderate_factor
from slotwise.compiler.normalize.merge_linear_maps import is_affine
from slotwise.specs import integer_range

_TREE_OPS = (*MULTIPLICATIONS, *FLOAT_CASTS)  # floats are computed in double precision, so their casts change nothing
_WIDENINGS = FREE_CASTS - {"arith.trunci", *FLOAT_CASTS}


@dataclass(frozen=True)
class BalanceProducts(ModulePass):
    name = "balance-products"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        without_layouts = [each for each in functions(op) if not has_layouts(each)]
        if sum(_Balancer(function).run() for function in without_layouts if any(secret_arguments(function))):
            CommonSubexpressionElimination().apply(ctx, op)


def balance_products(function: FuncOp) -> FuncOp:
    """Runs the pass on a function that belongs to no module, and returns that function."""
    BalanceProducts().apply(Context(), ModuleOp([function]))
    function.detach()
    return function


class _Depth(NamedTuple):
    """Two estimates of a value's depth.

    Layouts settle the real depth, so a tree must be no deeper by either estimate.
    """

    low: int = 0  # if adjacent linear maps merge, and no move needs a mask
    high: int = 0  # if none merge, and each move needs one


class _Cost(NamedTuple):
    low: int
    products: int  # that take a level
    high: int


class _Balancer:
    """Rebuilds the trees of products of one function, and tracks each value's depth as it goes."""

    def __init__(self, function: FuncOp) -> None:
        self.block = only_generic(function).body.block
        self.builder = TensorBuilder(Block(), secret_values(function))
        self.secrets = self.builder.secrets
        self.fixed = find_deciding_ops(self.block, self.secrets)
        self.depths: dict[SSAValue, _Depth] = {}
        # The values that only affine ops part from constant weights.
        self.after_weights: set[SSAValue] = set()
        self.before_weights: set[SSAValue] = set()
        # The integers for which the range analysis will have to prove that they had not wrapped.
        self.widened: set[SSAValue] = set()

    def run(self) -> bool:
        """Rebuilds the trees, and returns whether any changed."""
        ops = [op for op in self.block.ops if self.secrets.intersection(op.results)]
        for op in reversed(ops):
            if op.name in _WIDENINGS or self.widened.intersection(op.results):
                self.widened.update(op.operands)
            if is_affine(op, self.secrets) and (takes_level(op, self.secrets) or op.results[0] in self.before_weights):
                self.before_weights.update(operand for operand in op.operands if operand.has_one_use())
        changed = False
        for op in ops:
            self._record_depth(op)
            user = op.results[0].get_user_of_unique_use()
            if op.name in _TREE_OPS and op not in self.fixed and not (user and user.name in _TREE_OPS):
                changed |= self._rebuild(op)
        remove_dead(self.block)
        if defer_factors(self.block, self.secrets):
            remove_dead(self.block)
            return True
        return changed

    def _record_depth(self, op: Operation) -> None:
        if not (operands := [operand for operand in op.operands if operand in self.secrets]):
            return
        low, high = map(max, zip(_Depth(), *map(self._depth_of, operands), strict=True))
        level, affine = count_levels(op, self.secrets), is_affine(op, self.secrets)
        merges = affine and operands[0] in self.after_weights and operands[0].has_one_use()
        moves = isinstance(op, ContractOp | GatherOp) and not is_read_through(op)
        if merges or (affine and level):
            self.after_weights.update(op.results)
        self.depths.update(dict.fromkeys(op.results, _Depth(low + level * (not merges), high + (level or moves))))

    def _depth_of(self, value: SSAValue) -> _Depth:
        return self.depths.get(value, _Depth())

    def _rebuild(self, root: Operation) -> bool:
        old, builder = root.results[0], self.builder
        tree_ops, leaves = self._collect_tree(root, through_public=True)
        sizes = [
            peak(constant) for leaf in leaves if is_float(leaf.type) and (constant := constant_of(leaf)) is not None
        ]
        if len(sizes) > 1 and not is_moderate_factor(math.prod(sizes)):
            # Such constants keep their own operands in range, so they stay with them.
            tree_ops, leaves = self._collect_tree(root, through_public=False)
        powers = Counter(leaf for leaf in leaves if leaf in self.secrets)
        if len(leaves) == powers.total() <= 2:
            return False
        builder.block, builder.location = Block(), location_of(root)
        public = self._combine_public([leaf for leaf in leaves if leaf not in powers], old in self.widened)
        public = self._fold_into_weights(powers, public)
        start = len(builder.block.ops)
        last = self._multiply_shallowest(powers, public)
        new = self._cast(reduce(self._multiply, last, self._build_tree(powers)), old.type)
        before, after = self._cost_of(old, old, tree_ops), self._cost_of(new, old, list(builder.block.ops)[start:])
        if after.high > before.high or (after.low, after.products) >= (before.low, before.products):
            builder.block.erase(safe_erase=False)
            return False
        Rewriter.inline_block(builder.block, InsertPoint.before(root))
        old.replace_all_uses_with(new)
        _erase_tree(root)
        return True

    def _cost_of(self, value: SSAValue, root: SSAValue, ops: list[Operation]) -> _Cost:
        """Returns the cost of computing the root as this value.

        A last constant is free if later weights can absorb it.
        """
        low, high = self._depth_of(value)
        products = sum(takes_level(op, self.secrets) for op in ops if op.results[0] in self.secrets)
        return _Cost(low - (value in self.after_weights and root in self.before_weights), products, high)

    def _collect_tree(self, root: Operation, through_public: bool) -> tuple[list[Operation], list[SSAValue]]:
        """Returns the tree's ops and its leaves. A square stays whole where a range proof may rest on its sign."""
        tree_ops, leaves = [root], []
        stack = list(reversed(root.operands))
        while stack:
            op = (value := stack.pop()).owner
            if (
                isinstance(op, Operation)
                and op.name in _TREE_OPS
                and value in self.secrets
                and value.has_one_use()
                and (through_public or self.secrets.issuperset(op.operands))
                and not (root.results[0] in self.widened and len(set(op.operands)) == 1)
            ):
                tree_ops.append(op)
                stack += reversed(op.operands)
            else:
                leaves.append(value)
        return tree_ops, leaves

    def _combine_public(self, factors: list[SSAValue], widened: bool) -> list[SSAValue]:
        """Multiplies the public factors as far as is safe. Integers alone stay apart: a huge one takes a level."""
        if all(map(_is_uniform_integer, factors)):
            return factors
        combined = factors[:1]
        for factor in factors[1:]:
            if not _may_combine(combined[-1], factor, widened):
                combined.append(factor)
            elif is_float(factor.type):
                combined[-1] = self._multiply(*(cast_to_f64(self.builder, each) for each in (combined[-1], factor)))
            else:
                combined[-1] = self._multiply(combined[-1], factor)
        return combined

    def _fold_into_weights(self, powers: Counter[SSAValue], public: list[SSAValue]) -> list[SSAValue]:
        """Scales the weights under one of the secrets, in `powers`, and returns the public factors that are left."""
        if len(public) != 1 or not is_float(public[0].type) or _is_uniform_integer(public[0]):
            return public
        if (factor := constant_of(public[0])) is None or not np.isfinite(factor).all():
            return public
        # A sign has no square root, and takes no level.
        sign = -1.0 if (factor <= 0).all() else 1.0
        if not (scaling := find_free_scaling(powers, np.asarray(sign * factor.astype(float)), self.secrets)):
            return public
        powers[scaling.build(self.builder)] = powers.pop(scaling.value)
        for op in self.builder.block.ops:
            self._record_depth(op)
        return [self.builder.constant(np.full(factor.shape, sign), f64)]

    def _multiply_shallowest(self, powers: Counter[SSAValue], public: list[SSAValue]) -> list[SSAValue]:
        """Multiplies the shallowest secrets, in `powers`, by public factors, and returns those that are best last."""
        costly = [factor for factor in public if not _is_uniform_integer(factor)]
        # By Kraft's inequality, the least depth is the logarithm of this sum, rounded up.
        kraft_sum = sum(power << self._depth_of(value).low for value, power in powers.items())
        if (
            len(costly) == 1
            and kraft_sum + (1 << min(map(self._depth_of, powers)).low) > 1 << (kraft_sum - 1).bit_length()
        ):
            return public
        for factor in costly:
            # An even power is cheaper whole.
            value = min(powers, key=lambda each: (self._depth_of(each), -(powers[each] % 2)))
            powers[self._multiply(value, factor)] += 1
            powers -= Counter([value])
        return list(filter(_is_uniform_integer, public))

    def _build_tree(self, powers: Counter[SSAValue]) -> SSAValue:
        """Multiplies the powers by Huffman's rule: the two shallowest go first.

        Repeated factors pair alike, to share their products.
        """
        heap: list[tuple[_Depth, int, int, SSAValue]] = []
        order = count()

        def push(value: SSAValue, power: int) -> None:
            if power:
                heapq.heappush(heap, (self._depth_of(value), -power, next(order), value))

        def pop() -> tuple[SSAValue, int]:
            _, power, _, value = heapq.heappop(heap)
            return value, -power

        for value, power in powers.items():
            push(value, power)
        while True:
            value, power = pop()
            if heap and heap[0][:2] == (self._depth_of(value), -power):
                push(self._multiply(value, pop()[0]), power)
            elif power > 1:
                push(self._multiply(value, value), power // 2)
                push(value, power % 2)
            elif heap:
                other, power = pop()
                push(self._multiply(value, other), 1)
                push(other, power - 1)
            else:
                return value

    def _multiply(self, a: SSAValue, b: SSAValue) -> SSAValue:
        if element_of(a.type) != element_of(b.type):
            a, b = (self._track(cast_to_f64(self.builder, each)) for each in (a, b))
        return self._track(self.builder.arithmetic("mul", a, b))

    def _cast(self, value: SSAValue, type: Attribute) -> SSAValue:
        if element_of(value.type) != (element := element_of(type)):
            value = self._track(cast_to_f64(self.builder, value))
        if element_of(value.type) != element:
            value = self._track(self.builder.elementwise("arith.truncf", [value], element))
        if value.type != type:
            value = self._track(self.builder.gather([value], element_numbers(shape_of(type)), type))
        return value

    def _track(self, value: SSAValue) -> SSAValue:
        """Returns the value, once its depth is recorded."""
        if value not in self.depths and isinstance(value.owner, Operation):
            self._record_depth(value.owner)
        return value


def _is_uniform_integer(factor: SSAValue) -> bool:
    """Returns whether the factor is one integer throughout, so that a product with it takes no level."""
    constant = constant_of(factor)
    return constant is not None and float(constant.flat[0]).is_integer() and bool((constant == constant.flat[0]).all())


def _may_combine(a: SSAValue, b: SSAValue, widened: bool) -> bool:
    """Returns whether two public factors may be multiplied in the clear.

    Integers that wrap give the same result in their own type, but could spoil the proof that it may be widened.
    """
    first, second = constant_of(a), constant_of(b)
    if first is None or second is None:
        return not widened and all(each is None or np.isfinite(each).all() for each in (first, second))
    with np.errstate(all="ignore"):
        product = first.astype(float) * second.astype(float)
    if is_float(a.type):
        return bool(np.isfinite(product).all() and product.any())
    least, most = integer_range(dtype_of(a.type))
    return bool(product.any() and least <= product.min() and product.max() < most + 1)


def _erase_tree(root: Operation) -> None:
    """Erases the op and all that only it needed, at once, since later trees go by the number of uses."""
    stack = [root]
    while stack:
        if (op := stack.pop()).parent and not any(result.first_use for result in op.results):
            stack += [operand.owner for operand in op.operands if isinstance(operand.owner, Operation)]
            Rewriter.erase_op(op)
