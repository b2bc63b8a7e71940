"""Takes an imported program through the pipeline, again and again, until some way to compile it fits.

Each loop is one function. From the outermost in, they try:

1. `compile_states`: the calls that the States ask for, and after a failure fewer, to name in the refusal.
2. `_compile_first_that_fits`: each *variant*, which is one way for the client to encode the arguments.
3. `_compile_most_rigorous`: the *rigor*, which is how much is proven, and how much a client checks.
4. `_compile_within_drift`: the share of a State's tolerance that one call may use.
5. `_search`: the rings and the layouts.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

from xdsl.dialects.func import FuncOp

from slotwise.base.formatting import format_option
from slotwise.compiler import pipeline
from slotwise.compiler.advice import AdvisedOptions, PendingRefusal, advise, list_ways_around_bootstraps
from slotwise.compiler.agreement.labels import ExactScores, Goal
from slotwise.compiler.analysis.ranges import (
    Arguments,
    add_integer_margins,
    infer_bounds,
    list_sampled_integers,
    widen_integers,
)
from slotwise.compiler.analysis.rows import find_batch_axis
from slotwise.compiler.approximate.approximate import Approximate, needs_approximation
from slotwise.compiler.approximate.demands import Demands, Rigor
from slotwise.compiler.approximate.near_ties import TIE_SHARES
from slotwise.compiler.batch_axis import make_batch_finder
from slotwise.compiler.compiled import AskedAccuracy, Compiled
from slotwise.compiler.costs.curve_prices import CurvePrices
from slotwise.compiler.does_not_fit import DoesNotFit, Reason
from slotwise.compiler.encode.variant import Variant
from slotwise.compiler.encode.variants import list_variants
from slotwise.compiler.frontends.source import Source
from slotwise.compiler.ingest.domains import apply_domains
from slotwise.compiler.instrumentation import PassRecorder
from slotwise.compiler.ir.dialects.functions import computes_floats, entry_function, locate_errors_at
from slotwise.compiler.ir.dialects.nonlinear import LookupOp
from slotwise.compiler.ir.dialects.states import find_states
from slotwise.compiler.kept_arguments import keeps_states, mark_kept_arguments, pin_states, restore_kept_arguments
from slotwise.compiler.pipeline import ENCODE
from slotwise.compiler.prepared_program import IntegerProgram, PreparedProgram, RealProgram
from slotwise.compiler.search import Candidate, LayoutCandidates, find_cheapest
from slotwise.compiler.state.calls import compile_states
from slotwise.compiler.state.history import History, bound_updates
from slotwise.errors import Error, InputError, UnsupportedError
from slotwise.fhe.capabilities import Capabilities
from slotwise.fhe.costs import Costs
from slotwise.fhe.parameters import Ring, Scheme
from slotwise.fhe.target import Target
from slotwise.specs import State

# The failure to report is the one of the lowest rank. Those for depth or precision have 0.
_FAILURE_RANKS = {Reason.TABLE: 1, Reason.APPROXIMATION: 2}
_DRIFT_TRIES, _LEAST_SHARE = 4, 1e-12


@dataclass(frozen=True)
class Options:
    """What the user asked of one compilation."""

    library: Capabilities
    costs: Costs
    searches: bool  # or else takes the baseline's layouts
    scheme: Scheme | None
    tolerance: float
    public_key: bool
    clean_slots: bool
    recorder: PassRecorder
    rigor: Rigor  # to try first. Only a benchmark starts lower, to price the checks.
    agreement: float | None = None  # the share of labels to keep, in place of the tolerance

    @property
    def asked(self) -> AskedAccuracy:
        return AskedAccuracy(self.tolerance, self.agreement)

    def make_target(self, scheme: Scheme, ring: Ring) -> Target:
        return Target(scheme, ring, self.library, self.costs, self.public_key)


def run_pipeline(source: Source, samples: Sequence[Arguments], options: Options) -> Compiled:
    """Compiles an imported program, or raises the refusal of the candidate that came nearest."""
    with locate_errors_at(function := entry_function(source.module)):
        pipeline.normalize(source, options.recorder)
        if any(isinstance(spec, State) for spec in source.specs):
            compile_once = partial(_compile_function, function, [], options)
            outcome = compile_states(source, function, samples, options.tolerance, compile_once)
        else:
            outcome = _compile_function(function, samples, options, mark_kept_arguments(source, function))
        if isinstance(outcome, PendingRefusal):
            raise outcome.advise()
        signature = restore_kept_arguments(outcome.signature, source.specs)
        return replace(outcome, signature=signature, asked=options.asked)


def _compile_function(
    function: FuncOp, samples: Sequence[Arguments], options: Options, source: Source, shares: tuple[float, ...] = ()
) -> Compiled | PendingRefusal:
    """Runs the stages from `encode` on. `shares` are as in `Demands`."""
    recorder = options.recorder
    target = options.make_target(options.scheme or "ckks", Ring(options.library.max_ring_degree))
    batch = cache(partial(find_batch_axis, function, source.declares_batch))
    demands, scores = Demands(source.specs, samples, options.tolerance, options.rigor, batch, shares=shares), None
    if options.agreement is not None:
        scores = ExactScores(function, source, samples, batch(), options.agreement)
        demands = replace(demands, tolerance=scores.limit_tolerance(demands.tolerance))
    with recorder.time_stage(ENCODE):
        variants = list_variants(source, function, demands, target, options.scheme)
    if not (variants := [each for each in variants if keeps_states(each, find_states(function))]):
        raise UnsupportedError(
            "a State or its new value would have to pass through the client, which encodes what is sorted or compared",
            "Keep a State that is compared to a narrower range, and return a median as a result of its own.",
        )
    variant, outcome = _compile_first_that_fits(variants, target, options, demands, scores.goal if scores else None)
    asked = AdvisedOptions(replace(target, scheme=variant.scheme), options.tolerance, options.agreement)
    recompile = partial(_recompile, source, function, variant, options)
    if isinstance(outcome, DoesNotFit):
        with_advice = partial(
            advise,
            outcome,
            asked,
            partial(recompile, replace(demands, rigor=Rigor.UNCHECKED)),
            computes_floats=computes_floats(variant.function),
            returns_integers=any(dtype.kind != "f" for dtype in variant.source.result_dtypes),
        )
        return PendingRefusal(outcome.refusal, with_advice)
    outcome.circuit.function.verify()  # only the winner's, since no other is ever run
    signature = variant.restore_signature(outcome.signature, source.result_dtypes)
    signature = replace(signature, find_batch=make_batch_finder(source, batch))
    if scores and not outcome.agreement:
        outcome = replace(outcome, agreement=scores.measure(signature.steps))
    origin = outcome.origin
    assert origin
    as_first_tried = partial(recompile, replace(demands, tie_share=TIE_SHARES[0]))
    renamed = replace(
        origin,
        compile_rival=lambda: replace(origin.compile_rival(), signature=signature, agreement=outcome.agreement),
        list_alternatives=cache(partial(list_ways_around_bootstraps, outcome, asked, as_first_tried)),
    )
    history = outcome.history and replace(
        outcome.history, steps=bound_updates(function, source.specs, options.tolerance)
    )
    return replace(outcome, signature=signature, origin=renamed, assertions=source.assertions, history=history)


def _compile_first_that_fits(
    variants: Sequence[Variant], target: Target, options: Options, demands: Demands, goal: Goal | None
) -> tuple[Variant, Compiled | DoesNotFit]:
    """Returns a variant and what it compiled to. If none fits, that is the one whose failure tells the most."""
    recorder, attempts = options.recorder, list[tuple[Variant, Compiled | DoesNotFit, PassRecorder]]()

    def compile_for(variant: Variant, wanted: Demands) -> Compiled | DoesNotFit:
        attempt = recorder.start_attempt()
        attempt.record_ir(ENCODE, variant.function)
        outcome = _compile_within_drift(variant, replace(target, scheme=variant.scheme), options, attempt, wanted, goal)
        attempts.append((variant, outcome, attempt))
        return outcome

    outcomes, errors = list[Compiled | DoesNotFit](), list[Error]()
    for variant in variants:
        try:
            outcomes.append(_compile_most_rigorous(partial(compile_for, variant), variant.adapt(demands), variant))
        except Error as error:  # a limit that one variant passes need not stop another
            errors += [error] * (not outcomes)
        if outcomes and isinstance(outcomes[-1], Compiled):
            break
    else:
        if errors:
            raise errors[0]
    # A table that is too long says little, if a comparison was out of reach without one too.
    best = min(outcomes, key=lambda each: -1 if isinstance(each, Compiled) else _FAILURE_RANKS.get(each.reason, 0))
    variant, outcome, recorder.attempt = next(each for each in attempts if each[1] is best)
    return variant, outcome


def _recompile(
    source: Source, function: FuncOp, variant: Variant, options: Options, demands: Demands, settings: AdvisedOptions
) -> Compiled | None:
    """Compiles the variant with other settings, for advice. Returns None where it is refused."""
    target, tolerance, share = settings
    with suppress(Error):
        scores = None if share is None else ExactScores(function, source, demands.samples, demands.batch(), share)
        wanted = replace(variant.adapt(demands), tolerance=scores.limit_tolerance(tolerance) if scores else tolerance)
        outcome = _compile_within_drift(
            variant, target, options, PassRecorder(), wanted, scores.goal if scores else None
        )
        return outcome if isinstance(outcome, Compiled) else None
    return None


def _compile_most_rigorous(
    compile_for: Callable[[Demands], Compiled | DoesNotFit], demands: Demands, variant: Variant
) -> Compiled | DoesNotFit:
    """Compiles with proofs and checks, or with less if those do not fit.

    The least is tried second, since a program that does not fit at all then fails only twice.
    """
    outcome = compile_for(replace(demands, tie_share=TIE_SHARES[0]))
    if (
        isinstance(outcome, Compiled)
        or variant.scheme != "ckks"
        or demands.shares
        or not (demands.samples or needs_approximation(variant.function))
    ):
        return outcome
    if isinstance(outcome := compile_for(replace(demands, rigor=Rigor.UNCHECKED)), DoesNotFit):
        return outcome
    demands = replace(demands, rigor=Rigor.CHECKED)
    if isinstance(checked := compile_for(demands), DoesNotFit):
        return outcome
    has_ties = any(witness.kind == "tie" for witness in checked.signature.checks.witnesses)
    sharper = (compile_for(replace(demands, tie_share=share)) for share in TIE_SHARES if has_ties)
    return next((each for each in sharper if isinstance(each, Compiled)), checked)


def _compile_within_drift(
    variant: Variant,
    target: Target,
    options: Options,
    recorder: PassRecorder,
    demands: Demands,
    goal: Goal | None,
) -> Compiled | DoesNotFit:
    """Compiles a variant. While its States drift too far, it leaves each call less of their tolerance."""
    states = len(find_states(variant.function))
    for _ in range(_DRIFT_TRIES):
        outcome = _approximate_and_search(variant, target, options, recorder, demands, goal)
        if isinstance(outcome, Compiled) or outcome.share < _LEAST_SHARE:
            break
        demands = replace(demands, shares=(*[outcome.share] * states, *demands.shares[states:]))
    return outcome


def _approximate_and_search(
    variant: Variant,
    target: Target,
    options: Options,
    recorder: PassRecorder,
    demands: Demands,
    goal: Goal | None,
) -> Compiled | DoesNotFit:
    """Runs the stages that depend on the tolerance and the rigor: `approximate`, and then the search."""
    source, function = variant.source, variant.function
    samples, is_ckks = demands.samples, target.scheme == "ckks"
    if not is_ckks and computes_floats(function):
        cause = f"the program computes on floats, and {target.scheme} holds integers"
        raise InputError(cause, f"Use {format_option('scheme', 'ckks')}.")
    specs = infer_bounds(apply_domains(function, demands.specs), samples)
    # A local call takes any integer that the guard lets through. A deployed client has only this margin.
    numbers = list_sampled_integers(source.specs, samples) if is_ckks and demands.rigor is Rigor.PROVEN else []
    if numbers and not any(isinstance(op, LookupOp) for op in function.walk()):  # a table ends where it does
        specs = add_integer_margins(specs, widen_integers(function, specs, numbers, math.inf), samples)
    demands = replace(demands, specs=specs, make_prices=lambda skeleton: CurvePrices(skeleton, target).predict_ms)
    if isinstance(fitted := pipeline.approximate(variant, demands, goal, target, recorder), DoesNotFit):
        return fitted
    approximation, demands, agreement = fitted
    program = (RealProgram if is_ckks else IntegerProgram)(source, function, approximation, demands)
    recorder.record_ir(Approximate.name, program.function)
    pin_states(program.function)
    outcome = _search(program, target, options.searches, options.clean_slots, recorder)
    if isinstance(outcome, Compiled):
        history = History(demands.shares) if demands.shares else None
        return program.prove_calls(replace(outcome, agreement=agreement, history=history), target)
    return approximation.blame_deepest(outcome) if approximation else outcome


def _search(
    program: PreparedProgram, target: Target, searches: bool, clean_slots: bool, recorder: PassRecorder
) -> Compiled | DoesNotFit:
    """Compiles the cheapest candidate, and notes for `explain` how it came about."""

    def compile_one(candidate: Candidate) -> Compiled | DoesNotFit:
        return pipeline.compile_candidate(program, candidate, clean_slots, recorder)

    layouts = LayoutCandidates(program.function, program.guess_requirement(), searches, recorder)
    winner = find_cheapest(layouts, target, compile_one)
    if isinstance(winner, DoesNotFit):
        return winner
    recorder.keep_candidate(winner.candidate)

    def compile_rival() -> Compiled:
        if isinstance(rival := _search(program, target, not searches, clean_slots, recorder), DoesNotFit):
            raise rival.refusal
        return rival

    return pipeline.record_origin(winner.compiled, program, winner.candidate, searches, compile_rival)
