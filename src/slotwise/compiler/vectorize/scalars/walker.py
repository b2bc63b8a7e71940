"""Takes a region, and rewrites its block with the scalar ops and the loops vectorised. Other ops are copied."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import numpy as np
from xdsl.dialects import tensor
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from slotwise.base.arrays import Array, Shape
from slotwise.base.limits import LOOP_POINTS, UNROLLED_OPS
from slotwise.compiler.ingest.static_indices import unknown_index_error
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.building.folding import remove_dead
from slotwise.compiler.ir.dialects.control import (
    AffineIfOp,
    Branch,
    IndexOp,
    Loop,
    bound_operands,
    counter_range,
    trip_count,
)
from slotwise.compiler.ir.dialects.functions import captured_values, locate_errors_at, terminator
from slotwise.compiler.ir.dialects.values import location_of, shape_of, size_of
from slotwise.compiler.ir.evaluate.elementwise import is_elementwise
from slotwise.compiler.ir.evaluate.walk import walk
from slotwise.compiler.vectorize.emitter import Emitter
from slotwise.compiler.vectorize.graph import Graph
from slotwise.compiler.vectorize.scalars.loop_values import (
    LoopCarried,
    RecordedTensor,
    StaticValue,
    TooManyPointsError,
    Write,
    align_loop_axes,
    apply_writes,
    check_size,
    resolve_carried,
)
from slotwise.compiler.vectorize.scalars.recorder import NotRecordableError, OpRecorder, Slice, Value
from slotwise.errors import CapacityError, UnsupportedError

ElementAccess = tensor.ExtractOp | tensor.InsertOp | tensor.FromElementsOp

_MAX_LARGE_TRIPS = 64
_FIRST_INDEX: dict[type[Operation], int] = {tensor.ExtractOp: 1, tensor.InsertOp: 2}  # among the operands

Scope = Mapping[SSAValue, Value]


def vectorize_region(region: Region, restricted: set[SSAValue], emitter: type[Emitter], enters_loops: bool) -> None:
    """Replaces the region's block with a vectorised one.

    `restricted` holds the marks of the restriction analysis, and gains those of the new values.
    """
    old, new, graph = region.block, Block(arg_types=region.block.arg_types), Graph()
    for op in old.walk():
        graph.note_op(op.name)
    for before, after in zip(old.args, new.args, strict=True):
        after.name_hint = before.name_hint
        if before in restricted:
            restricted.add(after)
    walker = _Walker(OpRecorder(emitter(graph, TensorBuilder(new, ())), restricted), enters_loops)
    end = terminator(old)
    results = walker.run(old, new.args, {})
    walker.builder.location = location_of(end)
    new.add_op(end.clone(dict(zip(end.operands, walker.recorder.materialize(results, end.operand_types), strict=True))))
    region.erase_block(old, safe_erase=False)
    region.add_block(new)
    remove_dead(new)


class _Walker:
    """Visits a block's ops, and records, unrolls or copies each."""

    def __init__(self, recorder: OpRecorder, enters_loops: bool) -> None:
        self.recorder, self.graph, self.builder = recorder, recorder.graph, recorder.emitter.builder
        self.enters_loops = enters_loops
        self._unrolling = 0
        self._unrolled_ops = 0

    def run(self, block: Block, arguments: Sequence[Value], scope: Scope) -> list[Value]:
        """Records or copies the block's ops, and returns what it yields."""
        *ops, end = block.ops
        values: dict[SSAValue, Value] = {value: scope.get(value, value) for value in captured_values(block)}
        values.update(zip(block.args, arguments, strict=True))

        def step(op: Operation, operands: list[Value]) -> list[Value]:
            self.graph.location = self.builder.location = location_of(op)
            with locate_errors_at(op):
                return self._visit(op, operands, values)

        return walk(ops, values, step, end.operands)

    def _visit(self, op: Operation, operands: list[Value], scope: Scope) -> list[Value]:
        if self.enters_loops and isinstance(op, Loop):
            return self._visit_loop(op, operands, scope)
        if self.enters_loops and isinstance(op, Branch):
            return self._visit_branch(op, operands, scope)
        if self.recorder.space:
            return [self.recorder.record(op, operands)]
        if self._is_scalar(op):
            with suppress(NotRecordableError):
                return [self.recorder.record(op, self._fold_indices(op, operands))]
            if self._unrolling or (self.enters_loops and isinstance(op, IndexOp)):
                raise unknown_index_error()
        return self._copy(op, operands, scope)

    def _is_scalar(self, op: Operation) -> bool:
        restricted = self.recorder.restricted
        if restricted.intersection(op.results) and not restricted.intersection(op.operands):
            return False  # it has the mark, which must stay
        if isinstance(op, ElementAccess | IndexOp | tensor.DimOp):
            return True
        return (is_elementwise(op) or op.name == "arith.constant") and not isinstance(op.results[0].type, TensorType)

    def _fold_indices(self, op: Operation, operands: list[Value], first: int | None = None) -> list[Value]:
        """Computes the indices among the operands, outside all loops: an earlier loop may have left constants."""
        if first is None:
            first = 0 if isinstance(op, IndexOp) else _FIRST_INDEX.get(type(op), len(operands))
        recorder = self.recorder
        return [
            recorder.materialize([value], [given.type])[0]
            if number >= first and given not in recorder.restricted and recorder.constant_of(value) is None
            else value
            for number, (value, given) in enumerate(zip(operands, op.operands, strict=False))
        ]

    def _copy(self, op: Operation, operands: list[Value], scope: Scope) -> list[Value]:
        inner = [value for region in op.regions for block in region.blocks for value in captured_values(block)]
        used, values = [*op.operands, *inner], [*operands, *(scope[value] for value in inner)]
        copy = op.clone(dict(zip(used, self.recorder.materialize(values, [value.type for value in used]), strict=True)))
        if len(copy.results) == 1:
            results: list[SSAValue] = [self.builder.append(copy)]
        else:
            self.builder.block.add_op(copy)
            results = list(copy.results)
        self._keep_restricted(op, results)
        return list(results)

    def _keep_restricted(self, op: Operation, results: Sequence[SSAValue]) -> None:
        """Marks as restricted whatever stands for a restricted result of the op."""
        restricted = self.recorder.restricted
        restricted.update(new for old, new in zip(op.results, results, strict=True) if old in restricted)

    def _require_constants(self, op: Operation, operands: list[Value], what: str) -> list[Array]:
        """Returns the leading operands of a loop or a branch, which must be known."""
        if self.recorder.space:
            return self.recorder.require_constants(operands)
        with suppress(NotRecordableError):
            return self.recorder.require_constants(self._fold_indices(op, operands, 0))
        secret = self.recorder.restricted.intersection(op.operands[: len(operands)])
        raise UnsupportedError(
            f"{what} {'depends on a secret value' if secret else 'is not known at compile time'}",
            "The server's work cannot depend on it. Loop to a constant bound, and multiply each term by 0 or 1.",
        )

    def _visit_loop(self, loop: Loop, operands: list[Value], scope: Scope) -> list[Value]:
        recorder, count = self.recorder, len(bound_operands(loop))
        bounds = counter_range(loop, self._require_constants(loop, operands[:count], "the bound of this loop"))
        active, start, stop, step = align_loop_axes(recorder.active, *map(np.atleast_1d, bounds))
        trips = trip_count(start, stop, step if active.all() else np.where(active, step, 1))
        trips = trips if active.all() else trips * active
        if not (max_trips := int(trips.max())):
            return operands[count:]
        if recorder.space:
            return self._record_loop(loop, start, step, trips, operands[count:], scope)
        too_large, first_node = False, len(self.graph.nodes)
        reaches_elements = any(isinstance(op, ElementAccess | Slice) for op in loop.walk())
        try:
            if reaches_elements or not any(map(shape_of, loop.result_types)):
                return self._record_loop(loop, start, step, trips, operands[count:], scope)
        except NotRecordableError:
            self.graph.free_nodes(first_node)
        except TooManyPointsError:
            self.graph.free_nodes(first_node)
            too_large = True
        if too_large and max_trips > _MAX_LARGE_TRIPS:
            raise CapacityError(
                f"this loop nest works on more than {LOOP_POINTS:,} elements",
                "Run it on smaller pieces, or write it with linalg ops.",
            )
        self._unrolled_ops += max_trips * len(loop.body.block.ops)
        if self._unrolled_ops > UNROLLED_OPS:
            raise CapacityError(
                f"this loop has to be unrolled, and that takes more than {UNROLLED_OPS:,} ops",
                "Take fewer steps, or work on elements whose indices come from the counter alone.",
            )
        carried, self._unrolling = operands[count:], self._unrolling + 1
        for trip in range(max_trips):
            carried = self.run(loop.body.block, [StaticValue(start + trip * step), *carried], scope)
            if too_large:
                carried = list(self._materialize(carried, loop))
                self.graph.free_nodes(first_node)
        self._unrolling -= 1
        return carried

    def _materialize(self, values: list[Value], op: Operation) -> list[SSAValue]:
        results = self.recorder.materialize(values, op.result_types)
        self._keep_restricted(op, results)
        return results

    def _record_loop(
        self, loop: Loop, start: Array, step: Array, trips: Array, inits: list[Value], scope: Scope
    ) -> list[Value]:
        """Records the body once, for all iterations. An iteration that some outer ones lack is not active in those."""
        recorder, types = self.recorder, loop.result_types
        space = (*recorder.space, int(trips.max()))
        check_size(space, 1)
        trip = np.arange(space[-1]).reshape(*(1,) * len(recorder.space), -1, 1)
        active, start, step, trips, trip = align_loop_axes(recorder.active, start, step, trips, trip)
        active = active if trips.min() == space[-1] else active & (trip < trips)
        carried = [LoopCarried(space) for _ in inits]
        with self._enter_iterations(space, active):
            # A scalar is read at once, so that all its uses see one placeholder.
            arguments = [
                RecordedTensor(state if shape_of(type) else recorder.ids(RecordedTensor(state), type))
                for state, type in zip(carried, types, strict=True)
            ]
            yielded = self.run(loop.body.block, [StaticValue(start + step * trip), *arguments], scope)
            writes = [self._writes_of(*state) for state in zip(yielded, carried, types, strict=True)]
        results: list[Value] = []
        for init, state, loop_writes, type in zip(inits, carried, writes, types, strict=True):
            after = resolve_carried(self.graph, recorder.as_recorded(init, type), state, loop_writes, active)
            if not recorder.space:
                after = apply_writes(after)
            results.append(after if shape_of(type) else RecordedTensor(recorder.ids(after, type)))
        return results

    def _writes_of(self, yielded: Value, carried: LoopCarried, type: Attribute) -> Sequence[Write]:
        """Returns what an iteration writes to a carried value. If it yields some other value, that is every element."""
        if isinstance(yielded, RecordedTensor) and yielded.base is carried:
            return yielded.writes
        addresses = np.arange(size_of(type))
        return [Write(*np.broadcast_arrays(*align_loop_axes(addresses, self.recorder.ids(yielded, type))))]

    def _visit_branch(self, branch: Branch, operands: list[Value], scope: Scope) -> list[Value]:
        """Records both sides. If the condition is known, each runs in its own iterations only."""
        recorder = self.recorder
        if isinstance(branch, AffineIfOp):
            condition: Value = StaticValue(
                np.atleast_1d(branch.holds(self._require_constants(branch, operands, "this condition")))
            )
        else:
            condition = operands[0] if recorder.space else self._fold_indices(branch, operands, 0)[0]
        bits, sides = recorder.constant_of(condition), []
        for region, wanted in zip(branch.regions, (True, False), strict=True):
            active = recorder.active
            if bits is not None:
                active = np.logical_and(*align_loop_axes(active, (bits != 0) == wanted))
            if region.blocks and active.any():
                with self._enter_iterations(recorder.space, active):
                    sides.append(self.run(region.block, [], scope))
        self.graph.location = location_of(branch)
        if len(sides) < 2:
            return sides[0] if sides else []
        return [recorder.select(condition, *each) for each in zip(sides[0], sides[1], branch.result_types, strict=True)]

    @contextmanager
    def _enter_iterations(self, space: Shape, active: Array) -> Iterator[None]:
        recorder = self.recorder
        outer, recorder.space, recorder.active = (recorder.space, recorder.active), space, active
        try:
            yield
        finally:
            recorder.space, recorder.active = outer
