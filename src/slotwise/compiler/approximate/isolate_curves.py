"""Takes a function in normal form, and returns its skeleton: every op that is no sum or product is within a curve.

An expression of one variable becomes one curve. Comparisons, maxima and minima of two become curves of the difference,
and any other op on two small integers a curve of one number that holds both.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from xdsl.dialects.builtin import IndexType, f64, i1, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from slotwise.base.arrays import Array, widen
from slotwise.compiler.analysis.intervals import Interval, interval_of, require_unwrapped
from slotwise.compiler.approximate.curves import Curve, CurveOp, Kink, Skeleton, build_function_like
from slotwise.compiler.approximate.expressions import Expression, Expressions
from slotwise.compiler.approximate.polynomial_fits import MAX_POINTS
from slotwise.compiler.ir.building.builder import FREE_CASTS, ON_SECRETS, TensorBuilder
from slotwise.compiler.ir.building.folding import constant_of, uniform_value_of
from slotwise.compiler.ir.dialects.arith import CompareOp, cast_between
from slotwise.compiler.ir.dialects.functions import locate_errors_at, only_generic, secret_values, terminator
from slotwise.compiler.ir.dialects.nonlinear import BeatsOp
from slotwise.compiler.ir.dialects.secret import plain_type
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import dtype_of, element_of, is_float, location_of, shape_of, shaped_type
from slotwise.compiler.ir.evaluate.elementwise import RELATIONS, evaluate_elementwise, reads_unsigned
from slotwise.errors import UnsupportedError

_CURVE_NAMES = {
    **dict.fromkeys(("cmpi", "cmpf", "beats"), "comparison"),
    **dict.fromkeys(("divf", "divsi", "divui", "floordivsi", "ceildivsi"), "division"),
    **dict.fromkeys(("remsi", "remui"), "remainder"),
    **dict.fromkeys(("maxsi", "maxui", "maximumf", "maxnumf"), "maximum"),
    **dict.fromkeys(("minsi", "minui", "minimumf", "minnumf"), "minimum"),
    **dict.fromkeys(("absi", "absf"), "abs"),
    **dict.fromkeys(("powf", "fpowi"), "power"),
    **dict.fromkeys(("andi", "ori", "xori", "shli", "shrsi", "shrui"), "bitwise op"),
    "lookup": "look-up",
    "mulf": "polynomial",
}
_BEYOND_TABLES = 2.0**30  # an operand's bounds are clipped to this, which no table reaches
_SHARP_CURVES = ("comparison", "maximum", "minimum", "abs")
_STEEP_CURVES = ("division", "power", "exp", "exp2", "expm1", "rsqrt", "tan", "sinh", "cosh")


def isolate_curves(
    function: FuncOp, as_floats: bool, intervals: Mapping[SSAValue, Interval], unfused: Collection[Operation]
) -> Skeleton:
    """Returns the skeleton. With `as_floats`, secret integers become floats. The ops in `unfused` join no others."""
    return _Isolator(function, as_floats, intervals, unfused).run()


def _curve_name(op: Operation) -> str:
    return _CURVE_NAMES.get(short_name := op.name.partition(".")[2], short_name)


class _Isolator:
    """Copies a function op by op into its skeleton. `values` has the copy of each value that is in no curve."""

    def __init__(
        self, function: FuncOp, as_floats: bool, intervals: Mapping[SSAValue, Interval], unfused: Collection[Operation]
    ) -> None:
        self.function, self.as_floats, self.intervals = function, as_floats, intervals
        self.wide_type = f64 if as_floats else i64
        self.generic, self.secrets = only_generic(function), secret_values(function)
        too_wide = {value for value, bounds in intervals.items() if bounds.high.max() >= bounds.low.min() + MAX_POINTS}
        self.expressions = Expressions(self.generic.body.block, self.secrets, unfused, too_wide)
        block = Block(arg_types=[plain_type(argument.type) for argument in function.args])
        self.values: dict[SSAValue, SSAValue] = dict(zip(function.args, block.args, strict=True))
        self.builder = TensorBuilder(block, (self.values[value] for value in self.generic.inputs))
        self.fused: set[Operation] = set()
        self.curves: dict[Operation, Curve] = {}
        self.extremes: dict[SSAValue, tuple[SSAValue, SSAValue, Operation]] = {}

    def run(self) -> Skeleton:
        values, block = self.values, self.generic.body.block
        for inner, outer in zip(block.args, self.generic.inputs, strict=True):
            values[inner] = self._cast(values[outer], f64) if self.as_floats else values[outer]
        for op in list(block.ops)[:-1]:
            self.builder.location = location_of(op)
            with locate_errors_at(op):
                if value := self._rewrite(op):
                    values[op.results[0]] = value
        if self.as_floats:
            self._check_casts()
        function = build_function_like(
            self.function, self.builder.block, [values[v] for v in terminator(block).operands]
        )
        curves = {op: curve for op, curve in self.curves.items() if op.parent}
        origins = {new: old for old, new in reversed(values.items())}  # an integer's, and not that of its cast
        return Skeleton(function, curves, origins, self.extremes)

    def _check_casts(self) -> None:
        """Refuses a cast that widens a secret which may have wrapped.

        A curve wraps integers as their types do. Where a cast outside one widens a secret, it must not have.
        """
        block = self.generic.body.block
        needed = set(terminator(block).operands)
        for op in reversed(block.ops):
            if needed.intersection(op.results):
                needed.update([self.expressions.variables[op]] if op in self.fused else op.operands)
                if op.name in FREE_CASTS and op not in self.fused and op.results[0] in self.secrets:
                    interval_of(op, [self.intervals[op.operands[0]]], secret=True)

    def _rewrite(self, op: Operation) -> SSAValue | None:
        """Rewrites the op, and returns its new result, or None for a value that is only part of a curve."""
        result = op.results[0]
        if result not in self.secrets:
            return self.builder.append(op.clone(self.values))
        if not self.expressions.is_curved(op) and all(operand in self.values for operand in op.operands):
            return self._rewrite_in_f64(op) if self.as_floats else self.builder.append(op.clone(self.values))
        if op not in self.expressions.variables:
            return self._rewrite_unfused(op)
        if not self.expressions.is_used_outside(result):
            return None
        self.fused.add(op)
        return self._rewrite_expression(self.expressions.ops_of(result), self.expressions.variables[op], splits=True)

    def _rewrite_in_f64(self, op: Operation) -> SSAValue:
        operands = [self._widen(operand) for operand in op.operands]
        type = shaped_type(shape_of(op.results[0].type), f64)
        if op.name in FREE_CASTS:
            return operands[0]
        if isinstance(op, GatherOp):
            return self.builder.gather(operands, op.index)
        if isinstance(op, ContractOp):
            return self.builder.append(ContractOp(operands, op.labels, range(len(shape_of(type)))))
        if op.name in ON_SECRETS:
            return self.builder.elementwise(f"{op.name[:-1]}f", operands)
        return self.builder.append(op.create(operands=operands, result_types=[type], properties=op.properties))

    def _rewrite_expression(self, ops: Sequence[Operation], variable: SSAValue, splits: bool) -> SSAValue:
        parts = [op for op in ops if self.expressions.is_curved(op)]
        names = list(dict.fromkeys(map(_curve_name, parts)))
        first = [op for op in parts if _curve_name(op) in _SHARP_CURVES] or parts
        curve = Curve(
            Expression(ops, variable),
            names[0] if len(names) == 1 else f"expression with {', '.join(names[:-1])} and {names[-1]}",
            parts=tuple(first) if splits else (),
            of_integers=not is_float(variable.type),
            is_sharp=any(name in _SHARP_CURVES for name in names),
            has_poles=any(name in _STEEP_CURVES for name in names),
        )
        self.builder.location = location_of(parts[-1])
        return self._emit_curve(self.values[variable], curve, ops[-1].results[0].type)

    def _rewrite_unfused(self, op: Operation) -> SSAValue:
        name, result, builder = _curve_name(op), op.results[0], self.builder
        curve = Curve(Kink(-1, 1), name, of_integers=not is_float(op.operands[0].type))
        if name in _SHARP_CURVES and element_of(op.operands[0].type) != i1:
            operands = [self._widen(operand, op) for operand in op.operands]
            if name == "abs":
                return self._cast_back(self._emit_curve(operands[0], curve, self.wide_type), result)
            if name == "comparison":
                return self._rewrite_comparison(op, curve, *operands)
            secret_first = sorted(operands, key=lambda value: value not in builder.secrets)
            return self._cast_back(self._rewrite_extreme(curve, *secret_first), result)
        secret = [operand for operand in op.operands if operand in self.secrets]
        if len(secret) == 1 and all(
            operand in secret or uniform_value_of(operand) is not None for operand in op.operands
        ):
            return self._rewrite_expression([op], secret[0], splits=False)
        if any(is_float(operand.type) for operand in op.operands):
            raise UnsupportedError(
                f"{name} of two variables cannot run on a secret value", "Write it with functions of one variable."
            )
        return self._rewrite_integer_pair(op, curve)

    def _rewrite_comparison(self, op: Operation, curve: Curve, a: SSAValue, b: SSAValue) -> SSAValue:
        relation, builder = op.relation if isinstance(op, CompareOp) else "gt", self.builder
        shape = shape_of(op.results[0].type)
        if relation in ("uno", "ord") and self._may_be_undefined(op.operands):
            raise UnsupportedError(
                "this tests a secret that may be NaN or infinite, and no ciphertext holds those",
                "Test the argument instead, as with x < 0 for np.isnan(np.log(x)), or give bounds that rule NaN out.",
            )
        if relation[-2:] not in RELATIONS:
            return builder.constant(np.full(shape, relation in ("true", "ord")), f64)
        holds = RELATIONS[relation[-2:]]
        if not self.as_floats:
            return self._emit_curve(
                builder.arithmetic("sub", a, b), replace(curve, exact=lambda x: holds(x, 0 * x)), i1
            )
        step = replace(curve, exact=lambda x: x > 0, is_step=True, decisive=isinstance(op, BeatsOp))
        equal = holds(np.zeros(()), np.zeros(()))
        result = builder.constant(np.full(shape, equal), f64)
        for side, pair in ((1, (a, b)), (-1, (b, a))):
            if holds(np.asarray(side), np.zeros(())) != equal:
                passed = self._emit_curve(builder.arithmetic("sub", *pair), step, f64)
                result = builder.arithmetic("sub" if equal else "add", result, passed)
        return result

    def _may_be_undefined(self, values: Sequence[SSAValue]) -> bool:
        """Tells whether one of the values is computed from a float that has no proven bounds."""
        needed = set(values)
        for op in reversed(self.generic.body.block.ops):
            needed.update(op.operands if needed.intersection(op.results) else ())
        return not all(np.isfinite(self.intervals[value].bounds()).all() for value in needed if is_float(value.type))

    def _rewrite_extreme(self, curve: Curve, a: SSAValue, b: SSAValue) -> SSAValue:
        """Writes a maximum or a minimum with a curve of the difference.

        `a` is secret. The absolute value takes half the terms, and passes on less noise.
        """
        builder, larger = self.builder, curve.name == "maximum"
        difference = builder.arithmetic("sub", a, b)
        if self.as_floats and b in builder.secrets:
            rest = builder.arithmetic("mul", builder.arithmetic("add", a, b), builder.constant(np.asarray(0.5), f64))
            kink = self._emit_curve(
                difference, replace(curve, exact=Kink(-0.5, 0.5) if larger else Kink(0.5, -0.5)), f64
            )
        else:
            rest = b
            kink = self._emit_curve(
                difference, replace(curve, exact=Kink(0, 1) if larger else Kink(1, 0)), self.wide_type
            )
        result = builder.arithmetic("add", kink, rest)
        if isinstance(kink.owner, CurveOp) and result is not kink:
            self.extremes[result] = a, b, kink.owner
        return result

    def _rewrite_integer_pair(self, op: Operation, curve: Curve) -> SSAValue:
        """Writes an op on two small integers as a curve of one number that holds both."""
        builder = self.builder
        (first_value, count, first), (second_value, _, second) = (
            self._encode_digit(value, op) for value in op.operands
        )
        both = builder.arithmetic(
            "add", first, builder.arithmetic("mul", second, builder.constant(count, self.wide_type))
        )

        def exact(x: Array) -> Array:
            upper, lower = np.divmod(x.astype(np.int64), count)
            return evaluate_elementwise(op, [first_value(lower), second_value(upper)])

        return self._emit_curve(both, replace(curve, exact=exact), op.results[0].type)

    def _encode_digit(self, value: SSAValue, op: Operation) -> tuple[Callable[[Array], Array], Array, SSAValue]:
        """Numbers an operand's values from 0. Returns the value for each number, their count, and the numbers."""
        if (constant := constant_of(value)) is not None:
            distinct, ranks = np.unique(widen(constant), return_inverse=True)
            numbers = self.builder.constant(ranks.reshape(constant.shape), self.wide_type)
            return partial(np.take, distinct, mode="clip"), np.asarray(len(distinct)), numbers
        low, high = np.clip(self.intervals[value].bounds(), -_BEYOND_TABLES, _BEYOND_TABLES).astype(int)
        numbers = self.builder.arithmetic("sub", self._widen(value, op), self.builder.constant(low, self.wide_type))
        return partial(np.add, low), np.asarray(high - low + 1), numbers

    def _emit_curve(self, argument: SSAValue, curve: Curve, like: Attribute) -> SSAValue:
        element = f64 if self.as_floats else element_of(like)
        if (constant := constant_of(argument)) is not None:
            return self.builder.constant(np.asarray(curve.exact(widen(constant))), element)
        op = CurveOp(operands=[argument], result_types=[shaped_type(shape_of(argument.type), element)])
        self.curves[op] = curve
        return self.builder.append(op)

    def _widen(self, value: SSAValue, reader: Operation | None = None) -> SSAValue:
        """Returns the value in the wide type. A `reader` looks at its value, so it must not have wrapped."""
        unsigned = reader is not None and reads_unsigned(reader)
        if reader and value in self.secrets and not is_float(value.type):
            require_unwrapped(value.type, self.intervals[value], unsigned or element_of(value.type) == i1, "reads")
        return self._cast(self.values[value], self.wide_type, unsigned)

    def _cast(self, value: SSAValue, element: Attribute, unsigned: bool = False) -> SSAValue:
        if (source_type := element_of(value.type)) == element:
            return value
        if isinstance(gather := value.owner, GatherOp) and len(gather.sources) == 1:
            return self.builder.gather([self._cast(gather.sources[0], element, unsigned)], gather.index)
        if source_type == IndexType() and element == f64:
            return self._cast(self._cast(value, i64), f64)
        name = cast_between(source_type, element, unsigned or dtype_of(source_type).kind in "bu")
        return self.builder.elementwise(name, [value], element)

    def _cast_back(self, value: SSAValue, like: SSAValue) -> SSAValue:
        return value if self.as_floats else self._cast(value, element_of(like.type))
