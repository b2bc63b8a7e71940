"""A function of one variable as a few Chebyshev series, each applied to the argument or to an earlier one's result."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev

from slotwise.base.arrays import Array
from slotwise.fhe.polynomial_evaluation import estimate_products, least_depth

POINTS = 1024


@dataclass(frozen=True, eq=False)
class Stage:
    """Value 0 is the argument, and value `k + 1` is stage `k`: `series(values[source]) * values[factor]`."""

    coefficients: Array
    source: int = 0
    factor: int | None = None

    @property
    def degree(self) -> int:
        return len(self.coefficients) - 1

    @property
    def depth(self) -> int:
        return least_depth(self.degree) - self._only_squares

    @property
    def products(self) -> int:
        """About how many times the series multiplies two ciphertexts."""
        return self.depth if self._only_squares else estimate_products(self.degree)

    @property
    def _only_squares(self) -> bool:
        """Whether it is a constant and one term with no weight, whose degree is a power of two."""
        return bool(self.degree.bit_count() == self.coefficients[-1] == 1 and not self.coefficients[1:-1].any())


@dataclass(frozen=True, eq=False)
class Approximant:
    """Its argument is `scale * x + shift`. That, and the source of every stage, must lie between -1 and 1."""

    stages: tuple[Stage, ...]
    points: Array  # sorted arguments, close enough to show its shape. None lies where a step may go either way.
    scale: float = 1.0
    shift: float = 0.0

    def __call__(self, x: Array) -> Array:
        values: list[Array] = [self.scale * x + self.shift]
        for stage in self.stages:
            series = chebyshev.chebval(values[stage.source], stage.coefficients)
            values.append(series if stage.factor is None else series * values[stage.factor])
        return np.asarray(values[-1])

    @property
    def depth(self) -> int:
        """The levels that it takes, without one that a scale or a mask may take first."""
        depths = [0]
        for stage in self.stages:
            series = depths[stage.source] + stage.depth
            depths.append(series if stage.factor is None else max(series, depths[stage.factor]) + 1)
        return depths[-1]

    @property
    def products(self) -> int:
        """About how many times it multiplies two ciphertexts."""
        return sum(stage.products + (stage.factor is not None) for stage in self.stages)

    @property
    def terms(self) -> int:
        return sum(int(np.count_nonzero(stage.coefficients)) for stage in self.stages)
