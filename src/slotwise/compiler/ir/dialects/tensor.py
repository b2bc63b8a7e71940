"""The `tensor` dialect, with the op that xDSL lacks."""

from xdsl.dialects import tensor
from xdsl.dialects.builtin import IndexType, TensorType
from xdsl.ir import Dialect
from xdsl.irdl import IRDLOperation, irdl_op_definition, region_def, result_def, traits_def
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from slotwise.compiler.ir.dialects.values import element_of, shape_of


@irdl_op_definition
class GenerateOp(IRDLOperation):
    """Builds a tensor from a body that gives the element at each index."""

    name = "tensor.generate"

    region = region_def("single_block")
    result = result_def(TensorType)
    traits = traits_def(Pure())
    assembly_format = "$region attr-dict `:` type($result)"

    def verify_(self) -> None:
        block, type = self.region.block, self.result.type
        if list(block.arg_types) != [IndexType()] * len(shape_of(type)):
            raise VerifyException("the body must take one index for each axis")
        if not isinstance(block.last_op, tensor.YieldOp) or list(block.last_op.operand_types) != [element_of(type)]:
            raise VerifyException("the body must yield one element")


Tensor = Dialect("tensor", [*tensor.Tensor.operations, GenerateOp])
