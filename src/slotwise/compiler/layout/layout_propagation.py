"""The baseline choice of layouts: one forward walk, with no going back.

Secret arguments are row-major. The operands of an elementwise op take the first secret operand's layout, by
`convert_layout`, or by `assign_layout` if they are public. A gather that only renames elements keeps them where they
are, and any other lands in the layout that its first user wants. A contract leaves its result where that is cheapest.
Loops and branches are vectorised first, and upstream ops are lowered to the normal form.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from slotwise.compiler.analysis.linear_map import Access, LinearMap
from slotwise.compiler.analysis.linear_ops import linear_map_of, secret_factors
from slotwise.compiler.ingest.to_tensor_ext import ToTensorExt
from slotwise.compiler.ir.dialects.functions import locate_errors_at, only_generic, secret_functions, secret_values
from slotwise.compiler.ir.dialects.slots import VectorType
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.layout import aligned_kernel
from slotwise.compiler.layout.choice import LayoutChoice, apply_layouts
from slotwise.compiler.layout.diagonal_kernel import DiagonalKernel, find_matrix_products
from slotwise.compiler.layout.result_placement import choose_result_layout
from slotwise.compiler.layout.seeds import read_restrictions
from slotwise.compiler.vectorize.vectorize_loops import VectorizeLoops
from slotwise.fhe.diagonals import Diagonals
from slotwise.fhe.layout import Layout


@dataclass(frozen=True)
class LayoutPropagation(ModulePass):
    name = "layout-propagation"

    slots: int = 4096

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        VectorType.of(self.slots)
        VectorizeLoops().apply(ctx, op)
        ToTensorExt().apply(ctx, op)
        for function in secret_functions(op):
            apply_layouts(function, propagate_layouts(function, self.slots))


def propagate_layouts(function: FuncOp, slots: int) -> LayoutChoice:
    """Returns the layouts that one forward walk gives, for a function in normal form."""
    return _Propagator(function, slots).run()


class _Propagator:
    """Walks a function forward, and gives each secret value a layout when it first needs one."""

    def __init__(self, function: FuncOp, slots: int) -> None:
        self.block, self.slots = only_generic(function).body.block, slots
        self.secrets, self.choice = secret_values(function), LayoutChoice()
        self.layouts = self.choice.layouts
        self.layouts.update((argument, seeds[0]) for argument, seeds in read_restrictions(function).items())

    def run(self) -> LayoutChoice:
        for argument in self.block.args:
            self.layouts.setdefault(argument, Layout.row_major(shape_of(argument.type)))
        *ops, end = self.block.ops
        for op in ops:
            if op.results[0] in self.secrets:
                with locate_errors_at(op):
                    self._visit(op)
        for value in self.secrets.intersection(end.operands):
            self._ensure_layout(value)
        return self.choice

    def _visit(self, op: Operation) -> None:
        if isinstance(op, GatherOp):
            if op.is_selection and op.index.size <= self.layouts[op.sources[0]].size:
                source = self.layouts[op.sources[0]]
                positions = source.locate_first(op.index)
                if view := Layout.fit(positions, source.period):
                    self.layouts[op.result] = view
        elif isinstance(op, ContractOp):
            self.layouts[op.result] = self._place_contract(op)
        else:
            secret = [operand for operand in op.operands if operand in self.secrets]
            layout = self._ensure_layout(next((operand for operand in secret if operand in self.layouts), secret[0]))
            for value in (*secret, op.results[0]):
                self.layouts.setdefault(value, layout)

    def _place_contract(self, op: ContractOp) -> Layout:
        factors = [(access, self._ensure_layout(value)) for value, access in secret_factors(op, self.secrets)]
        if len(factors) == 1:
            access, source = factors[0]
            return choose_result_layout(linear_map_of(op, access, self.secrets)[0], source, self.slots)
        accesses, layouts = zip(*factors, strict=True)
        if any(isinstance(each.form, Diagonals) for each in layouts):
            products = find_matrix_products(accesses, [each.shape for each in layouts])
            if kernel := DiagonalKernel.of(products, layouts, self.slots):
                return kernel.result_layout
        self.choice.spaces[op.result], result = aligned_kernel.choose_layouts(factors, op.sizes, self.slots)
        return result

    def _ensure_layout(self, value: SSAValue) -> Layout:
        """Returns the value's layout. A gather that is still without one gets the layout that suits it alone."""
        if value in self.layouts:
            return self.layouts[value]
        gather, shape = value.owner, shape_of(value.type)
        assert isinstance(gather, GatherOp)
        sources = [self.layouts[source] for source in gather.sources if source in self.secrets]
        if len(gather.sources) == 1:
            layout = choose_result_layout(LinearMap(Access.gather(gather.index)), sources[0], self.slots)
        else:
            layout = next((source for source in sources if source.shape == shape), Layout.row_major(shape))
        self.layouts[value] = layout
        return layout
