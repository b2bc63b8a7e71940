"""Proves that the calls of a template treat each row alike and on its own, however many rows there are.

By induction, each array either has nothing to do with the rows, or has one batch axis along which every row's part is
the same function of that row. A call keeps this true if all its results have a batch axis, and it does not go by
position along that axis. Only the functions that are listed here count as shown.
"""

from __future__ import annotations

import copy
import inspect
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from slotwise.base.arrays import Shape
from slotwise.compiler.frontends.numpy.call_log import Call, Constant
from slotwise.compiler.frontends.numpy.row_templates import GrowingAxis, Repeated, RowMultiple, Template
from slotwise.compiler.frontends.numpy.rules.lookups import take
from slotwise.compiler.frontends.numpy.stand_ins import Attribute, Method, Ref, list_leaves

_METHODS = {"T": np.transpose, "mT": np.matrix_transpose, "flatten": np.ravel, "fill": np.copyto}
_RESHAPES = (np.reshape, np.ravel)
_FILLS = (np.zeros_like, np.ones_like, np.empty_like, np.full_like)
_WRITES = (operator.setitem, np.copyto)
# If one of these worked along the batch axis, its result would lose that axis, or have another size there.
_SHOWN_BY_SHAPE = frozenset(
    (
        *(operator.pow, copy.copy, np.copy, np.copyto, np.astype, np.real, np.imag, np.broadcast_to, *_FILLS),
        *(np.where, np.select, np.clip, np.round, np.around, np.fix, np.isclose, np.nan_to_num, np.sinc),
        *(np.transpose, np.matrix_transpose, np.swapaxes, np.moveaxis, np.rollaxis, np.squeeze, np.expand_dims),
        *(np.atleast_1d, np.atleast_2d, np.atleast_3d, np.pad, np.tile, np.repeat, np.delete, sliding_window_view),
        *(np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack, np.append),
        *(np.split, np.array_split, np.hsplit, np.dsplit, np.unstack),
        *(np.sum, np.prod, np.mean, np.var, np.std, np.max, np.min, np.amax, np.amin, np.argmax, np.argmin),
        *(np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd, np.nanmax, np.nanmin, np.nanargmax, np.nanargmin),
        *(np.median, np.nanmedian),
        *(np.any, np.all, np.ptp, np.average, np.count_nonzero, np.trapezoid, np.trace, np.linalg.det),
        *(np.linalg.norm, np.linalg.vector_norm, np.linalg.matrix_norm, np.linalg.inv, np.linalg.matrix_power),
        *(np.dot, np.inner, np.tensordot, np.cross, np.linalg.matmul, np.linalg.vecdot, np.linalg.tensordot),
    )
)
# These go by position along the axes of their first argument that their options name.
_ALONG_AXES = frozenset(
    (
        *(np.roll, np.flip, np.rot90, np.diagonal, np.take, take, np.take_along_axis, np.diff, np.gradient),
        *(np.sort, np.argsort, np.partition, np.argpartition),
        *(np.quantile, np.percentile, np.nanquantile, np.nanpercentile),
        *(np.cumsum, np.cumprod, np.cumulative_sum, np.cumulative_prod, np.nancumsum, np.nancumprod),
    )
)
_ALONG_FIXED_AXES: dict[Any, tuple[int, ...]] = {np.tril: (-2, -1), np.triu: (-2, -1), np.flipud: (0,), np.fliplr: (1,)}
# These work element by element in the argument with this number.
_ELEMENTWISE_IN: dict[Any, int] = {
    **dict.fromkeys((np.interp, np.digitize, np.isin, np.choose, np.vander, np.outer), 0),
    **dict.fromkeys((np.polyval, np.searchsorted), 1),
}


class _Batched(NamedTuple):
    shape: Shape
    batch: GrowingAxis


def is_row_wise(template: Template) -> bool:
    results = template.returned if type(template.returned) in (tuple, list) else [template.returned]
    has_rows_first = all((found := _as_batched(template, each)) and found.batch == (0, 1) for each in results)
    return has_rows_first and all(_keeps_rows_apart(template, call) for call in template.calls)


def _keeps_rows_apart(template: Template, call: Call) -> bool:
    function, leaves = _as_function(call.function), list_leaves((call.args, call.kwargs))
    written = list_leaves(call.args[:1] if function in _WRITES else call.result)
    if any(type(leaf) is not Ref for leaf in written) or _has_stray_rows(function, call):
        return False
    operands = [found for leaf in leaves if (found := _as_batched(template, leaf))]
    if any(type(leaf) is Ref and template.forms[leaf.number].shape is None for leaf in (*leaves, *written)):
        # `x[mask]` may be read, worked on element by element, and written back.
        if function in (operator.getitem, operator.setitem):
            return _is_mask(template, call.args[1])
        return not operands and (function is operator.pow or (type(function) is np.ufunc and not function.signature))
    results = [found for leaf in written if (found := _as_batched(template, leaf))]
    if not (operands or results):
        return True
    if len(results) < len(written):
        return False
    if function in _RESHAPES:
        is_row_major = all(leaf == "C" for leaf in leaves if type(leaf) is str)
        return is_row_major and len({math.prod(shape[: batch.axis]) for shape, batch in (*operands, *results)}) == 1
    return len({each.batch.per_row for each in (*operands, *results)}) == 1 and _spares_batch(template, function, call)


def _spares_batch(template: Template, function: Any, call: Call) -> bool:
    """Returns whether a call whose results have a batch axis does not go by position along it."""
    if function in _SHOWN_BY_SHAPE or type(function) is np.ufunc:
        return True
    if type(getattr(function, "__self__", None)) is np.ufunc and function.__name__ in ("reduce", "outer"):
        return True
    if not call.args:
        return False
    if function in _ELEMENTWISE_IN:
        others = [each for number, each in enumerate(call.args) if number != _ELEMENTWISE_IN[function]]
        is_flat = function is not np.outer or len(getattr(_as_batched(template, call.args[0]), "shape", ())) == 1
        return is_flat and not any(_as_batched(template, leaf) for leaf in list_leaves((others, call.kwargs)))
    if function is np.einsum:
        terms = call.args[0].replace(" ", "").partition("->")[0].split(",")
        pairs = zip(terms, (_as_batched(template, each) for each in call.args[1:]), strict=True)
        is_flat = all(type(each) in (Ref, Constant, Repeated) for each in call.args[1:])
        return is_flat and len({_find_letter(term, found) for term, found in pairs if found}) == 1
    if not (first := _as_batched(template, call.args[0])):
        is_table = not any(_as_batched(template, leaf) for leaf in list_leaves(call.args[0]))
        return is_table and function in (operator.getitem, np.take, take)
    if function in (operator.getitem, operator.setitem):
        return _takes_all_rows(template, first, call.args[1]) or (
            function is operator.setitem and _is_mask(template, call.args[1])
        )
    axes = _list_axes(function, call) if function in _ALONG_AXES else _ALONG_FIXED_AXES.get(function, (None,))
    rank = len(first.shape)
    return all(type(axis) is int and axis % rank != first.batch.axis for axis in axes)


def _as_function(called: Callable[..., Any]) -> Any:
    """Returns NumPy's function for a method or an attribute of an array."""
    if isinstance(called, Method | Attribute):
        return _METHODS.get(called.name) or getattr(np, called.name, None)
    return called


def _as_batched(template: Template, item: Any) -> _Batched | None:
    if type(item) is Ref and (batch := template.batches[item.number]):
        return _Batched(template.forms[item.number].shape or (), batch)
    return _Batched(item.first.shape, item.batch) if type(item) is Repeated else None


def _has_stray_rows(function: Any, call: Call) -> bool:
    """Returns whether the row count is used as anything but a size of the result."""
    if function in (np.reshape, np.broadcast_to):
        others = [call.args[:1]]
    else:
        others = [call.args, *(value for key, value in call.kwargs.items() if key != "shape" or function not in _FILLS)]
    return any(type(leaf) is RowMultiple for leaf in list_leaves(others))


def _is_mask(template: Template, key: Any) -> bool:
    return type(key) is Ref and template.forms[key.number].dtype.kind == "b"


def _takes_all_rows(template: Template, array: _Batched, key: Any) -> bool:
    """Returns whether the key has a whole slice for the batch axis, and no batched index for any other."""

    def count_axes(part: Any) -> int:
        if part is None or part is ...:
            return 0
        if type(part) is Ref:
            return template.forms[part.number].ndim if _is_mask(template, part) else 1
        return len(part.shape) if type(part) is Constant and part.dtype.kind == "b" else 1

    parts = key if type(key) is tuple else (key,)
    if any(_as_batched(template, leaf) for leaf in list_leaves(key)):
        return False
    if any(type(part) is list and any(type(leaf) is not int for leaf in list_leaves(part)) for part in parts):
        return False
    rest = [slice(None)] * (len(array.shape) - sum(map(count_axes, parts)))
    by_axis = [each for part in parts for each in (rest if part is ... else [part] * count_axes(part))]
    part, size = [*by_axis, *rest][array.batch.axis], array.shape[array.batch.axis]
    is_plain = type(part) is slice and all(end is None or type(end) is int for end in list_leaves(part))
    return is_plain and part.indices(size) == (0, size, 1)


def _list_axes(function: Any, call: Call) -> list[Any]:
    (bound := inspect.signature(function).bind(*call.args, **call.kwargs)).apply_defaults()
    return list_leaves([value for name, value in bound.arguments.items() if name in ("axis", "axes", "axis1", "axis2")])


def _find_letter(term: str, operand: _Batched) -> str:
    """Returns the subscript of the batch axis in a term of `einsum`, or a dot if the ellipsis covers it."""
    return term.replace("...", "." * (len(operand.shape) - len(term) + 3))[operand.batch.axis]
