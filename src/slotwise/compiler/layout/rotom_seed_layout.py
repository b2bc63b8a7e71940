"""Lists the seed layouts of every tensor, secret or public, under `rotom.seed`. They are where the search starts.

An argument that has a seed already keeps it. `layout-search` and `layout-propagation` give a secret argument one of
its seeds, unless those are marked `rotom.open`: `compile` runs this pass with `start=true` for each ring. A tensor with
over 20,000 seeds is refused. Both of HEIR's syntaxes for the attribute are read.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from xdsl.context import Context
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, TensorType, UnitAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.passes import ModulePass

from slotwise.base.arrays import Shape
from slotwise.compiler.ir.dialects.functions import (
    argument_attributes,
    functions,
    locate_errors_at,
    secret_arguments,
    to_dictionary_array,
)
from slotwise.compiler.ir.dialects.layouts import PINNED
from slotwise.compiler.ir.dialects.rotom import OPEN, SEED, LayoutAttr, SeedAttr
from slotwise.compiler.ir.dialects.secret import GenericOp, plain_type
from slotwise.compiler.ir.dialects.slots import VectorType
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.layout.seed_enumeration import enumerate_seeds, spread_seeds
from slotwise.errors import UnsupportedError

_MAX_SEEDS = 20_000  # of one tensor: they grow with the factorial of its rank


@dataclass(frozen=True)
class RotomSeedLayout(ModulePass):
    name = "rotom-seed-layout"

    n: int = 4096  # slots
    start: bool = False  # seed only the secret arguments, each with a few that the search may go beyond

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        VectorType.of(self.n)
        for function in functions(op):
            if self.start:
                seed_arguments(function, self.n)
                continue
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
        return to_dictionary_array({SEED: seed, **existing} if seed else existing for seed, existing in pairs)


def seed_arguments(function: FuncOp, slots: int) -> None:
    """Gives open seeds for so many slots to each secret argument that no seed restricts."""
    remove_open_seeds(function)
    attributes = argument_attributes(function)
    for argument, is_secret, each in zip(function.args, secret_arguments(function), attributes, strict=True):
        if is_secret and SEED not in each and PINNED not in each:
            seeds = spread_seeds(shape_of(plain_type(argument.type)), slots)
            each |= {SEED: SeedAttr(ArrayAttr(map(LayoutAttr, seeds))), OPEN: UnitAttr()}
    function.arg_attrs = to_dictionary_array(attributes)


def remove_open_seeds(function: FuncOp) -> None:
    """Removes the seeds that `seed_arguments` gave, and leaves those that restrict an argument."""
    function.arg_attrs = to_dictionary_array(
        {key: value for key, value in each.items() if OPEN not in each or key not in (SEED, OPEN)}
        for each in argument_attributes(function)
    )


@lru_cache(256)
def _seed_attribute(shape: Shape, slots: int) -> SeedAttr:
    seeds = list(islice(enumerate_seeds(shape, slots), _MAX_SEEDS + 1))
    if len(seeds) > _MAX_SEEDS:
        raise UnsupportedError(
            f"a tensor of shape {shape} has more than {_MAX_SEEDS:,} seed layouts in {slots} slots",
            "Reshape it to fewer axes, or leave out rotom-seed-layout: layout-search seeds its arguments itself.",
        )
    return SeedAttr(ArrayAttr(map(LayoutAttr, seeds)))
