"""Records the ops of a body in a graph, for all iterations at once. Work on known numbers is done on the spot."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX, i1
from xdsl.ir import Attribute, Operation, SSAValue

from slotwise.base.arrays import Array, Shape, element_numbers, widen
from slotwise.compiler.ingest.static_indices import index_outside_error
from slotwise.compiler.ir.building.folding import constant_of
from slotwise.compiler.ir.dialects.control import IndexOp, evaluate_index
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp
from slotwise.compiler.ir.dialects.values import element_of, shape_of, size_of, to_array, to_integers
from slotwise.compiler.ir.evaluate.elementwise import evaluate_elementwise, is_elementwise
from slotwise.compiler.ir.evaluate.movement import DATA_OPERANDS, evaluate_movement
from slotwise.compiler.vectorize.emitter import Emitter
from slotwise.compiler.vectorize.graph import ZERO, Kind
from slotwise.compiler.vectorize.scalars.loop_values import (
    NO_ADDRESS,
    RecordedTensor,
    StaticValue,
    Write,
    align_loop_axes,
    apply_writes,
    check_size,
    concatenate_elements,
    read_tensor,
    take_elements,
)
from slotwise.compiler.vectorize.vectorize_graph import vectorize
from slotwise.errors import InputError, SourceError

# An `SSAValue` is a tensor or a scalar that is computed outside all loops.
Value = SSAValue | StaticValue | RecordedTensor

Slice = tensor.ExtractSliceOp | tensor.InsertSliceOp


class NotRecordableError(Exception):
    """An index is not known, or there is no way to record the op."""


class OpRecorder:
    """Records straight-line ops for all iterations of the loops around them. The walker handles the control flow."""

    def __init__(self, emitter: Emitter, restricted: set[SSAValue]) -> None:
        self.emitter, self.graph, self.restricted = emitter, emitter.graph, restricted
        self.space: Shape = ()  # the trip counts of the loops around
        self.active: Array = np.ones(1, bool)  # the iterations that get here

    def record(self, op: Operation, operands: Sequence[Value]) -> Value:
        """Records the op, and returns its one result."""
        if is_elementwise(op):
            return self._record_elementwise(op, operands)
        if isinstance(op, IndexOp):
            return StaticValue(np.atleast_1d(evaluate_index(op, self.require_constants(operands))))
        match op:
            case arith.ConstantOp():
                return StaticValue(widen(to_array(op.value)).ravel())
            case tensor.EmptyOp():
                return RecordedTensor(np.full(size_of(op.tensor.type), ZERO))
            case tensor.DimOp():
                shape = shape_of(op.source.type)
                return StaticValue(
                    np.array(shape)[self._linearize(self.require_constants(operands[1:]), (len(shape),))]
                )
            case tensor.ExtractOp() | tensor.ExtractSliceOp():
                return self._record_extract(operands[0], self._addresses_of(op, op.operand_types[0], operands[1:]))
            case tensor.InsertOp() | tensor.InsertSliceOp():
                return self._record_insert(op, operands)
            case ContractOp():
                factors = align_loop_axes(*(self.ids(*pair) for pair in zip(operands, op.operand_types, strict=True)))
                check_size(np.broadcast_shapes(*(factor.shape[:-1] for factor in factors)), math.prod(op.sizes))
                kept, element = len(shape_of(op.result.type)), element_of(op.result.type)
                return RecordedTensor(self.graph.contract(factors, op.labels, op.sizes, kept, element))
        if op.name in DATA_OPERANDS:
            return self._record_movement(op, operands)
        raise NotRecordableError

    def as_recorded(self, value: Value, type: Attribute) -> RecordedTensor:
        if isinstance(value, StaticValue):
            return RecordedTensor(self.graph.constant(value.values, element_of(type)))
        if isinstance(value, SSAValue):
            return RecordedTensor(self.graph.tensor(value, value in self.restricted).ravel())
        return value

    def ids(self, value: Value, type: Attribute) -> Array:
        """Returns the ids of all the value's elements."""
        recorded = self.as_recorded(value, type)
        if isinstance(recorded.base, np.ndarray) and not recorded.writes:
            return recorded.base
        return read_tensor(self.graph, recorded, np.arange(size_of(type)))

    def materialize(self, values: Sequence[Value], types: Sequence[Attribute]) -> list[SSAValue]:
        """Emits the ops that the values still need, and returns their results. It is for use outside all loops."""
        pending = [number for number, value in enumerate(values) if not isinstance(value, SSAValue)]
        ids = [self.ids(values[number], types[number]).reshape(shape_of(types[number])) for number in pending]
        results = iter(vectorize(self.emitter, ids, [types[number] for number in pending]))
        return [value if isinstance(value, SSAValue) else next(results) for value in values]

    def constant_of(self, value: Value) -> Array | None:
        if isinstance(value, SSAValue):
            return None if (constant := constant_of(value)) is None else widen(constant).ravel()
        if isinstance(value, StaticValue):
            return value.values
        return (
            self.graph.constant_values(value.base) if isinstance(value.base, np.ndarray) and not value.writes else None
        )

    def require_constants(self, values: Sequence[Value]) -> list[Array]:
        """Returns indices, sizes or bounds, with the same axes. Raises `NotRecordableError` unless all are known."""
        numbers = [number for value in values if (number := self.constant_of(value)) is not None]
        if len(numbers) < len(values):
            raise NotRecordableError
        return align_loop_axes(*numbers) if numbers else []

    def select(self, condition: Value, if_true: Value, if_false: Value, type: Attribute) -> Value:
        """Records a `select` or a branch. Of two versions of one tensor, only what either side wrote is selected."""
        bits, *numbers = map(self.constant_of, (condition, if_true, if_false))
        if bits is not None and numbers[0] is not None and numbers[1] is not None:
            return StaticValue(np.where(*align_loop_axes(bits, numbers[0], numbers[1])))
        true, false = self.as_recorded(if_true, type), self.as_recorded(if_false, type)
        choice = self.ids(condition, i1) if bits is None else bits

        def choose(*sides: Array) -> Array:
            mask, a, b = align_loop_axes(choice, *sides)
            if bits is not None:
                return np.where(mask, a, b)
            select = Kind("arith.select", element := element_of(type), (i1, element, element))
            return np.where(a == b, a, self.graph.apply(select, [mask, a, b]))

        if true.base is not false.base or choice.shape[-1] > 1:
            return RecordedTensor(choose(self.ids(true, type), self.ids(false, type)))
        common = sum(a is b for a, b in zip(true.writes, false.writes, strict=False))
        if not (written := [write.addresses for write in (*true.writes[common:], *false.writes[common:])]):
            return true
        addresses = concatenate_elements(written)
        ids = choose(read_tensor(self.graph, true, addresses), read_tensor(self.graph, false, addresses))
        return self._append_write(RecordedTensor(true.base, true.writes[:common]), addresses, ids, type)

    def _record_elementwise(self, op: Operation, operands: Sequence[Value]) -> Value:
        if op.name == "arith.select":
            return self.select(operands[0], operands[1], operands[2], op.results[0].type)
        try:
            numbers = self.require_constants(operands)
        except NotRecordableError:
            ids = align_loop_axes(*(self.ids(*pair) for pair in zip(operands, op.operand_types, strict=True)))
            if all(each.shape == (1,) for each in ids):
                ids = [each.reshape(()) for each in ids]
            return RecordedTensor(np.atleast_1d(self.graph.apply(Kind.of(op), ids)))
        try:
            return StaticValue(evaluate_elementwise(op, numbers))
        except InputError:  # dividing by zero is no fault in an iteration that does not get here
            active, *numbers = align_loop_axes(self.active, *numbers)
            return StaticValue(evaluate_elementwise(op, [np.where(active, each, 1) for each in numbers]))

    def _record_extract(self, source: Value, addresses: Array) -> Value:
        if not isinstance(source, RecordedTensor) and (numbers := self.constant_of(source)) is not None:
            return StaticValue(take_elements(numbers, addresses))
        if isinstance(source, SSAValue):
            return RecordedTensor(self.graph.first_id(source, source in self.restricted) + np.maximum(addresses, 0))
        assert isinstance(source, RecordedTensor)
        return RecordedTensor(read_tensor(self.graph, source, addresses))

    def _record_insert(self, op: Operation, operands: Sequence[Value]) -> RecordedTensor:
        type = op.results[0].type
        addresses, ids = self._addresses_of(op, type, operands[2:]), self.ids(operands[0], op.operand_types[0])
        if ids.shape[-1] != addresses.shape[-1]:
            raise SourceError(f"{op.name} does not fit its types", "Correct its shapes.")
        return self._append_write(self.as_recorded(operands[1], type), addresses, ids, type)

    def _append_write(self, old: RecordedTensor, addresses: Array, ids: Array, type: Attribute) -> RecordedTensor:
        addresses, ids = align_loop_axes(addresses, ids)
        if self.graph.constant_values(ids) is None:
            ids = self.graph.record_store(ids, shape_of(type), addresses)
        new = RecordedTensor(old.base, (*old.writes, Write(*np.broadcast_arrays(addresses, ids))))
        return new if self.space else apply_writes(new)

    def _addresses_of(self, op: Operation, type: Attribute, operands: Sequence[Value]) -> Array:
        shape, indices = shape_of(type), self.require_constants(operands)
        if isinstance(op, Slice):
            dynamic = iter(indices)
            starts, sizes, steps = (
                [next(dynamic) if number == DYNAMIC_INDEX else np.array([number]) for number in to_integers(given)]
                for given in (op.static_offsets, op.static_sizes, op.static_strides)
            )
            if not len(starts) == len(sizes) == len(steps) == len(shape):
                raise NotRecordableError
            if any(np.ptp(size) or size.min() < 1 for size in sizes):
                raise NotRecordableError
            window = tuple(int(size.max()) for size in sizes)
            part = op.result if isinstance(op, tensor.ExtractSliceOp) else op.source
            if math.prod(window) != size_of(part.type):
                raise NotRecordableError
            grid = np.indices(window).reshape(len(window), math.prod(window))
            indices = [start + step * axis for start, step, axis in zip(starts, steps, grid, strict=True)]
        return self._linearize(indices, shape)

    def _linearize(self, indices: Sequence[Array], shape: Shape) -> Array:
        """Returns the row-major numbers of elements, and checks their bounds, in the iterations that get here."""
        if len(indices) != len(shape):
            raise SourceError(f"the shape {shape} takes {len(shape)} indices", "Give one for each axis.")
        addresses, *indices, active = align_loop_axes(np.zeros(1, np.int64), *indices, self.active)
        for index, size in zip(indices, shape, strict=True):
            if (active & ((index < 0) | (index >= size))).any():
                raise index_outside_error(shape)
            addresses = addresses * size + index
        return addresses if active.all() else np.where(active, addresses, NO_ADDRESS)

    def _record_movement(self, op: Operation, operands: Sequence[Value]) -> RecordedTensor:
        """Records any other op that moves data, by running it on element numbers once for each of its shifts."""
        types = op.operand_types[: DATA_OPERANDS[op.name]]
        starts = np.cumsum([0, *map(size_of, types)])
        numbers = [element_numbers(shape_of(type), start + 1) for type, start in zip(types, starts, strict=False)]
        amounts = self.require_constants(operands[len(types) :])
        rows = concatenate_elements([np.zeros(1, np.int64), *amounts])
        distinct, which = np.unique(rows.reshape(-1, rows.shape[-1]), axis=0, return_inverse=True)
        check_size(rows.shape[:-1], size_of(op.results[0].type))
        ends = np.cumsum([1, *(amount.shape[-1] for amount in amounts)])
        shifts = ([part.squeeze() for part in np.split(row, ends)[1:-1]] for row in distinct)
        index = np.stack([evaluate_movement(op, [*numbers, *shift]).ravel() for shift in shifts])
        sources = concatenate_elements(
            [np.array([ZERO]), *(self.ids(*pair) for pair in zip(operands, types, strict=False))]
        )
        return RecordedTensor(take_elements(sources, index[which.reshape(rows.shape[:-1])]))
