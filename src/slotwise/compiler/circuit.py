"""A finished `rlwe` function, with its counts, its predicted time and its memory. `export` takes it from here."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from slotwise.compiler.costs.tally import Moduli, Tally, is_scalar, split_inputs
from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.functions import terminator
from slotwise.compiler.ir.dialects.interface import Interface
from slotwise.compiler.ir.dialects.rlwe_types import parameters_of, state_of
from slotwise.compiler.ir.dialects.values import location_of, shape_of, to_integers
from slotwise.compiler.ir.evaluate.plaintext_tables import PlaintextTables
from slotwise.errors import Location
from slotwise.executable import ClientSpec
from slotwise.fhe.bootstrapping import BootstrapDesign
from slotwise.fhe.capabilities import Capabilities
from slotwise.fhe.costs import count_kept_words
from slotwise.fhe.target import Target

# Encodings are kept until they take this much memory. The rest are made again at each use.
ENCODING_BUDGET = 4 << 30
_WITH_KEYS = 8 << 30  # and until they take this much together with the keys


class Circuit:
    """An `rlwe` function with its parameters and its destinations, split into its encrypted and its clear part."""

    def __init__(self, function: FuncOp) -> None:
        self.function = function
        self.parameters = parameters_of(function)
        self.interface = Interface.of(function)
        self.tables = PlaintextTables(function)
        self.table_numbers: dict[SSAValue, int] = {op.result: number for number, op in enumerate(self.tables.encodes)}
        self.inputs = rlwe.encrypted_arguments(function)
        self.sent_inputs, self.kept_inputs = split_inputs(function)
        self.ops = rlwe.encrypted_ops(function)
        self.outputs = list(terminator(function.body.block).operands)
        self.storage = rlwe.number_buffers(function)
        self.buffers = max(self.storage.values()) + 1
        self._tally, parameters = Tally.of(function), self.parameters
        widths = {state_of(op.results[0])[:2]: bits for op in self.ops if (bits := rlwe.digit_bits(op))}
        special = math.log2(math.prod(parameters.special_primes))
        self._moduli = Moduli(
            parameters.sizes,
            special,
            parameters.switching,
            lambda state: widths.get(state[:2], 0),
            bootstrapping=BootstrapDesign.of(parameters),
        )
        self.keys = self._tally.keys(self._moduli)
        ends = (tuple(map(state_of, values)) for values in (self.inputs, self.outputs))
        self.spec = ClientSpec(parameters, tuple(self.keys), *ends)

    @cached_property
    def value_numbers(self) -> dict[SSAValue, int]:
        """The number of each ciphertext: first the inputs, and then the results of each op."""
        values = [*self.inputs, *(result for op in self.ops for result in op.results)]
        return {value: number for number, value in enumerate(values)}

    @property
    def places(self) -> list[Location | None]:
        """The source lines that have ops, after that of the function itself."""
        return list(dict.fromkeys(map(location_of, [self.function, *self.ops])))

    def predicted_ms(self, target: Target) -> float:
        """Returns the time to encrypt, to evaluate and to decrypt, on one thread."""
        return self._tally.ms(target, self._moduli)

    def price(self, target: Target) -> float:
        return self._tally.price(target, self._moduli)

    def step_ms(self, target: Target) -> dict[Operation, float]:
        """Returns the server's time for each op, with that for encoding each late table."""
        ops = [*(self.tables.encodes[number] for number in self.tables.late), *self.ops]
        return {op: Tally([op]).ms(target, self._moduli) for op in ops}

    def client_ms(self, target: Target) -> tuple[float, float]:
        """Returns the time to encrypt, and the time to decrypt."""
        encrypting, decrypting = Tally(inputs=self.sent_inputs), Tally(outputs=self.outputs)
        return encrypting.ms(target, self._moduli), decrypting.ms(target, self._moduli)

    def reading_ms(self, target: Target) -> float:
        """Returns the server's time to read the inputs that it keeps."""
        return Tally(kept=self.kept_inputs).ms(target, self._moduli)

    def key_memory(self, library: Capabilities) -> int:
        """Returns about the bytes that a server holds for one client. Without chosen digits, keys have all levels."""
        parameters, primes = self.parameters, len(self.parameters.primes)
        if library.chooses_digits:
            return self._tally.key_memory(parameters.ring_degree, self._moduli)
        return 16 * parameters.ring_degree * len(self.keys) * primes * (primes + 1)

    def encoding_budget(self) -> int:
        """Returns the bytes that are free for cached plaintexts."""
        keys = self._tally.key_memory(self.parameters.ring_degree, self._moduli)
        return min(max(_WITH_KEYS - keys, 0), ENCODING_BUDGET)

    def plaintext_bytes(self, op: rlwe.EncodeOp, library: Capabilities) -> int:
        """Returns the memory that one encoded row of a table takes."""
        if library.chooses_digits and is_scalar(op.result):
            return 0
        state, parameters = state_of(op.result), self.parameters
        words = parameters.ring_degree
        if library.chooses_digits and parameters.scheme == "ckks" and op.factor is not None:
            words = count_kept_words(parameters.ring, shape_of(op.table.type)[1])
        return 8 * words * (state.level + 1 + state.extended * len(parameters.special_primes))

    def counts(self) -> dict[str, int]:
        return self.op_counts(self.ops) | {
            "input_ciphertexts": len(self.inputs),
            "output_ciphertexts": len(self.outputs),
            "buffers": self.buffers - len(self.inputs),
        }

    def op_counts(self, ops: Sequence[Operation]) -> dict[str, int]:
        shifts = (to_integers(op.shifts) for op in ops if isinstance(op, rlwe.RotateOp | rlwe.RotateSumOp))
        passes = 1 + bool((design := self._moduli.bootstrapping) and design.twice)
        return {
            "rotations": sum(len(each) - each.count(0) for each in shifts),
            "relinearizations": sum(isinstance(op, rlwe.RelinearizeOp) for op in ops),
            "ct_multiplies": sum(isinstance(op, rlwe.MulOp) for op in ops),
            "pt_multiplies": sum(len(op.inputs) for op in ops if isinstance(op, rlwe.DotOp)),
            "bootstraps": passes * sum(isinstance(op, rlwe.BootstrapOp) for op in ops),
        }
