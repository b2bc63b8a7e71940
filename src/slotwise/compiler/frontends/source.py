"""`Source`, which every frontend gives the pipeline: one MLIR function, its specs and the dtypes of its results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from slotwise.specs import Spec


@dataclass(frozen=True)
class Source:
    module: ModuleOp  # holds the one function
    specs: tuple[Spec, ...]
    result_dtypes: tuple[np.dtype[Any], ...]
    returns_tuple: bool
    reimport: Callable[[Sequence[Spec]], Source] | None = None  # imports it with other shapes, if it can have any
    declares_batch: bool = False  # whether it says itself that it has a batch axis
