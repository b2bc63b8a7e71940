"""Refuses a State whose update may go wrong in a way that only that call's own result would show.

A witness tells a client not to believe one result. But the server has stored the new State by then, and other parties
never see the witness. So an update may rest on nothing that a witness or a client's check vouches for.
"""

from __future__ import annotations

from xdsl.ir import Operation, SSAValue

from slotwise.compiler.approximate.curves import Skeleton
from slotwise.compiler.compiled import Compiled
from slotwise.compiler.ir.building.builder import FREE_CASTS
from slotwise.compiler.ir.dialects.nonlinear import AssumeOp
from slotwise.compiler.ir.dialects.states import find_states
from slotwise.compiler.ir.dialects.values import location_of
from slotwise.errors import UnsupportedError

_SUMS = ("arith.addi", "arith.addf")


def find_unseen_fault(compiled: Compiled) -> UnsupportedError | None:
    """Returns the refusal of a program with States, if it needs one."""
    if not (accuracy := compiled.accuracy):
        return None
    skeleton, checks = accuracy.skeleton, compiled.signature.checks
    states = find_states(skeleton.function)
    assumes = any(each.kind != "tie" for each in checks.witnesses) or any(e.argument in states for e in checks.extents)
    for number, result in zip(states, skeleton.results, strict=False):
        for op in _list_sources(skeleton, result):
            curve = skeleton.curves.get(op)
            may_blend = curve and curve.is_step and not curve.of_integers
            # A blend in a count is rounded one way or the other, as long as nothing else reads the count.
            if may_blend and (op in accuracy.watched or not _is_only_added_to(skeleton.function.args[number], result)):
                return UnsupportedError(
                    f"this compares floats to update the State arg{number}, which a near tie would spoil for good",
                    "Compare an argument as it is given, or integers. Or keep the terms in the State, and compare "
                    "in another result.",
                    location_of(op),
                )
            if assumes and (curve or isinstance(op, AssumeOp)):
                return UnsupportedError(
                    f"this updates the State arg{number}, and its range cannot be proven from the bounds",
                    "Give the arguments bounds that keep every function within its domain, or clip its argument.",
                    location_of(op),
                )
    return None


def _list_sources(skeleton: Skeleton, value: SSAValue) -> list[Operation]:
    """Returns the ops that the value is computed by, from the last back."""
    needed, ops = {value}, []
    for op in reversed(skeleton.ops):
        if op.results[0] in needed:
            needed.update(op.operands)
            ops.append(op)
    return ops


def _is_only_added_to(value: SSAValue, result: SSAValue) -> bool:
    """Tells whether nothing reads the value but sums on the way to the result."""
    while value is not result and value.first_use:
        user = value.get_user_of_unique_use()
        if not (user and (user.name in _SUMS or user.name in FREE_CASTS)):
            return False
        value = user.results[0]
    return True
