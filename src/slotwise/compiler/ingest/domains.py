"""Turns HEIR's `domain_lower` and `domain_upper` into `tensor_ext.assume` ops, and those on arguments into bounds."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import FloatAttr, IntegerAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.compiler.ir.building.folding import constant_of, constant_op, uniform_value_of
from slotwise.compiler.ir.dialects.functions import only_generic
from slotwise.compiler.ir.dialects.linalg import StructuredOp
from slotwise.compiler.ir.dialects.nonlinear import AssumeOp
from slotwise.compiler.ir.dialects.secret import SecretType
from slotwise.compiler.ir.dialects.values import is_float, location_of
from slotwise.compiler.ir.evaluate.elementwise import is_elementwise
from slotwise.errors import SourceError
from slotwise.specs import Secret, Spec

_ENDS = ("domain_lower", "domain_upper")


def assume_domains(function: FuncOp) -> None:
    """Wraps the operands of each op that has a domain in `tensor_ext.assume`.

    A domain is that of an op's variables: of a quotient's divisor, and of a `linalg` op's inputs.
    """
    for op in list(function.walk()):
        if not (all(end in op.attributes for end in _ENDS) and (is_elementwise(op) or isinstance(op, StructuredOp))):
            continue
        ends = _pop_domain(op)
        count = len(op.inputs) if isinstance(op, StructuredOp) else len(op.operands)
        for number in range(op.name == "arith.divf", count):
            type = (operand := op.operands[number]).type
            if not isinstance(type, SecretType) and is_float(type) and constant_of(operand) is None:
                constants = [constant_op(np.asarray(end), type) for end in ends]
                operands = [operand, *(each.result for each in constants)]
                assumed = AssumeOp.create(operands=operands, result_types=[type], location=op.location)
                Rewriter.insert_op([*constants, assumed], InsertPoint.before(op))
                op.operands[number] = assumed.result


def apply_domains(function: FuncOp, specs: Sequence[Spec]) -> list[Spec]:
    """Gives each argument without bounds the domain that the program assumes of it, if there is one."""
    generic, specs = only_generic(function), list(specs)
    for outer, inner in zip(generic.inputs, generic.body.block.args, strict=True):
        spec = specs[number := function.args.index(outer)]
        for op in (use.operation for use in inner.uses if isinstance(use.operation, AssumeOp) and not spec.bounds):
            low, high = map(uniform_value_of, op.operands[1:])
            specs[number] = spec if low is None or high is None else Secret(spec.shape, spec.dtype, (low, high))
    return specs


def _pop_domain(op: Operation) -> list[float]:
    given = [op.attributes.pop(end) for end in _ENDS]
    ends = [float(each.value.data) for each in given if isinstance(each, FloatAttr | IntegerAttr)]
    if len(ends) != 2 or not -math.inf < ends[0] < ends[1] < math.inf:
        raise SourceError(
            "this domain is not a range", "Give two finite numbers, with domain_lower the smaller.", location_of(op)
        )
    return ends
