"""Takes infinite constants out of the operands of an elementwise op on a secret.

No ciphertext holds infinity, but people write it: to mask attention scores, to start a maximum, to clip one side. Where
an operand is an infinite constant, the result is mostly a constant too, or the other operand.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from slotwise.base.arrays import Array
from slotwise.compiler.frontends.numpy.traced import Traced

_PROBES = (-2.0, 0.0, 0.5, 1.0, 3.0)  # one of each kind of number that an op on infinity can tell apart


def apply_around_infinities(ufunc: np.ufunc, rule: Callable[..., Any], operands: Sequence[Traced]) -> Any:
    """Applies the rule, with no infinity among its operands if that can be done."""
    if not operands[0].tape.infinities or not any(operand.secret for operand in operands):
        return rule(*operands)
    infinities = [find_infinities(operand) for operand in operands]
    if not (affected := np.any(np.broadcast_arrays(*infinities), axis=0)).any():
        return rule(*operands)
    with np.errstate(all="ignore"):
        results = np.array(
            [ufunc(*(np.where(infinite != 0, infinite, probe) for infinite in infinities)) for probe in _PROBES]
        )
    is_constant = affected & (results == results[0]).all(0)
    is_passed_through = affected & (np.moveaxis(results, 0, -1) == _PROBES).all(-1)
    if (affected != is_constant | is_passed_through).any():
        return rule(*operands)
    # A zero takes no work to put in place, but is no divisor.
    finite = [
        np.where(infinite != 0, int(ufunc is np.divide), each)
        for infinite, each in zip(infinities, operands, strict=True)
    ]
    result: Any = operands[0].lift(rule(*finite))
    if is_passed_through.any():
        for infinite, other in zip(infinities, finite[::-1], strict=True):
            result = np.where(is_passed_through & (infinite != 0), other, result)
    return np.where(is_constant, operands[0].lift(results[0], result.dtype), result)[()]


def find_infinities(array: Traced) -> Array:
    """Returns inf or -inf where the array holds that constant, and zero at the other elements."""
    ids = array.value.ids
    return np.select(
        [np.isin(ids, infinite_ids) for infinite_ids in array.tape.infinities.values()], [*array.tape.infinities], 0.0
    )
