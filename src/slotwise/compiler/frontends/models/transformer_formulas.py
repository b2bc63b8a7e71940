"""The transformers whose exports cannot be used, written for a traced matrix."""

from __future__ import annotations

import numpy as np

from slotwise.base.arrays import Array
from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.models.sklearn_export import Estimator

_TINY_POWER = 1e-12  # in place of 0, where the limit is the logarithm


def find_bins(step: Estimator, x: Tensor) -> Tensor:
    """Returns the number of each value's bin, or a flag for each bin. The export has no sparse flags."""
    columns = []
    for at, edges in enumerate(step.bin_edges_):
        passed = (x[:, at, None] >= np.array([-np.inf, *edges[1:-1], np.inf])).astype(int)
        columns.append(passed[:, 1:].sum(1, keepdims=True) if step.encode == "ordinal" else -np.diff(passed))
    return np.concatenate(columns, 1)


def apply_power(step: Estimator, x: Tensor) -> Tensor:
    """Computes a `PowerTransformer`. Its export takes both branches, and one of those gives NaN."""

    def box_cox(logs: Tensor, powers: Array) -> Tensor:
        powers = np.where(powers == 0, _TINY_POWER, powers)
        return np.expm1(logs * powers) / powers

    if step.method == "box-cox":
        y = box_cox(np.log(x), step.lambdas_)
    else:
        y = box_cox(np.log1p(np.maximum(x, 0)), step.lambdas_) - box_cox(np.log1p(np.maximum(-x, 0)), 2 - step.lambdas_)
    return (y - step._scaler.mean_) / step._scaler.scale_ if step.standardize else y
