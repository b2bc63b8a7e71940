"""Counts what an `rlwe` function does, so that it can be priced for any parameters."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.functions import terminator
from slotwise.compiler.ir.dialects.interface import Interface
from slotwise.compiler.ir.dialects.rlwe_types import CiphertextState, state_of
from slotwise.compiler.ir.dialects.values import shape_of, to_integers
from slotwise.compiler.ir.evaluate.plaintext_tables import PlaintextTables
from slotwise.executable import RELINEARIZATION, Key
from slotwise.fhe.bootstrapping import BootstrapDesign
from slotwise.fhe.costs import CLIENT_SHARE, KEY_SWITCH, key_ms, reading_ms, sending_ms, share_wide, storing_ms
from slotwise.fhe.parameters import Switching, clamp_digit_bits
from slotwise.fhe.target import Target

_MEASURED_AS: dict[type[Operation], str] = {
    rlwe.AddPlainOp: "add_plain",
    rlwe.SubPlainOp: "add_plain",
    rlwe.MulIntegerOp: "mul_integer",
    rlwe.UpscaleOp: "mul_integer",
    rlwe.DownscaleOp: "mul_integer",
    rlwe.RescaleOp: "rescale",
}
_COPY = 0.3  # of an addition


@dataclass(frozen=True)
class Moduli:
    """What the time of an op depends on, beside the ring."""

    sizes: Sequence[float]  # the bits of each prime of Q
    special: float  # the bits of P
    switching: Switching
    width: Callable[[CiphertextState], int] = lambda state: 0  # of the digits, by the state of a key switch's result
    base: int = 1  # the primes of level 0
    bootstrapping: BootstrapDesign | None = None

    def primes(self, level: int) -> Sequence[float]:
        """Returns the bits of each prime that a ciphertext has at the level."""
        return self.sizes[: self.base + level]

    def summarize_level(self, level: int, width: int | None, extended: bool) -> tuple[int, float]:
        """Returns the number of digits at the level, if there is a width, and the share of its primes that are wide."""
        count = self.switching.special * extended
        wide = share_wide([*self.primes(level), *[self.special / max(count, 1)] * count])
        return 0 if width is None else len(self.digits(level, width)), wide

    def digits(self, level: int, width: int) -> list[float]:
        """Returns the bits of each digit that a key switch multiplies at the level."""
        return self.switching.digits(self.primes(level), width)[self.switching.rounds :]


class Tally:
    """How often each measured step runs in each state, and the keys that those need.

    An input that the server keeps is not encrypted for a call. It is `read`, which is priced by its bytes.
    """

    def __init__(
        self,
        ops: Iterable[Operation] = (),
        inputs: Iterable[SSAValue] = (),
        outputs: Iterable[SSAValue] = (),
        kept: Iterable[SSAValue] = (),
    ) -> None:
        self.ops: dict[tuple[str, CiphertextState], float] = defaultdict(float)  # by their names in the table of costs
        self.shifts: dict[CiphertextState, set[int]] = defaultdict(set)
        self.bootstraps = 0.0
        for name, values in (("encrypt", inputs), ("decrypt", outputs), ("read", kept)):
            for state in map(state_of, values):
                self.ops[name, state] += 1
        for op in ops:
            if isinstance(op, rlwe.InPlaceOp):
                self._count(op, state_of(op.results[0]))
            elif isinstance(op, rlwe.EncodeOp) and not is_scalar(op.result):
                self.ops["encode", state_of(op.result)] += len(op.shifts)

    @staticmethod
    def of(function: FuncOp) -> Tally:
        """Counts one run of the function. That encodes only the tables that are late: those from public arguments."""
        tables = PlaintextTables(function)
        ops = [*(tables.encodes[number] for number in tables.late), *rlwe.encrypted_ops(function)]
        sent, kept = split_inputs(function)
        return Tally(ops, sent, terminator(function.body.block).operands, kept)

    def _count(self, op: rlwe.InPlaceOp, result: CiphertextState) -> None:
        ops, plain = self.ops, result._replace(extended=False)
        if isinstance(op, rlwe.RotateOp | rlwe.RotateSumOp | rlwe.RelinearizeOp):
            terms = [(op.sources[0], RELINEARIZATION)]
            if not isinstance(op, rlwe.RelinearizeOp):
                terms = [(op.sources[k % len(op.sources)], by) for k, by in enumerate(to_integers(op.shifts)) if by]
                ops["add", plain._replace(extended=True)] += len(op.shifts) - len(terms)
            decomposed = {value for value, _ in terms}
            ops["split", plain] += len(decomposed)
            ops["switch", plain] += len(terms)
            extended_inputs = sum(state_of(value).extended for value in decomposed)
            ops["divide", plain] += extended_inputs / 2 + len(op.results) * (not result.extended)
            for _, shift in terms:
                self.shifts[plain].add(shift)
        elif isinstance(op, rlwe.DotOp):
            ops["mul_integer" if is_scalar(op.plaintexts) else "dot", result] += len(op.inputs)
        elif isinstance(op, rlwe.BootstrapOp):
            self.bootstraps += 1
        elif isinstance(op, rlwe.MulOp):
            ops["mul", result] += result.degree / 2
        elif not isinstance(op, rlwe.BoundaryOp):
            times = _COPY if isinstance(op, rlwe.CopyOp) else 1
            ops[_MEASURED_AS.get(type(op), "add"), state_of(op.sources[0])] += times

    def keys(self, moduli: Moduli) -> list[Key]:
        """Returns the keys to make. A key also serves the lower levels at which its digits are the ones wanted."""
        keys: dict[int, list[Key]] = defaultdict(list)
        for state in sorted(self.shifts, reverse=True):
            width, level = moduli.width(state), state.level
            wanted = clamp_digit_bits(width, sizes := moduli.primes(level))
            for shift in self.shifts[state]:
                if all(clamp_digit_bits(key.digit_bits, sizes) != wanted for key in keys[shift]):
                    keys[shift].append(Key(shift, width, level))
        return [key for shift in sorted(keys) for key in keys[shift]]

    def _key_counts(self, moduli: Moduli) -> Counter[tuple[int, int]]:
        return Counter((key.digit_bits, key.level) for key in self.keys(moduli))

    def key_memory(self, ring_degree: int, moduli: Moduli) -> int:
        """Returns about the bytes that the server holds for its keys, and for bootstrapping."""
        counts, special = self._key_counts(moduli), moduli.switching.special
        residues = sum(
            2 * count * len(moduli.digits(level, width)) * (moduli.base + level + special)
            for (width, level), count in counts.items()
        )
        design = moduli.bootstrapping
        return 8 * ring_degree * residues + (design.memory(len(moduli.sizes)) if design else 0)

    def ms(self, target: Target, moduli: Moduli, client: float = 1) -> float:
        """Predicts the milliseconds to encrypt, to evaluate and to decrypt, on one thread.

        The client's part is multiplied by `client`.
        """
        total, special, summarize_level = 0.0, moduli.switching.special, cache(moduli.summarize_level)
        for (name, state), times in self.ops.items():
            if name == "read":
                total += times * reading_ms(target.ring.degree, sum(moduli.primes(state.level)))
                continue
            switches = name in KEY_SWITCH
            digits, wide = summarize_level(
                state.level, moduli.width(state) if switches else None, state.extended or switches
            )
            primes = moduli.base + state.level + special * state.extended
            share = client if name in ("encrypt", "decrypt") else 1
            total += share * times * target.costs.ms(name, target.scheme, target.ring, primes, special, digits, wide)
        if design := moduli.bootstrapping:
            total += self.bootstraps * design.ms(target.costs, len(moduli.sizes))
        return total

    def price(self, target: Target, moduli: Moduli) -> float:
        """Returns what the search minimises: the time, and a price on the bytes of the ciphertexts and the keys."""
        degree, total = target.ring.degree, self.ms(target, moduli, CLIENT_SHARE)
        for (width, level), count in self._key_counts(moduli).items():
            bits = sum(moduli.primes(level)) + moduli.special
            total += count * key_ms(degree, bits, len(moduli.digits(level, width)))
        for (name, state), times in self.ops.items():
            if name in ("encrypt", "decrypt"):
                total += times * sending_ms(degree, sum(moduli.primes(state.level)), state.degree + 1)
            elif name == "read":
                total += times * storing_ms(degree, sum(moduli.primes(state.level)))
        if design := moduli.bootstrapping:
            total += design.key_ms(sum(moduli.sizes), len(moduli.sizes))
        return total


def split_inputs(function: FuncOp) -> tuple[list[SSAValue], list[SSAValue]]:
    """Returns the inputs that come with each call, and those that the server keeps."""
    inputs, kept = [*enumerate(rlwe.encrypted_arguments(function))], Interface.of(function).kept_inputs
    return [value for at, value in inputs if at not in kept], [value for at, value in inputs if at in kept]


def is_scalar(plaintexts: SSAValue) -> bool:
    """Tells whether each CKKS row is one number for all slots, which needs no transform."""
    assert isinstance(plaintexts.owner, rlwe.EncodeOp)
    return state_of(plaintexts).scale != 1 and shape_of(plaintexts.owner.table.type)[1] == 1
