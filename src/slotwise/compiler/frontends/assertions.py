"""Takes each `cf.assert` out of a function, since no later stage may hold an op with a side effect.

One that is known to hold is dropped. One that is known to fail, or that depends on a secret, is refused. The rest
depend on public arguments: they make up a function of just those, in normal form, to be run in the clear at each call.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from xdsl.context import Context
from xdsl.dialects import affine, arith, cf, tensor
from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, DenseArrayBase, ModuleOp, TensorType, i1, i32
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.ir.affine import AffineMap
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.compiler.ingest.inline import inline_calls
from slotwise.compiler.ingest.to_tensor_ext import ToTensorExt
from slotwise.compiler.ingest.wrap_generic import inline_generics
from slotwise.compiler.ir.building.folding import constant_of, constant_op
from slotwise.compiler.ir.dialects import linalg
from slotwise.compiler.ir.dialects.control import Branch, Loop
from slotwise.compiler.ir.dialects.functions import dependents, functions, secret_arguments, terminator
from slotwise.compiler.ir.dialects.secret import plain_type
from slotwise.compiler.ir.dialects.values import element_of, location_of, shape_of
from slotwise.compiler.vectorize.vectorize_loops import VectorizeLoops
from slotwise.errors import SourceError, UnsupportedError

_SUFFIX = ".assertions"  # of the name of a function that checks another's public arguments


def outline_assertions(module: ModuleOp) -> None:
    """Moves the assertions of each function to a private function beside it."""
    if not any(map(_list_assertions, functions(module))):
        return
    for function in functions(module):
        inline_calls(function)
    for function in functions(module):
        if not function.sym_name.data.endswith(_SUFFIX) and (checker := take_assertions(function)):
            Rewriter.insert_op(checker, InsertPoint.after(function))


def take_assertions(function: FuncOp) -> FuncOp | None:
    """Erases the assertions of a function with no calls, and returns the function that checks those that are left."""
    if not (assertions := _list_assertions(function)):
        return None
    checker, secret = _compute_conditions(function), secret_arguments(function)
    block, end = checker.body.block, terminator(checker.body.block)
    secret_args = [argument for argument, is_secret in zip(block.args, secret, strict=True) if is_secret]
    secrets, left = dependents(secret_args), []
    for assertion, condition in zip(assertions, end.operands, strict=True):
        message, known = assertion.msg.data, constant_of(condition)
        if condition in secrets:
            raise UnsupportedError(
                f"the assertion {message!r} depends on a secret value, which the server cannot read",
                "Remove it, or return its condition as a result.",
                location_of(assertion),
            )
        if known is None:
            left.append(cf.AssertOp(condition, message))
            left[-1].location = assertion.location
        elif not known:
            cause = f"the assertion {message!r} always fails"
            raise SourceError(cause, "Correct the shapes or the constants that it checks.", location_of(assertion))
    _erase_assertions(function)
    if not left:
        return None
    Rewriter.replace_op(end, [*left, ReturnOp()], [])
    for argument in secret_args:
        block.erase_arg(argument)
    checker.update_function_type()
    return checker


def _list_assertions(function: FuncOp) -> list[cf.AssertOp]:
    return [op for op in function.walk() if isinstance(op, cf.AssertOp)]


def _erase_assertions(function: FuncOp) -> None:
    """Erases the assertions, and the loops and branches with no results, which can be there for nothing else."""
    for op in list(function.body.walk(region_first=True)):
        if isinstance(op, cf.AssertOp) or (op.regions and not op.results):
            Rewriter.erase_op(op)


def _compute_conditions(function: FuncOp) -> FuncOp:
    """Returns a copy in normal form, with no secret types, whose results say whether each assertion always holds."""
    types = [plain_type(argument.type) for argument in function.args]
    copy = FuncOp(function.sym_name.data + _SUFFIX, (types, ()), function.body.clone(), "private")
    copy.location, block = function.location, copy.body.block
    for argument, type in zip(block.args, types, strict=True):
        Rewriter.replace_value_with_new_type(argument, type)
    inline_generics(copy)
    _fold_sizes(copy)
    for assertion in (assertions := _list_assertions(copy)):
        while assertion.parent is not block:
            _hoist_assertion(assertion)
    Rewriter.replace_op(terminator(block), ReturnOp(*(each.arg for each in assertions)), [])
    _erase_assertions(copy)
    copy.update_function_type()
    module = ModuleOp([copy])
    for each in (VectorizeLoops(), ToTensorExt()):
        each.apply(Context(), module)
    copy.detach()
    return copy


def _fold_sizes(function: FuncOp) -> None:
    """Replaces each `tensor.dim` with a constant, so that what computes its tensor need not be lowered."""
    for op in list(function.walk()):
        if isinstance(op, tensor.DimOp) and (axis := constant_of(op.index)) is not None:
            shape = shape_of(op.source.type)
            if 0 <= axis < len(shape):
                Rewriter.replace_op(op, constant_op(np.asarray(shape[int(axis)]), op.result.type))


def _hoist_assertion(assertion: cf.AssertOp) -> None:
    """Moves an assertion out of the op around it, which gains a result: whether it held wherever it was reached."""
    block, parent = assertion.parent, assertion.parent_op()
    assert block and parent
    assertion.detach()
    if isinstance(parent, Loop):
        held = _hoist_from_loop(parent, assertion.arg)
    elif isinstance(parent, Branch):
        held = _hoist_from_branch(parent, block, assertion.arg)
    elif isinstance(parent, linalg.StructuredOp):
        held = _hoist_from_payload(parent, block, assertion.arg)
    else:
        cause = f"cf.assert is not supported in {parent.name}"
        raise UnsupportedError(cause, "Move it before that op.", location_of(assertion))
    assertion.operands[0] = held.results[-1]
    Rewriter.insert_op(assertion, InsertPoint.after(held))


def _hoist_from_loop(loop: Loop, condition: SSAValue) -> Operation:
    _accumulate(loop.body.block, condition)
    properties = dict(loop.properties)
    if isinstance(loop, affine.ForOp):
        counts = [len(loop.lowerBoundOperands), len(loop.upperBoundOperands), len(loop.inits) + 1]
        properties["operandSegmentSizes"] = DenseArrayBase.from_list(i32, counts)
    return _add_result(loop, type(loop), [_insert_true(loop, i1)], i1, properties)


def _hoist_from_branch(branch: Branch, taken: Block, condition: SSAValue) -> Operation:
    true = _insert_true(branch, i1)
    for region in branch.regions:
        if not region.blocks:
            region.add_block(Block([type(terminator(taken)).create()]))
        end = terminator(region.block)
        end.operands = [*end.operands, condition if region.block is taken else true]
    return _add_result(branch, type(branch), [], i1, branch.properties)


def _hoist_from_payload(op: linalg.StructuredOp, payload: Block, condition: SSAValue) -> Operation:
    """Rewrites the op as a `linalg.generic` that also reduces the condition over all its loops."""
    maps = op.maps()
    if len(payload.args) < len(op.operands):  # a linalg.map need not name its output
        payload.insert_arg(element_of(op.operands[-1].type), len(payload.args))
    _accumulate(payload, condition)
    properties = {"indexing_maps": ArrayAttr(map(AffineMapAttr, [*maps, AffineMap(maps[0].num_dims, 0, ())]))}
    true = _insert_true(op, TensorType(i1, ()))
    generic = _add_result(op, linalg.OPS["generic"], [true], true.type, properties)
    Rewriter.insert_op(held := tensor.ExtractOp(generic.results[-1], [], i1), InsertPoint.after(generic))
    return held


def _accumulate(body: Block, condition: SSAValue) -> None:
    """Gives a body one more argument, and makes it yield whether both that and the condition are true."""
    end, both = terminator(body), arith.AndIOp(body.insert_arg(i1, len(body.args)), condition)
    Rewriter.insert_op(both, InsertPoint.before(end))
    end.operands = [*end.operands, both.result]


def _insert_true(before: Operation, type: Attribute) -> SSAValue:
    Rewriter.insert_op(true := constant_op(np.ones((), np.int64), type), InsertPoint.before(before))
    return true.result


def _add_result(
    op: Operation,
    kind: type[Operation],
    operands: Sequence[SSAValue],
    result: Attribute,
    properties: Mapping[str, Attribute],
) -> Operation:
    """Replaces the op with one of the given kind, which has its regions, and more operands and one more result."""
    new = kind.create(
        operands=[*op.operands, *operands],
        result_types=[*op.result_types, result],
        properties=properties,
        regions=[op.detach_region(region) for region in tuple(op.regions)],
        location=op.location,
    )
    Rewriter.replace_op(op, new, new.results[:-1])
    return new
