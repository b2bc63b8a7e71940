"""Puts chosen parameters into a function that `to-rlwe` left with nominal levels and scales.

A *nominal* level counts the rescales still to come, and a nominal CKKS scale is 2 after a rescale and is squared by
each product. A *true* level is one less than the ciphertext's number of primes, and a true scale is the library's.
"""

from __future__ import annotations

from collections.abc import Callable

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.rlwe_types import (
    CiphertextState,
    CiphertextType,
    PlaintextsType,
    set_parameters,
    state_of,
)
from slotwise.fhe.parameters import Parameters


def top_level(function: FuncOp) -> int:
    """Returns the highest level of any input or bootstrap."""
    bootstrapped = (op.result for op in function.body.block.ops if isinstance(op, rlwe.BootstrapOp))
    return max(state_of(value).level for value in (*rlwe.encrypted_arguments(function), *bootstrapped))


def typed_values(function: FuncOp) -> list[SSAValue]:
    """Returns the ciphertexts and the plaintexts."""
    values = (*function.args, *(result for op in function.body.block.ops for result in op.results))
    return [value for value in values if isinstance(value.type, CiphertextType | PlaintextsType)]


def is_factor(value: SSAValue) -> bool:
    """Tells whether the value is plaintexts that are multiplied by, and not added."""
    return isinstance(value.owner, rlwe.EncodeOp) and value.owner.factor is not None


def find_true_states(
    function: FuncOp, parameters: Parameters, scale: Callable[[SSAValue], float]
) -> dict[SSAValue, CiphertextState]:
    """Returns the level and the scale that each value has under the parameters.

    The primes that are never dropped go under the nominal level 0. With two of those, nominal level 0 is true level 1.
    """
    base = len(parameters.primes) - 1 - top_level(function)
    return {
        value: state_of(value)._replace(level=state_of(value).level + base, scale=scale(value))
        for value in typed_values(function)
    }


def apply_parameters(function: FuncOp, parameters: Parameters, states: dict[SSAValue, CiphertextState]) -> None:
    """Gives each value its true state, and the function its parameters."""
    for value, state in states.items():
        assert isinstance(value.type, CiphertextType | PlaintextsType)
        Rewriter.replace_value_with_new_type(value, type(value.type)(state))
    function.update_function_type()
    set_parameters(function, parameters)
