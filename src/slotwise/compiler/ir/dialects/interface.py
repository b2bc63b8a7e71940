"""`Interface`, which says how a packed function's vectors stand for the tensors of the program that it came from.

The function takes its arguments in their original order, a public one as it is and a secret one as its ciphertexts, and
returns each result's ciphertexts in turn. Its attribute `slots.interface` records their layouts.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, IntegerAttr, ModuleOp, TensorType, UnitAttr, f64, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute
from xdsl.utils.hints import isa

from slotwise.base.arrays import Array
from slotwise.compiler.ir.dialects.functions import functions
from slotwise.compiler.ir.dialects.layouts import layout_attributes, read_layout
from slotwise.compiler.ir.dialects.slots import VECTOR_DIALECTS
from slotwise.compiler.ir.dialects.values import integer_array, shape_of, to_integers
from slotwise.errors import SourceError
from slotwise.executable import Ports
from slotwise.fhe.packing import Packing

INTERFACE = "slots.interface"
MODULUS = "slots.modulus"  # of a function that is right only modulo this prime


def packed_functions(module: ModuleOp, type: type[Attribute], way_out: str) -> list[FuncOp]:
    """Returns the functions whose vectors have the given type."""
    found = [each for each in functions(module) if any(isinstance(argument.type, type) for argument in each.args)]
    if not found:
        raise SourceError(f"no function here takes a !{type.name}", way_out)
    return found


def longest_period(function: FuncOp) -> int:
    """Returns the longest period of any layout or table, with which all vectors of a packed function repeat."""
    interface = Interface.of(function)
    periods = [packing.layout.period for packing in (*interface.arguments, *interface.results) if packing]
    ops = (op for op in function.body.block.ops if op.dialect_name() in VECTOR_DIALECTS)
    periods += [shape_of(each.type)[-1] for op in ops for each in op.operands if isinstance(each.type, TensorType)]
    return min(max(periods), interface.slots)


def modulus_of(function: FuncOp) -> int:
    """Returns the prime modulo which the function is right, or 0 if it is right over the integers."""
    attribute = function.attributes.get(MODULUS)
    return attribute.value.data if isinstance(attribute, IntegerAttr) else 0


@dataclass(frozen=True)
class Interface(Ports):
    """The ports of a packed function, as its attribute holds them."""

    kept: tuple[int, ...] = ()  # the arguments that a server keeps, and that so come with no call

    @property
    def kept_inputs(self) -> set[int]:
        """The numbers of their ciphertexts among the inputs."""
        return {at for number in self.kept for at in self.inputs_of(number)}

    def pack(self, arguments: Sequence[Array]) -> list[Array]:
        """Returns the packed function's arguments: each public one as it is, and each secret one as its vectors."""
        return [each for number, value in enumerate(arguments) for each in self.pack_argument(number, value) or [value]]

    def attribute(self) -> Attribute:
        def describe(packing: Packing | None) -> Attribute:
            if packing is None:
                return UnitAttr()
            return DictionaryAttr({"shape": integer_array(packing.layout.shape), **layout_attributes(packing.layout)})

        return DictionaryAttr(
            {
                "slots": IntegerAttr(self.slots, i64),
                "element": f64 if self.real else i64,
                "arguments": ArrayAttr(map(describe, self.arguments)),
                "results": ArrayAttr(map(describe, self.results)),
                **({"kept": integer_array(self.kept)} if self.kept else {}),
            }
        )

    @staticmethod
    def of(function: FuncOp) -> Interface:
        attribute = function.attributes.get(INTERFACE)
        if not isinstance(attribute, DictionaryAttr):
            raise SourceError(f"@{function.sym_name.data} is not packed", "Run to-ciphertext-tensors first.")
        slots, arguments, results = (attribute.data[key] for key in ("slots", "arguments", "results"))
        assert isa(slots, IntegerAttr) and isa(arguments, ArrayAttr) and isa(results, ArrayAttr[DictionaryAttr])

        def read(entry: DictionaryAttr) -> Packing:
            return Packing(read_layout(entry.data, to_integers(entry.data["shape"])), slots.value.data)

        return Interface(
            tuple(read(entry) if isinstance(entry, DictionaryAttr) else None for entry in arguments),
            tuple(map(read, results)),
            attribute.data["element"] == f64,
            tuple(to_integers(attribute.data["kept"])) if "kept" in attribute.data else (),
        )
