"""Refuses an input that lies within its bounds but is so unlike the samples that the parameters might not hold it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from xdsl.dialects.func import FuncOp

from slotwise.arrays import Array
from slotwise.errors import InputError
from slotwise.evaluate.tables import Tables
from slotwise.passes.manage.ckks_noise import Forecast, Scenario, forecast
from slotwise.passes.manage.ckks_parameters import HEADROOM, overflow
from slotwise.passes.manage.retyping import parameters_of
from slotwise.passes.normalise.ranges import Arguments, Calibration, value_peaks
from slotwise.schemes.parameters import Capabilities


@dataclass(frozen=True)
class Guard:
    """It runs the program in the clear, so it needs the inputs and the weights in one place."""

    normalised: FuncOp
    limits: Array  # for each value: while all stay under theirs, the parameters are known to hold
    managed: FuncOp
    tables: Tables
    tolerances: Array
    library: Capabilities

    @staticmethod
    def of(
        normalised: FuncOp,
        calibration: Calibration,
        managed: FuncOp,
        tables: Tables,
        outlook: Forecast,
        tolerances: Array,
        depth: int,
        library: Capabilities,
    ) -> Guard:
        # Noise grows with the values that multiply it, and it meets one at each product on its way.
        spare = float((tolerances / np.maximum(outlook.bounds, 1e-300)).min()) ** (1 / max(depth, 1))
        return Guard(normalised, calibration.peaks * min(spare, HEADROOM), managed, tables, tolerances, library)

    def check(self, arguments: Arguments) -> None:
        peaks = value_peaks(self.normalised, arguments)
        if (peaks <= self.limits).all():
            return
        parameters = parameters_of(self.managed)
        outlook = forecast(
            self.managed, parameters, Scenario.sampled(self.managed, self.tables, [arguments]), self.library
        )
        if not ((outlook.bounds <= self.tolerances).all() and overflow(parameters, outlook) <= 1):
            worst = int(np.argmax(np.nan_to_num(peaks / np.maximum(self.limits, 1e-300), nan=np.inf)))
            raise InputError(
                f"these arguments are too unlike the samples: a value reaches {peaks[worst]:.3g}, where the program "
                f"was compiled for {self.limits[worst]:.3g}, so the result could miss the tolerance",
                "Compile again with arguments like these among the samples.",
            )
