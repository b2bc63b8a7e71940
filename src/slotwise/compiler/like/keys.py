"""Makes a circuit do with the evaluation keys that the clients have made already.

A rotation that has no key of its own becomes several that have, as a shift of 6 does with keys for 2 and 4.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.base.arrays import Array
from slotwise.compiler.circuit import Circuit
from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.interface import longest_period
from slotwise.compiler.ir.dialects.rlwe_types import state_of
from slotwise.compiler.ir.dialects.values import integer_array, to_integers
from slotwise.executable import RELINEARIZATION, ClientSpec, Key
from slotwise.fhe.capabilities import Capabilities
from slotwise.fhe.parameters import clamp_digit_bits

_MOST_STEPS = 32  # of one rotation

_Path = tuple[int, ...]


class KeyedCircuit(Circuit):
    """A circuit whose clients make these keys, of which it may use only some."""

    def __init__(self, function: FuncOp, keys: Sequence[Key]) -> None:
        super().__init__(function)
        self.keys, self.spec = [*keys], replace(self.spec, keys=tuple(keys))

    def key_memory(self, library: Capabilities) -> int:
        if not library.chooses_digits:
            return super().key_memory(library)
        moduli, special = self._moduli, len(self.parameters.special_primes)
        residues = sum(2 * len(moduli.digits(level, bits)) * (level + 1 + special) for _, bits, level in self.keys)
        design = moduli.bootstrapping
        return 8 * self.parameters.ring_degree * residues + (design.memory(len(moduli.sizes)) if design else 0)


class KeySet:
    """The keys with one width of digits that reach one level, and the rotations that they add up to.

    Shifts count modulo the `period` of all values. With two rows, `cycle` is the length of one.
    """

    def __init__(self, width: int, shifts: Sequence[int], period: int, cycle: int) -> None:
        self.width, self._shifts, self._period, self._cycle = width, sorted(shifts), period, cycle

    def find_path(self, shift: int) -> _Path | None:
        """Returns the shifts of the fewest keys that add up to this shift."""
        if shift in self._shifts:
            return (shift,)
        if shift == RELINEARIZATION:
            return None
        (before, last), at, path = self._tree, shift % self._period, list[int]()
        while at:
            if before[at] < 0:
                return None
            at, path = before[at], [int(last[at]), *path]
        return tuple(path)

    @cached_property
    def _tree(self) -> tuple[Array, Array]:
        """For each shift, the one before it on a shortest path from 0, or -1, and the key from there."""
        before, last = np.full((2, self._period), -1)
        before[0], frontier = 0, np.zeros(1, int)
        for _ in range(_MOST_STEPS):
            reached = [frontier[:0]]
            for key in filter(None, self._shifts):
                ends = ((frontier + key) % self._cycle | (frontier ^ key) & self._cycle) % self._period
                is_new = before[ends] < 0
                before[ends[is_new]], last[ends[is_new]] = frontier[is_new], key
                reached.append(ends[is_new])
            frontier = np.concatenate(reached)
        return before, last


class KeyChooser:
    """Finds the keys for the key switches of one lowering, at whatever true levels they are put."""

    def __init__(self, function: FuncOp, spec: ClientSpec) -> None:
        self._spec, parameters, ops = spec, spec.parameters, rlwe.encrypted_ops(function)
        self._cycle = parameters.slots // (2 if parameters.ring.full and parameters.plain_modulus else 1)
        # A trace cancels noise, which does not repeat as the values do.
        is_exact = any(isinstance(op, rlwe.DownscaleOp) for op in ops)
        self._period = parameters.slots if is_exact else longest_period(function)
        self._key_sets: dict[int, list[KeySet]] = {}
        self.needs = defaultdict[tuple[int, float], set[int]](set)  # the shifts, by nominal level and scale
        for op in ops:
            if shifts := list_keys(op):
                self.needs[state_of(op.results[0])[:2]].update(shifts)

    def choose(self, shifts: set[int], level: int, is_narrow: bool) -> tuple[int, KeySet] | None:
        """Returns the further rotations that these keys take at a true level, and the set in which they are fewest.

        Between equal sets it takes the narrowest digits, which add the least noise, or else the widest and fastest.
        """
        options = []
        for key_set in self._list_key_sets(level)[:: 1 if is_narrow else -1]:
            if None not in (paths := [*map(key_set.find_path, shifts)]):
                options.append((sum(len(path) - 1 for path in paths if path), key_set))
        return min(options, key=lambda each: each[0], default=None)

    def _list_key_sets(self, level: int) -> list[KeySet]:
        """Returns the sets from the narrowest digits up."""
        if level not in self._key_sets:
            sizes, groups = self._spec.parameters.sizes[: level + 1], defaultdict(list)
            for key in (key for key in self._spec.keys if key.level >= level):
                groups[clamp_digit_bits(key.digit_bits, sizes)].append(key)
            self._key_sets[level] = [
                KeySet(keys[0].digit_bits, [key.shift for key in keys], self._period, self._cycle)
                for _, keys in sorted(groups.items())
            ]
        return self._key_sets[level]


def list_keys(op: rlwe.InPlaceOp) -> list[int]:
    """Returns the shift of each key that the op takes."""
    if isinstance(op, rlwe.RotateOp | rlwe.RotateSumOp):
        return [*filter(None, to_integers(op.shifts))]
    return [RELINEARIZATION] * isinstance(op, rlwe.RelinearizeOp)


def compose_rotations(function: FuncOp, key_sets: Mapping[tuple[int, float], KeySet]) -> None:
    """Gives each key switch the digits and only the keys of its set, which goes by its nominal level and scale."""
    made: dict[tuple[SSAValue, _Path], SSAValue] = {}

    def rotate(value: SSAValue, path: _Path, user: rlwe.InPlaceOp) -> SSAValue:
        if path and (value, path) not in made:
            source = rotate(value, path[:-1], user)
            kind = rlwe.RotateSumOp if state_of(source).extended else rlwe.RotateOp
            made[value, path] = insert(kind, source, path[-1], False, user)
        return made[value, path] if path else value

    def insert(kind: type[rlwe.InPlaceOp], value: SSAValue, by: int, extended: bool, user: rlwe.InPlaceOp) -> SSAValue:
        op = kind.of([value], [state_of(value)._replace(extended=extended)], {"shifts": integer_array([by])})
        op.location, op.attributes = user.location, dict(user.attributes)
        Rewriter.insert_op(op, InsertPoint.before(user))
        return op.results[0]

    for op in rlwe.encrypted_ops(function):
        if not (isinstance(op, rlwe.RotateOp | rlwe.RotateSumOp) and list_keys(op)):
            continue
        key_set, shifts = key_sets[state_of(op.results[0])[:2]], to_integers(op.shifts)
        paths = [(key_set.find_path(shift) if shift else None) or (0,) for shift in shifts]
        if paths == [(shift,) for shift in shifts]:
            continue
        if isinstance(op, rlwe.RotateSumOp):
            op.connect([rotate(value, path[:-1], op) for value, path in zip(op.inputs, paths, strict=True)], ())
            op.properties["shifts"] = integer_array([path[-1] for path in paths])
            continue
        # Those that have a key stay hoisted.
        state = state_of(op.results[0])
        direct = sorted({path[0] for path in paths if len(path) == 1 and (path[0] or state.extended)})
        results: dict[_Path, SSAValue] = {(0,): op.input}
        if direct:
            hoisted = rlwe.RotateOp.of(
                [op.input], [state] * len(direct), {"shifts": integer_array(direct)}, op.location
            )
            hoisted.attributes |= op.attributes
            Rewriter.insert_op(hoisted, InsertPoint.before(op))
            results |= {(shift,): each for shift, each in zip(direct, hoisted.results, strict=True)}
        for path in (path for path in dict.fromkeys(paths) if path not in results):
            if state.extended:
                results[path] = insert(rlwe.RotateOp, rotate(op.input, path[:-1], op), path[-1], True, op)
            else:
                results[path] = rotate(op.input, path, op)
        Rewriter.replace_op(op, [], [results[path] for path in paths])
    rlwe.set_digit_bits(function, lambda state: key_sets[state[:2]].width if state[:2] in key_sets else 0)
