"""Traces NumPy's sums of products, all as contracts."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from slotwise.base.limits import require_terms
from slotwise.compiler.frontends.numpy.dispatch import handles
from slotwise.compiler.frontends.numpy.tape import MOST_REPEATED_TERMS, Value
from slotwise.compiler.frontends.numpy.traced import Traced
from slotwise.errors import UnsupportedError

Loops = Sequence[int]


def contract(
    tracer: Traced, operands: Sequence[Any], labels: Sequence[Loops], kept: Loops, dtype: Any = None
) -> Traced:
    """Sums the product of any number of operands over the loops that are not kept. An axis of size 1 broadcasts."""
    lifted = [_lift_factor(tracer, operand) for operand in operands]
    dtype = np.result_type(*(operand.dtype for operand in lifted)) if dtype is None else np.dtype(dtype)
    if (product := _contract_table(lifted, labels, kept, dtype)) is not None:
        return product
    if dtype.kind == "b":
        return tracer.lift(contract(tracer, [tracer.lift(each, dtype) for each in lifted], labels, kept, int), dtype)
    sizes: dict[int, int] = {}
    for operand, operand_loops in zip(lifted, labels, strict=True):
        for loop, size in zip(operand_loops, operand.shape, strict=True):
            sizes[loop] = np.broadcast_shapes(size, sizes.get(loop, 1))[0]
    factors: list[tuple[Value, Loops]] = []
    for operand, operand_loops in zip(lifted, labels, strict=True):
        spanned = [loop for loop, size in zip(operand_loops, operand.shape, strict=True) if size == sizes[loop]]
        shape = [sizes[loop] for loop in spanned]
        factor = tracer.lift(operand, dtype).value
        factors.append((Value(factor.ids.reshape(shape), factor.element), spanned))

    def combine(chosen: Sequence[int]) -> None:
        group = [factors[number] for number in chosen]
        factors[:] = [factor for number, factor in enumerate(factors) if number not in chosen]
        loops = dict.fromkeys(loop for _, operand_loops in group for loop in operand_loops)
        needed = {*kept, *(loop for _, operand_loops in factors for loop in operand_loops)}
        remaining = [loop for loop in loops if loop in needed] if factors else kept
        total = tracer.tape.contract([value for value, _ in group], [each for _, each in group], remaining)
        factors.append((total, remaining))

    def count_terms(pair: tuple[int, int]) -> int:
        return math.prod(sizes[loop] for loop in {loop for number in pair for loop in factors[number][1]})

    # First each operand is summed along the loops that are its alone, and then the cheapest pairs are multiplied.
    for _ in range(len(factors)):
        combine([0])
    while len(factors) > 1:
        combine(min(combinations(range(len(factors)), 2), key=count_terms))
    return tracer.make_result(factors[0][0], dtype)


def _lift_factor(tracer: Traced, operand: Any) -> Any:
    """Returns a traced array, or a large table as it is: tracing one would take several times its memory."""
    is_table = type(operand) in (np.ndarray, np.memmap) and operand.size > MOST_REPEATED_TERMS
    if not (is_table and operand.dtype.kind in "biuf"):
        return tracer.lift(operand)
    require_terms(operand.size, 1)
    return np.asarray(operand)


def _contract_table(factors: list[Any], labels: Sequence[Loops], kept: Loops, dtype: np.dtype[Any]) -> Traced | None:
    """Returns the product of a table and a traced array, or None if these are other factors, or need more steps."""
    if sorted(isinstance(each, Traced) for each in factors) != [False, True] or dtype.kind == "b":
        return None
    first = int(isinstance(factors[0], Traced))
    (table, other), labels = (factors[first], factors[1 - first]), [labels[first], labels[1 - first]]
    sizes = {
        (loop, size)
        for each, loops in zip((table, other), labels, strict=True)
        for loop, size in zip(loops, each.shape, strict=True)
    }
    is_plain = len(sizes) == len({*labels[0], *labels[1]}) and {*labels[1]} <= {*labels[0], *kept}
    if not (is_plain and np.isfinite(table).all()):
        return None
    if not dtype.kind == table.dtype.kind == "f":
        table = table.astype(float if dtype.kind == "f" else dtype, copy=False)
    cast: Traced = other.lift(other, dtype)
    return cast.make_result(cast.tape.contract_table(table, cast.value, labels, kept), dtype)


@handles(np.einsum)
def _einsum(tracer: Traced, subscripts: Any, *given: Any, dtype: Any = None, order: Any = None) -> Traced:
    if not isinstance(subscripts, str):
        raise UnsupportedError("np.einsum takes its subscripts as a string here", "Write them as in 'ij,jk->ik'.")
    operands = [_lift_factor(tracer, operand) for operand in given]
    np.einsum(subscripts, *(np.ones((1,) * operand.ndim) for operand in operands))  # NumPy's own complaints
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")

    def parse_loops(term: str, rank: int) -> list[int]:
        """Returns the loop of each axis.

        Letters are their code points, and the axes of an ellipsis count back from -1.
        """
        before, dots, after = term.partition("...")
        return [*map(ord, before), *range(len(before + after) - rank if dots else 0, 0), *map(ord, after)]

    labels = [parse_loops(term, operand.ndim) for term, operand in zip(terms, operands, strict=True)]
    if not arrow:
        output = "..." + "".join(sorted(letter for letter, n in Counter(inputs).items() if letter.isalpha() and n == 1))
    ellipsis_rank = -min([0, *(loop for operand_loops in labels for loop in operand_loops)])
    kept = parse_loops(output, len(output.replace("...", "")) + ellipsis_rank)
    result = contract(tracer, operands, labels, kept, dtype)
    return operands[0].mark_may_alias(result) if len(operands) == 1 and set(kept) == set(labels[0]) else result


def _require_equal(a: Traced, b: Traced, axes_a: Loops, axes_b: Loops) -> None:
    if [a.shape[axis] for axis in axes_a] != [b.shape[axis] for axis in axes_b]:
        raise ValueError(f"shapes {a.shape} and {b.shape} are not aligned for this product")


@handles(np.matmul, np.linalg.matmul)
def _matmul(tracer: Traced, lhs: Any, rhs: Any, dtype: Any = None) -> Traced:
    a, b = _lift_factor(tracer, lhs), _lift_factor(tracer, rhs)
    if not (a.ndim and b.ndim):
        raise ValueError("a matrix product does not take scalars: use *")
    _require_equal(a, b, [-1], [-min(2, b.ndim)])
    rows, columns = "i" * (a.ndim > 1), "k" * (b.ndim > 1)
    return _einsum(tracer, f"...{rows}j,...j{columns}->...{rows}{columns}", a, b, dtype=dtype)


def _tensordot(tracer: Traced, a: Any, b: Any, axes: Any) -> Traced:
    a, b = _lift_factor(tracer, a), _lift_factor(tracer, b)
    given_a, given_b = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    axes_a, axes_b = normalize_axis_tuple(given_a, a.ndim), normalize_axis_tuple(given_b, b.ndim)
    _require_equal(a, b, axes_a, axes_b)
    shared = dict(zip(axes_b, axes_a, strict=True))
    labels = [range(a.ndim), [shared.get(axis, a.ndim + axis) for axis in range(b.ndim)]]
    return contract(tracer, [a, b], labels, [loop for each in labels for loop in each if loop not in axes_a])


def _dot(tracer: Traced, lhs: Any, rhs: Any, axis: int = -2) -> Traced:
    a, b = _lift_factor(tracer, lhs), _lift_factor(tracer, rhs)
    return _tensordot(tracer, a, b, (-1, max(axis, -b.ndim)) if a.ndim and b.ndim else 0)


@handles(np.outer, np.linalg.outer)
def _outer(tracer: Traced, a: Any, b: Any) -> Traced:
    return _tensordot(tracer, tracer.lift(a).ravel(), tracer.lift(b).ravel(), 0)


@handles(np.vecdot, np.linalg.vecdot)
def _vecdot(tracer: Traced, x1: Any, x2: Any, axis: int = -1, dtype: Any = None) -> Traced:
    a, b = (np.moveaxis(_lift_factor(tracer, each), axis, -1) for each in (x1, x2))
    _require_equal(a, b, [-1], [-1])
    return _einsum(tracer, "...i,...i->...", a, b, dtype=dtype)


handles(np.tensordot, np.linalg.tensordot)(lambda tracer, a, b, axes=2: _tensordot(tracer, a, b, axes)[...])
handles(np.inner)(lambda tracer, a, b: _dot(tracer, a, b, axis=-1))
handles(np.dot)(lambda tracer, a, b: _dot(tracer, a, b))
handles(np.vdot)(lambda tracer, a, b: _dot(tracer, tracer.lift(a).ravel(), tracer.lift(b).ravel()))
if hasattr(np, "matvec"):  # from NumPy 2.2 on
    handles(np.matvec)(lambda tracer, a, x: _matmul(tracer, a, tracer.lift(x)[..., None])[..., 0])
    handles(np.vecmat)(lambda tracer, x, a: _matmul(tracer, tracer.lift(x)[..., None, :], a)[..., 0, :])
