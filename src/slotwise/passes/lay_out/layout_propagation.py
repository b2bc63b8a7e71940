"""The baseline choice of layouts: one forward walk, with no going back.

Secret arguments are row-major. The operands of an elementwise op take the first secret operand's layout, by
`convert_layout`, or by `assign_layout` if they are public. A gather that only renames elements keeps them where they
are, and any other lands in the layout that its first user wants. A contract leaves its result where that is cheapest.
Upstream ops are lowered to the normal form first.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.dialects.functions import (
    argument_attributes,
    blaming,
    dictionaries,
    only_generic,
    secret_functions,
    secret_values,
)
from slotwise.dialects.layouts import LAYOUT, SPACE_LAYOUT, layout_attributes
from slotwise.dialects.slots import VectorType
from slotwise.dialects.tensor_ext import AssignLayoutOp, ContractOp, ConvertLayoutOp, GatherOp
from slotwise.dialects.values import shape_of
from slotwise.layout import aligned
from slotwise.layout.layout import Layout
from slotwise.layout.linear_map import Access, LinearMap
from slotwise.layout.placement import place
from slotwise.passes.lay_out.linear_maps import secret_factors, weighted
from slotwise.passes.normalise.to_tensor_ext import ToTensorExt


@dataclass(frozen=True)
class LayoutPropagation(ModulePass):
    name = "layout-propagation"

    slots: int = 4096

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        VectorType.of(self.slots)
        ToTensorExt().apply(ctx, op)
        for function in secret_functions(op):
            _Propagation(function, self.slots).run()


class _Propagation:
    def __init__(self, function: FuncOp, slots: int) -> None:
        self.function, self.slots = function, slots
        self.secrets = secret_values(function)
        self.layouts: dict[SSAValue, Layout] = {}
        self.conversions: dict[tuple[SSAValue, Layout], SSAValue] = {}

    def run(self) -> None:
        function, generic = self.function, only_generic(self.function)
        arguments = generic.body.block.args
        self.layouts.update((argument, Layout.row_major(shape_of(argument.type))) for argument in arguments)
        *ops, end = generic.body.block.ops
        for op in ops:
            if op.results[0] in self.secrets:
                with blaming(op):
                    self._visit(op)
        end.operands = [self._converted(value, self._layout(value), end) for value in end.operands]

        inputs = [layout_attributes(self.layouts[argument]) for argument in arguments]
        by_argument = dict(zip(generic.inputs, inputs, strict=True))
        function.arg_attrs = dictionaries(
            _without_layout(attributes) | by_argument.get(argument, {})
            for argument, attributes in zip(function.args, argument_attributes(function), strict=True)
        )
        generic.arg_attrs = dictionaries(inputs)
        function.res_attrs = generic.res_attrs = dictionaries(layout_attributes(self.layouts[v]) for v in end.operands)

    def _visit(self, op: Operation) -> None:
        if isinstance(op, GatherOp):
            if len(op.sources) == 1 and op.index.min() >= 0:
                source = self.layouts[op.sources[0]]
                if view := Layout.fit(
                    source.positions().ravel()[op.index.ravel()].reshape(op.index.shape), source.period
                ):
                    self._record(op, view)
        elif isinstance(op, ContractOp):
            self._record(op, self._contract(op))
        else:
            secret = [operand for operand in op.operands if operand in self.secrets]
            layout = self._layout(next((operand for operand in secret if operand in self.layouts), secret[0]))
            op.operands = [self._converted(operand, layout, op) for operand in op.operands]
            self._record(op, layout)

    def _contract(self, op: ContractOp) -> Layout:
        factors = [(access, self._layout(value)) for value, access in secret_factors(op, self.secrets)]
        if len(factors) == 1:
            access, source = factors[0]
            return place(weighted(op, access, self.secrets)[0], source, self.slots)
        space, result = aligned.choose(factors, op.sizes, self.slots)
        op.attributes |= layout_attributes(space, SPACE_LAYOUT)
        return result

    def _layout(self, value: SSAValue) -> Layout:
        """The value's layout. A gather that is still without one gets the layout that suits it alone."""
        if value in self.layouts:
            return self.layouts[value]
        gather, shape = value.owner, shape_of(value.type)
        if value not in self.secrets or not isinstance(gather, GatherOp):
            return Layout.row_major(shape)
        sources = [self.layouts[source] for source in gather.sources if source in self.secrets]
        if len(gather.sources) == 1:
            layout = place(LinearMap(Access.gather(gather.index)), sources[0], self.slots)
        else:
            layout = next((source for source in sources if source.shape == shape), Layout.row_major(shape))
        self._record(gather, layout)
        return layout

    def _converted(self, value: SSAValue, layout: Layout, user: Operation) -> SSAValue:
        if value in self.secrets and value not in self.layouts:
            assert isinstance(value.owner, GatherOp)
            self._record(value.owner, layout)
        if self.layouts.get(value) == layout:
            return value
        if (value, layout) not in self.conversions:
            op = ConvertLayoutOp(value) if value in self.secrets else AssignLayoutOp(value)
            op.location = user.location
            Rewriter.insert_op(op, InsertPoint.before(user))
            self._record(op, layout)
            self.conversions[value, layout] = op.result
        return self.conversions[value, layout]

    def _record(self, op: Operation, layout: Layout) -> None:
        self.layouts[op.results[0]] = layout
        op.attributes |= layout_attributes(layout)


def _without_layout(attributes: dict[str, Attribute]) -> dict[str, Attribute]:
    return {key: value for key, value in attributes.items() if not key.startswith(LAYOUT)}
