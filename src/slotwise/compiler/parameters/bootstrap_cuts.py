"""Finds the values to bootstrap in a graph of ops, as a shortest path over the places where it can be cut.

Between two cuts, each op runs at the lowest level that the ops after it allow. A value that crosses a cut is
bootstrapped only if it has too few levels left for the ops before the next one, so a late residual needs nothing.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import NamedTuple

_BEAM = 4


class Node(NamedTuple):
    """One op or input. Nodes are numbered by their place in a list."""

    operands: tuple[int, ...]  # earlier nodes. An input has none.
    product: bool = False  # whether it takes a level
    work: float = 0.0


@dataclass(frozen=True)
class BootstrapPlacement:
    """A choice of the nodes to bootstrap, with the cost of the whole graph then."""

    cost: float
    users: dict[int, list[int]]  # for each node that is bootstrapped, those that take it afterwards


class _Path(NamedTuple):
    """One way to reach a cut from the inputs."""

    cost: float
    cut: int
    levels_left: dict[int, int]  # the levels of each value that crosses the cut
    bootstrapped: Sequence[int] = ()  # at the cut before
    before: _Path | None = None


class CutGraph:
    """The cuts of a graph of ops, and the paths between them.

    The nodes are sorted by their depth, and then by how many ops they come after a product. A *cut* is a place in that
    order, and a value *crosses* it if it is computed before and used after.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        ranks: list[tuple[int, int]] = []
        for node in nodes:
            depth, height = max((ranks[operand] for operand in node.operands), default=(0, -1))
            ranks.append((depth + 1, 0) if node.product else (depth, height + 1))
        self._order = sorted(range(len(nodes)), key=ranks.__getitem__)
        place = {number: at for at, number in enumerate(self._order)}
        self._nodes = [nodes[n]._replace(operands=(*map(place.__getitem__, nodes[n].operands),)) for n in self._order]
        self._inputs = ranks.count((0, 0))
        self._users: list[list[int]] = [[] for _ in nodes]
        for at, node in enumerate(self._nodes):
            for operand in set(node.operands):
                self._users[operand].append(at)
        self._cuts = sorted({*self._find_narrow_cuts(sorted(ranks)), len(nodes)} - {self._inputs})

    def find_cheapest(self, bootstrap: float, level_costs: Sequence[float]) -> BootstrapPlacement:
        """Returns the placement of least cost, where each bootstrap costs `bootstrap`.

        `level_costs` is the cost of one unit of work at each level, up to the one that a bootstrap gives.
        """
        levels = len(level_costs) - 1
        paths = {self._inputs: [_Path(0.0, self._inputs, dict.fromkeys(range(self._inputs), levels))]}
        for cut in self._cuts:
            paths[cut] = self._prune([*self._extend_paths(cut, paths, bootstrap, level_costs)], levels)
        path, users = paths[len(self._nodes)][0], {}
        cost = path.cost
        while path.before:
            for at in path.bootstrapped:
                users[self._order[at]] = [self._order[user] for user in self._users[at] if user >= path.before.cut]
            path = path.before
        return BootstrapPlacement(cost, users)

    def _find_narrow_cuts(self, ranks: list[tuple[int, int]]) -> Iterator[int]:
        """Yields two cuts at each depth: the last, and the last of those that the fewest values cross."""
        changes = [0] * (len(ranks) + 1)
        for at, users in enumerate(self._users):
            changes[at + 1] += 1
            changes[max(users, default=at) + 1] -= 1
        crossing, ends = [*accumulate(changes)], {rank: at + 1 for at, rank in enumerate(ranks)}
        for _, group in groupby(ends, key=lambda rank: rank[0]):
            cuts = [ends[rank] for rank in group]
            yield from (cuts[-1], min(reversed(cuts), key=crossing.__getitem__))

    def _extend_paths(
        self, cut: int, paths: dict[int, list[_Path]], bootstrap: float, level_costs: Sequence[float]
    ) -> Iterator[_Path]:
        """Yields the paths that reach the cut from an earlier one. Their `levels_left` are not filled in."""
        needs, work = dict[int, int](), 0.0
        least = -1 if cut == len(self._nodes) else 0  # a result is not rescaled
        for at in reversed(range(self._inputs, cut)):
            node = self._nodes[at]
            if (level := needs.pop(at, least) + node.product) >= len(level_costs):
                return
            work += node.work * level_costs[max(level, 0)]
            for operand in node.operands:
                needs[operand] = max(needs.get(operand, least), level)
            for path in paths.get(at, ()):
                short = [value for value, need in needs.items() if path.levels_left[value] < need]
                # Without a bootstrap, the ops before this cut could not run as low as they were priced.
                if short or not path.before:
                    yield _Path(path.cost + work + bootstrap * len(short), cut, {}, short, path)

    def _prune(self, paths: list[_Path], levels: int) -> list[_Path]:
        """Keeps the cheapest path and those that leave more levels than any cheaper one, and fills in their levels."""
        kept: list[_Path] = []
        latest, tried = -math.inf, 0
        for path in sorted(paths, key=lambda each: each.cost):
            assert path.before
            if len(kept) < _BEAM and (tried < _BEAM or path.before.cut > latest):
                latest, tried = max(latest, path.before.cut), tried + 1
                levels_left = path.before.levels_left | dict.fromkeys(path.bootstrapped, levels)
                for at in range(path.before.cut, path.cut):
                    levels_left[at] = (
                        min(map(levels_left.__getitem__, self._nodes[at].operands)) - self._nodes[at].product
                    )
                levels_left = {
                    at: count
                    for at, count in levels_left.items()
                    if self._users[at] and self._users[at][-1] >= path.cut
                }
                if not any(all(other.levels_left[at] >= count for at, count in levels_left.items()) for other in kept):
                    kept.append(path._replace(levels_left=levels_left))
        return kept
