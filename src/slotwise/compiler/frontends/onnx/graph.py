"""An ONNX graph as plain values, and what an op can know about its place in it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from slotwise.base.arrays import Array
from slotwise.compiler.frontends.hints import Tensor
from slotwise.errors import Location, UnsupportedError

Axes = tuple[int, ...]
DType = np.dtype[Any]
Ops = dict[str, Callable[..., Any]]  # by op type. They take the inputs by position, and the attributes by name.
_Chosen = TypeVar("_Chosen")


@dataclass(frozen=True, eq=False)
class Node:
    op: str
    inputs: Sequence[str]  # "" for an optional one that is left out
    outputs: Sequence[str]  # "" for one that nothing reads
    attributes: Mapping[str, Any]
    domain: str  # "" for the default one
    opset: int  # of that domain
    location: Location


@dataclass(frozen=True)
class Graph:
    nodes: Sequence[Node]  # in order, and only those that the outputs need
    constants: Mapping[str, Array]  # in their own dtypes
    outputs: Sequence[str]
    inputs: Sequence[str] = ()


@dataclass(frozen=True)
class Call:
    """An op, and the values that it is applied to."""

    op: str
    inputs: Sequence[Tensor]
    attributes: Mapping[str, Any]
    opset: int


class Context(Protocol):
    """What an op can ask of the interpreter that runs it."""

    node: Node  # the one that is running
    input_dtypes: Sequence[Any]  # those that its inputs have in the model
    working_dtypes: Sequence[DType]  # those of the model's float inputs, or if it has none, of its outputs

    def apply(self, op: str, /, *inputs: Tensor, **attributes: Any) -> Any:
        """Runs an op as a part of this node."""

    def producer_of(self, value: Tensor) -> Call:
        """Returns the call that computed a traced value, not counting copies. Its op is "" if nothing did."""


def is_known(value: Tensor) -> bool:
    return value is None or isinstance(value, np.ndarray | np.generic | list | int | float)


def require_known(value: Tensor, what: str) -> Array:
    if not is_known(value):
        raise UnsupportedError(
            f"{what} cannot depend on the values of the model's inputs",
            "Export the model so that it follows from constants and shapes alone.",
        )
    return np.asarray(value)


def require_integers(value: Tensor, what: str) -> tuple[int, ...]:
    """Returns a constant as a tuple of integers. Older opsets give them as an attribute, and newer ones as an input."""
    return tuple(map(int, require_known(value, what).ravel()))


def choose_option(name: str, given: Any, choices: Mapping[Any, _Chosen]) -> _Chosen:
    if given not in choices:
        raise UnsupportedError(f"{name}={given!r} is not supported", f"Use one of: {', '.join(map(str, choices))}.")
    return choices[given]
