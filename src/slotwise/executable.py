"""What the compiler makes and the runtime runs: an `Executable`, which is plain data.

An executable is a straight line of instructions on ciphertexts. They name SSA values, so only true dependencies order
them, and each value also names the buffer that holds it when they run one after another. The compiler has fixed every
level, scale and key, so a backend decides nothing.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple, TypeVar

from slotwise.base.arrays import Array, widen
from slotwise.errors import Location
from slotwise.fhe.packing import Packing
from slotwise.fhe.parameters import Parameters

T = TypeVar("T")

MAX_DEGREE = 3  # of a ciphertext
RELINEARIZATION = 0  # stands for its key among the shifts
UNUSED = -1  # in place of the number of a table or a key

Opcode = Literal[
    "copy",
    "add",
    "sub",
    "mul",
    "square",  # a `mul` whose operands are equal
    "add_plain",  # with the one row of `table`
    "sub_plain",
    "dot",  # the sum of each operand times its row of `table`
    "mul_integer",  # by `amount`
    "mul_scale",  # multiplies the values by `factor`: only the scale changes, and not the ciphertext
    "upscale",  # multiplies the ciphertext by `amount`: only the scale changes, and not the values
    "downscale",  # divides it by `amount` modulo Q, likewise
    "rotate",  # one operand, and a result for each of the `shifts`
    "rotate_sum",  # the sum of each operand rotated by its shift
    "relinearize",
    "rescale",
    "drop_level",
    "bootstrap",  # the values are multiplied by `amount` on the way in, and divided again
]


class CiphertextState(NamedTuple):
    """The level, scale and degree of a ciphertext, which are its type. A plaintext has degree 0.

    It lives modulo the first `level + 1` primes, and if it is extended modulo the special primes too.
    """

    level: int
    scale: float
    degree: int = 1
    extended: bool = False


class Key(NamedTuple):
    """An evaluation key that a client must make."""

    shift: int
    digit_bits: int  # 0 for digits of whole primes
    level: int  # the highest at which it is used


@dataclass(frozen=True)
class ClientSpec:
    """All that a client's library must know of a program."""

    parameters: Parameters
    keys: tuple[Key, ...]
    inputs: tuple[CiphertextState, ...]
    outputs: tuple[CiphertextState, ...]


@dataclass(frozen=True)
class Ports:
    """How the circuit's arguments and results are packed into the slots of its inputs and outputs.

    Its arguments are the *forms* of the program's, which differ from those only where one is sent in a code.
    """

    arguments: tuple[Packing | None, ...]  # None for a public argument
    results: tuple[Packing, ...]
    real: bool  # whether the slots hold floats

    @property
    def slots(self) -> int:
        return self.results[0].slots

    def pack_argument(self, number: int, value: Array) -> list[Array]:
        """Returns the vectors to encrypt for one argument. A public one has none."""
        packing = self.arguments[number]
        return packing.pack(value.astype(float) if self.real else widen(value)) if packing else []

    def pack_secrets(self, arguments: Sequence[Array]) -> list[Array]:
        """Returns the vectors to encrypt, given all the arguments."""
        return [vector for number, value in enumerate(arguments) for vector in self.pack_argument(number, value)]

    def select_public(self, arguments: Sequence[T]) -> list[T]:
        return [value for packing, value in zip(self.arguments, arguments, strict=True) if not packing]

    def inputs_of(self, number: int) -> range:
        """Returns the numbers of an argument's ciphertexts among the inputs."""
        counts = [packing.ciphertexts if packing else 0 for packing in self.arguments]
        return range(sum(counts[:number]), sum(counts[: number + 1]))

    def group_by_result(self, outputs: Iterable[T]) -> list[list[T]]:
        remaining = iter(outputs)
        return [list(islice(remaining, packing.ciphertexts)) for packing in self.results]

    def unpack(self, outputs: Sequence[Array]) -> list[Array]:
        pairs = zip(self.results, self.group_by_result(outputs), strict=True)
        return [packing.unpack(vectors) for packing, vectors in pairs]


@dataclass(frozen=True)
class Value:
    """A ciphertext."""

    type: CiphertextState
    buffer: int


@dataclass(frozen=True)
class Table:
    """Rows of plaintexts of one type. A row is one period of its slots."""

    type: CiphertextState
    factor: bool  # whether it is for products, or else for sums
    late: bool  # whether it depends on a public argument, and so comes with each call
    rows: int
    cached_rows: int  # so many of the first stay encoded, and the rest are encoded at each use


@dataclass(frozen=True)
class Instruction:
    """One op on ciphertexts. Results and operands are numbers of values. `Opcode` says which other fields count."""

    opcode: Opcode
    results: tuple[int, ...]
    operands: tuple[int, ...]
    table: int = UNUSED
    rows: tuple[int, ...] = ()
    shifts: tuple[int, ...] = ()
    keys: tuple[int, ...] = ()  # the number of the key for each shift, or for relinearizing; a shift of 0 has `UNUSED`
    digit_bits: int = 0  # the width of the digits that it decomposes into
    amount: int = 0
    factor: float = 1.0
    place: int = 0  # the number of its source line in `Executable.places`


@dataclass(frozen=True, eq=False)
class Executable:
    """A compiled program as a server runs it."""

    name: str
    spec: ClientSpec
    ports: Ports
    values: tuple[Value, ...]  # the inputs come first, each in the buffer of its own number
    outputs: tuple[int, ...]
    tables: tuple[Table, ...]
    instructions: tuple[Instruction, ...]
    weights: Mapping[int, Array]  # the rows of each table that is not late, by its number, in any signed dtype
    places: tuple[Location | None, ...]
    modular: bool  # whether it is right only modulo t, and not over the integers
    key_memory: int  # about the bytes that a server holds for one client

    @property
    def parameters(self) -> Parameters:
        return self.spec.parameters

    @property
    def buffers(self) -> int:
        return max(value.buffer for value in self.values) + 1
