"""Traced functions in normal form, for the tests of the later stages."""

from slotwise.compiler.frontends.numpy.trace import trace
from slotwise.compiler.ir.dialects.syntax import context
from slotwise.compiler.pipeline import NORMALIZATION_PASSES


def trace_normalized(function, *specs):
    """Returns the traced source, with its module in normal form."""
    source = trace(function, specs)
    for each in NORMALIZATION_PASSES:
        each.apply(context(), source.module)
    return source
