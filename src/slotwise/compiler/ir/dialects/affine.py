"""Evaluates affine expressions over whole arrays of indices, and formats them as MLIR does."""

from collections.abc import Callable, Sequence

import numpy as np
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineSymExpr,
)
from xdsl.utils.exceptions import VerifyException

from slotwise.base.arrays import Array
from slotwise.errors import SourceError

_OPERATORS: dict[AffineBinaryOpKind, Callable[[Array, Array], Array]] = {
    AffineBinaryOpKind.Add: np.add,
    AffineBinaryOpKind.Mul: np.multiply,
    AffineBinaryOpKind.Mod: np.mod,
    AffineBinaryOpKind.FloorDiv: np.floor_divide,
    AffineBinaryOpKind.CeilDiv: lambda a, b: -(-a // b),
}


def evaluate_affine(expression: AffineExpr, indices: Sequence[Array], dimensions: int | None = None) -> Array:
    """Evaluates the expression at the indices.

    If `dimensions` is given, the indices after that many are the symbols.
    """
    match expression:
        case AffineConstantExpr():
            return np.asarray(expression.value)
        case AffineDimExpr():
            return indices[expression.position]
        case AffineSymExpr() if dimensions is not None:
            return indices[dimensions + expression.position]
        case AffineBinaryOpExpr():
            lhs, rhs = (evaluate_affine(side, indices, dimensions) for side in (expression.lhs, expression.rhs))
            if expression.kind not in (AffineBinaryOpKind.Add, AffineBinaryOpKind.Mul) and (rhs < 1).any():
                raise SourceError("an affine map divides by a number that is not positive", "Correct the map.")
            return np.asarray(_OPERATORS[expression.kind](lhs, rhs))
    raise VerifyException("an affine map with symbols is not supported")


def format_affine(expression: AffineExpr, binding: int = 0) -> str:
    """Formats an expression, with parentheses only if its context's precedence, `binding`, is higher.

    In xDSL's own form every operation has them.
    """
    if not isinstance(expression, AffineBinaryOpExpr):
        return str(expression)
    precedence = 1 if expression.kind is AffineBinaryOpKind.Add else 2
    lhs, rhs = format_affine(expression.lhs, 2 * precedence - 1), format_affine(expression.rhs, precedence + 1)
    text = f"{lhs} {expression.kind.get_token()} {rhs}"
    return f"({text})" if binding > precedence else text
