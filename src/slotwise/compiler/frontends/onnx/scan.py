"""Unrolls ONNX's Scan, the loop over an axis of its inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from slotwise.base.limits import UNROLLED_OPS, unrolling_error
from slotwise.compiler.frontends.onnx.dtypes import Typed
from slotwise.compiler.frontends.onnx.graph import Graph, Node
from slotwise.errors import UnsupportedError


def run_scan(
    node: Node, operands: Sequence[Typed | None], run_body: Callable[[Sequence[Typed]], list[Typed]]
) -> list[Typed]:
    """Returns the last states, and then what the steps gave besides, stacked.

    The body takes the states and a slice of each scanned input. It gives the next states and a slice of each output.
    """
    if node.opset < 9:
        raise UnsupportedError("what this op meant before opset 9 is not supported", "Export with a newer opset.")
    body: Graph = node.attributes["body"]
    given = [*filter(None, operands)]
    carried = len(given) - node.attributes["num_scan_inputs"]
    states, sequences = given[:carried], []
    for each, axis, order in zip(given[carried:], *_read_axes(node, "input", len(given) - carried), strict=True):
        sequences.append([Typed(part, each.dtype) for part in np.moveaxis(each.value, axis, 0)[::order]])
    if len(sequences[0]) * len(body.nodes) > UNROLLED_OPS:
        raise unrolling_error(UNROLLED_OPS, "ops")
    steps = []
    for slices in zip(*sequences, strict=True):
        results = run_body([*states, *slices])
        states = results[:carried]
        steps.append(results[carried:])
    outputs = zip(zip(*steps, strict=True), *_read_axes(node, "output", len(body.outputs) - carried), strict=True)
    stacked = [
        Typed(np.stack([x.value for x in parts[::order]], axis), parts[0].dtype) for parts, axis, order in outputs
    ]
    return [*states, *stacked]


def _read_axes(node: Node, kind: str, count: int) -> tuple[list[int], list[int]]:
    """Returns the axis of each scanned input or output, and its order: 1 for forward and -1 for backward."""
    axes, directions = (node.attributes.get(f"scan_{kind}_{name}", [0] * count) for name in ("axes", "directions"))
    return axes, [-1 if direction else 1 for direction in directions]
