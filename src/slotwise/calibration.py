"""Measures a backend's ops, by timing each op of a small circuit at several ring degrees and numbers of primes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from statistics import median
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import IntegerAttr, TensorType, UnitAttr, i64
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from slotwise.compiler.circuit import Circuit
from slotwise.compiler.export import export
from slotwise.compiler.ir.building.folding import constant_op
from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.interface import INTERFACE, Interface
from slotwise.compiler.ir.dialects.rlwe_types import CiphertextState, CiphertextType, PlaintextsType, set_parameters
from slotwise.compiler.ir.dialects.values import integer_array, shape_of
from slotwise.compiler.parameters.alloc_to_inplace import alloc_to_inplace
from slotwise.fhe.capabilities import Capabilities
from slotwise.fhe.costs import KEY_SWITCH, OPS, Measurement
from slotwise.fhe.layout import Layout
from slotwise.fhe.packing import Packing
from slotwise.fhe.parameters import MAX_LOG_QP, SCHEMES, Parameters, Ring, Scheme
from slotwise.fhe.primes import predict_special_prime, primes_above, primes_below
from slotwise.runtime.backends import Backend
from slotwise.runtime.session import Session

PRIME_COUNTS = {2048: (1,), 4096: (1, 2, 3), 8192: (1, 2, 4, 6), 16384: (2, 5, 10), 32768: (3, 10)}
WIDE_PRIME_COUNTS = {8192: (2,), 16384: (2, 5)}

_PRIME_BITS, _WIDE_PRIME_BITS = 26, 54  # an op's time depends only on whether they are wide
_SCALE = 2.0**8
_HOISTED, _ROWS, _LATE_ROWS, _ROUNDS = 4, 16, 2, 3


class Point(NamedTuple):
    """The parameters at which one row of a table of costs is measured."""

    scheme: Scheme
    degree: int
    primes: int
    wide: bool


def list_points(backend: Backend, largest_ring: int) -> list[Point]:
    """Returns the points to measure: those up to the largest ring that leave room for a special prime."""
    library = backend.capabilities
    every = [
        Point(scheme, degree, primes, counts is WIDE_PRIME_COUNTS)
        for scheme in SCHEMES
        for counts in (PRIME_COUNTS, WIDE_PRIME_COUNTS)[: 1 + library.favours_narrow]
        for degree in counts
        if degree <= min(largest_ring, library.max_ring_degree)
        for primes in counts[degree]
    ]
    return [point for point in every if _choose_parameters(point, library).special_primes[0]]


def measure(backend: Backend, point: Point, runs: int) -> Measurement:
    """Returns the time of each op in its best run, since other work on the machine only ever adds time."""
    scheme, degree, primes, wide = point
    circuit, labels = _build_circuit(point, backend.capabilities)
    session = Session(export(circuit, backend.capabilities), backend.library)
    values = np.random.default_rng(0).integers(1, 4, (1 + _LATE_ROWS, degree // 2))
    late, best = circuit.tables.compute_late([values[1:]]), dict[str, float]()
    for _ in range(runs):
        times = session.run([values[0].astype(float) if scheme == "ckks" else values[0]], late, laps=True)[1]
        laps = defaultdict(list)
        for op, lap in zip(circuit.ops, session.laps, strict=True):
            laps[labels.get(op, "copy")].append(lap)
        ms = {label: median(each) for label, each in laps.items()}
        ms["dot"] /= _ROWS
        # A late table is encoded before the first op.
        ms["encode"] = (times.eval_ms - sum(session.laps)) / _LATE_ROWS
        ms |= {"encrypt": times.encrypt_ms, "decrypt": times.decrypt_ms}
        best = {label: min(best.get(label, np.inf), each) for label, each in ms.items()}
    best |= dict.fromkeys(KEY_SWITCH, 0) | {"switch": best["rotate"]}
    if backend.capabilities.extends:
        best["switch"] = (best["several"] - best["extended"]) / (_HOISTED - 1)
        best |= {"split": best["extended"] - best["switch"], "divide": best["rotate"] - best["extended"]}
    elif backend.capabilities.hoists:
        best["switch"] = (best["several"] - best["rotate"]) / (_HOISTED - 1)
        best["split"] = best["rotate"] - best["switch"]
    rounded = {op: float(f"{max(best.get(op, best['add']), 0):.3g}") for op in OPS}
    return Measurement(scheme, degree, primes, rounded, wide)


def _choose_parameters(point: Point, library: Capabilities) -> Parameters:
    """Returns parameters with so many primes. The special prime is 0 if there is no room for it."""
    scheme, degree, primes, wide = point
    special, *chain = islice(primes_below(_WIDE_PRIME_BITS if wide else _PRIME_BITS, 2 * degree), primes + 1)
    t = 0 if scheme == "ckks" else next(primes_above(2, 2 * degree))
    if library.picks_special:
        special = predict_special_prime(scheme, degree, t, chain, MAX_LOG_QP[degree] - _PRIME_BITS * primes)
    return Parameters(scheme, Ring(degree), tuple(chain), (special,), t)


def _build_circuit(point: Point, library: Capabilities) -> tuple[Circuit, dict[Operation, str]]:
    """Returns a circuit with every op at the top level, and what each op measures. Its results mean nothing."""
    scheme, degree, primes, _ = point
    slots, real = degree // 2, scheme == "ckks"
    fresh = CiphertextState(primes - 1, _SCALE if real else 1.0)
    raised, extended = fresh._replace(scale=fresh.scale**2), fresh._replace(extended=True)
    block = Block(arg_types=[CiphertextType(fresh), TensorType(i64, (_LATE_ROWS, slots))])
    labels: dict[Operation, str] = {}

    def emit(
        label: str,
        kind: type[rlwe.InPlaceOp],
        operands: Sequence[SSAValue],
        *states: CiphertextState,
        **properties: Attribute,
    ) -> SSAValue:
        block.add_op(op := kind.of(operands, states, properties))
        labels[op] = label
        return op.results[0]

    def encode(table: SSAValue, **extra: Attribute) -> SSAValue:
        properties = {"shifts": integer_array([0] * shape_of(table.type)[0]), **extra}
        types = [PlaintextsType(fresh._replace(degree=0))]
        block.add_op(op := rlwe.EncodeOp.create(operands=[table], result_types=types, properties=properties))
        return op.result

    def table(rows: int) -> SSAValue:
        values = np.random.default_rng(len(labels)).integers(1, 4, (rows, slots))
        block.add_op(op := constant_op(values, TensorType(i64, values.shape)))
        return op.result

    def dot(label: str, weights: SSAValue, inputs: list[SSAValue]) -> SSAValue:
        operands = [encode(weights, factor=UnitAttr()), *inputs]
        return emit(label, rlwe.DotOp, operands, raised, rows=integer_array(range(len(inputs))))

    x, one, several = block.args[0], integer_array([1]), integer_array(range(1, 1 + _HOISTED))
    for _ in range(_ROUNDS):
        turned = emit("rotate", rlwe.RotateOp, [x], fresh, shifts=one)
        if library.extends:
            emit("extended", rlwe.RotateOp, [x], extended, shifts=one)
        if library.hoists:
            emit("several", rlwe.RotateOp, [x], *[extended if library.extends else fresh] * _HOISTED, shifts=several)
        total = dot("dot", table(_ROWS), [x, turned] * (_ROWS // 2))
        product = emit("mul", rlwe.MulOp, [x, turned], raised._replace(degree=2))
        total = emit("add", rlwe.AddOp, [total, emit("relinearize", rlwe.RelinearizeOp, [product], raised)], raised)
        shifted = emit("add_plain", rlwe.AddPlainOp, [x, encode(table(1))], fresh)
        emit("mul_integer", rlwe.MulIntegerOp, [shifted], fresh, amount=IntegerAttr(3, i64))
        if primes > 1 and scheme != "bfv":
            emit("rescale", rlwe.RescaleOp, [total], fresh._replace(level=primes - 2))
    dot("late", block.args[1], [x] * _LATE_ROWS)
    block.add_op(ReturnOp(total))
    function = FuncOp("calibrate", (block.arg_types, [total.type]), Region(block))
    packing = Packing(Layout.row_major((slots,)), slots)
    function.attributes[INTERFACE] = Interface((packing, None), (packing,), real).attribute()
    set_parameters(function, _choose_parameters(point, library))
    alloc_to_inplace(function, library)
    return Circuit(function), labels
