"""Refuses an input for which the polynomials are too far from the functions that they stand for."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from xdsl.ir import Operation

from slotwise.base.arrays import Array, peak
from slotwise.checks import AVOID_TIES, MORE_SAMPLES
from slotwise.compiler.analysis.ranges import Arguments
from slotwise.compiler.approximate.curves import Skeleton, require_nonzero_divisor
from slotwise.compiler.approximate.error_propagation import FittedRun, Fitters, IdealRun
from slotwise.compiler.approximate.fitters import StepFitter
from slotwise.compiler.approximate.polynomial_fits import Fit
from slotwise.compiler.ir.dialects.values import location_of
from slotwise.errors import InputError


@dataclass(frozen=True)
class AccuracyCheck:
    """Checks one call's arguments by running the program in the clear, with the polynomials and without.

    So it needs the inputs and the weights in one place.
    """

    skeleton: Skeleton
    fitters: Fitters
    fits: Mapping[Operation, Fit]
    allowed: Array
    watched: Collection[Operation]  # the steps whose blends are not harmless

    def check(self, arguments: Arguments) -> None:
        actual = FittedRun(self.skeleton, arguments, self.fits)
        ideal = IdealRun(self.skeleton, arguments, self.fitters, actual, self.watched, checks=True)
        if outside := self._find_outside_range(actual):
            require_nonzero_divisor(outside, self.skeleton.curves[outside], ideal.arguments[outside])
            raise self._domain_error(outside, actual.arguments[outside])
        if (errors := actual.errors(ideal) / self.allowed).max() <= 1:
            return
        for op, x in ideal.arguments.items():
            if not self.fitters[op].domain.least <= x.min() <= x.max() <= self.fitters[op].domain.most:
                raise self._domain_error(op, x)
        for op, x in ideal.arguments.items():
            if isinstance(fitter := self.fitters[op], StepFitter) and ((x != 0) & (np.abs(x) < fitter.width)).any():
                raise InputError(
                    f"two values here are within the tolerance of {fitter.width:g}, so it is not clear which one wins",
                    AVOID_TIES,
                    location_of(op),
                )
        raise InputError(
            "these arguments are too unlike the samples: the polynomials in the program would put a result off by "
            f"{(errors * self.allowed)[errors.argmax()]:.2g}",
            MORE_SAMPLES,
        )

    def find_domain_error(self, run: FittedRun) -> InputError | None:
        """Returns the error for the first argument outside its polynomial's range, if there is one.

        The noise model knows nothing of it there.
        """
        op = self._find_outside_range(run)
        return self._domain_error(op, run.arguments[op]) if op else None

    def _find_outside_range(self, run: FittedRun) -> Operation | None:
        for op, x in run.arguments.items():
            approximant = self.fits[op].approximant
            if approximant and not peak(approximant.scale * x + approximant.shift) <= 1 + 1e-5:
                return op
        return None

    def _domain_error(self, op: Operation, x: Array) -> InputError:
        fitter = self.fitters[op]
        farthest = x.flat[np.abs(x - (fitter.domain.low + fitter.domain.high) / 2).argmax()]
        return InputError(
            f"these arguments are too unlike the samples: {fitter.describe()} now gets {farthest:.3g}",
            MORE_SAMPLES,
            location_of(op),
        )
