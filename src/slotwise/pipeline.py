"""The compiler's stages in order, from an imported function to a circuit with its parameters."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

from slotwise.backends.circuit import Circuit
from slotwise.backends.prediction import predicted_ms, traffic_ms
from slotwise.dialects.functions import blaming, computes_floats, entry_function
from slotwise.dialects.syntax import context
from slotwise.errors import InputError, SourceError
from slotwise.evaluate.tables import Tables
from slotwise.frontends.source import Source
from slotwise.passes.ingest.secretize import Secretize
from slotwise.passes.ingest.wrap_generic import WrapGeneric
from slotwise.passes.lay_out.choice import lay_out
from slotwise.passes.lay_out.hoist_conversions import HoistConversions
from slotwise.passes.lay_out.layout_propagation import LayoutPropagation
from slotwise.passes.lay_out.layout_search import Finalist, LayoutSearch, baseline, finalists, least_depth
from slotwise.passes.lay_out.merge_linear_maps import MergeLinearMaps, merge_linear_maps
from slotwise.passes.lay_out.rotom_seed_layout import RotomSeedLayout
from slotwise.passes.manage.ckks_parameters import HEADROOM, ROUNDING_SHARE, growth, manage_reals, smallest_prime_bits
from slotwise.passes.manage.guard import Guard
from slotwise.passes.manage.integer_parameters import manage_integers
from slotwise.passes.manage.scenarios import Proven, Sampled
from slotwise.passes.manage.to_rlwe import ToRlwe, depths, to_rlwe
from slotwise.passes.normalise.balance_products import BalanceProducts
from slotwise.passes.normalise.canonicalize import Canonicalize
from slotwise.passes.normalise.drop_unit_dims import DropUnitDims
from slotwise.passes.normalise.insert_rotate import InsertRotate
from slotwise.passes.normalise.linalg_canonicalizations import LinalgCanonicalizations
from slotwise.passes.normalise.ranges import Arguments, Calibration, largest_result, widen_integers, with_ranges
from slotwise.passes.normalise.restriction import AnnotateRestricted
from slotwise.passes.normalise.rotate_and_reduce import RotateAndReduce
from slotwise.passes.normalise.to_tensor_ext import ToTensorExt
from slotwise.passes.normalise.vectorize_loops import VectorizeLoops
from slotwise.passes.pack.implement_shift_network import ImplementShiftNetwork
from slotwise.passes.pack.to_ciphertext_tensors import ToCiphertextTensors
from slotwise.rings import Attempt, cheapest, degrees
from slotwise.schemes.costs import Costs
from slotwise.schemes.parameters import MAX_LOG_QP, Capabilities, Scheme
from slotwise.specs import Spec

NORMALISE: tuple[ModulePass, ...] = (
    WrapGeneric(),
    DropUnitDims(),
    Canonicalize(),
    LinalgCanonicalizations(),
    VectorizeLoops(),
    InsertRotate(),
    RotateAndReduce(),
    ToTensorExt(),
    CommonSubexpressionElimination(),
    Canonicalize(),
    BalanceProducts(),
)

# The passes that `slotwise opt` can run.
PASSES: dict[str, type[ModulePass]] = {
    each.name: type(each)
    for each in (
        Secretize(),
        AnnotateRestricted(),
        *NORMALISE,
        RotomSeedLayout(),
        MergeLinearMaps(),
        LayoutPropagation(),
        HoistConversions(),
        LayoutSearch(),
        ImplementShiftNetwork(),
        ToCiphertextTensors(),
        ToRlwe(),
    )
}

_INTEGER_TOLERANCE = 0.4  # for an integer result of a CKKS program


@dataclass(frozen=True)
class Options:
    library: Capabilities
    costs: Costs
    searches: bool  # or else takes the baseline's layouts
    scheme: Scheme | None
    tolerance: float
    public_key: bool
    clean_slots: bool


@dataclass(frozen=True)
class Compiled:
    circuit: Circuit
    depth: int
    specs: tuple[Spec, ...]  # each with the bounds that it was compiled for
    result_dtypes: tuple[np.dtype[Any], ...]
    returns_tuple: bool
    guard: Guard | None = None


def run_pipeline(source: Source, samples: Sequence[Arguments], options: Options) -> Compiled:
    with blaming(function := entry_function(source.module)):
        if not any(spec.secret for spec in source.specs):
            raise InputError("the program has no secret argument", "Make at least one argument secret.")
        if not source.result_dtypes:
            raise SourceError("the program has no result", "Return at least one value.")
        for each in NORMALISE:
            each.apply(context(), source.module)
        real = computes_floats(function)
        if real and options.scheme not in (None, "ckks"):
            raise InputError(
                f"the program computes on floats, and {options.scheme} holds integers", 'Use scheme="ckks".'
            )
        scheme = options.scheme or ("ckks" if real else "bgv")
        compiler = (_Reals if scheme == "ckks" else _Integers)(source, function, samples, options, scheme)
        *smaller, largest = degrees(function, options.library.max_ring_degree)
        primes = least_depth(function) + 1 if scheme == "ckks" else 0
        rings = [*(degree for degree in smaller if primes * smallest_prime_bits(degree) <= MAX_LOG_QP[degree]), largest]
        return cheapest(rings, compiler.finalists, compiler.attempt, looks_further=options.searches)


class _Compiler(ABC):
    """Finishes a normalised function at a given ring degree, which the layouts depend on."""

    def __init__(
        self, source: Source, function: FuncOp, samples: Sequence[Arguments], options: Options, scheme: Scheme
    ):
        self.source, self.function, self.samples, self.options, self.scheme = source, function, samples, options, scheme
        self.specs = with_ranges(source.specs, samples)
        self.sampled_integers = [
            number for number, spec in enumerate(source.specs) if samples and not spec.bounds and spec.dtype.kind != "f"
        ]
        # This also proves that no integer is widened after it has wrapped.
        self.largest = largest_result(function, self.specs)

    def finalists(self, degree: int) -> list[Finalist]:
        function, costs = self.function, self.options.costs
        if not self.options.searches:
            return [Finalist(function, baseline(function, degree // 2), 0.0, 0, is_baseline=True)]
        found = finalists(function, costs, self.scheme, degree)
        if self.merged:
            found += finalists(self.merged, costs, self.scheme, degree, with_baseline=False)
        return sorted(found, key=lambda each: each.ms)

    @cached_property
    def merged(self) -> FuncOp | None:
        """The function with adjacent linear maps merged, if it has any."""
        function = self.function.clone()
        return function if merge_linear_maps(function) else None

    def attempt(self, finalist: Finalist, degree: int) -> Attempt[Compiled]:
        copies: dict[SSAValue, SSAValue] = {}
        module, slots = ModuleOp([function := finalist.function.clone(copies)]), degree // 2
        lay_out(function, finalist.choice.for_copy(copies))
        for each in (ImplementShiftNetwork(slots, marked=True), ToCiphertextTensors(slots, self.options.clean_slots)):
            each.apply(context(), module)
        compiled = self.managed(entry_function(module), degree)
        ms = predicted_ms(compiled.circuit, self.options.costs) + traffic_ms(compiled.circuit)
        return Attempt(compiled, ms, compiled.depth)

    @abstractmethod
    def managed(self, packed: FuncOp, degree: int) -> Compiled: ...


class _Integers(_Compiler):
    def managed(self, packed: FuncOp, degree: int) -> Compiled:
        source, options = self.source, self.options
        circuit = Circuit(
            manage_integers(packed, self.scheme, degree, self.largest, options.library, options.public_key)
        )
        specs = widen_integers(self.function, self.specs, self.sampled_integers, circuit.parameters.plain_modulus // 2)
        return Compiled(circuit, max(depths(packed).values()), tuple(specs), source.result_dtypes, source.returns_tuple)


class _Reals(_Compiler):
    def managed(self, packed: FuncOp, degree: int) -> Compiled:
        source, options = self.source, self.options
        nominal = to_rlwe(packed, "ckks")
        tables = Tables(nominal)
        calibration = self.calibration
        scenario = Sampled(nominal, tables, calibration.rows) if calibration else Proven(nominal, tables, self.specs)
        tolerances = np.array(
            [options.tolerance if d.kind == "f" else _INTEGER_TOLERANCE for d in source.result_dtypes]
        )
        managed, outlook = manage_reals(nominal, degree, scenario, tolerances, options.library, options.public_key)
        circuit, depth = Circuit(managed), max(depths(packed).values())
        reach = outlook.results * (HEADROOM if calibration else 1)
        dtypes = [_holding(*pair, options.tolerance) for pair in zip(source.result_dtypes, reach, strict=True)]
        specs, guard = self.specs, None
        if calibration:
            # The guard checks each run's noise, so integers need only keep from wrapping before they are widened.
            specs = widen_integers(self.function, specs, self.sampled_integers, np.inf)
            limits = calibration.sizes * growth(outlook, tolerances, depth)
            roundings = np.array([*map(_rounding, dtypes)])
            guard = Guard(self.function, limits, managed, circuit.tables, tolerances, roundings, options.library)
        return Compiled(circuit, depth, tuple(specs), tuple(dtypes), source.returns_tuple, guard)

    @cached_property
    def calibration(self) -> Calibration | None:
        return Calibration.of(self.function, self.source.specs, self.samples) if self.samples else None


def _holding(dtype: np.dtype[Any], largest: float, tolerance: float) -> np.dtype[Any]:
    """The result's own dtype, unless rounding to it would use up a good part of the tolerance."""
    return np.dtype(float) if largest * _rounding(dtype) > tolerance * ROUNDING_SHARE else dtype


def _rounding(dtype: np.dtype[Any]) -> float:
    return float(np.finfo(dtype).eps) / 2 if dtype.kind == "f" else 0.0
