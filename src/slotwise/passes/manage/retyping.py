"""Puts chosen parameters into a function that `to-rlwe` left with nominal levels and scales."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from slotwise.dialects import rlwe
from slotwise.dialects.rlwe import CiphertextType, ParametersAttr, PlaintextsType, State, state_of
from slotwise.errors import CapacityError
from slotwise.schemes.parameters import Parameters


class RingTooSmallError(CapacityError):
    """This ring cannot hold the program securely, but one with `bits` of modulus might."""

    def __init__(self, cause: str, way_out: str, bits: int = 0) -> None:
        super().__init__(cause, way_out)
        self.bits = bits


def top_level(function: FuncOp) -> int:
    return state_of(rlwe.encrypted_arguments(function)[0]).level


def switches_keys(function: FuncOp) -> bool:
    return any(isinstance(op, rlwe.RotateOp | rlwe.RelinearizeOp) for op in function.body.block.ops)


def all_values(function: FuncOp) -> list[SSAValue]:
    return [*function.args, *(result for op in function.body.block.ops for result in op.results)]


def is_factor(value: SSAValue) -> bool:
    return isinstance(value.owner, rlwe.EncodeOp) and value.owner.factor is not None


def retyped(function: FuncOp, parameters: Parameters, scale: Callable[[State, bool], float]) -> FuncOp:
    """A copy with the primes that are never dropped put under level 0.

    `scale` gives the true scale for a nominal state, and is told whether that is the state of a plaintext factor.
    """
    function = function.clone()
    base = len(parameters.primes) - 1 - top_level(function)
    for value in all_values(function):
        if isinstance(value.type, CiphertextType | PlaintextsType):
            level, _, degree = state = value.type.data
            # A ciphertext that has only dropped levels keeps the scale that it had.
            op = value.owner
            true = state_of(op.input).scale if isinstance(op, rlwe.DropLevelOp) else scale(state, is_factor(value))
            Rewriter.replace_value_with_new_type(value, type(value.type)(State(level + base, true, degree)))
    function.update_function_type()
    return function


def adopt(function: FuncOp, parameters: Parameters) -> FuncOp:
    """Records the parameters. The attribute refuses insecure ones, so no backend is ever given any."""
    function.attributes[rlwe.PARAMETERS] = ParametersAttr(parameters)
    return function


def parameters_of(function: FuncOp) -> Parameters:
    attribute = function.attributes[rlwe.PARAMETERS]
    assert isinstance(attribute, ParametersAttr)
    return attribute.data
