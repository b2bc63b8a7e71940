"""Vos-Vos-Erkin shift networks: any permutation in log n rounds, each of which does one digit of every shift.

Two elements conflict if they would share a slot after some round. Colouring the graph of conflicts sorts the elements
into groups without any, and each group travels in a ciphertext of its own. So a network is a chain of layouts, and the
linear kernel between each two takes a mask and one rotation for each value of the digit.
"""

from __future__ import annotations

import numpy as np

from slotwise.base.arrays import Array, group_by
from slotwise.fhe.layout import Layout, power_of_two


def is_permutation(index: Array, target: Layout) -> bool:
    """Returns whether a gather into the layout puts each element that it reads in one place, and makes no zeros."""
    return bool(target.most_copies == 1 and index.min() >= 0 and np.bincount(index.ravel()).max() == 1)


def plan_shift_network(index: Array, source: Layout, target: Layout, slots: int, bits: int) -> list[Layout]:
    """Returns the layouts of a gather's result on its way to `target`, at `bits` bits of each shift in a round."""
    origins, goals = source.locate_first(index.ravel()), target.positions().ravel()
    shifts = (origins - goals) % min(source.period, slots)
    left = [shifts & -(1 << done) for done in range(bits, int(shifts.max()).bit_length(), bits)]
    places = [(goals + each) % slots for each in left]
    ciphertexts, used = np.zeros(len(goals), np.int64), 0
    # Elements bound for different ciphertexts travel apart. The first round collects them from all of the source's.
    for group in group_by(goals // slots) if places else ():
        colours = _colour_conflicts([each[group] for each in places])
        ciphertexts[group], used = used + colours, used + int(colours.max()) + 1
    period = slots * power_of_two(used)
    return list(dict.fromkeys(Layout.of(target.shape, ciphertexts * slots + each, period) for each in places))


def _colour_conflicts(rounds: list[Array]) -> Array:
    """Gives each element the least colour that none before it in the same slot has. The most crowded go first."""
    order = np.argsort(-sum(np.bincount(places)[places] for places in rounds), kind="stable")
    colours, colour, slots = np.full(len(order), -1), 0, 1 + max(int(places.max()) for places in rounds)
    while len(waiting := order[colours[order] < 0]):
        while len(waiting):
            # One that is first in its slot after every round takes the colour, and shuts out the rest of those slots.
            wins, is_free = np.ones(len(waiting), bool), np.ones(len(waiting), bool)
            for places in rounds:
                np.minimum.at(firsts := np.full(slots, len(order)), places[waiting], np.arange(len(waiting)))
                wins &= firsts[places[waiting]] == np.arange(len(waiting))
            colours[waiting[wins]] = colour
            for places in rounds:
                is_free &= np.bincount(places[waiting[wins]], minlength=slots)[places[waiting]] == 0
            waiting = waiting[is_free]
        colour += 1
    return colours
