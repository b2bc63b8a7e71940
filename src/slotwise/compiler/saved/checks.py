"""The checks that a program makes of each call, as data, so that a loaded one refuses what it did before."""

from __future__ import annotations

from functools import partial

import msgspec
import numpy as np
from xdsl.ir import Operation

from slotwise.base.arrays import Array
from slotwise.base.records import Blobs
from slotwise.compiler.approximate.accuracy import AccuracyCheck
from slotwise.compiler.approximate.curves import Curve, CurveOp, Kink, Skeleton
from slotwise.compiler.approximate.domains import SampleStatistics
from slotwise.compiler.approximate.expressions import Expression
from slotwise.compiler.approximate.fitters import Fitter, StepFitter, TableFitter
from slotwise.compiler.approximate.near_ties import find_watched_steps
from slotwise.compiler.approximate.polynomial_fits import Domain, Fit
from slotwise.compiler.circuit import Circuit
from slotwise.compiler.parameters.guard import Guard
from slotwise.compiler.saved.functions import SavedFunction, restore_function, store_function
from slotwise.fhe.approximant import Approximant, Stage
from slotwise.fhe.capabilities import Capabilities
from slotwise.signature import Signature


class SavedGuard(msgspec.Struct):
    """A `Guard`. Its integers are the numbers of blobs."""

    normalised: SavedFunction
    limits: int
    tolerances: int
    roundings: int


class _Table(msgspec.Struct, tag="table"):
    start: float
    values: int


class _Kink(msgspec.Struct, tag="kink"):
    left: float
    right: float


class _Expression(msgspec.Struct, tag="expression"):
    function: SavedFunction


class _Step(msgspec.Struct, tag="step"):
    decisive: bool


class _Approximant(msgspec.Struct):
    stages: list[tuple[int, int, int | None]]  # the blob of the coefficients, the source and the factor
    scale: float
    shift: float


class _Curve(msgspec.Struct):
    name: str
    exact: _Table | _Kink | _Expression | _Step
    of_integers: bool
    ranges: int  # the blob of its domain, its proven bounds, and the samples' bounds if it has any
    tolerance: float
    approximant: _Approximant | None
    offset: float


class SavedAccuracy(msgspec.Struct):
    skeleton: SavedFunction
    curves: list[_Curve]
    allowed: int


def store_guard(guard: Guard, blobs: Blobs) -> SavedGuard:
    arrays = map(blobs.add_floats, (guard.limits, guard.tolerances, guard.roundings))
    return SavedGuard(store_function(guard.normalised, blobs), *arrays)


def restore_guard(stored: SavedGuard, blobs: Blobs, circuit: Circuit, library: Capabilities) -> Guard:
    limits, tolerances, roundings = map(blobs.floats, (stored.limits, stored.tolerances, stored.roundings))
    normalised = restore_function(stored.normalised, blobs)
    return Guard(normalised, limits, circuit.function, circuit.tables, tolerances, roundings, library)


def store_accuracy(accuracy: AccuracyCheck, blobs: Blobs) -> SavedAccuracy:
    ops = (op for op in accuracy.skeleton.ops if isinstance(op, CurveOp))
    curves = [_store_curve(accuracy.fitters[op], accuracy.fits[op], blobs) for op in ops]
    return SavedAccuracy(store_function(accuracy.skeleton.function, blobs), curves, blobs.add_floats(accuracy.allowed))


def restore_accuracy(stored: SavedAccuracy, blobs: Blobs, signature: Signature) -> AccuracyCheck:
    function = restore_function(stored.skeleton, blobs)
    fitters, fits = dict[Operation, Fitter](), dict[Operation, Fit]()
    for op, curve in zip((op for op in function.walk() if isinstance(op, CurveOp)), stored.curves, strict=True):
        least, low, high, most, first, last, *ends = blobs.floats(curve.ranges).tolist()
        seen, domain = SampleStatistics(ends[:1], ends[1:]) if ends else None, Domain(least, low, high, most)
        fitters[op] = Fitter.of(op, _restore_curve(curve, blobs), (first, last), seen, curve.tolerance, domain)
        approximant = None
        if fit := curve.approximant:
            stages = tuple(Stage(blobs.floats(blob), source, factor) for blob, source, factor in fit.stages)
            approximant = Approximant(stages, np.zeros(0), fit.scale, fit.shift)
        fits[op] = Fit(approximant, curve.offset)
    skeleton = Skeleton(function, {op: fitter.curve for op, fitter in fitters.items()}, {}, {})
    watched = find_watched_steps(skeleton, signature.rounded)
    return AccuracyCheck(skeleton, fitters, fits, blobs.floats(stored.allowed), watched)


def _store_curve(fitter: Fitter, fit: Fit, blobs: Blobs) -> _Curve:
    curve, approximant = fitter.curve, None
    exact: _Table | _Kink | _Expression | _Step
    if isinstance(fitter, StepFitter):
        exact = _Step(curve.decisive)
    elif isinstance(fitter, TableFitter):
        exact = _Table(float(fitter.points[0]), blobs.add_floats(fitter.values))
    elif isinstance(curve.exact, Kink):
        exact = _Kink(float(curve.exact.left), float(curve.exact.right))
    else:
        assert isinstance(curve.exact, Expression)
        exact = _Expression(store_function(curve.exact.function(), blobs))
    if fitted := fit.approximant:
        stages = [(blobs.add_floats(stage.coefficients), stage.source, stage.factor) for stage in fitted.stages]
        approximant = _Approximant(stages, fitted.scale, fitted.shift)
    ranges = blobs.add_floats([*fitter.domain, *fitter.proven_range, *(fitter.seen.bounds() if fitter.seen else ())])
    return _Curve(curve.name, exact, curve.of_integers, ranges, fitter.tolerance, approximant, fit.offset)


def _restore_curve(stored: _Curve, blobs: Blobs) -> Curve:
    curve = partial(Curve, name=stored.name, of_integers=stored.of_integers)
    match stored.exact:
        case _Step(decisive):
            return curve(lambda x: x > 0, is_step=True, decisive=decisive)
        case _Table(start, values):
            return curve(partial(_look_up, blobs.floats(values), start))
        case _Kink(left, right):
            return curve(Kink(left, right))
        case _Expression(function):
            return curve(Expression.of(restore_function(function, blobs)))


def _look_up(values: Array, start: float, x: Array) -> Array:
    return np.take(values, (x - start).astype(np.int64), mode="clip")
