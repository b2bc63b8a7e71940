"""`Source`, which every frontend gives the pipeline: one MLIR function, its specs and the dtypes of its results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from slotwise.base.arrays import Array
from slotwise.compiler.frontends.numpy.call_log import CallLog
from slotwise.outputs import Output
from slotwise.specs import Spec
from slotwise.tables import Table


@dataclass(frozen=True)
class Source:
    module: ModuleOp  # holds the one function
    specs: tuple[Spec, ...]
    result_dtypes: tuple[np.dtype[Any], ...]
    returns_tuple: bool
    function: Callable[..., Any] | None = None  # the Python that was traced, if any
    log: CallLog | None = None  # of that trace
    check_specs: Callable[[Sequence[Spec]], None] | None = None  # refuses shapes that it is not declared for
    may_read_sizes: bool = True  # false if the sizes that the log shows read cannot reach the program's own code
    declares_batch: bool = False  # whether it says itself that it has a batch axis
    assertions: FuncOp | None = None  # takes the public arguments, and checks what the program asserts of them
    labels: Callable[[Sequence[Array]], Array] | None = None  # a model's label for each row, from the results
    # These are as in `Signature`.
    names: tuple[str, ...] = ()
    table: Table | None = None
    outputs: tuple[Output, ...] = ()
    takes_any_rows: bool = False
