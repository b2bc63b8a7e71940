"""The compiler's stages in order, from an imported function to a circuit with its parameters."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

from slotwise.backends.circuit import Circuit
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
from slotwise.passes.lay_out.layout_search import Finalist, LayoutSearch, baseline, finalists
from slotwise.passes.lay_out.merge_linear_maps import MergeLinearMaps, merge_linear_maps
from slotwise.passes.lay_out.rotom_seed_layout import RotomSeedLayout
from slotwise.passes.manage.alloc_to_inplace import AllocToInplace, alloc_to_inplace
from slotwise.passes.manage.ckks_parameters import manage_reals
from slotwise.passes.manage.ckks_search import HEADROOM, ROUNDING_SHARE
from slotwise.passes.manage.fuse_rotations import FuseRotations
from slotwise.passes.manage.guard import Guard
from slotwise.passes.manage.integer_parameters import manage_integers
from slotwise.passes.manage.place_bootstraps import PlaceBootstraps
from slotwise.passes.manage.scenarios import Proven, Sampled, Scenario
from slotwise.passes.manage.schedule import depth
from slotwise.passes.manage.to_rlwe import ToRlwe
from slotwise.passes.normalise.balance_products import BalanceProducts
from slotwise.passes.normalise.canonicalize import Canonicalize
from slotwise.passes.normalise.drop_unit_dims import DropUnitDims
from slotwise.passes.normalise.insert_rotate import InsertRotate
from slotwise.passes.normalise.linalg_canonicalizations import LinalgCanonicalizations
from slotwise.passes.normalise.ranges import Arguments, Calibration, largest_result, widen_integers, with_ranges
from slotwise.passes.normalise.restriction import AnnotateRestricted
from slotwise.passes.normalise.result_factors import take_result_factors
from slotwise.passes.normalise.rotate_and_reduce import RotateAndReduce
from slotwise.passes.normalise.to_tensor_ext import ToTensorExt
from slotwise.passes.normalise.vectorize_loops import VectorizeLoops
from slotwise.passes.pack.implement_shift_network import ImplementShiftNetwork
from slotwise.passes.pack.to_ciphertext_tensors import ToCiphertextTensors
from slotwise.passes.pack.use_both_rows import UseBothRows
from slotwise.rings import Attempt, cheapest_ring
from slotwise.schemes.costs import Costs
from slotwise.schemes.libraries import Capabilities
from slotwise.schemes.parameters import Ring, Scheme
from slotwise.schemes.target import Target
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
        UseBothRows(),
        PlaceBootstraps(),
        ToRlwe(),
        FuseRotations(),
        AllocToInplace(),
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
    predicted_ms: float = 0.0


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
        return cheapest_ring(function, scheme, options.library, options.searches, compiler.finalists, compiler.attempt)


class _Compiler(ABC):
    """Finishes a normalised function in a given ring, which the layouts depend on."""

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

    def target(self, ring: Ring) -> Target:
        return Target(self.scheme, ring, self.options.library, self.options.costs, self.options.public_key)

    def finalists(self, ring: Ring) -> list[Finalist]:
        if not self.options.searches:
            return [Finalist(self.function, baseline(self.function, ring.slots), 0.0, 0, is_baseline=True)]
        found = finalists(self.function, self.target(ring))
        if self.merged:
            found += finalists(self.merged, self.target(ring), with_baseline=False)
        return sorted(found, key=lambda each: each.ms)

    @cached_property
    def merged(self) -> FuncOp | None:
        """The function with adjacent linear maps merged, if it has any."""
        function = self.function.clone()
        return function if merge_linear_maps(function) else None

    def attempt(self, finalist: Finalist, ring: Ring) -> Attempt[Compiled]:
        copies: dict[SSAValue, SSAValue] = {}
        module, clean_slots = ModuleOp([function := finalist.function.clone(copies)]), self.options.clean_slots
        lay_out(function, finalist.choice.for_copy(copies))
        rows = [UseBothRows(clean_slots)] if ring.full and self.scheme != "ckks" else []
        for each in (
            ImplementShiftNetwork(ring.slots, marked=True),
            ToCiphertextTensors(ring.slots, clean_slots),
            *rows,
        ):
            each.apply(context(), module)
        compiled = self.managed(entry_function(module), self.target(ring))
        timed = replace(compiled, predicted_ms=compiled.circuit.predicted_ms(self.target(ring)))
        return Attempt(timed, compiled.circuit.price(self.target(ring)), compiled.depth)

    @abstractmethod
    def managed(self, packed: FuncOp, target: Target) -> Compiled: ...

    def circuit(self, managed: FuncOp) -> Circuit:
        alloc_to_inplace(managed, self.options.library)
        return Circuit(managed)


class _Integers(_Compiler):
    def managed(self, packed: FuncOp, target: Target) -> Compiled:
        source, circuit = self.source, self.circuit(manage_integers(packed, target, self.largest))
        specs = widen_integers(self.function, self.specs, self.sampled_integers, circuit.parameters.plain_modulus // 2)
        return Compiled(circuit, depth(packed), tuple(specs), source.result_dtypes, source.returns_tuple)


class _Reals(_Compiler):
    def __init__(
        self, source: Source, function: FuncOp, samples: Sequence[Arguments], options: Options, scheme: Scheme
    ):
        self.factors = take_result_factors(function)
        super().__init__(source, function, samples, options, scheme)

    def managed(self, packed: FuncOp, target: Target) -> Compiled:
        source, options, calibration = self.source, self.options, self.calibration
        tolerances = np.array(
            [options.tolerance if d.kind == "f" else _INTEGER_TOLERANCE for d in source.result_dtypes]
        )
        managed = manage_reals(packed, target, self.scenario, tolerances, self.factors)
        reach = managed.results * (HEADROOM if calibration else 1)
        dtypes = [_holding(*pair, options.tolerance) for pair in zip(source.result_dtypes, reach, strict=True)]
        specs, guard, circuit = self.specs, None, self.circuit(managed.function)
        if calibration:
            # The guard checks each run's noise, so integers need only keep from wrapping before they are widened.
            specs = widen_integers(self.function, specs, self.sampled_integers, np.inf)
            limits, roundings = calibration.sizes * managed.growth, np.array([*map(_rounding, dtypes)])
            guard = Guard(
                self.function, limits, circuit.function, circuit.tables, tolerances, roundings, target.library
            )
        return Compiled(circuit, depth(packed), tuple(specs), tuple(dtypes), source.returns_tuple, guard)

    def scenario(self, nominal: FuncOp) -> Scenario:
        tables = Tables(nominal)
        return (
            Sampled(nominal, tables, self.calibration.rows) if self.calibration else Proven(nominal, tables, self.specs)
        )

    @cached_property
    def calibration(self) -> Calibration | None:
        return Calibration.of(self.function, self.source.specs, self.samples) if self.samples else None


def _holding(dtype: np.dtype[Any], largest: float, tolerance: float) -> np.dtype[Any]:
    """The result's own dtype, unless rounding to it would use up a good part of the tolerance."""
    return np.dtype(float) if largest * _rounding(dtype) > tolerance * ROUNDING_SHARE else dtype


def _rounding(dtype: np.dtype[Any]) -> float:
    return float(np.finfo(dtype).eps) / 2 if dtype.kind == "f" else 0.0
