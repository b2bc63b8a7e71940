"""Measures a backend's ops, by timing each op of a small circuit at several ring degrees and numbers of primes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice
from statistics import median

import numpy as np
from xdsl.dialects.builtin import IntegerAttr, TensorType, UnitAttr, i64
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from slotwise.backends.circuit import Backend, Circuit
from slotwise.building.folding import constant_op
from slotwise.dialects import rlwe
from slotwise.dialects.interface import INTERFACE, Interface
from slotwise.dialects.rlwe import CiphertextType, PlaintextsType, State
from slotwise.dialects.values import integer_array
from slotwise.layout.layout import Layout
from slotwise.layout.packing import Packing
from slotwise.passes.manage.retyping import adopt
from slotwise.schemes.costs import OPS, Measurement
from slotwise.schemes.parameters import SCHEMES, Parameters, Scheme
from slotwise.schemes.primes import prime_above, primes_below

PRIME_COUNTS = {2048: (1,), 4096: (1, 2, 3), 8192: (1, 2, 4, 6), 16384: (2, 5, 10), 32768: (3, 10)}

_PRIME_BITS = 27  # an op's time does not depend on it
_SCALE = 2.0**8
_HOISTED, _ROWS, _LATE_ROWS, _ROUNDS = 4, 16, 2, 3


def points(backend: Backend, largest_ring: int) -> list[tuple[Scheme, int, int]]:
    """Each scheme, ring degree and number of primes to measure."""
    degrees = [degree for degree in PRIME_COUNTS if degree <= min(largest_ring, backend.capabilities.max_ring_degree)]
    return [(scheme, degree, primes) for scheme in SCHEMES for degree in degrees for primes in PRIME_COUNTS[degree]]


def measure(backend: Backend, scheme: Scheme, degree: int, primes: int, runs: int) -> Measurement:
    """Other work on the machine only ever adds time, so each op keeps its best run."""
    circuit, labels = _circuit(scheme, degree, primes)
    session = backend.start_timed(circuit)
    values = np.random.default_rng(0).integers(1, 4, (1 + _LATE_ROWS, degree // 2))
    late, best = circuit.tables.given([values[1:]]), dict.fromkeys(OPS, np.inf)
    for _ in range(runs):
        times = session.run([values[0].astype(float) if scheme == "ckks" else values[0]], late)[1]
        laps = defaultdict(list)
        for label, lap in zip(labels, session.laps(), strict=True):
            laps[label].append(lap)
        ms = {label: median(each) for label, each in laps.items()}
        ms["dot"] /= _ROWS
        # A backend encodes a late table either before the first op, or in the op that needs it.
        untimed = times.eval_ms - sum(map(sum, laps.values()))
        ms["encode"] = (untimed + ms["late"]) / _LATE_ROWS - ms["dot"]
        ms |= {"encrypt": times.encrypt_ms, "decrypt": times.decrypt_ms, "hoisted": ms["several"], "hoist": 0}
        best = {op: min(best[op], max(ms.get(op, ms["add"]), 0)) for op in OPS}
    best["hoisted"] = min(max((best["hoisted"] - best["rotate"]) / (_HOISTED - 1), 0), best["rotate"])
    best["hoist"] = best["rotate"] - best["hoisted"]
    return Measurement(scheme, degree, primes, {op: float(f"{ms:.3g}") for op, ms in best.items()})


def _circuit(scheme: Scheme, degree: int, primes: int) -> tuple[Circuit, list[str]]:
    """A circuit with every op at the top level, and what each of its ops measures. Its results mean nothing."""
    slots, real = degree // 2, scheme == "ckks"
    special, *chain = islice(primes_below(_PRIME_BITS, 2 * degree), primes + 1)
    parameters = Parameters(scheme, degree, tuple(chain), (special,), 0 if real else prime_above(2, 2 * degree) or 0)
    fresh = State(primes - 1, _SCALE if real else 1.0)
    raised = fresh._replace(scale=fresh.scale**2)
    block, labels = Block(arg_types=[CiphertextType(fresh), TensorType(i64, (_LATE_ROWS, slots))]), []

    def emit(
        label: str,
        kind: type[Operation],
        operands: Sequence[SSAValue],
        states: Sequence[State],
        **properties: Attribute,
    ) -> list[SSAValue]:
        types = [(CiphertextType if state.degree else PlaintextsType)(state) for state in states]
        block.add_op(op := kind.create(operands=operands, result_types=types, properties=properties))
        labels.extend([label] if label else [])
        return list(op.results)

    def encoded(table: SSAValue, rows: int, extra: Mapping[str, Attribute]) -> SSAValue:
        return emit("", rlwe.EncodeOp, [table], [fresh._replace(degree=0)], shifts=integer_array([0] * rows), **extra)[
            0
        ]

    def table(rows: int) -> SSAValue:
        values = np.random.default_rng(len(labels)).integers(1, 4, (rows, slots))
        block.add_op(op := constant_op(values, TensorType(i64, values.shape)))
        return op.result

    x, factor = block.args[0], {"factor": UnitAttr()}
    for _ in range(_ROUNDS):
        (turned,) = emit("rotate", rlwe.RotateOp, [x], [fresh], shifts=integer_array([1]))
        several = emit(
            "several", rlwe.RotateOp, [turned], [fresh] * _HOISTED, shifts=integer_array(range(1, 1 + _HOISTED))
        )
        terms = [encoded(table(_ROWS), _ROWS, factor), *several * (_ROWS // _HOISTED)]
        (total,) = emit("dot", rlwe.DotOp, terms, [raised], rows=integer_array(range(_ROWS)))
        (product,) = emit("mul", rlwe.MulOp, [x, turned], [raised._replace(degree=2)])
        (product,) = emit("relinearize", rlwe.RelinearizeOp, [product], [raised])
        (total,) = emit("add", rlwe.AddOp, [total, product], [raised])
        (shifted,) = emit("add_plain", rlwe.AddPlainOp, [x, encoded(table(1), 1, {})], [fresh])
        emit("mul_integer", rlwe.MulIntegerOp, [shifted], [fresh], amount=IntegerAttr(3, i64))
        if primes > 1 and scheme != "bfv":
            emit("rescale", rlwe.RescaleOp, [total], [fresh._replace(level=primes - 2)])
    emit(
        "late",
        rlwe.DotOp,
        [encoded(block.args[1], _LATE_ROWS, factor), *[x] * _LATE_ROWS],
        [raised],
        rows=integer_array(range(_LATE_ROWS)),
    )
    block.add_op(ReturnOp(total))
    function = FuncOp("calibrate", (block.arg_types, [total.type]), Region(block))
    packing = Packing(Layout.row_major((slots,)), slots)
    function.attributes[INTERFACE] = Interface((packing, None), (packing,), real).attribute()
    return Circuit(adopt(function, parameters)), labels
