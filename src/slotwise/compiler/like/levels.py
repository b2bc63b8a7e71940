"""Puts a lowering with nominal levels onto the old program's primes, between its inputs and its outputs.

A circuit that takes fewer levels than the old one may skip the spare primes at the start, at the end or in one place
in between. That place matters: each prime was sized for the products before it, and each key reaches only some level.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from xdsl.dialects.builtin import FloatAttr, IntegerAttr, f64, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.base.formatting import format_count
from slotwise.compiler.does_not_fit import DoesNotFit, Reason
from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.functions import terminator
from slotwise.compiler.ir.dialects.interface import INTERFACE, Interface
from slotwise.compiler.ir.dialects.rlwe_types import CiphertextState, CiphertextType, state_of
from slotwise.compiler.like.contract import Contract, pick_failure, refuse_room
from slotwise.compiler.like.keys import KeyChooser, KeySet, compose_rotations
from slotwise.compiler.parameters.lowerings import Lowering
from slotwise.compiler.parameters.retyping import apply_parameters, typed_values
from slotwise.executable import RELINEARIZATION

SHALLOWER = "Keep the model's shape, its whole weights whole, and its values as small as the old one's."


class LevelPlacement(NamedTuple):
    """The true level of each nominal one, and the keys that the switches take there."""

    levels: tuple[int, ...]
    key_sets: Mapping[tuple[int, float], KeySet]  # by nominal level and scale
    detours: int  # the rotations that stand in for missing keys


def list_placements(
    lowering: Lowering, contract: Contract, outputs: Sequence[int]
) -> list[LevelPlacement] | DoesNotFit:
    """Returns the ways to put a lowering on the old primes, the lowest first.

    `outputs` has the old number of each ciphertext that it returns.
    """
    function, spec, top = lowering.function, contract.spec, lowering.top
    arguments, results = rlwe.encrypted_arguments(function), terminator(function.body.block).operands
    # An input that nothing reads may be at any level.
    pairs = zip(arguments, spec.inputs, strict=True)
    inputs = [(state_of(value).level, old.level) for value, old in pairs if value.first_use]
    ends = [(state_of(value), spec.outputs[at]) for value, at in zip(results, outputs, strict=True)]
    primes, settings = len(spec.parameters.primes), spec.parameters.bootstrapping
    has_bootstraps = settings and lowering.tally.bootstraps
    maps = dict.fromkeys(
        tuple(level + bottom + gap * (level >= start) for level in range(top + 1))
        for bottom in ([settings.lower] if settings and has_bootstraps else range(primes - top))
        for gap in range(primes - top - bottom)
        for start in range(top, 0, -1) or [1]
    )
    fitting = [
        levels
        for levels in maps
        if all(levels[own] <= old for own, old in set(inputs)) and all(levels[a.level] >= b.level for a, b in set(ends))
    ]
    if not fitting:
        lacking = max(own - old for own, old in inputs) + max(0, *(b.level - a.level for a, b in ends))
        lack = f"it takes {format_count(max(lacking, 1), 'level')} of products more than the parameters have"
        return refuse_room(Reason.MODULUS, lack, SHALLOWER, max(lacking, 1))
    chooser = KeyChooser(function, spec)
    found = [_choose_keys(chooser, levels, narrow) for levels in fitting for narrow in (False, True)]
    distinct = {
        (each.levels, *(keys.width for keys in each.key_sets.values())): each
        for each in found
        if isinstance(each, LevelPlacement)
    }
    return [*distinct.values()] or pick_failure(each for each in found if isinstance(each, DoesNotFit))


def _choose_keys(chooser: KeyChooser, levels: tuple[int, ...], is_narrow: bool) -> LevelPlacement | DoesNotFit:
    """Chooses the keys for each key switch at these true levels.

    A switch at the lowest scale of its level always takes narrow digits, since no product hides its noise.
    """
    key_sets, detours = {}, 0
    for (level, scale), shifts in chooser.needs.items():
        is_lowest = scale == min(other for at, other in chooser.needs if at == level)
        if not (chosen := chooser.choose(shifts, levels[level], is_narrow or is_lowest)):
            multiplies = RELINEARIZATION in shifts and not chooser.choose({RELINEARIZATION}, levels[level], True)
            lack = f"it needs a {'product' if multiplies else 'rotation'} that the clients have no key for"
            return refuse_room(Reason.LIMIT, lack, "Keep at zero the weights that were zero, and the model's shape.")
        detours, key_sets[level, scale] = detours + chosen[0], chosen[1]
    return LevelPlacement(levels, key_sets, detours)


def apply_placement(
    lowering: Lowering,
    placement: LevelPlacement,
    contract: Contract,
    scale_of: Callable[[SSAValue], float],
    copies: dict[SSAValue, SSAValue],
) -> FuncOp:
    """Returns a copy with true levels, scales and keys, that takes the old inputs. `copies` gets that of each value."""
    function, levels = lowering.function.clone(copies), placement.levels
    scales = {copies[value]: scale_of(value) for value in typed_values(lowering.function)}
    compose_rotations(function, placement.key_sets)
    for op in rlwe.encrypted_ops(function):
        scales |= {each: scales[op.sources[0]] for each in op.results if each not in scales}
    states = {v: state_of(v)._replace(level=levels[state_of(v).level], scale=scales[v]) for v in typed_values(function)}
    apply_parameters(function, contract.spec.parameters, states)
    is_real = contract.ports.real
    for argument, old in zip(rlwe.encrypted_arguments(function), contract.spec.inputs, strict=True):
        _enter_at_level(argument, old.level, function, is_real)
    for op in rlwe.encrypted_ops(function):
        if isinstance(op, rlwe.RescaleOp):
            _enter_at_level(op.result, state_of(op.input).level - 1, function, is_real)
    return function


def _enter_at_level(value: SSAValue, level: int, function: FuncOp, is_real: bool) -> None:
    """Gives a value a higher level, and then brings it down to the one that its readers take."""
    if (state := state_of(value)).level == level:
        return
    owner, uses = value.owner, [*value.uses]
    inserter = _OpInserter(
        InsertPoint.after(owner) if isinstance(owner, Operation) else InsertPoint.at_start(owner), function
    )
    raised = Rewriter.replace_value_with_new_type(value, CiphertextType(state._replace(level=level)))
    lowered = inserter.lower(raised, state.level, is_real) if uses else raised
    for use in uses:
        use.operation.operands[use.index] = lowered


def return_old_outputs(
    function: FuncOp, contract: Contract, outputs: Sequence[int], raised: Mapping[int, float]
) -> DoesNotFit | None:
    """Makes a placed function return the old outputs. Those that it has no use for are witnesses, and hold zero.

    Each has the old scale, or in CKKS is multiplied by the ratio. `raised` has the scale that some must first rise to.
    """
    end, spec, is_real = terminator(function.body.block), contract.spec, contract.ports.real
    inserter, results = _OpInserter(InsertPoint.before(end), function), dict(zip(outputs, end.operands, strict=True))
    top = max(rlwe.encrypted_arguments(function), key=lambda each: state_of(each).level)
    for at, old in enumerate(spec.outputs):
        value = results.get(at) or inserter.make_zero(top, old, is_real)
        if (scale := raised.get(at)) and state_of(value).level > old.level and state_of(value).degree == 1:
            value = inserter.append(rlwe.UpscaleOp, inserter.lower(value, old.level + 1, is_real), scale=scale)
            value = inserter.append(
                rlwe.RescaleOp, value, level=old.level, scale=scale / spec.parameters.primes[old.level + 1]
            )
        elif scale:
            value = inserter.append(rlwe.UpscaleOp, value, scale=scale)
        state = state_of(value)
        if state.degree > old.degree or (state.degree > 1 and state.level > old.level and not is_real):
            keys = [key for key in spec.keys if key.shift == RELINEARIZATION and key.level >= state.level]
            if not keys or state.degree > 2:
                return refuse_room(Reason.LIMIT, "it needs a product that the clients have no key for")
            width = {"digit_bits": IntegerAttr(keys[0].digit_bits, i64)} if keys[0].digit_bits else {}
            value = inserter.append(rlwe.RelinearizeOp, value, width, degree=1)
        value = inserter.lower(value, old.level, is_real)
        if state_of(value).scale != old.scale:
            if not is_real:
                return refuse_room(Reason.MODULUS, "it adds up its results in another way", SHALLOWER)
            value = inserter.mul_scale(value, old.scale)
        if state_of(value).degree < old.degree:
            value = inserter.append(rlwe.AddOp, [value, inserter.make_zero(top, old, is_real)], degree=old.degree)
        results[at] = value
    end.operands = [results[at] for at in range(len(spec.outputs))]
    function.update_function_type()
    function.attributes[INTERFACE] = replace(Interface.of(function), results=contract.ports.results).attribute()
    return None


class _OpInserter:
    """Inserts `rlwe` ops at one point of a function."""

    def __init__(self, point: InsertPoint, function: FuncOp) -> None:
        self._point, self._location = point, (point.insert_before or function).location

    def append(
        self,
        kind: type[rlwe.InPlaceOp],
        sources: SSAValue | list[SSAValue],
        properties: Mapping[str, Attribute] | None = None,
        **changes: Any,
    ) -> SSAValue:
        """Appends an op whose result has the state of its first source, but for the changes."""
        sources = sources if isinstance(sources, list) else [sources]
        state = state_of(sources[0])._replace(**changes)
        Rewriter.insert_op(op := kind.of(sources, [state], properties, self._location), self._point)
        return op.results[0]

    def lower(self, value: SSAValue, level: int, is_real: bool) -> SSAValue:
        while (current := state_of(value).level) > level:
            kind, reached = (rlwe.DropLevelOp, level) if is_real else (rlwe.RescaleOp, current - 1)
            value = self.append(kind, value, level=reached)
        return value

    def mul_scale(self, value: SSAValue, scale: float) -> SSAValue:
        return self.append(
            rlwe.MulScaleOp, value, {"amount": FloatAttr(state_of(value).scale / scale, f64)}, scale=scale
        )

    def make_zero(self, source: SSAValue, state: CiphertextState, is_real: bool) -> SSAValue:
        """Returns zero in the state. A product of zeros is how a ciphertext gets its further polynomials."""
        zero = self.append(rlwe.MulIntegerOp, self.lower(source, state.level, is_real), {"amount": IntegerAttr(0, i64)})
        product = factor = self.mul_scale(zero, 1.0) if is_real else zero
        for degree in range(2, state.degree + 1):
            product = self.append(rlwe.MulOp, [product, factor], degree=degree)
        return self.mul_scale(product, state.scale) if is_real else product
