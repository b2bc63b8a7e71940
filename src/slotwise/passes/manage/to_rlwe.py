"""Lowers `slots` to `rlwe`: relinearises and rescales, aligns levels, and splits diagonals into baby and giant steps.

Both relinearising and rescaling wait until another product needs them, so a sum of products pays for each once, and
the last product is never rescaled. A value's state then follows from its depth `d`. At depth 0 it is *resting* at the
top level. Deeper, it is *raised*, at the scale of a product, `d - 1` levels down.

The parameters are not chosen yet, so the lowest level is 0 and the CKKS scales are nominal.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import LocationAttr, ModuleOp, UnitAttr
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from slotwise.dialects import rlwe, slots
from slotwise.dialects.functions import functions
from slotwise.dialects.rlwe import CiphertextType, PlaintextsType, State, state_of
from slotwise.dialects.values import integer_array, shape_of, to_integers
from slotwise.errors import SourceError
from slotwise.layout.baby_giant import split
from slotwise.schemes.parameters import Scheme

RESTING, RAISED = 2.0, 4.0


@dataclass(frozen=True)
class ToRlwe(ModulePass):
    name = "to-rlwe"

    scheme: Scheme = "ckks"
    switch_moduli: bool = True  # whether BGV rescales. CKKS always does, and BFV never.

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        packed = [
            function for function in functions(op) if any(isinstance(a.type, slots.VectorType) for a in function.args)
        ]
        if not packed:
            raise SourceError("no function here is packed", "Run to-ciphertext-tensors first.")
        for function in packed:
            Rewriter.replace_op(function, to_rlwe(function, self.scheme, self.switch_moduli))


def to_rlwe(function: FuncOp, scheme: Scheme, switch_moduli: bool = True) -> FuncOp:
    """A new function; the packed one is left as it is."""
    return _Manager(function, scheme == "ckks", scheme == "ckks" or (scheme == "bgv" and switch_moduli)).run()


def depths(function: FuncOp) -> dict[SSAValue, int]:
    """For each vector of a packed function, the most products on a path to it."""
    found: dict[SSAValue, int] = {arg: 0 for arg in function.args if isinstance(arg.type, slots.VectorType)}
    for op in function.body.block.ops:
        if op.dialect_name() == "slots":
            deepest = max(found[operand] for operand in op.operands if operand in found)
            found[op.results[0]] = deepest + isinstance(op, slots.MulOp | slots.LinearTransformOp)
    return found


_SAME: dict[type[Operation], type[Operation]] = {
    slots.AddOp: rlwe.AddOp,
    slots.SubOp: rlwe.SubOp,
    slots.AddPlainOp: rlwe.AddPlainOp,
    slots.SubPlainOp: rlwe.SubPlainOp,
}


class _Manager:
    def __init__(self, function: FuncOp, scaled: bool, rescaling: bool) -> None:
        self.function, self.scaled, self.rescaling = function, scaled, rescaling
        self.resting = RESTING if scaled else 1.0
        self.depths = depths(function)
        self.top = max(max(self.depths.values()) - 1, 0) if rescaling else 0
        fresh = CiphertextType(State(self.top, self.resting))
        self.block = Block(arg_types=[fresh if arg in self.depths else arg.type for arg in function.args])
        self.values: dict[SSAValue, SSAValue] = dict(zip(function.args, self.block.args, strict=True))
        self.emitted: dict[Hashable, SSAValue] = {}
        self.rotations: dict[tuple[SSAValue, int], SSAValue] = {}
        self.location: LocationAttr = function.location

    def run(self) -> FuncOp:
        *ops, end = self.function.body.block.ops
        for op in ops:
            self.location = op.location
            if op.dialect_name() == "slots":
                self.values[op.results[0]] = self._lower(op)
            else:
                self.block.add_op(op.clone(self.values))
        results = [self._relinearized(value) for value in end.operands]
        self.block.add_op(ReturnOp.create(operands=results, location=end.location))
        types = (self.block.arg_types, [value.type for value in results])
        managed = FuncOp(self.function.sym_name.data, types, Region(self.block))
        managed.attributes, managed.location = dict(self.function.attributes), self.function.location
        return managed

    def _lower(self, op: Operation) -> SSAValue:
        depth = self.depths[op.results[0]]
        match op:
            case slots.AddOp() | slots.SubOp():
                return self._sum(_SAME[type(op)], *(self._at_depth(operand, depth) for operand in op.operands))
            case slots.AddPlainOp() | slots.SubPlainOp():
                state = state_of(value := self.values[op.vector])
                return self._emit(_SAME[type(op)], [value, self._encode(op.table, [0], state, factor=False)], state)
            case slots.MulOp():
                factors = [self._factor(operand, depth - 1) for operand in op.operands]
                return self._emit(rlwe.MulOp, factors, State(state_of(factors[0]).level, self.resting**2, 2))
            case slots.MulIntegerOp():
                value = self.values[op.vector]
                return self._emit(rlwe.MulIntegerOp, [value], state_of(value), op.properties)
            case slots.RotateOp():
                value = self._relinearized(op.vector)
                users = [use.operation for use in op.vector.uses]
                self._rotate(value, [user.amount.value.data for user in users if isinstance(user, slots.RotateOp)])
                return self._rotated(value, op.amount.value.data)
        assert isinstance(op, slots.LinearTransformOp)
        return self._linear_transform(op, [self._factor(vector, depth - 1) for vector in op.vectors])

    def _linear_transform(self, op: slots.LinearTransformOp, inputs: list[SSAValue]) -> SSAValue:
        sources, shifts = np.array(to_integers(op.sources)), np.array(to_integers(op.shifts))
        count = op.result.type.count.data
        steps = split(sources, shifts, count)
        babies, giants = steps.babies, steps.giants
        for number, value in enumerate(inputs):
            self._rotate(value, babies[sources == number].tolist())
        state = state_of(inputs[0])
        plaintexts = self._encode(op.table, -giants % shape_of(op.table.type)[1], state, factor=True)

        def products(giant: int) -> SSAValue:
            rows = np.flatnonzero(giants == giant)
            terms = [self._rotated(inputs[sources[row]], int(babies[row])) for row in rows]
            raised = state._replace(scale=self.resting**2)
            return self._emit(rlwe.DotOp, [plaintexts, *terms], raised, {"rows": integer_array(rows)})

        # By Horner's rule, evenly spaced giant steps take as many rotations as they would one by one, but one key.
        total = products(steps.order[-1])
        for later, giant in pairwise(reversed(steps.order)):
            total = self._sum(rlwe.AddOp, self._rotated(total, (later - giant) % count), products(giant))
        return self._rotated(total, steps.order[0])

    def _at_depth(self, vector: SSAValue, depth: int) -> SSAValue:
        """The vector's ciphertext, in the state that it would have at the given depth."""
        value = self.values[vector]
        if self.depths[vector] == depth or not self.rescaling:
            return value
        value, level = self._factor(vector, self.depths[vector]), self.top - depth + 1
        if not self.scaled:
            while state_of(value).level > level:
                value = self._rescaled(value)
            return value
        if state_of(value).level > level:
            value = self._emit(rlwe.DropLevelOp, [value], State(level, RESTING))
        return self._emit(rlwe.UpscaleOp, [value], State(level, RAISED))

    def _factor(self, vector: SSAValue, depth: int) -> SSAValue:
        """The vector's ciphertext, ready for a product whose deepest operand has the given depth."""
        self._relinearized(vector)
        value = self._at_depth(vector, depth)
        return self._rescaled(value) if depth and self.rescaling else value

    def _rescaled(self, value: SSAValue) -> SSAValue:
        return self._emit(rlwe.RescaleOp, [value], State(state_of(value).level - 1, self.resting))

    def _relinearized(self, vector: SSAValue) -> SSAValue:
        """Later uses of the vector take the relinearised ciphertext too, or a fold would relinearise at every step."""
        if (state := state_of(self.values[vector])).degree == 2:
            self.values[vector] = self._emit(rlwe.RelinearizeOp, [self.values[vector]], state._replace(degree=1))
        return self.values[vector]

    def _sum(self, kind: type[Operation], lhs: SSAValue, rhs: SSAValue) -> SSAValue:
        return self._emit(kind, [lhs, rhs], max(state_of(lhs), state_of(rhs)))

    def _rotated(self, value: SSAValue, shift: int) -> SSAValue:
        self._rotate(value, [shift])
        return self.rotations[value, shift] if shift else value

    def _rotate(self, value: SSAValue, shifts: Iterable[int]) -> None:
        """Makes the rotations that do not exist yet, in one op, so that they can be hoisted."""
        if missing := sorted({shift for shift in shifts if shift and (value, shift) not in self.rotations}):
            op = rlwe.RotateOp.create(
                operands=[value],
                result_types=[value.type] * len(missing),
                properties={"shifts": integer_array(missing)},
                location=self.location,
            )
            self.block.add_op(op)
            self.rotations.update(((value, shift), result) for shift, result in zip(missing, op.results, strict=True))

    def _encode(self, table: SSAValue, shifts: Iterable[int], state: State, factor: bool) -> SSAValue:
        properties: dict[str, Attribute] = {"shifts": integer_array(shifts)}
        if factor:
            properties["factor"] = UnitAttr()
        return self._emit(rlwe.EncodeOp, [self.values[table]], state._replace(degree=0), properties)

    def _emit(
        self,
        kind: type[Operation],
        operands: Sequence[SSAValue],
        state: State,
        properties: Mapping[str, Attribute] | None = None,
    ) -> SSAValue:
        properties = dict(properties or {})
        key = (kind, state, *operands, *properties.items())
        if key not in self.emitted:
            type = CiphertextType(state) if state.degree else PlaintextsType(state)
            op = kind.create(operands=operands, result_types=[type], properties=properties, location=self.location)
            self.block.add_op(op)
            self.emitted[key] = op.results[0]
        return self.emitted[key]
