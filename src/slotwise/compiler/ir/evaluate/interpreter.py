"""Runs a function of any level on NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from xdsl.dialects import arith, cf, func, tensor
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import SymbolTable

from slotwise.base.arrays import Array, centre, residues, widen
from slotwise.compiler.ir.dialects import control, linalg, secret, tensor_ext
from slotwise.compiler.ir.dialects.functions import captured_values, locate_errors_at
from slotwise.compiler.ir.dialects.interface import INTERFACE, Interface, modulus_of
from slotwise.compiler.ir.dialects.slots import VECTOR_DIALECTS
from slotwise.compiler.ir.dialects.syntax import SEE_SUPPORTED
from slotwise.compiler.ir.dialects.tensor import GenerateOp
from slotwise.compiler.ir.dialects.values import shape_of, to_array, wrap_values
from slotwise.compiler.ir.evaluate.elementwise import evaluate_elementwise, is_elementwise
from slotwise.compiler.ir.evaluate.movement import DATA_OPERANDS, evaluate_movement, evaluate_pad
from slotwise.compiler.ir.evaluate.vectors import evaluate_vectors
from slotwise.compiler.ir.evaluate.walk import walk
from slotwise.errors import InputError, UnsupportedError

Observer = Callable[[SSAValue, Array], None]
Scope = Mapping[SSAValue, Array]


def evaluate(function: func.FuncOp, arguments: Sequence[Array], observe: Observer | None = None) -> list[Array]:
    """Runs the function, and returns its results.

    A packed function takes and gives the tensors that its vectors stand for.
    """
    arguments = [widen(argument) for argument in arguments]
    if INTERFACE not in function.attributes:
        types = map(secret.plain_type, function.function_type.inputs)
        return _run_block(
            function.body.block, [wrap_values(*pair) for pair in zip(arguments, types, strict=True)], {}, observe
        )
    interface = Interface.of(function)
    if not (modulus := modulus_of(function)):
        return interface.unpack(_run_block(function.body.block, interface.pack(arguments), {}, observe))
    *ops, end = function.body.block.ops
    values: dict[SSAValue, Array] = dict(zip(function.args, interface.pack(arguments), strict=True))
    return interface.unpack(walk(ops, values, partial(evaluate_modulo, modulus), end.operands))


def evaluate_modulo(modulus: int, op: Operation, operands: list[Array]) -> list[Array]:
    """Evaluates an op modulo a prime.

    Each vector comes back as the residues nearest to zero. Public ops are evaluated as usual.
    """
    if op.dialect_name() not in VECTOR_DIALECTS:
        return evaluate_op(op, operands)
    results = evaluate_vectors(op, [residues(operand, modulus) for operand in operands])
    return [centre(result, modulus).astype(np.int64) for result in results]


def evaluate_op(op: Operation, operands: list[Array], scope: Scope | None = None) -> list[Array]:
    """Returns the op's results. `scope` holds the values that its regions use from outside."""
    if is_elementwise(op):
        return [evaluate_elementwise(op, operands)]
    if op.name in DATA_OPERANDS:
        return [evaluate_movement(op, operands)]
    if op.dialect_name() in VECTOR_DIALECTS:
        return evaluate_vectors(op, operands)
    match op:
        case arith.ConstantOp():
            return [widen(to_array(op.value))]
        case tensor_ext.ContractOp():
            return [wrap_values(einsum(op, operands), op.result.type)]
        case tensor_ext.SortOp():
            return [np.argsort(operands[0], stable=True) if op.indices else np.sort(operands[0])]
        case tensor.EmptyOp():
            return [wrap_values(np.zeros(shape_of(op.tensor.type), np.int64), op.tensor.type)]
        case tensor.DimOp():
            return [np.asarray(operands[0].shape[int(operands[1])])]
        case tensor.PadOp() | GenerateOp():
            shape = shape_of(op.result.type)
            generated = np.broadcast_to(
                _run_block(op.region.block, np.indices(shape, sparse=True), scope or {})[0], shape
            )
            return [
                evaluate_pad(op, operands[0], operands[1:], generated) if isinstance(op, tensor.PadOp) else generated
            ]
        case linalg.StructuredOp():
            return _evaluate_structured(op, operands, scope or {})
        case _ if isinstance(op, control.IndexOp):
            return [control.evaluate_index(op, operands)]
        case _ if isinstance(op, control.Loop):
            count = len(control.bound_operands(op))
            start, stop, step = control.counter_range(op, operands[:count])
            carried = operands[count:]
            for trip in range(control.trip_count(start, stop, step)):
                carried = _run_block(op.body.block, [np.asarray(start + trip * step), *carried], scope or {})
            return carried
        case _ if isinstance(op, control.Branch):
            taken = op.holds(operands) if isinstance(op, control.AffineIfOp) else operands[0]
            region = op.true_region if taken else op.false_region
            return _run_block(region.block, [], scope or {}) if region.blocks else []
        case cf.AssertOp():
            if not operands[0].all():
                raise InputError(f"the assertion {op.msg.data!r} fails", "Give public arguments for which it holds.")
            return []
        case secret.ConcealOp():
            return operands
        case func.CallOp() if isinstance(callee := SymbolTable.lookup_symbol(op, op.callee), func.FuncOp):
            return evaluate(callee, operands)
    raise UnsupportedError(f"{op.name} is not supported", SEE_SUPPORTED)


def einsum(op: tensor_ext.ContractOp, operands: Sequence[Array]) -> Array:
    with np.errstate(invalid="ignore"):  # a NaN is for the checks to refuse
        return np.asarray(np.einsum(op.subscripts.data, *operands, optimize=True))


def _run_block(
    block: Block, arguments: Sequence[Array], outer: Scope, observe: Observer | None = None, point: Sequence[Array] = ()
) -> list[Array]:
    """Runs a block, and returns what it yields.

    `point` is the position in the iteration space, when the block is the payload of a `linalg` op.
    """
    *ops, end = block.ops
    values = {value: outer[value] for value in captured_values(block)} | dict(zip(block.args, arguments, strict=False))

    def step(op: Operation, operands: list[Array]) -> list[Array]:
        with locate_errors_at(op):
            if isinstance(op, secret.GenericOp):
                return _run_block(op.body.block, operands, values, observe)
            if isinstance(op, linalg.IndexOp):
                return [point[op.dim.value.data]]
            if isinstance(op, tensor.ExtractOp) and any(index.ndim for index in operands[1:]):
                return [operands[0][tuple(operands[1:])]]
            results = evaluate_op(op, operands, values)
        if observe:
            for pair in zip(op.results, results, strict=True):
                observe(*pair)
        return results

    return walk(ops, values, step, end.operands)


def _evaluate_structured(op: linalg.StructuredOp, operands: list[Array], scope: Scope) -> list[Array]:
    """Runs the loops that index every result all at once, and the others one step at a time, in order."""
    sizes, payload, count = op.sizes(), op.payload(), len(op.inputs)
    parallel = set(range(len(sizes))).intersection(*(indexing.used_dims() for indexing in op.maps()[count:]))
    indices = [[np.broadcast_to(axis, sizes) for axis in op.indices(number)] for number in range(len(operands))]
    grid = [np.broadcast_to(axis, sizes) for axis in np.indices(sizes, sparse=True)]
    tensors = operands[:count] + [init.copy() for init in operands[count:]]
    for step in np.ndindex(*(1 if loop in parallel else size for loop, size in enumerate(sizes))):
        here = tuple(slice(None) if loop in parallel else at for loop, at in enumerate(step))
        picks = [tuple(axis[here] for axis in each) for each in indices]
        elements = [np.asarray(values[pick]) for values, pick in zip(tensors, picks, strict=True)]
        yielded = _run_block(payload, elements, scope, point=[axis[here] for axis in grid])
        for values, pick, result in zip(tensors[count:], picks[count:], yielded, strict=True):
            values[pick] = result
    return tensors[count:]
