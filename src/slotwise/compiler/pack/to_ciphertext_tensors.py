"""Lowers a function whose secret values have layouts to `slots` ops, and removes its `secret.generic`.

Each secret tensor becomes its ciphertexts. Public ops stay as they are, and run in the clear.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import IntegerAttr, ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from slotwise.base.arrays import Array, element_numbers, take
from slotwise.compiler.analysis.linear_map import Access, LinearMap
from slotwise.compiler.analysis.linear_ops import is_read_through, linear_map_of, secret_factors
from slotwise.compiler.analysis.live_elements import find_live_elements
from slotwise.compiler.checks.witnesses import Total
from slotwise.compiler.does_not_fit import DoesNotFit
from slotwise.compiler.ir.building.builder import FREE_CASTS, ON_SECRETS
from slotwise.compiler.ir.building.folding import constant_of
from slotwise.compiler.ir.dialects.functions import (
    argument_attributes,
    kept_arguments,
    locate_errors_at,
    only_generic,
    secret_functions,
    secret_values,
    terminator,
)
from slotwise.compiler.ir.dialects.interface import INTERFACE, MODULUS, Interface
from slotwise.compiler.ir.dialects.layouts import LAYOUT, SPACE_LAYOUT, read_layout
from slotwise.compiler.ir.dialects.nonlinear import LookupOp, PolynomialOp
from slotwise.compiler.ir.dialects.secret import plain_type
from slotwise.compiler.ir.dialects.slots import VectorType
from slotwise.compiler.ir.dialects.states import describe_states, find_states
from slotwise.compiler.ir.dialects.tensor_ext import AssignLayoutOp, ContractOp, ConvertLayoutOp, GatherOp
from slotwise.compiler.ir.dialects.values import is_float, location_of, shape_of, to_array
from slotwise.compiler.layout import aligned_kernel, linear_kernel
from slotwise.compiler.layout.diagonal_kernel import DiagonalKernel, find_matrix_products
from slotwise.compiler.pack.diagonal_products import emit_diagonal_product
from slotwise.compiler.pack.polynomials import emit_lookup, emit_polynomial
from slotwise.compiler.pack.slot_builder import SlotBuilder, Vector
from slotwise.compiler.pack.totals import emit_total
from slotwise.errors import InputError, SourceError
from slotwise.fhe.interpolation import interpolate
from slotwise.fhe.layout import Layout, Places
from slotwise.fhe.packing import Packing, repeat_period

_LARGEST_INTEGER_FACTOR = 2**40
_KERNELS_TO_EXTRAPOLATE = 2
_SUMS = {"arith.addi", "arith.addf", "arith.subi", "arith.subf", *FREE_CASTS}
_PROPAGATE = "Run layout-propagation first."


@dataclass(frozen=True)
class ToCiphertextTensors(ModulePass):
    name = "to-ciphertext-tensors"

    slots: int = 4096
    clean_slots: bool = False  # zero every slot but the first copy of each result
    plain_modulus: int = 65537  # the prime modulo which look-ups are interpolated

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in secret_functions(op):
            with locate_errors_at(function):
                packed = pack_function(function, self.slots, self.clean_slots, self.plain_modulus)
                if isinstance(packed, DoesNotFit):
                    raise packed.refusal
                Rewriter.replace_op(function, packed.function)


class Packed(NamedTuple):
    """A function of `slots` ops, and the slots in which a client can see a wrap."""

    function: FuncOp
    zero_slots: list[tuple[int, ...]]  # for each vector that it returns, a few slots that are always zero


def pack_function(
    function: FuncOp, slots: int, clean_slots: bool, plain_modulus: int, witnesses: Sequence[Total | None] = ()
) -> Packed | DoesNotFit:
    """Returns a new function on vectors of so many slots, unless its plaintexts would pass their limit.

    Its last results make up the `witnesses`, whose junk is always masked: partial sums would show their terms.
    """
    return _Packer(function, slots, plain_modulus).run(clean_slots, witnesses)


@dataclass(frozen=True)
class _PackedTensor:
    """A secret tensor: its vectors, by ciphertext number."""

    layout: Layout
    vectors: dict[int, Vector]


def _find_sums(states: Sequence[SSAValue]) -> set[Operation]:
    """Returns the last sums that give the new States. Their terms are masked, since masking a State spends a level."""
    sums, stack = set(), list(states)
    while stack:
        if isinstance(op := stack.pop().owner, Operation) and op.name in _SUMS and op not in sums:
            sums.add(op)
            stack += op.operands
    return sums


def _pick(constant: Array, index: Array) -> Array:
    """Returns some elements of a constant. One number for all of a table is not copied out for each ciphertext."""
    return constant.ravel()[index] if any(constant.strides) else np.broadcast_to(constant.flat[0], index.shape)


class _Packer:
    """Writes the packed form of one function, op by op."""

    def __init__(self, function: FuncOp, slots: int, plain_modulus: int) -> None:
        self.function, self.slots, self.plain_modulus = function, slots, plain_modulus
        self.generic = only_generic(function)
        if not self.generic.results:
            raise SourceError(f"@{function.sym_name.data} has no result", "Return at least one value.")
        self.secrets = secret_values(function)
        self.live = find_live_elements(self.generic.body.block, self.secrets)
        self.state_count = len(find_states(function))
        self.state_sums = _find_sums(terminator(self.generic.body.block).operands[: self.state_count])
        self.block = Block()
        self.public: dict[SSAValue, SSAValue] = {}
        self.packed: dict[SSAValue, _PackedTensor] = {}
        self.finite: set[SSAValue] = set()
        self.kept_inputs: set[SSAValue] = set()
        self.arguments = [
            self._pack_argument(*pair) for pair in zip(function.args, argument_attributes(function), strict=True)
        ]
        self.builder = SlotBuilder(slots, next(arg for arg in self.block.args if isinstance(arg.type, VectorType)))

    def run(self, clean_slots: bool, witnesses: Sequence[Total | None]) -> Packed | DoesNotFit:
        builder, (*ops, end) = self.builder, self.generic.body.block.ops
        for op in ops:
            builder.location = location_of(op)
            with locate_errors_at(op):
                self._visit(op)
            if builder.failure:
                return builder.failure
        builder.location = location_of(end)
        outputs, count = iter(end.operands), len(end.operands) - sum(each.terms if each else 1 for each in witnesses)
        results = [self._mask_result(value) for value in islice(outputs, self.state_count)]
        results += (self._pack_result(value, clean_slots) for value in islice(outputs, count - self.state_count))
        results += (self._pack_witness(outputs, total) for total in witnesses)
        if builder.failure:
            return builder.failure
        values = [builder.value(vector) for result in results for vector in result.vectors.values()]
        builder.finish(self.block, values, self.kept_inputs)
        self.block.add_op(ReturnOp.create(operands=values, location=end.location))
        types = (self.block.arg_types, [value.type for value in values])
        packed = FuncOp(self.function.sym_name.data, types, Region(self.block))
        real = any(is_float(plain_type(value.type)) for value in (*self.secrets, *end.operands))
        packings = tuple(Packing(result.layout, self.slots) for result in results)
        interface = Interface(tuple(self.arguments), packings, real, kept_arguments(self.function))
        packed.attributes[INTERFACE], packed.location = interface.attribute(), self.function.location
        packed.attributes |= describe_states(self.function)
        if any(isinstance(op, LookupOp) and op.result in self.secrets for op in ops):
            packed.attributes[MODULUS] = IntegerAttr(self.plain_modulus, 64)
        return Packed(packed, [each.find_zero_slots() for result in results for each in result.vectors.values()])

    def _pack_argument(self, argument: SSAValue, attributes: dict[str, Attribute]) -> Packing | None:
        if argument not in self.secrets:
            self.public[argument] = self.block.insert_arg(argument.type, len(self.block.args))
            return None
        layout, type = read_layout(attributes, shape_of(plain_type(argument.type))), VectorType.of(self.slots)
        vectors = {
            number: Vector(self.block.insert_arg(type, len(self.block.args)), repeat_period(held >= 0, self.slots))
            for number, held in layout.index(self.slots).items()
        }
        if self.function.args.index(argument) in kept_arguments(self.function):
            self.kept_inputs.update(self.block.args[-len(vectors) :])
        for outer, inner in zip(self.generic.inputs, self.generic.body.block.args, strict=True):
            if outer is argument:
                self.packed[inner] = _PackedTensor(layout, vectors)
        return Packing(layout, self.slots)

    def _visit(self, op: Operation) -> None:
        result = op.results[0]
        if isinstance(op, AssignLayoutOp):
            self.public[result] = self.public[op.value]
        elif result not in self.secrets:
            self.public[result] = self.builder.emit(op.clone({value: self.public[value] for value in op.operands}))
        elif LAYOUT in op.attributes or not is_read_through(op):
            layout = read_layout(op.attributes, shape_of(result.type))
            self.packed[result] = _PackedTensor(layout, self._lower(op, layout))

    def _lower(self, op: Operation, layout: Layout) -> dict[int, Vector]:
        """Returns the vectors of the op's result. One that holds no live element is zero, and takes no work."""
        places: Places = layout.index(self.slots)
        vectors = dict.fromkeys(places, self.builder.zero)
        if (live := self.live.get(op.results[0])) is None or live.all():
            return vectors | self._lower_op(op, layout, places)
        places = {number: np.where(live.ravel()[held], held, -1) for number, held in places.items()}
        needed = {number: held for number, held in places.items() if held.max() >= 0}
        return vectors | self._lower_op(op, layout, needed)

    def _lower_op(self, op: Operation, layout: Layout, places: Places) -> dict[int, Vector]:
        if isinstance(op, ConvertLayoutOp):
            return self._move(self.packed[op.value], element_numbers(layout.shape), places)
        if isinstance(op, GatherOp):
            return self._lower_gather(op, places)
        if isinstance(op, ContractOp):
            return self._lower_contract(op, layout, places)
        if op.name not in ON_SECRETS and not isinstance(op, PolynomialOp | LookupOp):
            raise SourceError(f"{op.name} is not a sum, a product or a polynomial", "Run approximate first.")
        if any(self.packed[operand].layout != layout for operand in op.operands if operand in self.secrets):
            raise SourceError("the operands are not in the result's layout", _PROPAGATE)
        if isinstance(op, PolynomialOp | LookupOp):
            return self._lower_polynomial(op, places)
        return {number: self._lower_elementwise(op, number, held) for number, held in places.items()}

    def _lower_polynomial(self, op: PolynomialOp | LookupOp, places: Places) -> dict[int, Vector]:
        if isinstance(op, PolynomialOp):
            write = partial(emit_polynomial, approximant=op.approximant)
        else:
            write = partial(emit_lookup, coefficients=interpolate(op.first, to_array(op.table), self.plain_modulus))
        vectors = self.packed[op.operands[0]].vectors
        return {number: write(self.builder, vectors[number], held >= 0) for number, held in places.items()}

    def _lower_elementwise(self, op: Operation, number: int, held: Array) -> Vector:
        builder, kind = self.builder, op.name.removeprefix("arith.")[:3]
        vectors = [self.packed[operand].vectors[number] for operand in op.operands if operand in self.secrets]
        if op in self.state_sums:
            vectors = [self._mask_junk(vector, held) for vector in vectors]
        if op.name in FREE_CASTS:
            return vectors[0]
        if kind == "neg":
            return builder.mul_integer(vectors[0], -1)
        if len(vectors) == 2:
            return {"add": builder.add, "sub": builder.sub, "mul": builder.mul}[kind](*vectors)
        public_first = op.operands[0] not in self.secrets
        vector, public = vectors[0], self.public[op.operands[0 if public_first else 1]]
        if kind == "mul":
            return self._mul_public(vector, public, held)
        index, constant = self._drop_zeros(public, held), constant_of(public)
        if constant is not None and index.min() >= 0 and (_pick(constant, index) == constant.flat[index[0]]).all():
            index = index[:1]  # one number for all slots needs no plaintext to be kept
        if kind == "sub" and public_first:
            return builder.add_public(builder.mul_integer(vector, -1), public, index)
        return builder.add_public(vector, public, index, subtract=kind == "sub")

    def _mul_public(self, vector: Vector, public: SSAValue, held: Array) -> Vector:
        """Multiplies by a public tensor, without a plaintext if that is one whole number throughout."""
        index = self._drop_zeros(public, held)
        if (constant := constant_of(public)) is not None:
            factors = _pick(constant, held[held >= 0])
            if (factors == (factor := factors[0].item())).all():
                if factor == int(factor) and abs(factor) <= _LARGEST_INTEGER_FACTOR:
                    return self.builder.mul_integer(vector, int(factor))
                index = index[index >= 0][:1]
        return self.builder.mul_public(vector, public, index)

    def _lower_gather(self, op: GatherOp, places: Places) -> dict[int, Vector]:
        vectors = dict.fromkeys(places, self.builder.zero)
        for source, index in op.by_source():
            if source in self.secrets:
                for number, vector in self._move(self.packed[source], index, places).items():
                    vectors[number] = self.builder.add(vectors[number], vector)
            else:
                public = self.public[source]
                for number, held in places.items():
                    picks = self._drop_zeros(public, take(index.ravel(), held, -1))
                    vectors[number] = self.builder.add_public(vectors[number], public, picks)
        return vectors

    def _lower_contract(self, op: ContractOp, layout: Layout, places: Places) -> dict[int, Vector]:
        factors = [(self.packed[value], access) for value, access in secret_factors(op, self.secrets)]
        if len(factors) == 1:
            linear_map, weights = linear_map_of(op, factors[0][1], self.secrets)
            return self._apply_linear_map(
                linear_map, factors[0][0], places, weights and self._require_finite(self.public[weights])
            )
        if SPACE_LAYOUT not in op.attributes:
            tensors, accesses = zip(*factors, strict=True)
            found = find_matrix_products(accesses, [each.layout.shape for each in tensors])
            kernel = DiagonalKernel.of(found, [each.layout for each in tensors], self.slots)
            if kernel and kernel.result_layout == layout:
                return self._apply_diagonal_kernel(kernel, tensors, places)
        space = read_layout(op.attributes, op.sizes, SPACE_LAYOUT)
        points = space.index(self.slots)
        lhs, rhs = (
            self._apply_linear_map(aligned_kernel.broadcast_map(access), factor, points) for factor, access in factors
        )
        products = _PackedTensor(space, {number: self.builder.mul(lhs[number], rhs[number]) for number in lhs})
        return self._apply_linear_map(
            aligned_kernel.summation_map(op.sizes, len(shape_of(op.result.type))), products, places
        )

    def _apply_diagonal_kernel(
        self, kernel: DiagonalKernel, factors: Sequence[_PackedTensor], places: Places
    ) -> dict[int, Vector]:
        matrix, vectors = factors[kernel.product.side], factors[1 - kernel.product.side]
        copies, wanted = vectors.vectors, (layout := kernel.vector_layout).index(self.slots)
        if vectors.layout != layout:
            copies = self._move(vectors, element_numbers(layout.shape), wanted)
        # Where the columns are padded, junk must not meet junk.
        copies = {number: self._mask_junk(copies[number], held) for number, held in wanted.items()}
        return {
            number: emit_diagonal_product(self.builder, kernel, matrix.vectors, copies, number) for number in places
        }

    def _move(self, source: _PackedTensor, index: Array, places: Places) -> dict[int, Vector]:
        return self._apply_linear_map(LinearMap(Access.gather(index)), source, places)

    def _apply_linear_map(
        self, linear_map: LinearMap, source: _PackedTensor, places: Places, weights: SSAValue | None = None
    ) -> dict[int, Vector]:
        builder, vectors = self.builder, dict.fromkeys(places, self.builder.zero)
        kernels, left = linear_kernel.build_kernels(linear_map, source.layout, places, self.slots), len(places)
        new_entries = math.inf  # the fewest that the tables of one kernel have added
        for done, (kernel, numbers, last) in enumerate(linear_kernel.add_final_shifts(kernels, self.slots)):
            before, left = builder.table_entries, left - len(numbers)
            vectors |= dict.fromkeys(numbers, builder.emit_kernel(kernel, source.vectors, weights, last))
            # If neighbours have no table in common, the rest will hardly have. So a refusal need not wait for them.
            new_entries = min(new_entries, builder.table_entries - before)
            if done >= _KERNELS_TO_EXTRAPOLATE:
                builder.check_table_limit(new_entries * (left // len(numbers)))
            if builder.failure:
                break
        return vectors

    def _pack_result(self, value: SSAValue, clean_slots: bool) -> _PackedTensor:
        """Returns a result's vectors. With `clean_slots`, all slots but its first copy are masked."""
        builder = self.builder
        if value not in self.secrets:
            if not isinstance(value.owner, AssignLayoutOp):
                raise SourceError("a public result has no layout", _PROPAGATE)
            layout, public = read_layout(value.owner.attributes, shape_of(value.type)), self.public[value]
            places = layout.index(self.slots).items()
            vectors = {
                n: builder.add_public(builder.zero, public, self._drop_zeros(public, held)) for n, held in places
            }
            return _PackedTensor(layout, vectors)
        packed = self.packed[value]
        vectors = dict(packed.vectors)
        for number, held in packed.layout.index(self.slots).items() if clean_slots else ():
            vectors[number] = self._mask_junk(
                vectors[number], np.pad(held, (0, self.slots - len(held)), constant_values=-1)
            )
        return _PackedTensor(packed.layout, vectors)

    def _pack_witness(self, results: Iterator[SSAValue], total: Total | None) -> _PackedTensor:
        """Returns the witness that the next results make up."""
        if not total:
            return self._mask_result(next(results))
        terms = [self._pack_result(value, False) for value in islice(results, total.terms)]
        layout, vector = emit_total(self.builder, [(term.layout, term.vectors) for term in terms], total.factor)
        return _PackedTensor(layout, {0: vector})

    def _mask_result(self, value: SSAValue) -> _PackedTensor:
        """Returns a result with all its copies and no junk, which is how a client packs an argument."""
        packed = self._pack_result(value, False)
        places = packed.layout.index(self.slots).items()
        return _PackedTensor(packed.layout, {n: self._mask_junk(packed.vectors[n], held) for n, held in places})

    def _mask_junk(self, vector: Vector, held: Array) -> Vector:
        has_junk = (vector.support & repeat_period(held < 0, self.slots)).any()
        return self.builder.mul_public(vector, None, held) if has_junk else vector

    def _drop_zeros(self, public: SSAValue, index: Array) -> Array:
        """Returns the index, with -1 for the elements that are known to be zero."""
        constant = constant_of(self._require_finite(public))
        return index if constant is None else np.where(_pick(constant, index) != 0, index, -1)

    def _require_finite(self, public: SSAValue) -> SSAValue:
        if public not in self.finite:
            if (constant := constant_of(public)) is not None and not np.isfinite(constant).all():
                raise InputError(
                    "a constant here is NaN or infinite, or this divides by zero",
                    "Only finite numbers can meet a secret value.",
                )
            self.finite.add(public)
        return public
