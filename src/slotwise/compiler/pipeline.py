"""The compiler's stages in order, from an imported function to a circuit with its parameters."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

from slotwise.base.arrays import Array
from slotwise.compiler.analysis.ranges import Arguments, Calibration, largest_result, widen_integers, with_ranges
from slotwise.compiler.analysis.restriction import AnnotateRestricted
from slotwise.compiler.approximate.approximate import (
    SHARE,
    Approximate,
    Approximated,
    approximated,
    has_functions,
    result_tolerances,
    with_domains,
)
from slotwise.compiler.approximate.fitters import OutOfReachError
from slotwise.compiler.batch_axis import batch_finder
from slotwise.compiler.circuit import Circuit
from slotwise.compiler.compiled import Compiled, ErrorBound, Origin
from slotwise.compiler.frontends.source import Source
from slotwise.compiler.ingest.secretize import Secretize
from slotwise.compiler.ingest.to_tensor_ext import ToTensorExt
from slotwise.compiler.ingest.wrap_generic import WrapGeneric
from slotwise.compiler.instrumentation import Watch
from slotwise.compiler.ir.dialects.functions import blaming, computes_floats, entry_function, secret_values
from slotwise.compiler.ir.dialects.values import location_of
from slotwise.compiler.ir.evaluate.plaintext_tables import Tables
from slotwise.compiler.layout.choice import lay_out
from slotwise.compiler.layout.hoist_conversions import HoistConversions
from slotwise.compiler.layout.layout_propagation import LayoutPropagation
from slotwise.compiler.layout.layout_search import Finalist, LayoutSearch, baseline, finalists
from slotwise.compiler.layout.rotom_seed_layout import RotomSeedLayout
from slotwise.compiler.normalize.balance_products import BalanceProducts
from slotwise.compiler.normalize.canonicalize import Canonicalize
from slotwise.compiler.normalize.drop_unit_dims import DropUnitDims
from slotwise.compiler.normalize.linalg_canonicalizations import LinalgCanonicalizations
from slotwise.compiler.normalize.merge_linear_maps import MergeLinearMaps, merge_linear_maps
from slotwise.compiler.normalize.result_factors import take_result_factors
from slotwise.compiler.pack.implement_shift_network import ImplementShiftNetwork
from slotwise.compiler.pack.to_ciphertext_tensors import ToCiphertextTensors
from slotwise.compiler.pack.use_both_rows import UseBothRows
from slotwise.compiler.parameters.alloc_to_inplace import AllocToInplace, alloc_to_inplace
from slotwise.compiler.parameters.ckks_parameters import manage_reals
from slotwise.compiler.parameters.ckks_search import HEADROOM, ROUNDING_SHARE
from slotwise.compiler.parameters.fuse_rotations import FuseRotations
from slotwise.compiler.parameters.guard import Guard
from slotwise.compiler.parameters.integer_parameters import manage_integers, plain_modulus
from slotwise.compiler.parameters.place_bootstraps import PlaceBootstraps
from slotwise.compiler.parameters.scenarios import Proven, Sampled, Scenario
from slotwise.compiler.parameters.schedule import depth
from slotwise.compiler.parameters.to_rlwe import ToRlwe
from slotwise.compiler.search import Attempt, cheapest_ring
from slotwise.compiler.vectorize.insert_rotate import InsertRotate
from slotwise.compiler.vectorize.rotate_and_reduce import RotateAndReduce
from slotwise.compiler.vectorize.vectorize_loops import VectorizeLoops
from slotwise.errors import CapacityError, InputError, SourceError
from slotwise.fhe.capabilities import Capabilities
from slotwise.fhe.costs import Costs
from slotwise.fhe.parameters import Ring, Scheme
from slotwise.fhe.target import Target
from slotwise.signature import Signature, rounding_step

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
        Approximate(),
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

# The stages of a compilation, in order. Some take in other passes, which they run as they need them.
STAGES: dict[str, tuple[str, ...]] = {
    "import": (Secretize.name,),
    **{each.name: () for each in NORMALISE},
    Approximate.name: (),
    "lay-out": (MergeLinearMaps.name, LayoutPropagation.name, HoistConversions.name, LayoutSearch.name),
    **{each.name: () for each in (ImplementShiftNetwork, ToCiphertextTensors, UseBothRows)},
    "manage": (PlaceBootstraps.name, ToRlwe.name, FuseRotations.name),
    AllocToInplace.name: (),
}


@dataclass(frozen=True)
class Options:
    library: Capabilities
    costs: Costs
    searches: bool  # or else takes the baseline's layouts
    scheme: Scheme | None
    tolerance: float
    public_key: bool
    clean_slots: bool
    watch: Watch


def run_pipeline(source: Source, samples: Sequence[Arguments], options: Options) -> Compiled:
    with blaming(function := entry_function(source.module)):
        if not any(spec.secret for spec in source.specs):
            raise InputError("the program has no secret argument", "Make at least one argument secret.")
        if not source.result_dtypes:
            raise SourceError("the program has no result", "Return at least one value.")
        options.watch.after("import", source.module)
        for each in NORMALISE:
            options.watch.apply(each, source.module)
        real = computes_floats(function)
        if real and options.scheme not in (None, "ckks"):
            raise InputError(
                f"the program computes on floats, and {options.scheme} holds integers", 'Use scheme="ckks".'
            )
        scheme = options.scheme or ("ckks" if real else "bgv")
        finish = partial(_finished, source, function, samples, scheme)
        batched = batch_finder(source, function)
        try:
            compiled = finish(options)
        except OutOfReachError as error:
            raise _with_advice(error, options, finish) from None
        return replace(compiled, signature=replace(compiled.signature, batched=batched))


def _finished(
    source: Source, function: FuncOp, samples: Sequence[Arguments], scheme: Scheme, options: Options
) -> Compiled:
    compiler = (_Reals if scheme == "ckks" else _Integers)(source, function, samples, options, scheme)
    try:
        return compiler.cheapest(options.searches)
    except CapacityError as error:
        raise (compiler.approximated.blamed(error) if compiler.approximated else error) from None


def _with_advice(error: CapacityError, options: Options, finish: Callable[[Options], Compiled]) -> CapacityError:
    """Looks for a power of ten that compiles. The loosest goes first, since that may well fail too."""

    @cache
    def compiles(power: int) -> bool:
        try:
            finish(replace(options, tolerance=10.0**power, watch=Watch()))
        except CapacityError:
            return False
        return True

    powers = range(first := math.floor(math.log10(options.tolerance) + 1.001), max(first + 3, 1))
    if not compiles(powers[-1]):
        return error
    tolerance = 10.0 ** powers[bisect_left(powers, True, key=compiles)]
    return CapacityError(error.cause, f"A tolerance of {tolerance:g} can be met. {error.way_out}", error.location)


class _Compiler(ABC):
    """Finishes a normalised function in a given ring, which the layouts depend on."""

    def __init__(
        self, source: Source, function: FuncOp, samples: Sequence[Arguments], options: Options, scheme: Scheme
    ):
        self.source, self.exact, self.samples, self.options, self.scheme = source, function, samples, options, scheme
        self.specs = with_ranges(with_domains(function, source.specs), samples)
        self.sampled_integers = [
            number for number, spec in enumerate(source.specs) if samples and not spec.bounds and spec.dtype.kind != "f"
        ]
        self.approximated: Approximated | None = None
        if has_functions(function):
            tolerances = self.tolerances if scheme == "ckks" else None
            with options.watch.timing(Approximate.name):
                self.approximated = approximated(function, self.specs, samples, options.tolerance, tolerances)
        self.function = self.approximated.function if self.approximated else function
        options.watch.after(Approximate.name, self.function)
        # This also proves that no integer is widened after it has wrapped.
        self.largest = self.approximated.largest if self.approximated else largest_result(function, self.specs)

    @property
    def tolerances(self) -> Array:
        return result_tolerances(self.source.result_dtypes, self.options.tolerance)

    def target(self, ring: Ring) -> Target:
        return Target(self.scheme, ring, self.options.library, self.options.costs, self.options.public_key)

    def cheapest(self, searches: bool) -> Compiled:
        options, listed = self.options, partial(self.finalists, searches)
        compiled, finalist, options.watch.candidate = cheapest_ring(
            self.function, self.scheme, options.library, searches, listed, self.attempt
        )
        secrets = secret_values(self.exact)
        places = [location_of(op) for op in self.exact.walk() if op is self.exact or secrets.intersection(op.results)]
        lines = {place: place.excerpt() if place else "" for place in dict.fromkeys(places + compiled.circuit.places)}
        rival = cache(partial(self.cheapest, not searches))
        origin = Origin(lines, searches, lambda: entry_function(_laid_out(finalist)), rival)
        return replace(compiled, clean_slots=options.clean_slots, origin=origin)

    def finalists(self, searches: bool, ring: Ring) -> list[Finalist]:
        with self.options.watch.timing("lay-out"):
            if not searches:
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

    def attempt(self, finalist: Finalist, ring: Ring) -> Attempt[tuple[Compiled, Finalist, list[str]]]:
        """With the IR that was asked for."""
        watch, clean_slots = self.options.watch, self.options.clean_slots
        watch.candidate = texts = list[str]()
        with watch.timing("lay-out"):
            module = _laid_out(finalist)
        watch.after("lay-out", module)
        rows = [UseBothRows(clean_slots)] if ring.full and self.scheme != "ckks" else []
        modulus = 0 if self.scheme == "ckks" else plain_modulus(self.largest, ring.degree)
        for each in (
            ImplementShiftNetwork(ring.slots, marked=True),
            ToCiphertextTensors(ring.slots, clean_slots, modulus),
            *rows,
        ):
            watch.apply(each, module)
        compiled = self.managed(entry_function(module), self.target(ring))
        timed = replace(compiled, predicted_ms=compiled.circuit.predicted_ms(self.target(ring)))
        return Attempt((timed, finalist, texts), compiled.circuit.price(self.target(ring)), compiled.depth)

    @abstractmethod
    def managed(self, packed: FuncOp, target: Target) -> Compiled: ...

    def circuit(self, managed: FuncOp) -> Circuit:
        (watch := self.options.watch).after("manage", managed)
        with watch.timing(AllocToInplace.name):
            alloc_to_inplace(managed, self.options.library)
        watch.after(AllocToInplace.name, managed)
        return Circuit(managed)


def _laid_out(finalist: Finalist) -> ModuleOp:
    copies: dict[SSAValue, SSAValue] = {}
    module = ModuleOp([function := finalist.function.clone(copies)])
    lay_out(function, finalist.choice.for_copy(copies))
    return module


class _Integers(_Compiler):
    def managed(self, packed: FuncOp, target: Target) -> Compiled:
        with self.options.watch.timing("manage"):
            managed = manage_integers(packed, target, self.largest)
        source, circuit = self.source, self.circuit(managed)
        # A table is no longer than the range that it was made for.
        numbers = [] if self.approximated else self.sampled_integers
        specs = widen_integers(self.function, self.specs, numbers, circuit.parameters.plain_modulus // 2)
        return Compiled(circuit, depth(packed), Signature(tuple(specs), source.result_dtypes, source.returns_tuple))


class _Reals(_Compiler):
    def __init__(
        self, source: Source, function: FuncOp, samples: Sequence[Arguments], options: Options, scheme: Scheme
    ):
        super().__init__(source, function, samples, options, scheme)
        self.factors = take_result_factors(self.function)
        self.accuracy = self.approximated.accuracy if self.approximated else None

    def managed(self, packed: FuncOp, target: Target) -> Compiled:
        tolerances = self.tolerances * (1 - SHARE if self.accuracy else 1)
        with self.options.watch.timing("manage"):
            source, calibration = self.source, self.calibration
            managed = manage_reals(packed, target, self.scenario, tolerances, self.factors)
        reach = managed.results * (HEADROOM if calibration else 1)
        dtypes = [*map(_holding, source.result_dtypes, reach, tolerances)]
        specs, guard, circuit = self.specs, None, self.circuit(managed.function)
        if calibration:
            # The guard checks each run's noise, so integers need only keep from wrapping before they are widened.
            specs = widen_integers(self.exact, specs, self.sampled_integers, np.inf)
            limits, roundings = calibration.sizes * managed.growth, np.array([*map(_rounding, dtypes)])
            guard = Guard(
                self.function, limits, circuit.function, circuit.tables, tolerances, roundings, target.library
            )
        steps = tuple(rounding_step(tolerance * ROUNDING_SHARE) for tolerance in tolerances)
        signature = Signature(tuple(specs), tuple(dtypes), source.returns_tuple, steps)
        share = self.approximated.share if self.approximated else 0
        causes = np.transpose([self.tolerances, managed.noise, share * self.tolerances, np.divide(steps, 2)])
        errors = tuple(ErrorBound(*own) for own in causes.tolist())
        return Compiled(circuit, depth(packed), signature, guard, self.accuracy, errors)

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
