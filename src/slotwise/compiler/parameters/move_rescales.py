"""Moves the rescales of a CKKS function with nominal levels, where it queries a table that the server keeps.

The query's baby steps share one rescale. And since a call then sends little else, the results get a last one, which
about halves them. In a deep function that takes no further prime: the last product needed two to hold it anyway.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.compiler.costs.tally import split_inputs
from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.functions import terminator
from slotwise.compiler.ir.dialects.interface import Interface
from slotwise.compiler.ir.dialects.rlwe_types import CiphertextState, CiphertextType, PlaintextsType, state_of
from slotwise.compiler.ir.dialects.states import list_carried
from slotwise.compiler.parameters.retyping import top_level, typed_values
from slotwise.compiler.parameters.schedule import NOMINAL_SCALE

_DEEP = 4  # levels, from which the scale of a last product is too large for one prime


def move_rescales(function: FuncOp) -> None:
    """Rescales a query before its baby steps, and the results at the end, in place.

    States and bootstraps fix the last level, so with those the results stay as they are.
    """
    if not (Interface.of(function).real and (kept := set(split_inputs(function)[1]))):
        return
    ops = rlwe.encrypted_ops(function)
    for op in (op for op in ops if isinstance(op, rlwe.RotateOp)):
        _rescale_before(op, kept)
    is_fixed = list_carried(function) or any(isinstance(op, rlwe.BootstrapOp) for op in ops)
    if top_level(function) >= _DEEP and not is_fixed:
        _rescale_results(function)


def _rescale_before(op: rlwe.RotateOp, kept: Collection[SSAValue]) -> None:
    """Rescales the op's operand, if each of its rotations is rescaled only to meet kept inputs."""

    def meets_kept(rescale: Operation) -> bool:
        readers = (use.operation for use in rescale.results[0].uses)
        return isinstance(rescale, rlwe.RescaleOp) and all(any(each in kept for each in op.operands) for op in readers)

    rescales = [
        user for each in op.results if (user := each.get_user_of_unique_use()) and user.results and meets_kept(user)
    ]
    if len(rescales) == len(op.results) > 1:
        state = state_of(rescales[0].results[0])
        first = rlwe.RescaleOp.of([op.input], [state], location=op.location)
        rotate = rlwe.RotateOp.of([first.result], [state] * len(rescales), op.properties, op.location)
        rotate.attributes |= op.attributes
        Rewriter.insert_op([first, rotate], InsertPoint.before(op))
        for rescale, result in zip(rescales, rotate.results, strict=True):
            Rewriter.replace_op(rescale, [], [result])
        Rewriter.erase_op(op)


def _rescale_results(function: FuncOp) -> None:
    """Puts a level under all others, and rescales each result that is a product.

    Results that would have to be relinearized first are not worth that time.
    """
    end = terminator(function.body.block)
    states = [*map(state_of, end.operands)]
    ends_in_product = any(each.scale > NOMINAL_SCALE and not each.level for each in states)
    if not ends_in_product or any(each.degree > 1 for each in states):
        return
    raised = defaultdict[int, float](float)  # the scale that each level is rescaled from
    for value in typed_values(function):
        assert isinstance(value.type, CiphertextType | PlaintextsType)
        state = state_of(value)._replace(level=state_of(value).level + 1)
        raised[state.level] = max(raised[state.level], state.scale)
        Rewriter.replace_value_with_new_type(value, type(value.type)(state))

    def append(kind: type[rlwe.InPlaceOp], value: SSAValue, state: CiphertextState) -> SSAValue:
        Rewriter.insert_op(op := kind.of([value], [state], location=end.location), InsertPoint.before(end))
        return op.results[0]

    def lower(value: SSAValue) -> SSAValue:
        if (state := state_of(value)).scale == NOMINAL_SCALE:
            return value
        if state.scale < raised[state.level]:
            value = append(rlwe.UpscaleOp, value, state._replace(scale=raised[state.level]))
        return append(rlwe.RescaleOp, value, CiphertextState(state.level - 1, NOMINAL_SCALE))

    lowered = {value: lower(value) for value in dict.fromkeys(end.operands)}
    end.operands = [lowered[value] for value in end.operands]
    function.update_function_type()
