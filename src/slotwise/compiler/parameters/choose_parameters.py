"""Lowers a packed function to `rlwe`, with the cheapest secure parameters that the noise model accepts."""

from __future__ import annotations

from xdsl.dialects.func import FuncOp

from slotwise.compiler.does_not_fit import DoesNotFit
from slotwise.compiler.parameters.ckks_parameters import manage_reals
from slotwise.compiler.parameters.integer_parameters import manage_integers
from slotwise.compiler.parameters.requirements import IntegerRequirement, Parameterized, Requirement
from slotwise.fhe.target import Target


def choose_parameters(packed: FuncOp, target: Target, requirement: Requirement) -> Parameterized | DoesNotFit:
    """Returns a new `rlwe` function with the cheapest parameters that meet the requirement in the target's ring."""
    if isinstance(requirement, IntegerRequirement):
        return manage_integers(packed, target, requirement)
    return manage_reals(packed, target, requirement)
