"""Represents each value of a loop's body in all iterations at once, and finds the write that each read sees.

Every array here has one axis for each loop around it, outermost first, and a last one that lists elements. An axis has
size 1 where nothing changes along it. A scalar is a tensor of one element, and an address is a row-major number.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from slotwise.base.arrays import Array, Shape
from slotwise.base.limits import LOOP_POINTS
from slotwise.compiler.vectorize.graph import ZERO, Graph

NO_ADDRESS = -1  # for an iteration that does not run


class TooManyPointsError(Exception):
    """The iteration space is too large to hold."""


@dataclass(frozen=True, eq=False)
class StaticValue:
    """Numbers that are known at compile time, such as indices."""

    values: Array


class Write(NamedTuple):
    """Within an iteration, later writes come later along the last axis."""

    addresses: Array
    ids: Array


@dataclass(eq=False)
class LoopCarried:
    """A carried value as each iteration finds it. Reads get placeholders until the loop's writes are known."""

    space: Shape
    reads: list[Write] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class RecordedTensor:
    """The ids of a tensor's elements, and then some writes to it."""

    base: Array | LoopCarried
    writes: tuple[Write, ...] = ()


def align_loop_axes(*arrays: Array) -> list[Array]:
    """Returns the arrays with the axes of the innermost loop among them."""
    rank = max(array.ndim for array in arrays)
    padded = [array.reshape(*array.shape[:-1], *(1,) * (rank - array.ndim), -1) for array in arrays]
    space = np.broadcast_shapes(*(array.shape[:-1] for array in padded))
    check_size(space, max(array.shape[-1] for array in arrays[1:] or arrays))
    return padded


def check_size(space: Shape, count: int) -> None:
    if math.prod(space) > 1 and math.prod(space) * count > LOOP_POINTS:
        raise TooManyPointsError


def take_elements(elements: Array, addresses: Array) -> Array:
    """Returns, in each iteration, the elements at its addresses."""
    elements, addresses = align_loop_axes(elements, np.maximum(addresses, 0))
    return np.take_along_axis(elements, addresses, axis=-1)


def concatenate_elements(arrays: Sequence[Array]) -> Array:
    """Returns, in each iteration, all the arrays' elements in turn."""
    arrays = align_loop_axes(*arrays)
    space = np.broadcast_shapes(*(array.shape[:-1] for array in arrays))
    check_size(space, sum(array.shape[-1] for array in arrays))
    return np.concatenate([np.broadcast_to(array, (*space, array.shape[-1])) for array in arrays], axis=-1)


def read_tensor(graph: Graph, tensor: RecordedTensor, addresses: Array) -> Array:
    """Returns, in each iteration, the ids of the elements that the tensor holds at the addresses."""
    ids = np.full_like(addresses, ZERO)
    for write in reversed(tensor.writes):
        ids, addresses = _forward_writes(write, ids, addresses)
    if (addresses == NO_ADDRESS).all():
        return ids
    if isinstance(tensor.base, LoopCarried):
        addresses = np.broadcast_arrays(*align_loop_axes(np.broadcast_to(0, (*tensor.base.space, 1)), addresses))[1]
        tensor.base.reads.append(Write(addresses, found := graph.placeholders(addresses.shape)))
    else:
        found = take_elements(tensor.base, addresses)
    return np.where(*align_loop_axes(addresses == NO_ADDRESS, ids, found))


def resolve_carried(
    graph: Graph, start: RecordedTensor, carried: LoopCarried, writes: Sequence[Write], active: Array
) -> RecordedTensor:
    """Resolves what the iterations read of a carried value, given each one's writes.

    Returns it as the loop leaves it.
    """
    *outer, trips = space = carried.space
    log, writes_per_trip = None, 0
    if writes:
        addresses, ids = (concatenate_elements(column) for column in zip(*writes, strict=True))
        everywhere = np.broadcast_to(0, (*space, 1))
        addresses, ids, active, _ = np.broadcast_arrays(*align_loop_axes(addresses, ids, active, everywhere))
        log = Write(np.where(active, addresses, NO_ADDRESS).reshape(*outer, -1), ids.reshape(*outer, -1))
        writes_per_trip = ids.shape[-1]
    for addresses, placeholders in carried.reads:
        addresses = addresses.reshape(*outer, -1)
        ids = np.full_like(addresses, ZERO)
        if log:
            ids, addresses = _forward_writes(
                log, ids, addresses, np.arange(trips).repeat(addresses.shape[-1] // trips) * writes_per_trip
            )
        ids = np.where(addresses == NO_ADDRESS, ids, align_loop_axes(read_tensor(graph, start, addresses), ids)[0])
        graph.resolve(placeholders, ids.reshape(placeholders.shape))
    return RecordedTensor(start.base, (*start.writes, log)) if log else start


def apply_writes(tensor: RecordedTensor) -> RecordedTensor:
    """Returns the tensor with its writes carried out. It is for use outside all loops."""
    assert isinstance(tensor.base, np.ndarray)
    ids = tensor.base.copy()
    for write in tensor.writes:
        runs = write.addresses != NO_ADDRESS
        ids[write.addresses[runs]] = write.ids[runs]  # NumPy keeps the last of several values for one place
    return RecordedTensor(ids)


def _forward_writes(write: Write, ids: Array, addresses: Array, before: Array | None = None) -> tuple[Array, Array]:
    """Fills in the ids of the last writes to the addresses, and returns the addresses that none has written.

    With `before`, each read sees only that many of the writes.
    """
    depth, count = write.addresses.ndim - 1, write.addresses.shape[-1]
    ids, addresses, _ = np.broadcast_arrays(*align_loop_axes(ids, addresses, write.addresses[..., :1]))
    space, shape = addresses.shape[:depth], addresses.shape
    written, stored = (np.broadcast_to(array, (*space, count)).reshape(-1, count) for array in write)
    asked = addresses.reshape(len(written), -1)
    # A key holds the iteration, the address and the time, so the write that a read sees is the last with a lower key.
    rows = np.arange(len(written))[:, None] * (max(int(written.max()), int(asked.max())) + 2)
    keys = np.sort(((rows + written + 1) * (count + 1) + np.arange(count)).ravel(), kind="stable")
    wanted = (rows + asked + 1) * (count + 1)
    times = keys[np.searchsorted(keys, wanted + (count if before is None else before)) - 1] - wanted
    hit = (asked != NO_ADDRESS) & (times >= 0) & (times < (count if before is None else before))
    found = np.take_along_axis(stored, np.where(hit, times, 0), axis=1)
    return np.where(hit.reshape(shape), found.reshape(shape), ids), np.where(hit.reshape(shape), NO_ADDRESS, addresses)
