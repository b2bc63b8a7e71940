"""Lists the seed layouts of every tensor, secret or public, under `rotom.seed`. They are where the search starts.

A tensor with over 20,000 is refused. Both of HEIR's syntaxes for the attribute are read.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from xdsl.context import Context
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, TensorType, UnitAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.passes import ModulePass

from slotwise.base.arrays import Shape
from slotwise.compiler.ir.dialects.functions import (
    argument_attributes,
    functions,
    locate_errors_at,
    to_dictionary_array,
)
from slotwise.compiler.ir.dialects.rotom import SEED, LayoutAttr, SeedAttr
from slotwise.compiler.ir.dialects.secret import GenericOp, plain_type
from slotwise.compiler.ir.dialects.slots import VectorType
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.ir.seed_layouts import enumerate_seeds
from slotwise.errors import UnsupportedError

_MAX_SEEDS = 20_000  # of one tensor: they grow with the factorial of its rank


@dataclass(frozen=True)
class RotomSeedLayout(ModulePass):
    name = "rotom-seed-layout"

    n: int = 4096  # slots

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        VectorType.of(self.n)
        for function in functions(op):
            with locate_errors_at(function):
                function.arg_attrs = self._add_seeds(function.args, argument_attributes(function))
            for inner in function.walk():
                with locate_errors_at(inner):
                    self._annotate(inner)

    def _annotate(self, op: Operation) -> None:
        if isinstance(op, GenericOp):
            op.arg_attrs = self._add_seeds(op.inputs, argument_attributes(op))
        elif any(found := [self._seed_of(result) for result in op.results]):
            # An op with several results lists one entry for each.
            entries = [each or UnitAttr() for each in found]
            op.attributes[SEED] = entries[0] if len(entries) == 1 else ArrayAttr(entries)

    def _seed_of(self, value: SSAValue) -> SeedAttr | None:
        type = plain_type(value.type)
        return _seed_attribute(shape_of(type), self.n) if isinstance(type, TensorType) else None

    def _add_seeds(
        self, values: Sequence[SSAValue], attributes: Iterable[Mapping[str, Attribute]]
    ) -> ArrayAttr[DictionaryAttr] | None:
        pairs = zip(map(self._seed_of, values), attributes, strict=True)
        return to_dictionary_array({**existing, SEED: seed} if seed else existing for seed, existing in pairs)


@lru_cache(256)
def _seed_attribute(shape: Shape, slots: int) -> SeedAttr:
    seeds = list(islice(enumerate_seeds(shape, slots), _MAX_SEEDS + 1))
    if len(seeds) > _MAX_SEEDS:
        raise UnsupportedError(
            f"a tensor of shape {shape} has more than {_MAX_SEEDS:,} seed layouts in {slots} slots",
            "Reshape it to fewer axes, or leave out rotom-seed-layout: layout-search does not need it.",
        )
    return SeedAttr(ArrayAttr(map(LayoutAttr, seeds)))
