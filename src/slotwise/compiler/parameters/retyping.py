"""Puts chosen parameters into a function that `to-rlwe` left with nominal levels and scales."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.rlwe_types import CiphertextType, PlaintextsType, State, set_parameters, state_of
from slotwise.fhe.parameters import Parameters


def top_level(function: FuncOp) -> int:
    bootstrapped = (op.result for op in function.body.block.ops if isinstance(op, rlwe.BootstrapOp))
    return max(state_of(value).level for value in (*rlwe.encrypted_arguments(function), *bootstrapped))


def typed_values(function: FuncOp) -> list[SSAValue]:
    """The ciphertexts and the plaintexts."""
    values = (*function.args, *(result for op in function.body.block.ops for result in op.results))
    return [value for value in values if isinstance(value.type, CiphertextType | PlaintextsType)]


def is_factor(value: SSAValue) -> bool:
    return isinstance(value.owner, rlwe.EncodeOp) and value.owner.factor is not None


def true_states(function: FuncOp, parameters: Parameters, scale: Callable[[SSAValue], float]) -> dict[SSAValue, State]:
    """The primes that are never dropped go under level 0."""
    base = len(parameters.primes) - 1 - top_level(function)
    return {
        value: state_of(value)._replace(level=state_of(value).level + base, scale=scale(value))
        for value in typed_values(function)
    }


def apply_parameters(function: FuncOp, parameters: Parameters, states: dict[SSAValue, State]) -> None:
    for value, state in states.items():
        assert isinstance(value.type, CiphertextType | PlaintextsType)
        Rewriter.replace_value_with_new_type(value, type(value.type)(state))
    function.update_function_type()
    set_parameters(function, parameters)
