"""NumPy's sums and sums of products, all as contracts."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from slotwise.errors import UnsupportedError
from slotwise.frontends.numpy.tape import Value
from slotwise.frontends.numpy.traced import Traced

Loops = Sequence[int]


def _contract(this: Traced, operands: Sequence[Any], labels: Sequence[Loops], kept: Loops, dtype: Any = None) -> Traced:
    """A sum of products of any number of operands. An axis of size 1 broadcasts."""
    lifted = [this.lift(operand) for operand in operands]
    dtype = np.result_type(*(operand.dtype for operand in lifted)) if dtype is None else np.dtype(dtype)
    if dtype.kind == "b":
        raise UnsupportedError("a sum of products of booleans is not supported", "Convert them with .astype(int).")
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
    result = _contract(this, operands, labels, kept := loops(output, len(output.replace("...", "")) + spare), dtype)
    return operands[0].twin(result) if len(operands) == 1 and set(kept) == set(labels[0]) else result


def _require_equal(a: Traced, b: Traced, axes_a: Loops, axes_b: Loops) -> None:
    if [a.shape[axis] for axis in axes_a] != [b.shape[axis] for axis in axes_b]:
        raise ValueError(f"shapes {a.shape} and {b.shape} are not aligned for this product")


def _matmul(this: Traced, lhs: Any, rhs: Any, dtype: Any = None) -> Traced:
    a, b = this.lift(lhs), this.lift(rhs)
    if not (a.ndim and b.ndim):
        raise ValueError("a matrix product does not take scalars: use *")
    _require_equal(a, b, [-1], [-min(2, b.ndim)])
    rows, columns = "i" * (a.ndim > 1), "k" * (b.ndim > 1)
    return _einsum(this, f"...{rows}j,...j{columns}->...{rows}{columns}", a, b, dtype=dtype)


def _tensordot(this: Traced, lhs: Any, rhs: Any, axes: Any = 2) -> Traced:
    a, b = this.lift(lhs), this.lift(rhs)
    own, other = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    axes_a, axes_b = normalize_axis_tuple(own, a.ndim), normalize_axis_tuple(other, b.ndim)
    _require_equal(a, b, axes_a, axes_b)
    shared = dict(zip(axes_b, axes_a, strict=True))
    labels = [range(a.ndim), [shared.get(axis, a.ndim + axis) for axis in range(b.ndim)]]
    return _contract(this, [a, b], labels, [loop for each in labels for loop in each if loop not in axes_a])


def _dot(this: Traced, lhs: Any, rhs: Any, axis: int = -2) -> Traced:
    a, b = this.lift(lhs), this.lift(rhs)
    return _tensordot(this, a, b, (-1, max(axis, -b.ndim)) if a.ndim and b.ndim else 0)


def _axes(array: Traced, axis: Any) -> tuple[int, ...]:
    return normalize_axis_tuple(range(array.ndim) if axis is None else axis, array.ndim)


def _reduction(combine: Callable[[Traced, tuple[int, ...]], Traced]) -> Callable[..., Any]:
    def reduce(this: Traced, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
        array = this.lift(a)
        axes = _axes(array, axis)
        result = combine(this.lift(array, np.ones(1, array.dtype).sum(dtype=dtype).dtype), axes)
        return np.expand_dims(result, axes) if keepdims else result

    return reduce


_sum = _reduction(lambda x, axes: _contract(x, [x], [range(x.ndim)], [a for a in range(x.ndim) if a not in axes]))
_prod = _reduction(
    lambda x, axes: x.result(
        x.tape.product("arith.mulf" if x.dtype.kind == "f" else "arith.muli", x.value, axes), x.dtype
    )
)


def _mean(this: Traced, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, ddof: float = 0) -> Any:
    array = this.lift(a)
    total = _sum(this, array, axis, np.ones(1, array.dtype).mean(dtype=dtype).dtype, keepdims=keepdims)
    return this.lift(total / (math.prod(array.shape[each] for each in _axes(array, axis)) - ddof), total.dtype)


def _var(this: Traced, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, ddof: float = 0) -> Any:
    return _mean(this, (a - _mean(this, a, axis, dtype, keepdims=True)) ** 2, axis, dtype, keepdims=keepdims, ddof=ddof)


def _outer(this: Traced, a: Any, b: Any) -> Traced:
    return _tensordot(this, this.lift(a).ravel(), this.lift(b).ravel(), 0)


HANDLERS: dict[Any, Callable[..., Any]] = {
    np.einsum: _einsum,
    np.matmul: _matmul,
    np.tensordot: _tensordot,
    np.dot: lambda this, a, b: _dot(this, a, b),
    np.inner: lambda this, a, b: _dot(this, a, b, axis=-1),
    np.vdot: lambda this, a, b: _dot(this, this.lift(a).ravel(), this.lift(b).ravel()),
    np.outer: _outer,
    np.trace: lambda this, a, offset=0, axis1=0, axis2=1, dtype=None: _sum(
        this, a.diagonal(offset, axis1, axis2), -1, dtype
    ),
    np.sum: _sum,
    np.prod: _prod,
    np.mean: _mean,
    np.var: _var,
    (np.add, "reduce"): lambda this, a, axis=0, **options: _sum(this, a, axis, **options),
    (np.multiply, "reduce"): lambda this, a, axis=0, **options: _prod(this, a, axis, **options),
}
