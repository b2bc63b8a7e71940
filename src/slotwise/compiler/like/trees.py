"""Writes a tree ensemble in the old program's digits, and in any of the groupings that the old one may have had.

The number of groups of leaves goes by a near tie of estimates, so it changes with the fit. The old layouts suit
the old number, which nothing records. So each is tried.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from slotwise.base.arrays import Array, peak
from slotwise.compiler.frontends.endings import Ending
from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.models.features import TracedTable
from slotwise.compiler.frontends.models.heads import Head
from slotwise.compiler.frontends.trees.circuit import TreeCircuit
from slotwise.compiler.frontends.trees.leaf_sums import Digits, LeafSums, split_signed_digits
from slotwise.compiler.like.contract import refuse_difference
from slotwise.outputs import Output


def regroup_trees(head: Head, old: Output, digits: int) -> Iterator[Head]:
    """Yields the head with so many of the old digits, in each grouping. Trace each before taking the next."""
    counts: list[int] = []

    def end(traced: TracedTable) -> Ending:
        ending = head.end(traced)
        if not isinstance(sums := ending.scores, LeafSums):
            return ending
        circuit = _RegroupedCircuit(**vars(sums.circuit), counts=counts)
        return replace(ending, scores=_PinnedLeafSums(sums.ensemble, circuit, old.base, old.scale, digits))

    yield replace(head, end=end)
    while len(counts) > 1:
        del counts[0]
        yield replace(head, end=end)


@dataclass(frozen=True)
class _RegroupedCircuit(TreeCircuit):
    """Takes the first of `counts` for the number of groups. If there is none, it lists them from the cheapest up."""

    counts: list[int] = field(default_factory=list)

    def add_up(self, values: Array) -> Tensor:
        groupings = self.list_groupings(values)
        if not self.counts:
            self.counts.extend(len(each.groups) for each in groupings)
        return min(groupings, key=lambda each: abs(len(each.groups) - self.counts[0])).add_up()


@dataclass(frozen=True)
class _PinnedLeafSums(LeafSums):
    """Leaves in the old digits. The highest digit takes all that is left, so they may be larger than they were."""

    base: int
    unit: float
    count: int

    def to_digits(self, tolerance: float) -> Digits:
        trees = [np.array([leaf.value for leaf in tree]) for tree in self.ensemble.trees] + [self.ensemble.base[None]]
        if (error := self.count_addends() * self.unit / 2) > tolerance:
            raise refuse_difference("it adds up more leaves than the clients' digits hold", "Keep the number of trees.")
        if peak(values := np.concatenate(trees) / self.unit) > 2**62:
            raise refuse_difference("its leaves are far larger than the clients' digits hold")
        table = split_signed_digits(values, self.base, self.count)
        starts = np.cumsum([0, *map(len, trees[:-1])])
        most = int(np.maximum.reduceat(np.abs(table), starts).sum(0).max())
        return Digits(self.add_up_digits(table, most), self.base, self.unit, error)
