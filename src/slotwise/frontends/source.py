"""What every frontend gives the pipeline."""

from __future__ import annotations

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
