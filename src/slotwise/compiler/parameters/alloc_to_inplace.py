"""Gives every `rlwe` op its destinations, so that live ciphertexts bound the memory, and not the program's length.

An op writes over an operand that dies there if the library allows it, else over any dead ciphertext, and else to new
storage. The function stays in SSA form: a result is a new value that stands for its destination.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.interface import packed_functions
from slotwise.compiler.ir.dialects.rlwe_types import CiphertextType, is_encrypted, state_of
from slotwise.fhe.capabilities import Aliasing, Capabilities, find_library


@dataclass(frozen=True)
class AllocToInplace(ModulePass):
    name = "alloc-to-inplace"

    library: str = "lattigo"  # whose aliasing rules hold

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        library = find_library(self.library)
        for function in packed_functions(op, CiphertextType, "Run to-rlwe first."):
            alloc_to_inplace(function, library)


def alloc_to_inplace(function: FuncOp, library: Capabilities) -> None:
    """Gives each op of the function its destinations, and chooses again any that it has already.

    The function may overwrite its arguments.
    """
    block = function.body.block
    for op in rlwe.encrypted_ops(function):
        op.connect(op.sources, ())
    for alloc in [op for op in block.ops if isinstance(op, rlwe.AllocOp)]:
        Rewriter.erase_op(alloc)
    last_use = {operand: op for op in block.ops for operand in op.operands}
    dead = [argument for argument in rlwe.encrypted_arguments(function) if argument not in last_use]

    def take_buffer(like: SSAValue, op: Operation) -> SSAValue:
        """Returns a dead ciphertext to write over, or else a new one.

        Buffers grow as they must, so any dead one fits. The last to die is the likeliest to be in the cache.
        """
        if dead:
            return dead.pop()
        alloc = rlwe.AllocOp.create(result_types=[like.type], location=op.location)
        Rewriter.insert_op(alloc, InsertPoint.before(op))
        return alloc.result

    for op in rlwe.encrypted_ops(function):
        sources, rule = list(op.sources), library.aliasing_by_op.get(op.name, library.aliasing)
        dying = [value for value in dict.fromkeys(sources) if is_encrypted(value.type) and last_use[value] is op]
        if rule is Aliasing.ONLY_EITHER and sources[0] not in dying:
            sources.reverse()
        if rule in (Aliasing.ONLY_FIRST, Aliasing.ONLY_EITHER) and not isinstance(op, rlwe.CopyOp):
            if sources[0] not in dying:
                copy = rlwe.CopyOp.of(sources[:1], [state_of(sources[0])], location=op.location)
                copy.connect(sources[:1], [take_buffer(sources[0], op)])
                Rewriter.insert_op(copy, InsertPoint.before(op))
                sources[0] = copy.result
            reused = sources[:1]
        else:
            reused = dying[:1] if rule is Aliasing.ANY else []
        op.connect(sources, [*(take_buffer(result, op) for result in op.results[len(reused) :]), *reused])
        dead += [value for value in dying if value not in reused]
        dead += [result for result in op.results if result not in last_use]
