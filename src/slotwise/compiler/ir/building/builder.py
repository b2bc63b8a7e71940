"""Appends elementwise ops, gathers and contracts to a block, simplified."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial, reduce

import numpy as np
from xdsl.dialects.builtin import f64, i1
from xdsl.ir import Attribute, Block, Operation, SSAValue

from slotwise.base.arrays import Array, Shape, element_numbers
from slotwise.compiler.ir.building.decisions import comes_from_integers
from slotwise.compiler.ir.building.folding import constant_of, constant_op, simplify_op
from slotwise.compiler.ir.dialects.arith import ARITHMETIC, SCALAR_OPS
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp, find_loop_sizes
from slotwise.compiler.ir.dialects.values import element_of, is_float, location_attribute, shape_of, shaped_type
from slotwise.errors import Location, UnsupportedError

# Casts that change no slot. Where one widens an integer, the range analysis proves that it had not wrapped.
FREE_CASTS = frozenset(
    f"arith.{name}"
    for name in ("extsi", "extui", "trunci", "index_cast", "index_castui", "sitofp", "uitofp", "extf", "truncf")
)
ON_SECRETS = FREE_CASTS | {f"arith.{name}" for name in ("addi", "addf", "subi", "subf", "muli", "mulf", "negf")}
LOGIC = ("arith.andi", "arith.ori", "arith.xori")  # which run on secret bits
_MOST_WINDOWED_SOURCES = 4


def narrow_float_error(location: Location | None) -> UnsupportedError:
    """Returns the error for rounding a float of under 64 bits to an integer.

    Floats are computed in double precision, and truncation would turn the last bit's difference into a whole one.
    """
    cause = "only a 64-bit float can be rounded to an integer at run time"
    return UnsupportedError(cause, "Compute it in 64 bits, or pass the integers as an argument.", location)


def bit_cast(type: Attribute) -> str:
    """Returns the op that turns an i1 into a 0 or a 1 of the type."""
    return "arith.uitofp" if is_float(type) else "arith.extui"


class TensorBuilder:
    """Builds ops in normal form, and tracks which values are secret.

    A value of shape `()` is always a scalar here, never a tensor of rank 0.
    """

    def __init__(self, block: Block, secrets: Iterable[SSAValue]) -> None:
        self.block = block
        self.secrets = set(secrets)
        self.location: Location | None = None

    def constant(self, values: Array, element: Attribute) -> SSAValue:
        values = values.astype(np.int64) & 1 if element == i1 else values
        return self.append(constant_op(values, shaped_type(values.shape, element)))

    def gather(self, sources: Sequence[SSAValue], index: Array, type: Attribute | None = None) -> SSAValue:
        return self.append(GatherOp(sources, index, type or shaped_type(index.shape, element_of(sources[0].type))))

    def broadcast(self, value: SSAValue, shape: Shape) -> SSAValue:
        if value.type == shaped_type(shape, element_of(value.type)):
            return value
        return self.gather([value], np.broadcast_to(element_numbers(shape_of(value.type)), shape))

    def contract(self, factors: Sequence[SSAValue], labels: Sequence[Sequence[int]], kept: Sequence[int]) -> SSAValue:
        """Sums the product of one or two factors over the loops that are not kept."""
        sizes = find_loop_sizes((shape_of(value.type) for value in factors), labels)
        if any(size > 1 for loop, size in sizes.items() if loop not in kept):
            secret = [number for number, value in enumerate(factors) if value in self.secrets]
            if len(secret) == 1 and (parts := self._split_windows(factors[secret[0]])):
                terms = ([part if value in self.secrets else value for value in factors] for part in parts)
                return reduce(partial(self.arithmetic, "add"), (self.contract(term, labels, kept) for term in terms))
            return self.append(ContractOp(factors, labels, kept))
        grid = dict(zip(kept, np.indices([sizes[loop] for loop in kept], sparse=True), strict=True))
        shape = tuple(sizes[loop] for loop in kept)
        spread = []
        for value, loops in zip(factors, labels, strict=True):
            numbers = element_numbers(shape_of(value.type))[tuple(grid.get(loop, 0) for loop in loops)]
            spread.append(self.gather([value], np.broadcast_to(numbers, shape)))
        return spread[0] if len(spread) == 1 else self.arithmetic("mul", *spread)

    def arithmetic(self, kind: str, *operands: SSAValue) -> SSAValue:
        """Appends `add`, `sub`, `mul` and so on, as the op for the operands' element type."""
        return self.elementwise(ARITHMETIC[kind][is_float(operands[0].type)], operands)

    def elementwise(
        self,
        name: str,
        operands: Sequence[SSAValue],
        element: Attribute | None = None,
        properties: Mapping[str, Attribute] | None = None,
    ) -> SSAValue:
        """Appends an elementwise op.

        The operands broadcast as in NumPy. The result's element type defaults to the last operand's.
        """
        shape = np.broadcast_shapes(*(shape_of(operand.type) for operand in operands))
        element = element or element_of(operands[-1].type)
        if name not in ON_SECRETS and self.secrets.intersection(operands):
            if name == "math.fma":
                return self.arithmetic("add", self.arithmetic("mul", *operands[:2]), operands[2])
            # Lowering changes a float's last bit, so it is deferred for those that may be compared exactly.
            if self.can_lower(name, operands) and not (is_float(element) and comes_from_integers(*operands)):
                return self.lower(name, operands)
            if name in LOGIC and element == i1:
                return self._logic_on_bits(name, *operands)
        elif name.startswith("arith.fpto") and element_of(operands[0].type) != f64 and constant_of(operands[0]) is None:
            raise narrow_float_error(self.location)
        operands = [self.broadcast(operand, shape) for operand in operands]
        op = SCALAR_OPS[name].create(
            operands=operands, result_types=[shaped_type(shape, element)], properties=properties or {}
        )
        return self.append(op)

    def can_lower(self, name: str, operands: Sequence[SSAValue]) -> bool:
        """Tells whether the op is a select or a quotient on secrets, which `lower` writes as sums and products."""
        is_linear = name == "arith.select" or (name == "arith.divf" and operands[1] not in self.secrets)
        return is_linear and not self.secrets.isdisjoint(operands)

    def lower(self, name: str, operands: Sequence[SSAValue]) -> SSAValue:
        """Writes a select or a quotient that `can_lower` accepts as sums and products."""
        if name == "arith.divf":
            return self._divide(*operands)
        shape = np.broadcast_shapes(*(shape_of(operand.type) for operand in operands))
        return self._blend(*(self.broadcast(operand, shape) for operand in operands))

    def reduce(self, name: str, value: SSAValue, axes: Sequence[int]) -> SSAValue:
        """Combines the elements along the axes with an associative and commutative op, in log n rounds."""
        numbers = np.moveaxis(element_numbers(shape_of(value.type)), axes, range(len(axes)))
        numbers = numbers.reshape(-1, *numbers.shape[len(axes) :])
        leftovers = []
        while len(numbers) > 1:
            half = len(numbers) // 2
            if len(numbers) % 2:
                leftovers.append(self.gather([value], np.asarray(numbers[-1])))
            value = self.elementwise(name, [self.gather([value], numbers[at : at + half]) for at in (0, half)])
            numbers = element_numbers(shape_of(value.type))
        # The leftovers are ever deeper, and all less deep than the last round: this order adds one round at most.
        result, *others = [*leftovers, self.gather([value], np.asarray(numbers[0]))]
        for other in others:
            result = self.elementwise(name, [result, other])
        return result

    def _split_windows(self, value: SSAValue) -> list[SSAValue]:
        """Splits windows over a few tensors into one term for each tensor, or returns no terms.

        A contract reads through windows over one tensor without building them.
        """
        if not isinstance(gather := value.owner, GatherOp) or not 1 < len(gather.sources) <= _MOST_WINDOWED_SOURCES:
            return []
        parts = list(gather.by_source())
        repeats = any(
            np.bincount(index[index >= 0]).max(initial=0) > 1 for source, index in parts if source in self.secrets
        )
        return [self.gather([source], index) for source, index in parts] if repeats else []

    def _logic_on_bits(self, name: str, a: SSAValue, b: SSAValue) -> SSAValue:
        """Writes a logical op on bits as arithmetic, in forms whose intervals stay within 0 and 1."""
        if name == "arith.andi":
            return self.arithmetic("mul", a, b)
        if name == "arith.xori":
            for bit, other in ((a, b), (b, a)):
                if (constant := constant_of(bit)) is not None and constant.all():
                    return self.arithmetic("sub", bit, other)
            difference = self.arithmetic("sub", a, b)
            return self.arithmetic("mul", difference, difference)
        one = self.constant(np.ones(()), i1)
        neither = self.arithmetic("mul", self.arithmetic("sub", one, a), self.arithmetic("sub", one, b))
        return self.arithmetic("sub", one, neither)

    def _divide(self, secret: SSAValue, divisor: SSAValue) -> SSAValue:
        """Multiplies by the inverse, in f64: a narrower constant would round it."""
        if (element := element_of(secret.type)) != f64:
            quotient = self._divide(*(self.elementwise("arith.extf", [value], f64) for value in (secret, divisor)))
            return self.elementwise("arith.truncf", [quotient], element)
        return self.arithmetic("mul", secret, self.arithmetic("div", self.constant(np.ones(()), f64), divisor))

    def _blend(self, condition: SSAValue, if_true: SSAValue, if_false: SSAValue) -> SSAValue:
        if (chosen := constant_of(condition)) is not None:
            numbers = element_numbers(chosen.shape)
            return self.gather([if_true, if_false], np.where(chosen, numbers, numbers + chosen.size))
        if condition.type == if_true.type:
            otherwise = self.elementwise("arith.xori", [condition, self.constant(np.ones(()), i1)])
            sides = [self.elementwise("arith.andi", pair) for pair in ([condition, if_true], [otherwise, if_false])]
            return self.elementwise("arith.ori", sides)
        condition = self.elementwise(bit_cast(if_true.type), [condition], element_of(if_true.type))
        change = self.arithmetic("mul", condition, self.arithmetic("sub", if_true, if_false))
        return self.arithmetic("add", if_false, change)

    def append(self, op: Operation) -> SSAValue:
        """Appends any op with one result, simplified, and returns the value that stands for it."""
        while (simpler := simplify_op(op)) is not None:
            op.drop_all_references()
            if isinstance(simpler, SSAValue):
                return simpler
            op = simpler
        op.location = location_attribute(self.location)
        self.block.add_op(op)
        if self.secrets.intersection(op.operands):
            self.secrets.add(op.results[0])
        return op.results[0]
