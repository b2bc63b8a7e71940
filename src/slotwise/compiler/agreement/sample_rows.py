"""Finds the elements of one value that belong to each row of the samples, and picks those to fit on."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from slotwise.base.arrays import Array

_LEAST_VALUES = 32  # of each unit, or else all are fitted as one
_MOST_VALUES, _VALUES_PER_UNIT = 1 << 19, 1024  # the larger number is fitted on


@dataclass(frozen=True, eq=False)
class SampleRows:
    """Where one value has each row of each sample, and which of those rows may be fitted on."""

    units: Array  # of each element
    table: Array  # the elements of each row of a call, padded with -1
    seen: Array  # as `[sample, row]`
    unseen: Array

    @cached_property
    def picks(self) -> tuple[Array, Array]:
        """The sample and the element of each value that is fitted on."""
        samples, rows = np.nonzero(self.seen)
        count = max(_MOST_VALUES, _VALUES_PER_UNIT * (self.units.max() + 1)) // self.table.shape[1] + 1
        chosen = np.random.default_rng(0).permutation(len(rows))[:count]
        elements = self.table[rows[chosen] % len(self.table)]
        return np.broadcast_to(samples[chosen, None], elements.shape)[elements >= 0], elements[elements >= 0]

    @cached_property
    def fitted_units(self) -> Array:
        """The units, or one for all elements if some have too few values."""
        counts = np.bincount(self.units[self.picks[1]], minlength=self.units.max() + 1)
        return self.units if counts.min() >= _LEAST_VALUES else np.zeros_like(self.units)

    def mark_seen(self) -> Array:
        """Returns as `[sample, element]` whether each element is of a row that may be fitted on."""
        rows = np.zeros(len(self.units) + 1, int)
        rows[self.table] = np.arange(len(self.table))[:, None]
        return np.asarray(self.seen[:, rows[:-1]])

    def add_rows(self, terms: Array) -> Array:
        """Returns the sum of each row as `[sample, row]`, given terms as `[sample, element]`."""
        by_row = (
            terms.sum(1, keepdims=True)
            if len(self.table) == 1
            else np.pad(terms, [(0, 0), (0, 1)])[:, self.table].sum(2)
        )
        return np.broadcast_to(by_row, (len(terms), self.seen.shape[1]))
