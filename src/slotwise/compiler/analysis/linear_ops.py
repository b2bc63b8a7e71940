"""Reads gathers and contracts as linear maps. The passes that choose layouts and that follow them share this view."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np
from xdsl.ir import Operation, SSAValue

from slotwise.base.arrays import Array, Shape
from slotwise.base.limits import require_terms
from slotwise.compiler.analysis.linear_map import MOST_BARE_ROTATIONS, Access, LinearMap
from slotwise.compiler.ir.building.folding import constant_of
from slotwise.compiler.ir.dialects.arith import MULTIPLICATIONS
from slotwise.compiler.ir.dialects.nonlinear import LookupOp, PolynomialOp
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.fhe.polynomial_evaluation import least_depth


def secret_factors(op: ContractOp, secrets: Collection[SSAValue]) -> list[tuple[SSAValue, Access]]:
    """Returns each secret tensor that the contract reads, and how. It reads through a gather, which is never built."""
    secret = [(value, labels) for value, labels in zip(op.factors, op.labels, strict=True) if value in secrets]
    require_terms(math.prod(op.sizes), len(secret))
    factors = []
    for value, labels in secret:
        view: Array | Shape = shape_of(value.type)
        if isinstance(gather := value.owner, GatherOp) and len(gather.sources) == 1:
            value, view = gather.sources[0], gather.index
        factors.append((value, Access.einsum(view, labels, op.sizes, len(shape_of(op.result.type)))))
    return factors


def is_read_through(op: Operation) -> bool:
    """Returns whether the op is a gather that only contracts use."""
    users = (use.operation for use in op.results[0].uses)
    return isinstance(op, GatherOp) and len(op.sources) == 1 and all(isinstance(user, ContractOp) for user in users)


def linear_map_of(op: ContractOp, source: Access, secrets: Collection[SSAValue]) -> tuple[LinearMap, SSAValue | None]:
    """Returns the linear map of a contract with one secret factor, and its public factor if it has one."""
    for value, labels in zip(op.factors, op.labels, strict=True):
        if value not in secrets:
            weight = Access.einsum(shape_of(value.type), labels, op.sizes, source.kept)
            return LinearMap(source, weight, constant_of(value)), value
    return LinearMap(source), None


def count_levels(op: Operation, secrets: Collection[SSAValue]) -> int:
    """Returns how many levels the op takes in any layout."""
    if isinstance(op, PolynomialOp):
        return op.approximant.depth + (op.approximant.scale != 1)
    return least_depth(len(op.table) - 1) if isinstance(op, LookupOp) else takes_level(op, secrets)


def takes_level(op: Operation, secrets: Collection[SSAValue]) -> bool:
    """Returns whether the op is a product that takes a level in any layout. One with integers may do without."""
    if len(op.operands) != 2 or not (isinstance(op, ContractOp) or op.name in MULTIPLICATIONS):
        return False
    for operand in op.operands:
        if operand not in secrets and (constant := constant_of(operand)) is not None:
            few = isinstance(op, ContractOp) and constant.size <= 2 * MOST_BARE_ROTATIONS
            weights = constant if few else constant.ravel()[:1]
            are_integers = np.isfinite(weights).all() and (weights.astype(float) % 1 == 0).all()
            return not (are_integers and (few or (constant == weights[0]).all()))
    return True
