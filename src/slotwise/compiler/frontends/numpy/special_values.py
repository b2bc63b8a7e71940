"""Checks at each call that no public NaN or infinity reaches a function whose rule is right only without them.

No argument holds one, and a secret that may is refused for its range. But work in the clear can make one, as `p / q`
does, and a comparison or an index then hides it from the ranges. The checks are assertions, which no circuit holds.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from xdsl.dialects import cf
from xdsl.dialects.builtin import IntegerAttr, f64, i1, i64

from slotwise.compiler.frontends.numpy.dispatch import name_of
from slotwise.compiler.frontends.numpy.tape import SpecialValue, Tape, Value
from slotwise.compiler.ir.dialects.arith import CmpfOp
from slotwise.compiler.ir.dialects.values import location_attribute

# NumPy skips a NaN in these, ranks it last or passes it on. Their rules do none of that.
_NAN_SENSITIVE = frozenset(
    (
        *(np.nansum, np.nanprod, np.nancumsum, np.nancumprod, np.nanmean, np.nanvar, np.nanstd, np.nan_to_num),
        *(np.nanmax, np.nanmin, np.nanargmax, np.nanargmin, np.nanmedian, np.nanquantile, np.nanpercentile),
        *(np.argmax, np.argmin, np.median, np.quantile, np.percentile),
        *(np.searchsorted, np.digitize, np.histogram, np.interp, np.sign, np.heaviside),
    )
)
# The rules of these subtract two operands or multiply one by a zero, which makes a NaN of an infinity. NumPy does not.
_MAKE_NAN = frozenset((np.heaviside, np.hypot, np.interp, np.gradient))


def rule_out_around(function: Any, arguments: Iterable[Any], result: object) -> None:
    """Notes what one call of a NumPy function must not meet in its traced arguments, or make in its result."""
    if function in _NAN_SENSITIVE:
        _rule_out_in_each("NaN", function, arguments)
    if function is np.floor_divide:
        _rule_out_in_each("infinity", function, arguments)
    if function in _MAKE_NAN:
        _rule_out_in_each("NaN", function, result if isinstance(result, tuple | list) else [result])


def rule_out(special: SpecialValue, name: str, array: Any) -> None:
    """Notes that the function with this name must not meet such a value in a traced array, if that is public."""
    if not array.tape.is_finite and array.dtype.kind == "f" and array.size and not array.secret:
        array.tape.note_ruled_out(special, name, array.value)


def _rule_out_in_each(special: SpecialValue, function: Any, values: Iterable[Any]) -> None:
    for value in values:
        if isinstance(getattr(value, "tape", None), Tape):
            rule_out(special, name_of(function), value)


def assert_ruled_out(tape: Tape) -> None:
    """Appends a `cf.assert` for each line and function that `rule_out` has noted."""
    builder = tape.builder
    for (special, name, location), parts in tape.ruled_out.items():
        (values,) = tape.emit([Value(np.concatenate(parts), f64)], location)
        if special == "NaN":
            relation, operands = "ord", [values, values]
        else:
            relation, operands = "une", [builder.arithmetic("abs", values), builder.constant(np.asarray(np.inf), f64)]
        predicate = {"predicate": IntegerAttr(CmpfOp.PREDICATES.index(relation), i64)}
        holds = builder.reduce("arith.andi", builder.elementwise(CmpfOp.name, operands, i1, predicate), [0])
        builder.block.add_op(assertion := cf.AssertOp(holds, f"{name} meets no {special}"))
        assertion.location = location_attribute(location)
