"""The cost model for steps that have no target: choosing routes, shortlisting tilings, and the baseline.

Packing must find the same routes as the search did, on any library. So these steps price everything in rotations, at
the geometric mean of the shipped tables for a typical circuit.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cache
from statistics import geometric_mean
from typing import NamedTuple

from slotwise.compiler.costs.op_prices import OpPrices
from slotwise.compiler.costs.sketch import KernelCounts, Sketch
from slotwise.fhe.capabilities import LIBRARIES
from slotwise.fhe.costs import load_shipped_costs
from slotwise.fhe.parameters import Ring
from slotwise.fhe.target import Target

_LIBRARIES, _RING, _DEPTH = ("lattigo", "seal"), Ring(8192), 2


class Rates(NamedTuple):
    """The prices of a few ops, in rotations."""

    diagonal: float
    product: float  # of two ciphertexts, before it is relinearized
    mask: float  # that picks from two ciphertexts, with its rescale
    ciphertext: float  # to send one, and for the least work that later ops will do on it

    def price(self, counts: KernelCounts) -> float:
        return counts.babies + counts.rotations + counts.folds + self.diagonal * counts.diagonals


@cache
def typical_rates() -> Rates:
    """Returns the rates of a shallow CKKS circuit, as a mean over the libraries."""
    models = [OpPrices(Target("ckks", _RING, LIBRARIES[name], load_shipped_costs(name)), _DEPTH) for name in _LIBRARIES]

    def rate(draw: Callable[..., None], *arguments: Hashable) -> float:
        return geometric_mean(model.price(draw, *arguments).ms / model.live_ms(1) for model in models)

    return Rates(
        diagonal=rate(Sketch.add_weights, 1, 1),
        product=rate(Sketch.add_squares, 1, 1, 0),
        mask=rate(Sketch.add_kernel, KernelCounts(diagonals=2, outputs=1, levels=1), 1),
        ciphertext=rate(Sketch.add, "encrypt", 0, 1) + 1,
    )
