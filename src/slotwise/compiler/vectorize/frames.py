"""Chooses the tensor in which a batch of elements is computed, and each element's place in it.

That is the batch's *frame*: an array of element numbers, with holes where none is wanted.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from slotwise.base.arrays import Array, Shape, find_roots
from slotwise.compiler.vectorize.dag import NOWHERE, Dag
from slotwise.compiler.vectorize.graph import CONSTANT, HOLE

MAX_SPARSE_FRAME = 1 << 14  # for a few elements to keep the shape of their tensor

_MAX_ALIGNED_TERMS = 32
_BROADCAST_USES = 64


class Anchors:
    """Each element's place in some tensor: its own if it is stored or given, and else that of an operand."""

    def __init__(self, dag: Dag) -> None:
        self.shapes, self.has_own_place = dag.shapes, dag.tensor != NOWHERE
        owner, operand = dag.owner, dag.operand
        follows = (
            ~self.has_own_place[owner] & (dag.arity[owner] <= _MAX_ALIGNED_TERMS) & ~dag.is_kind(CONSTANT)[operand]
        )
        follows &= dag.restricted[owner] == dag.restricted[operand]
        parent = np.arange(dag.size)
        # The last assignment holds: the first operand, but for one that is broadcast to many.
        for edges in (follows, follows & (dag.uses[operand] <= _BROADCAST_USES)):
            parent[owner[edges][::-1]] = operand[edges][::-1]
        parent = find_roots(parent)
        self.tensor, self.place = dag.tensor[parent], dag.place[parent]

    def shape(self, elements: Array) -> Shape | None:
        """Returns the shape of the tensors that anchor the elements, if they all have one."""
        tensors = np.flatnonzero(np.bincount(self.tensor[elements] - NOWHERE)) + NOWHERE
        shapes = {None if tensor == NOWHERE else self.shapes[tensor] for tensor in tensors.tolist()}
        return shapes.pop() if len(shapes) == 1 else None

    def frame(self, elements: Array) -> Array | None:
        """Returns a frame with the elements at their anchors, or None if two would collide."""
        if (shape := self.shape(elements)) is None:
            return None
        frame = np.full(math.prod(shape), HOLE)
        frame[self.place[elements]] = elements
        return frame.reshape(shape) if np.count_nonzero(frame != HOLE) == len(elements) else None


def choose_frame(elements: Array, requests: Iterable[Array], anchors: Anchors, keeps_holes: bool) -> Array:
    """Returns the frame for a batch.

    It holds the elements where they are stored, or else where one user wants them all, or else beside their operands,
    or else in a row.

    With `keeps_holes` a few elements stay in the shape of their tensor, where rotations reach them.
    """
    frame = anchors.frame(elements) if anchors.has_own_place[elements].all() else None
    for request in requests if frame is None else ():
        narrowed = shrink_repeated_axes(request, request != HOLE)
        if np.count_nonzero(narrowed != HOLE) == len(elements) and not (keeps_holes and narrowed.size == 1):
            held = np.sort(narrowed[narrowed != HOLE])
            if (held == elements).all():
                frame = narrowed if narrowed.shape == request.shape else narrowed.squeeze()
                break
    if frame is None:
        frame = anchors.frame(elements)
    if frame is not None and (frame.size < 4 * len(elements) or (keeps_holes and frame.size <= MAX_SPARSE_FRAME)):
        return frame
    if frame is not None:
        frame = frame[np.ix_(*(np.unique(axis) for axis in np.nonzero(frame != HOLE)))].squeeze()
        elements = frame[frame != HOLE]
    return frame if frame is not None and frame.size < 8 * len(elements) else elements.squeeze()


def shrink_repeated_axes(table: Array, matters: Array, keeps_last: bool = False) -> Array:
    """Shrinks to size 1 each axis along which the entries that matter do not change."""
    for axis in range(table.ndim - keeps_last):
        if table.shape[axis] > 1:
            line = np.take_along_axis(table, matters.argmax(axis, keepdims=True), axis)
            if not (matters & (table != line)).any():
                table, matters = line, np.asarray(matters.any(axis, keepdims=True))
    return table


def rotation_amounts(places: Array, targets: Array, shape: Shape, by_axis: bool) -> Array:
    """Returns what rotates each place to its target: a shift of the flat tensor, or one per axis, as one number."""
    if not by_axis:
        return np.asarray((places - targets) % math.prod(shape))
    distances = np.subtract(np.unravel_index(places, shape), np.unravel_index(targets, shape))
    return np.asarray(np.ravel_multi_index(tuple(distances), shape, mode="wrap"))
