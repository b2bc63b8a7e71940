"""Finds a block's expressions of one variable: elementwise ops on one secret and on uniform constants."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, Region, SSAValue

from slotwise.base.arrays import Array, widen
from slotwise.compiler.ir.building.builder import ON_SECRETS
from slotwise.compiler.ir.building.folding import constant_of, constant_op, uniform_value_of
from slotwise.compiler.ir.dialects.functions import locate_errors_at
from slotwise.compiler.ir.dialects.nonlinear import AssumeOp, BeatsOp, PolynomialOp
from slotwise.compiler.ir.dialects.values import element_of, is_float, wrap_values
from slotwise.compiler.ir.evaluate.elementwise import evaluate_elementwise, is_elementwise
from slotwise.fhe.polynomial_evaluation import least_depth

FLOAT_EXTREMES = ("arith.maximumf", "arith.maxnumf", "arith.minimumf", "arith.minnumf")
_SPARE_LEVELS = 3  # that an approximant must save, to be worth its limited range


def is_nonlinear(op: Operation) -> bool:
    """Returns whether the op would need a polynomial, on a secret."""
    return is_elementwise(op) and op.name not in ON_SECRETS and not isinstance(op, AssumeOp | PolynomialOp)


class Expressions:
    """The expressions of one block.

    The ops in `unfused` join none. An integer in `wide` takes too many values for a table.
    """

    def __init__(
        self,
        block: Block,
        secrets: Collection[SSAValue],
        unfused: Collection[Operation] = (),
        wide: Collection[SSAValue] = (),
    ) -> None:
        self.secrets = secrets
        self.variables: dict[Operation, SSAValue] = {}  # of each op that belongs to an expression
        self.starts: set[SSAValue] = set()  # results of those ops that are variables of their own
        self.needlessly_deep: set[Operation] = set()  # products that make a polynomial so, as Horner's rule does
        self._sizes: dict[SSAValue, tuple[int, int]] = {}  # the depth and the degree of each polynomial
        curved: set[SSAValue] = set()
        for op in block.ops:
            if op in unfused or not (variable := self._shared_variable(op)):
                continue
            self.variables[op] = variable
            if is_nonlinear(op) or curved.intersection(op.operands) - {variable}:
                curved.update(op.results)
            elif is_float(variable.type) and self._is_needlessly_deep(op, variable):
                curved.update(op.results)
                self.needlessly_deep.add(op)
            elif is_float(op.results[0].type) and not is_float(variable.type) and variable in wide:
                self.starts.update(op.results)

    def is_curved(self, op: Operation) -> bool:
        return is_nonlinear(op) or op in self.needlessly_deep

    def is_used_outside(self, value: SSAValue) -> bool:
        """Returns whether something outside its expression reads the value."""
        return any(use.operation not in self.variables for use in value.uses)

    def ops_of(self, value: SSAValue) -> list[Operation]:
        """Returns the ops from the value's variable to the value, in order."""
        assert isinstance(value.owner, Operation)
        variable, needed, ops = self.variables[value.owner], {value}, []
        for op in reversed(self.variables):
            if op.results[0] in needed and op.results[0] is not variable:
                needed.update(op.operands)
                ops.append(op)
        return ops[::-1]

    def _is_needlessly_deep(self, op: Operation, variable: SSAValue) -> bool:
        sizes = [(0, 1) if value is variable else self._sizes[value] for value in op.operands if value in self.secrets]
        depths, degrees = zip(*sizes, strict=True)
        product = op.name == "arith.mulf" and len(sizes) == 2
        depth, degree = max(depths) + product, sum(degrees) if product else max(degrees)
        self._sizes[op.results[0]] = depth, degree
        return bool(depth >= least_depth(degree) + _SPARE_LEVELS)

    def _shared_variable(self, op: Operation) -> SSAValue | None:
        if isinstance(op, BeatsOp) or not (op.name in ON_SECRETS or is_nonlinear(op)):
            return None
        found = {self._variable_of(value) for value in op.operands if value in self.secrets}
        alike = len(found) == 1 and all(
            value in self.secrets or uniform_value_of(value) is not None for value in op.operands
        )
        return found.pop() if alike else None

    def _variable_of(self, value: SSAValue) -> SSAValue:
        inner = isinstance(value.owner, Operation) and value not in self.starts and self.variables.get(value.owner)
        return inner or value


@dataclass(frozen=True, eq=False)
class Expression:
    """A function of one variable, made of ops. A call gives the last op's result for any number of values."""

    ops: Sequence[Operation]
    variable: SSAValue

    @cached_property
    def constants(self) -> dict[SSAValue, Array]:
        """The number that each of its other operands holds."""
        known = {self.variable, *(op.results[0] for op in self.ops)}
        return {each: _constant_of(each) for op in self.ops for each in op.operands if each not in known}

    def __call__(self, x: Array) -> Array:
        values = self.constants | {self.variable: wrap_values(x, self.variable.type)}
        for op in self.ops:
            values[op.results[0]] = evaluate_fused(op, [values[each] for each in op.operands])
        return values[self.ops[-1].results[0]]

    def function(self) -> FuncOp:
        """Returns the expression as a function of its own, for one scalar."""
        block = Block(arg_types=[element_of(self.variable.type)])
        values: dict[SSAValue, SSAValue] = {self.variable: block.args[0]}
        for op in self.ops:
            for operand in (each for each in op.operands if each not in values):
                block.add_op(constant := constant_op(_constant_of(operand), element_of(operand.type)))
                values[operand] = constant.result
            operands, types = [values[each] for each in op.operands], [element_of(op.results[0].type)]
            block.add_op(scalar_op := op.create(operands=operands, result_types=types, properties=op.properties))
            values[op.results[0]] = scalar_op.results[0]
        block.add_op(ReturnOp(scalar_op.results[0]))
        return FuncOp("expression", (block.arg_types, scalar_op.result_types), Region(block))

    @staticmethod
    def of(function: FuncOp) -> Expression:
        return Expression([op for op in function.body.block.ops if is_elementwise(op)], function.args[0])


def evaluate_fused(op: Operation, operands: list[Array]) -> Array:
    """Evaluates one op of an expression."""
    with locate_errors_at(op):
        result = evaluate_elementwise(op, operands)
    for place in find_conditions(op):
        result = np.where(operands[place] == 0, 0.0, result)
    return result


def find_conditions(op: Operation) -> list[int]:
    """Returns the places of the operands that make the op's result zero if they are, whatever the other one is.

    A `where` has become a product with its condition, and the side that is not taken may be undefined.
    """
    owners = [operand.owner for operand in op.operands] if op.name == "arith.mulf" else []
    return [at for at, owner in enumerate(owners) if isinstance(owner, Operation) and owner.name == "arith.uitofp"]


def _constant_of(value: SSAValue) -> Array:
    constant = constant_of(value)
    assert constant is not None
    return widen(constant.flat[0])
