"""The curve that a NumPy function of one variable becomes."""

import slotwise as sw
from slotwise.compiler.approximate.expressions import Expression
from slotwise.compiler.approximate.separate_variables import separate_variables
from slotwise.compiler.frontends.numpy.trace import trace
from slotwise.compiler.ingest.to_tensor_ext import ToTensorExt
from slotwise.compiler.ir.dialects.functions import entry_function, only_generic
from slotwise.compiler.ir.dialects.syntax import context
from slotwise.compiler.ir.evaluate.elementwise import is_elementwise


def to_expression(function):
    module = trace(function, [sw.Secret(2, "float64")]).module
    ToTensorExt().apply(context(), module)
    separate_variables(entry := entry_function(module), None, 0)
    block = only_generic(entry).body.block
    return Expression([op for op in block.ops if is_elementwise(op)], block.args[0])
