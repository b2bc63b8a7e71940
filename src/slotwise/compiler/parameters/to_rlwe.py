"""Lowers `slots` to `rlwe`: relinearises and rescales, aligns levels, and splits diagonals into baby and giant steps.

Both relinearising and rescaling wait until another op needs them, so a sum of products pays for each once, and a
product that is only decrypted pays for neither.

The parameters are not chosen yet, so the lowest level is 0 and the CKKS scales are nominal: 2 after a rescale,
and squared by each product.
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

from slotwise.compiler.ir.dialects import rlwe, slots
from slotwise.compiler.ir.dialects.interface import packed_functions
from slotwise.compiler.ir.dialects.rlwe_types import CiphertextState, CiphertextType, PlaintextsType, state_of
from slotwise.compiler.ir.dialects.states import Carried, list_carried
from slotwise.compiler.ir.dialects.values import integer_array, shape_of, to_integers
from slotwise.compiler.layout.baby_giant import FORBIDDEN, HOISTED, SEPARATE, plan_baby_giant_steps
from slotwise.compiler.parameters.schedule import NOMINAL_SCALE, Rescaling, Schedule, keeps_levels
from slotwise.errors import InputError
from slotwise.fhe.parameters import Scheme

_MOST_HOISTED = 64  # of one vector's bare rotations, since all are then live at once


@dataclass(frozen=True)
class ToRlwe(ModulePass):
    name = "to-rlwe"

    scheme: Scheme = "ckks"
    rescale: Rescaling = "each"  # after each product, after pairs of them, or never, as in BFV
    hoist: bool = False  # share the steps of key switches
    baby_steps: bool = True  # or else only giant steps
    extend: bool = True  # if it hoists, put off dividing by the special primes too
    lazy: bool = True  # or else a product is relinearised at once, unless it is only decrypted

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        packed = packed_functions(op, slots.VectorType, "Run to-ciphertext-tensors first.")
        if (self.scheme, self.rescale) == ("ckks", "never"):
            raise InputError("CKKS must rescale between products of ciphertexts", "Use rescale=pairs.")
        if self.scheme == "ckks" and any(slots.TWO_ROWS in each.attributes for each in op.walk()):
            raise InputError("CKKS has one row of slots", "Leave out use-both-rows, or use scheme=bgv.")
        if self.scheme != "ckks" and any(isinstance(each, slots.BootstrapOp) for each in op.walk()):
            raise InputError("only CKKS can be bootstrapped", "Leave out place-bootstraps, or use scheme=ckks.")
        for function in packed:
            if self.scheme != "bfv" and self.rescale != "never" and not keeps_levels(function):
                raise InputError("a State here loses a level at each call", "Bootstrap it, or use rescale=never.")
            Rewriter.replace_op(function, self.lower_function(function))

    def schedule(self, function: FuncOp) -> Schedule:
        return Schedule.of(function, "never" if self.scheme == "bfv" else self.rescale)

    def lower_function(self, function: FuncOp) -> FuncOp:
        """Returns a new `rlwe` function. The packed one is left as it is."""
        return _RlweWriter(function, self).run()


_RLWE_COUNTERPARTS: dict[type[Operation], type[rlwe.InPlaceOp]] = {
    slots.AddOp: rlwe.AddOp,
    slots.SubOp: rlwe.SubOp,
    slots.AddPlainOp: rlwe.AddPlainOp,
    slots.SubPlainOp: rlwe.SubPlainOp,
}


class _RlweWriter:
    """Writes the `rlwe` form of one packed function, and no op twice."""

    def __init__(self, function: FuncOp, options: ToRlwe) -> None:
        self.function, self.options, self.schedule = function, options, options.schedule(function)
        self.steps, self.is_ckks = self.schedule.steps, options.scheme == "ckks"
        types = [CiphertextType(self._state_at(self.steps[v])) if v in self.steps else v.type for v in function.args]
        self.block = Block(arg_types=types)
        self.values: dict[SSAValue, SSAValue] = dict(zip(function.args, self.block.args, strict=True))
        self.emitted: dict[Hashable, SSAValue] = {}
        self.rotations: dict[tuple[SSAValue, int, bool], SSAValue] = {}
        self.only_decrypted = (
            _find_only_decrypted(function) if (options.scheme, options.rescale) == ("bgv", "never") else set()
        )
        self.location: LocationAttr = function.location
        self.attributes: dict[str, Attribute] = {}

    def run(self) -> FuncOp:
        *ops, end = self.function.body.block.ops
        for op in ops:
            self.location, self.attributes = op.location, op.attributes
            if op.dialect_name() == "slots":
                self.values[op.results[0]] = self._lower(op)
            else:
                self.block.add_op(op.clone(self.values))
        # CKKS results lose their spare primes once the parameters show which those are.
        last = max(self.steps.values())
        results = [*map(self._return_state, list_carried(self.function))]
        results += (self.values[v] if self.is_ckks else self._align(v, last) for v in end.operands[len(results) :])
        self.block.add_op(ReturnOp.create(operands=results, location=end.location))
        types = (self.block.arg_types, [value.type for value in results])
        lowered = FuncOp(self.function.sym_name.data, types, Region(self.block))
        lowered.attributes, lowered.location = dict(self.function.attributes), self.function.location
        return lowered

    def _return_state(self, carried: Carried) -> SSAValue:
        """Returns a State's result with the type of its argument."""
        self._relinearize(carried.result)
        return self._align(carried.result, max(self.steps[carried.argument], self.steps[carried.result]))

    def _state_at(self, step: int) -> CiphertextState:
        return self.schedule.nominal_state(step, self.is_ckks)

    def _lower(self, op: Operation) -> SSAValue:
        step = self.steps[op.results[0]]
        match op:
            case slots.AddOp() | slots.SubOp():
                terms = [self._align(operand, step) for operand in op.operands]
                return self._emit(_RLWE_COUNTERPARTS[type(op)], terms, max(map(state_of, terms)))
            case slots.AddPlainOp() | slots.SubPlainOp():
                state = state_of(value := self.values[op.vector])
                return self._emit(
                    _RLWE_COUNTERPARTS[type(op)], [value, self._encode(op.table, [0], state, factor=False)], state
                )
            case slots.MulOp():
                spared = op.result in self.only_decrypted and op.lhs is not op.rhs
                higher = max(op.operands, key=lambda operand: state_of(self.values[operand]).degree)
                for operand in (each for each in op.operands if not (spared and each is higher)):
                    self._relinearize(operand)
                factors = [self._align(operand, step - 1) for operand in op.operands]
                degree = sum(state_of(factor).degree for factor in factors)
                self.values[op.result] = self._emit(rlwe.MulOp, factors, self._state_at(step)._replace(degree=degree))
                waits = self.options.lazy or all(isinstance(use.operation, ReturnOp) for use in op.result.uses)
                return self.values[op.result] if waits else self._relinearize(op.result)
            case slots.MulIntegerOp() | slots.BoundaryOp():
                value = self._align(op.vector, step)
                kind = rlwe.MulIntegerOp if isinstance(op, slots.MulIntegerOp) else rlwe.BoundaryOp
                return self._emit(kind, [value], state_of(value), op.properties)
            case slots.BootstrapOp():
                self._relinearize(op.vector)
                return self._emit(
                    rlwe.BootstrapOp, [self._align(op.vector, self.schedule.bottom)], self._state_at(step)
                )
            case slots.RotateOp():
                value = self._relinearize(op.vector)
                users = [use.operation for use in op.vector.uses]
                shifts = [user.amount.value.data for user in users if isinstance(user, slots.RotateOp)]
                if self.options.hoist and len(shifts) <= _MOST_HOISTED:
                    self._emit_rotations(value, shifts)
                return self._rotate(value, op.amount.value.data)
        assert isinstance(op, slots.LinearTransformOp)
        for vector in op.vectors:
            self._relinearize(vector)
        return self._lower_linear_transform(
            op, [self._align(vector, step - 1) for vector in op.vectors], self._state_at(step)
        )

    def _lower_linear_transform(
        self, op: slots.LinearTransformOp, inputs: list[SSAValue], raised: CiphertextState
    ) -> SSAValue:
        """Emits the diagonals as baby steps, a dot product for each giant step, and the giant steps."""
        sources, hoist = np.array(to_integers(op.sources)), self.options.hoist
        cycle = op.result.type.count.data // slots.rows_of(op)
        swaps, shifts = np.divmod(to_integers(op.shifts), cycle)
        price = FORBIDDEN if not self.options.baby_steps else HOISTED if hoist else SEPARATE
        steps = plan_baby_giant_steps(2 * sources + swaps if swaps.any() else sources, shifts, cycle, price)
        babies, giants = steps.babies + swaps * cycle, steps.giants
        # Double hoisting: baby steps are multiplied and added up before any is divided by the special primes.
        extends = hoist and self.options.extend
        extended = extends and bool(babies.any())
        for number, value in enumerate(inputs):
            self._emit_rotations(value, babies[sources == number].tolist(), extended)
        state, back = state_of(inputs[0])._replace(extended=extended), -giants % cycle % shape_of(op.table.type)[1]
        plaintexts = self._encode(op.table, back, state, factor=True)

        def emit_products(giant: int) -> SSAValue:
            rows = np.flatnonzero(giants == giant)
            terms = [self._rotate(inputs[sources[row]], int(babies[row]), extended) for row in rows]
            result_state = raised._replace(extended=extended)
            return self._emit(rlwe.DotOp, [plaintexts, *terms], result_state, {"rows": integer_array(rows)})

        def emit_rotate_sum(terms: list[SSAValue], shifts: list[int], extended: bool) -> SSAValue:
            state = raised._replace(extended=extended)
            return self._emit(rlwe.RotateSumOp, terms, state, {"shifts": integer_array(shifts)})

        # By Horner's rule, evenly spaced giant steps take as many rotations as they would one by one, but one key.
        total = emit_products(steps.order[-1])
        for later, giant in pairwise(reversed(steps.order)):
            if extends:
                total = emit_rotate_sum(
                    [total, emit_products(giant)], [(later - giant) % cycle, 0], extended=giant != 0
                )
            else:
                total = self._emit(
                    rlwe.AddOp, [self._rotate(total, (later - giant) % cycle), emit_products(giant)], raised
                )
        if state_of(total).extended:
            return emit_rotate_sum([total], [steps.order[0]], extended=False)
        return self._rotate(total, steps.order[0])

    def _align(self, vector: SSAValue, step: int) -> SSAValue:
        """Returns the vector's ciphertext, at the level and the scale of a step that is no earlier than its own."""
        wanted, current = self._state_at(step), state_of(self.values[vector])
        if current[:2] == wanted[:2]:
            return self.values[vector]
        if not self.is_ckks:
            value = self._relinearize(vector)
            while state_of(value).level > wanted.level:
                value = self._rescale(value)
            return value
        if wanted.scale == NOMINAL_SCALE:
            self._relinearize(vector)
            return self._rescale(self._align(vector, step - 1))
        value = self.values[vector]
        if current.level > wanted.level:
            self._relinearize(vector)
            if current.scale > NOMINAL_SCALE:
                later = range(self.steps[vector], step)
                value = self._align(vector, next(each for each in later if self.schedule.level(each) < current.level))
            else:
                value = self.values[vector]
            if state_of(value).level > wanted.level:
                value = self._emit(rlwe.DropLevelOp, [value], CiphertextState(wanted.level, NOMINAL_SCALE))
        return self._emit(rlwe.UpscaleOp, [value], state_of(value)._replace(scale=wanted.scale))

    def _rescale(self, value: SSAValue) -> SSAValue:
        return self._emit(
            rlwe.RescaleOp, [value], CiphertextState(state_of(value).level - 1, NOMINAL_SCALE if self.is_ckks else 1.0)
        )

    def _relinearize(self, vector: SSAValue) -> SSAValue:
        """Returns the vector's ciphertext, relinearised if it has degree 2.

        Later uses of the vector take the relinearised ciphertext too, or a fold would relinearise at every step.
        """
        if (state := state_of(self.values[vector])).degree == 2:
            self.values[vector] = self._emit(rlwe.RelinearizeOp, [self.values[vector]], state._replace(degree=1))
        return self.values[vector]

    def _rotate(self, value: SSAValue, shift: int, extended: bool = False) -> SSAValue:
        self._emit_rotations(value, [shift], extended)
        return self.rotations[value, shift, extended] if shift or extended else value

    def _emit_rotations(self, value: SSAValue, shifts: Iterable[int], extended: bool = False) -> None:
        """Makes the rotations that do not exist yet: in one op, if they can be hoisted."""
        missing = sorted({by for by in shifts if (by or extended) and (value, by, extended) not in self.rotations})
        state = state_of(value)._replace(extended=extended)
        for group in [missing] if missing and self.options.hoist else [[shift] for shift in missing]:
            op = self._append(rlwe.RotateOp.of([value], [state] * len(group), {"shifts": integer_array(group)}))
            self.rotations.update(((value, by, extended), each) for by, each in zip(group, op.results, strict=True))

    def _encode(self, table: SSAValue, shifts: Iterable[int], state: CiphertextState, factor: bool) -> SSAValue:
        properties: dict[str, Attribute] = {"shifts": integer_array(shifts)}
        if factor:
            properties["factor"] = UnitAttr()
        type = PlaintextsType(state._replace(degree=0))
        if (key := (type, table, *properties.items())) not in self.emitted:
            op = rlwe.EncodeOp.create(operands=[self.values[table]], result_types=[type], properties=properties)
            self.emitted[key] = self._append(op).results[0]
        return self.emitted[key]

    def _emit(
        self,
        kind: type[rlwe.InPlaceOp],
        operands: Sequence[SSAValue],
        state: CiphertextState,
        properties: Mapping[str, Attribute] | None = None,
    ) -> SSAValue:
        if (key := (kind, state, *operands, *(properties or {}).items())) not in self.emitted:
            self.emitted[key] = self._append(kind.of(operands, [state], properties)).results[0]
        return self.emitted[key]

    def _append(self, op: Operation) -> Operation:
        # These two finish a product, so their cost belongs to its line.
        product = op.operands[0].owner if isinstance(op, rlwe.RelinearizeOp | rlwe.RescaleOp) else None
        op.location = product.location if isinstance(product, Operation) else self.location
        if isinstance(op, rlwe.RotateOp | rlwe.RotateSumOp | rlwe.EncodeOp):
            op.attributes |= self.attributes
        self.block.add_op(op)
        return op


def _find_only_decrypted(function: FuncOp) -> set[SSAValue]:
    """Returns the vectors that meet no further product or rotation."""
    only_decrypted, states = set[SSAValue](), {result for _, result in list_carried(function)}
    for op in reversed(function.body.block.ops):
        users = (use.operation for result in op.results for use in result.uses)
        if states.isdisjoint(op.results) and all(
            isinstance(user, ReturnOp)
            or (type(user) in (*_RLWE_COUNTERPARTS, slots.MulIntegerOp) and user.results[0] in only_decrypted)
            for user in users
        ):
            only_decrypted.update(op.results)
    return only_decrypted
