"""NumPy's sums of products, all as contracts."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from slotwise.compiler.frontends.numpy.dispatch import handles
from slotwise.compiler.frontends.numpy.tape import Value
from slotwise.compiler.frontends.numpy.traced import Traced
from slotwise.errors import UnsupportedError

Loops = Sequence[int]


def contract(this: Traced, operands: Sequence[Any], labels: Sequence[Loops], kept: Loops, dtype: Any = None) -> Traced:
    """A sum of products of any number of operands. An axis of size 1 broadcasts."""
    lifted = [this.lift(operand) for operand in operands]
    dtype = np.result_type(*(operand.dtype for operand in lifted)) if dtype is None else np.dtype(dtype)
    if dtype.kind == "b":
        return this.lift(contract(this, [this.lift(each, dtype) for each in lifted], labels, kept, int), dtype)
    sizes: dict[int, int] = {}
    for operand, own in zip(lifted, labels, strict=True):
        for loop, size in zip(own, operand.shape, strict=True):
            sizes[loop] = np.broadcast_shapes(size, sizes.get(loop, 1))[0]
    factors: list[tuple[Value, Loops]] = []
    for operand, own in zip(lifted, labels, strict=True):
        spanned = [loop for loop, size in zip(own, operand.shape, strict=True) if size == sizes[loop]]
        shape = [sizes[loop] for loop in spanned]
        factors.append((this.lift(operand, dtype).reshape(shape).value, spanned))

    def combine(chosen: Sequence[int]) -> None:
        group = [factors[number] for number in chosen]
        factors[:] = [factor for number, factor in enumerate(factors) if number not in chosen]
        loops = dict.fromkeys(loop for _, own in group for loop in own)
        needed = {*kept, *(loop for _, own in factors for loop in own)}
        left = [loop for loop in loops if loop in needed] if factors else kept
        factors.append((this.tape.contract([value for value, _ in group], [own for _, own in group], left), left))

    def work(pair: tuple[int, int]) -> int:
        return math.prod(sizes[loop] for loop in {loop for number in pair for loop in factors[number][1]})

    # First each operand is summed along the loops that are its alone, and then the cheapest pairs are multiplied.
    for _ in range(len(factors)):
        combine([0])
    while len(factors) > 1:
        combine(min(combinations(range(len(factors)), 2), key=work))
    return this.result(factors[0][0], dtype)


@handles(np.einsum)
def _einsum(this: Traced, subscripts: Any, *given: Any, dtype: Any = None, order: Any = None) -> Traced:
    if not isinstance(subscripts, str):
        raise UnsupportedError("np.einsum takes its subscripts as a string here", "Write them as in 'ij,jk->ik'.")
    operands = [this.lift(operand) for operand in given]
    np.einsum(subscripts, *(np.ones((1,) * operand.ndim) for operand in operands))  # NumPy's own complaints
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")

    def loops(term: str, rank: int) -> list[int]:
        """Letters are their code points, and the axes of an ellipsis count back from -1."""
        before, dots, after = term.partition("...")
        return [*map(ord, before), *range(len(before + after) - rank if dots else 0, 0), *map(ord, after)]

    labels = [loops(term, operand.ndim) for term, operand in zip(terms, operands, strict=True)]
    if not arrow:
        output = "..." + "".join(sorted(letter for letter, n in Counter(inputs).items() if letter.isalpha() and n == 1))
    spare = -min([0, *(loop for own in labels for loop in own)])
    kept = loops(output, len(output.replace("...", "")) + spare)
    result = contract(this, operands, labels, kept, dtype)
    return operands[0].twin(result) if len(operands) == 1 and set(kept) == set(labels[0]) else result


def _require_equal(a: Traced, b: Traced, axes_a: Loops, axes_b: Loops) -> None:
    if [a.shape[axis] for axis in axes_a] != [b.shape[axis] for axis in axes_b]:
        raise ValueError(f"shapes {a.shape} and {b.shape} are not aligned for this product")


@handles(np.matmul, np.linalg.matmul)
def _matmul(this: Traced, lhs: Any, rhs: Any, dtype: Any = None) -> Traced:
    a, b = this.lift(lhs), this.lift(rhs)
    if not (a.ndim and b.ndim):
        raise ValueError("a matrix product does not take scalars: use *")
    _require_equal(a, b, [-1], [-min(2, b.ndim)])
    rows, columns = "i" * (a.ndim > 1), "k" * (b.ndim > 1)
    return _einsum(this, f"...{rows}j,...j{columns}->...{rows}{columns}", a, b, dtype=dtype)


@handles(np.tensordot, np.linalg.tensordot)
def _tensordot(this: Traced, a: Any, b: Any, axes: Any = 2) -> Traced:
    a, b = this.lift(a), this.lift(b)
    own, other = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    axes_a, axes_b = normalize_axis_tuple(own, a.ndim), normalize_axis_tuple(other, b.ndim)
    _require_equal(a, b, axes_a, axes_b)
    shared = dict(zip(axes_b, axes_a, strict=True))
    labels = [range(a.ndim), [shared.get(axis, a.ndim + axis) for axis in range(b.ndim)]]
    return contract(this, [a, b], labels, [loop for each in labels for loop in each if loop not in axes_a])


def _dot(this: Traced, lhs: Any, rhs: Any, axis: int = -2) -> Traced:
    a, b = this.lift(lhs), this.lift(rhs)
    return _tensordot(this, a, b, (-1, max(axis, -b.ndim)) if a.ndim and b.ndim else 0)


@handles(np.outer, np.linalg.outer)
def _outer(this: Traced, a: Any, b: Any) -> Traced:
    return _tensordot(this, this.lift(a).ravel(), this.lift(b).ravel(), 0)


@handles(np.vecdot, np.linalg.vecdot)
def _vecdot(this: Traced, x1: Any, x2: Any, axis: int = -1, dtype: Any = None) -> Traced:
    a, b = (this.lift(each).moveaxis(axis, -1) for each in (x1, x2))
    _require_equal(a, b, [-1], [-1])
    return _einsum(this, "...i,...i->...", a, b, dtype=dtype)


handles(np.inner)(lambda this, a, b: _dot(this, a, b, axis=-1))
handles(np.dot)(lambda this, a, b: _dot(this, a, b))
handles(np.vdot)(lambda this, a, b: _dot(this, this.lift(a).ravel(), this.lift(b).ravel()))
if hasattr(np, "matvec"):  # from NumPy 2.2 on
    handles(np.matvec)(lambda this, a, x: _matmul(this, a, this.lift(x)[..., None])[..., 0])
    handles(np.vecmat)(lambda this, x, a: _matmul(this, this.lift(x)[..., None, :], a)[..., 0, :])
