"""The one ordered list of passes, from an imported function to a circuit with its parameters.

`normalize` runs the first passes, once. `driver` then lists the function's variants, and has `approximate` take one.
`search` proposes rings and layouts for that, and `compile_candidate` runs the remaining passes on each.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

from slotwise.compiler.agreement.keep_labels import keep_labels
from slotwise.compiler.agreement.labels import Agreement, Goal
from slotwise.compiler.analysis.restriction import AnnotateRestricted
from slotwise.compiler.approximate.approximate import (
    Approximate,
    Approximation,
    approximate_functions,
    needs_approximation,
    result_tolerances,
)
from slotwise.compiler.approximate.demands import Demands
from slotwise.compiler.compiled import Compiled, Origin
from slotwise.compiler.does_not_fit import DoesNotFit
from slotwise.compiler.encode.variant import Variant
from slotwise.compiler.frontends.source import Source
from slotwise.compiler.ingest.secretize import Secretize
from slotwise.compiler.ingest.to_tensor_ext import ToTensorExt
from slotwise.compiler.ingest.wrap_generic import WrapGeneric
from slotwise.compiler.instrumentation import PassRecorder
from slotwise.compiler.ir.dialects.functions import entry_function
from slotwise.compiler.layout.hoist_conversions import HoistConversions
from slotwise.compiler.layout.layout_propagation import LayoutPropagation
from slotwise.compiler.layout.layout_search import LayoutSearch
from slotwise.compiler.layout.rotom_seed_layout import RotomSeedLayout
from slotwise.compiler.normalize.balance_products import BalanceProducts
from slotwise.compiler.normalize.canonicalize import Canonicalize
from slotwise.compiler.normalize.drop_unit_dims import DropUnitDims
from slotwise.compiler.normalize.linalg_canonicalizations import LinalgCanonicalizations
from slotwise.compiler.normalize.merge_linear_maps import MergeLinearMaps
from slotwise.compiler.pack.implement_shift_network import ImplementShiftNetwork
from slotwise.compiler.pack.to_ciphertext_tensors import ToCiphertextTensors, pack_function
from slotwise.compiler.pack.use_both_rows import UseBothRows, use_both_rows
from slotwise.compiler.parameters.alloc_to_inplace import AllocToInplace, alloc_to_inplace
from slotwise.compiler.parameters.choose_parameters import ChooseParameters
from slotwise.compiler.parameters.fuse_rotations import FuseRotations
from slotwise.compiler.parameters.place_bootstraps import PlaceBootstraps
from slotwise.compiler.parameters.to_rlwe import ToRlwe
from slotwise.compiler.prepared_program import PreparedProgram
from slotwise.compiler.search import Candidate
from slotwise.compiler.vectorize.insert_rotate import InsertRotate
from slotwise.compiler.vectorize.rotate_and_reduce import RotateAndReduce
from slotwise.compiler.vectorize.vectorize_loops import VectorizeLoops
from slotwise.errors import InputError, SourceError
from slotwise.fhe.target import Target

ENCODE = "encode"

NORMALIZATION_PASSES: tuple[ModulePass, ...] = (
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
        *NORMALIZATION_PASSES,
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
        ChooseParameters(),
        AllocToInplace(),
    )
}

# The stages of a compilation, in order. Some take in other passes, which they run as they need them.
STAGES: dict[str, tuple[str, ...]] = {
    "import": (Secretize.name,),
    **{each.name: () for each in NORMALIZATION_PASSES},
    ENCODE: (),
    Approximate.name: (),
    "lay-out": (
        RotomSeedLayout.name,
        MergeLinearMaps.name,
        LayoutPropagation.name,
        HoistConversions.name,
        LayoutSearch.name,
    ),
    **{each.name: () for each in (ImplementShiftNetwork, ToCiphertextTensors, UseBothRows)},
    "manage": (ChooseParameters.name, PlaceBootstraps.name, ToRlwe.name, FuseRotations.name),
    AllocToInplace.name: (),
}


def normalize(source: Source, recorder: PassRecorder) -> None:
    """Brings an imported program to normal form, in place."""
    if not any(spec.secret for spec in source.specs):
        raise InputError("the program has no secret argument", "Make at least one argument secret.")
    if not source.result_dtypes:
        raise SourceError("the program has no result", "Return at least one value.")
    recorder.record_ir("import", source.module)
    for each in NORMALIZATION_PASSES:
        recorder.run_pass(each, source.module)


def approximate(
    variant: Variant, demands: Demands, goal: Goal | None, target: Target, recorder: PassRecorder
) -> tuple[Approximation | None, Demands, Agreement | None] | DoesNotFit:
    """Runs the stage `approximate`, if the variant needs it. A goal may change the demands of the later stages."""
    function, dtypes, is_ckks = variant.function, variant.source.result_dtypes, target.scheme == "ckks"
    if not needs_approximation(function):
        return None, demands, None
    with recorder.time_stage(Approximate.name):
        if cheaper := keep_labels(function, demands, dtypes, goal, target) if goal and is_ckks else None:
            return cheaper
        tolerances = result_tolerances(dtypes, demands.tolerance) * (demands.shares or 1) if is_ckks else None
        fitted = approximate_functions(function, demands, tolerances)
    return fitted if isinstance(fitted, DoesNotFit) else (fitted, demands, None)


def compile_candidate(
    program: PreparedProgram, candidate: Candidate, clean_slots: bool, recorder: PassRecorder
) -> Compiled | DoesNotFit:
    """Runs the stages from `lay-out` on, for one choice of layouts in one ring."""
    target, ring = candidate.target, candidate.target.ring
    recorder.start_candidate(candidate)
    if isinstance(modulus := program.choose_plain_modulus(ring), DoesNotFit):
        return modulus

    with recorder.time_stage("lay-out"):
        module = candidate.apply_layouts()
    recorder.record_ir("lay-out", module)

    recorder.run_pass(ImplementShiftNetwork(ring.slots, marked=True), module)

    with recorder.time_stage(ToCiphertextTensors.name):
        packed = pack_function(
            entry_function(module), ring.slots, clean_slots, modulus, [each.total for each in program.witnesses]
        )
    if isinstance(packed, DoesNotFit):
        return packed
    recorder.record_ir(ToCiphertextTensors.name, module := ModuleOp([packed.function]))

    if target.has_two_rows:
        with recorder.time_stage(UseBothRows.name):
            failure = use_both_rows(packed.function, clean_slots)
        if failure:
            return failure
        recorder.record_ir(UseBothRows.name, module)

    with recorder.time_stage("manage"):
        chosen = program.choose_parameters(packed, target)
    if isinstance(chosen, DoesNotFit):
        return chosen
    recorder.record_ir("manage", chosen.function)

    with recorder.time_stage(AllocToInplace.name):
        alloc_to_inplace(chosen.function, target.library)
    recorder.record_ir(AllocToInplace.name, chosen.function)

    compiled = program.assemble(packed, chosen, target)
    return replace(compiled, clean_slots=clean_slots, predicted_ms=compiled.circuit.predicted_ms(target))


def record_origin(
    compiled: Compiled, program: PreparedProgram, candidate: Candidate, searched: bool, rival: Callable[[], Compiled]
) -> Compiled:
    """Adds what `explain` needs to a compiled candidate. `rival` compiles with the other strategy for layouts."""
    lines = program.source_lines(compiled.circuit)
    origin = Origin(lines, searched, lambda: entry_function(candidate.apply_layouts()), cache(rival))
    return replace(compiled, origin=origin)
