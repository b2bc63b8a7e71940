"""Proposes layouts in which the arguments and the results are where the old clients put them and look for them.

A search that is held to those may miss the plan that they came from, since it makes some kernels' layouts only for an
argument that is still free. So the free search comes first, and its plans are taken where their ports are the old ones.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace

from xdsl.dialects.func import FuncOp

from slotwise.compiler.instrumentation import PassRecorder
from slotwise.compiler.ir.dialects.functions import inner_arguments, only_generic, terminator
from slotwise.compiler.kept_arguments import pin_states
from slotwise.compiler.layout.layout_search import Finalist
from slotwise.compiler.layout.pins import pin_layouts
from slotwise.compiler.like.contract import Contract
from slotwise.compiler.prepared_program import PreparedProgram
from slotwise.compiler.search import LayoutCandidates
from slotwise.fhe.parameters import Ring
from slotwise.fhe.target import Target


def propose_layouts(
    program: PreparedProgram,
    contract: Contract,
    results: Mapping[int, int],
    target: Target,
    searches: bool,
    recorder: PassRecorder,
) -> Iterator[Finalist]:
    """Yields finalists, the likeliest first. `results` has the old number of each result that has a layout to keep."""
    arguments = {at: each.layout for at, each in enumerate(contract.ports.arguments) if each}
    returned = {own: contract.ports.results[old].layout for own, old in results.items()}
    demand, ring, near, seen = program.guess_requirement(), target.ring, list[Finalist](), set[Hashable]()

    def search(function: FuncOp, searched: Ring) -> list[Finalist]:
        return LayoutCandidates(function, demand, searches, recorder).list_finalists(replace(target, ring=searched))

    def take_new(finalists: Iterable[Finalist]) -> Iterator[Finalist]:
        for each in finalists:
            if (key := _describe_choice(each)) not in seen:
                seen.add(key)
                yield each

    has_full = searches and (target.scheme != "ckks" or target.library.real_ring)
    for searched in dict.fromkeys([Ring(ring.degree, has_full or ring.full), ring]):
        pin_states(function := program.function.clone())
        for each in search(function, searched):
            layouts, inner = each.choice.layouts, inner_arguments(each.function)
            ends = terminator(only_generic(each.function).body.block).operands
            is_within = searched == ring or each.choice.longest_period <= ring.slots
            if is_within and all(layouts[inner[at]] == layout for at, layout in arguments.items()):
                pin_layouts(each.function, arguments, returned)
                if all(layouts.get(ends[at]) == layout for at, layout in returned.items()):
                    yield from take_new([each])
                else:
                    near.append(each)
    pin_layouts(function := program.function.clone(), arguments, returned)
    yield from take_new([*search(function, ring), *near])


def _describe_choice(finalist: Finalist) -> Hashable:
    """Returns what is equal for the same choice in two copies of a function."""
    block, choice = only_generic(finalist.function).body.block, finalist.choice
    values = [*block.args, *(result for op in block.ops for result in op.results)]
    parts = choice.layouts, choice.spaces, choice.reads
    return *(each.get(value) for each in parts for value in values), *choice.networks.values()
