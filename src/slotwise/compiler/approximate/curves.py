"""Represents a program as a *skeleton*: sums, products and *curves*.

A curve is a function of one variable, which a polynomial is still to replace.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, result_def

from slotwise.base.arrays import Array, peak, widen
from slotwise.checks import AVOID_TIES, MORE_SAMPLES
from slotwise.compiler.ingest.secretize import mark_secret
from slotwise.compiler.ingest.wrap_generic import wrap
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.building.folding import remove_dead
from slotwise.compiler.ir.dialects.functions import locate_errors_at, secret_arguments, secret_values, terminator
from slotwise.compiler.ir.dialects.nonlinear import AssumeOp
from slotwise.compiler.ir.dialects.values import location_of
from slotwise.compiler.ir.evaluate.interpreter import evaluate_op
from slotwise.compiler.ir.evaluate.walk import walk
from slotwise.errors import InputError


@irdl_op_definition
class CurveOp(IRDLOperation):
    """Applies a curve to each element. It belongs to no dialect, since it never outlasts the pass."""

    name = "approximate.curve"

    argument = operand_def()
    result = result_def()


@dataclass(frozen=True)
class Kink:
    """Two straight lines that meet at zero, by their slopes."""

    left: float
    right: float

    def __call__(self, x: Array) -> Array:
        return np.asarray(np.where(x < 0, self.left, self.right) * x)


@dataclass(frozen=True, eq=False)
class Curve:
    """A function of one variable, and what is known of its shape."""

    exact: Callable[[Array], Array]
    name: str  # as the user would call it
    parts: tuple[Operation, ...] = ()  # the ops to approximate one by one, if the whole cannot be
    of_integers: bool = False
    is_sharp: bool = False  # whether it may have kinks or jumps, and so come out cheaper in parts
    is_step: bool = False  # `x > 0`
    decisive: bool = False  # a step whose two answers must not be blended
    has_poles: bool = False  # or grows so fast that a wider range may cost dearly

    @property
    def reads_ranks(self) -> bool:
        """Whether it is a `beats` of integers, which may be sums of blended comparisons."""
        return self.decisive and self.of_integers


@dataclass(frozen=True, eq=False)
class Skeleton:
    """A function of sums, products and curves, with no `secret.generic`. If it is for CKKS, all its secrets are f64."""

    function: FuncOp
    curves: Mapping[Operation, Curve]  # in order
    origins: Mapping[SSAValue, SSAValue]  # the values of the original function that some stand for
    extremes: Mapping[SSAValue, tuple[SSAValue, SSAValue, Operation]]  # each maximum or minimum's operands and curve

    @property
    def ops(self) -> list[Operation]:
        return list(self.function.body.block.ops)[:-1]

    @property
    def results(self) -> Sequence[SSAValue]:
        return terminator(self.function.body.block).operands

    @property
    def paired_extremes(self) -> dict[SSAValue, tuple[SSAValue, SSAValue, Operation]]:
        """The maxima and minima of two secrets. In CKKS each is their mean, and a curve of their difference."""
        secrets = secret_values(self.function)
        return {result: each for result, each in self.extremes.items() if result in secrets and each[1] in secrets}

    @property
    def witnessed(self) -> list[SSAValue]:
        """The arguments of the units' fits, which a witness must hold between -1 and 1."""
        return [op.result for op in self.ops if isinstance(op, AssumeOp) and op.witnessed is not None]

    def run(
        self,
        arguments: Sequence[Array],
        curve: Callable[[Operation, Array], Array],
        checks: bool = False,
        wanted: Sequence[SSAValue] = (),
    ) -> list[Array]:
        """Returns the results in the clear, or the `wanted` values, with the given values for the curves.

        With `checks`, it refuses a value outside the range that the program assumes.
        """

        def step(op: Operation, operands: list[Array]) -> list[Array]:
            if checks and isinstance(op, AssumeOp):
                _check_assumption(op, self.curves, *operands)
            with locate_errors_at(op):
                return [np.asarray(curve(op, operands[0]))] if op in self.curves else evaluate_op(op, operands)

        values: dict[SSAValue, Array] = dict(zip(self.function.args, map(widen, arguments), strict=True))
        with np.errstate(all="ignore"):
            return walk(self.ops, values, step, wanted or self.results)

    def run_exactly(self, arguments: Sequence[Array], wanted: Sequence[SSAValue]) -> list[Array]:
        """Returns the `wanted` values, with each curve's true values."""
        return self.run(arguments, lambda op, x: np.asarray(self.curves[op].exact(x), float), wanted=wanted)

    def replace_curves(
        self, write: Callable[[TensorBuilder, Operation, SSAValue], SSAValue], pinned: Sequence[SSAValue] = ()
    ) -> FuncOp:
        """Returns a function in normal form, with what `write` makes of each curve and its argument.

        The `pinned` values follow its results, so that no later rewrite removes them.
        """
        block, secret = Block(arg_types=self.function.body.block.arg_types), secret_arguments(self.function)
        builder = TensorBuilder(
            block, (argument for argument, is_secret in zip(block.args, secret, strict=True) if is_secret)
        )
        values: dict[SSAValue, SSAValue] = dict(zip(self.function.args, block.args, strict=True))
        for op in self.ops:
            builder.location = location_of(op)
            if op in self.curves:
                values[op.results[0]] = write(builder, op, values[op.operands[0]])
            elif isinstance(op, AssumeOp):
                values[op.result] = values[op.value]
            else:
                values[op.results[0]] = builder.append(op.clone(values))
        function = build_function_like(self.function, block, [values[value] for value in (*self.results, *pinned)])
        wrap(function)
        return function


def build_function_like(like: FuncOp, block: Block, results: Sequence[SSAValue]) -> FuncOp:
    """Ends the block with the results, and returns it as a function with the name and the secrets of `like`."""
    block.add_op(ReturnOp.create(operands=results, location=terminator(like.body.block).location))
    remove_dead(block)
    function = FuncOp(like.sym_name.data, (block.arg_types, [value.type for value in results]), Region(block))
    function.location, function.arg_attrs = like.location, like.arg_attrs
    mark_secret(function, secret_arguments(like))
    return function


def require_nonzero_divisor(op: Operation, curve: Curve, x: Array) -> None:
    """Refuses an argument at which the curve divides by zero. No sample and no wider domain would help there."""
    with np.errstate(all="ignore"):
        if "division" in curve.name and np.isinf(curve.exact(x)).any():
            raise InputError(
                "a divisor here is 0, as the count of an empty group is",
                "Keep it from 0. For a mean, divide the sum by np.maximum(count, 1). Or divide after decrypting.",
                location_of(op),
            )


def _check_assumption(op: AssumeOp, curves: Mapping[Operation, Curve], value: Array, low: Array, high: Array) -> None:
    slack = 1e-6 * np.maximum(np.abs(low), np.abs(high))  # for bounds that were rounded to float32
    if (outside := (value < low - slack) | (value > high + slack)).any():
        if op.witnessed is not None:
            cause = (
                f"a unit's value here is {peak(value):.3g} times as far from the middle of its range as the ends are"
            )
            raise InputError(f"these arguments are too unlike the samples: {cause}", MORE_SAMPLES, location_of(op))
        for user in (use.operation for use in op.result.uses if use.operation in curves):
            require_nonzero_divisor(user, curves[user], value)
        if (low == high).all():  # a count of winners, which near ties that go round in a circle have spoilt
            raise InputError(
                "some values here are so near that it is not clear which one wins", AVOID_TIES, location_of(op)
            )
        raise InputError(
            f"a value here is {value[outside].flat[0]:.6g}, outside the range {low.min():.6g} to {high.max():.6g} "
            "that it was compiled for",
            "Widen its domain, or compile again with arguments like these among the samples.",
            location_of(op),
        )
