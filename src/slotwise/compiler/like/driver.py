"""Takes an imported program through the pipeline, with an old program's choices in place of the search for the best.

The variant is the one with the old codes, and the ring, the primes and the layouts of all ports are the old ones. What
is still free is tried in turn, until something fits: how the functions are approximated, the layouts in between, where
to rescale and to skip primes, and the scales.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice

from xdsl.dialects.func import FuncOp

from slotwise.compiler import pipeline
from slotwise.compiler.agreement.labels import ExactScores, Goal
from slotwise.compiler.analysis.ranges import Arguments
from slotwise.compiler.analysis.rows import BatchAxis, find_batch_axis
from slotwise.compiler.approximate.approximate import needs_approximation
from slotwise.compiler.approximate.fit_curves import Demands, Rigor
from slotwise.compiler.approximate.near_ties import TIE_SHARES
from slotwise.compiler.approximate.spend_tolerance import Series
from slotwise.compiler.batch_axis import make_batch_finder
from slotwise.compiler.compiled import Asked, Compiled, Origin
from slotwise.compiler.costs.curve_prices import CurvePrices
from slotwise.compiler.does_not_fit import DoesNotFit
from slotwise.compiler.driver import Options
from slotwise.compiler.encode.variant import Variant
from slotwise.compiler.encode.variants import list_variants
from slotwise.compiler.frontends.source import Source
from slotwise.compiler.ir.dialects.functions import computes_floats, entry_function, locate_errors_at
from slotwise.compiler.ir.dialects.secret import plain_type
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.kept_arguments import mark_kept_arguments
from slotwise.compiler.like.contract import Contract, pick_failure, refuse_difference
from slotwise.compiler.like.history import History
from slotwise.compiler.like.layouts import propose_layouts
from slotwise.compiler.like.programs import PinnedIntegerProgram, PinnedRealProgram
from slotwise.compiler.like.sources import adopt_interface, narrow_specs
from slotwise.compiler.like.states import carry_ranges
from slotwise.compiler.search import Candidate
from slotwise.compiler.state.unseen_faults import find_unseen_fault
from slotwise.errors import InputError
from slotwise.fhe.codes import Form
from slotwise.fhe.target import Target
from slotwise.signature import Batch, Signature
from slotwise.specs import State

_MOST_FINALISTS = 6


def compile_like(source: Source, samples: Sequence[Arguments], options: Options, contract: Contract) -> Compiled:
    """Compiles an imported program to the contract, or raises what keeps it from that."""
    source, samples = adopt_interface(source, samples, contract)
    with locate_errors_at(function := entry_function(source.module)):
        pipeline.normalize(source, options.recorder)
        _require_same_shapes(function, contract)
        # A server takes the fewest calls that any State asks for.
        calls = contract.signature.calls
        specs = (
            State(s.shape, s.dtype, s.bounds, calls) if isinstance(s, State) and s.bounds else s for s in source.specs
        )
        plain = mark_kept_arguments(replace(source, specs=tuple(specs)), function)
        history = carry_ranges(function, contract, options.tolerance) if calls else None
        compiled = _LikeCompiler(plain, function, [] if calls else samples, options, contract, history).run()
    if calls and (fault := find_unseen_fault(replace(compiled, signature=contract.signature))):
        raise fault
    compiled.circuit.function.verify()
    assert compiled.circuit.spec == contract.spec
    assert compiled.circuit.interface.arguments == contract.ports.arguments
    asked = Asked(options.tolerance, options.agreement)
    return replace(
        compiled, signature=contract.signature, assertions=source.assertions, asked=asked, published=contract.published
    )


class _LikeCompiler:
    def __init__(
        self,
        source: Source,
        function: FuncOp,
        samples: Sequence[Arguments],
        options: Options,
        contract: Contract,
        history: History | None,
    ) -> None:
        self._history = history
        self._source, self._function, self._options, self._contract = source, function, options, contract
        parameters, old = contract.spec.parameters, contract.signature
        self._target = Target(parameters.scheme, parameters.ring, options.library, options.costs, options.public_key)
        own = cache(partial(find_batch_axis, function, source.declares_batch))
        _require_same_batch(old, own, make_batch_finder(source, own))
        # The checks must tell the rows apart just where the old ones did.
        checks, self._scores = old.checks, None
        batch = partial(BatchAxis, checks.rows, checks.batched) if checks.extents or checks.witnesses else own
        self._demands = Demands(
            narrow_specs(old), samples, options.tolerance, Rigor.PROVEN, batch, shares=history.shares if history else ()
        )
        if checks.sampled and not samples:
            raise InputError("the old program's checks rest on samples, and there are none", "Pass samples.")
        if options.agreement is not None:
            self._scores = ExactScores(function, source, samples, own(), options.agreement)
            self._demands = replace(self._demands, tolerance=_find_chosen_tolerance(contract, options.tolerance))

    def run(self) -> Compiled:
        failures = []
        for variant in self._list_variants():
            for demands, goal in self._list_attempts(variant):
                if isinstance(outcome := self._compile(variant, demands, goal), Compiled):
                    _require_same_rounding(
                        variant.restore_signature(outcome.signature, self._source.result_dtypes),
                        self._contract.signature,
                    )
                    if self._scores and not outcome.agreement:
                        return replace(outcome, agreement=self._scores.measure(self._contract.signature.steps))
                    return outcome
                failures.append(outcome)
        raise pick_failure(failures).refusal

    def _list_variants(self) -> list[Variant]:
        """Returns those that take and give what the old one did. A code goes by the bounds, and not by the extents."""
        old, scheme, recorder = self._contract.signature, self._target.scheme, self._options.recorder
        coded = {form.argument for form in old.forms if form.code}
        specs = tuple(old.specs[at] if at in coded else each for at, each in enumerate(self._demands.specs))
        source, demands = replace(self._source, specs=specs), replace(self._demands, specs=specs)
        for given in (None, scheme)[scheme == "bfv" :]:
            with recorder.time_stage(pipeline.ENCODE):
                listed = list_variants(source, self._function, demands, self._target, given)
            usable = [
                each
                for each in listed
                if each.scheme == scheme and (scheme == "ckks" or not computes_floats(each.function))
            ]
            if variants := [each for each in usable if (each.forms, each.units) == (old.coded_forms, old.units)]:
                return variants
        if not usable:
            raise refuse_difference(
                f"it computes on floats, and the clients' keys are for {scheme}, which holds integers"
            )
        own, others = (
            [*map(_describe_forms, [each] * len(specs), range(len(specs)))]
            for each in (usable[0].forms, old.coded_forms)
        )
        for number in (at for at in range(len(specs)) if own[at] != others[at]):
            raise refuse_difference(
                f"it needs arg{number} as {own[number]}, and the clients send it as {others[number]}"
            )
        raise refuse_difference("its results count other fractions")

    def _list_attempts(self, variant: Variant) -> Iterator[tuple[Demands, Goal | None]]:
        """Yields the ways to approximate, from the one that a program of its own would take to the shallowest."""
        old, target = self._contract, self._target
        checks, adapted = old.signature.checks, variant.adapt(self._demands)
        first = replace(adapted, specs=variant.spec_forms(self._demands.specs), tie_share=TIE_SHARES[0])
        first = replace(first, make_prices=lambda skeleton: CurvePrices(skeleton, target).predict_ms)
        goals: list[Goal | None] = [replace(self._scores.goal, tolerance=first.tolerance) if self._scores else None]
        if goals[0] and old.old and old.old.agreement and old.old.agreement.degrees:
            goals.insert(0, replace(goals[0], degrees=old.old.agreement.degrees))
        attempts = [first]
        if target.scheme == "ckks" and checks.sampled:
            attempts.append(replace(first, rigor=Rigor.CHECKED))
        if target.scheme == "ckks" and needs_approximation(variant.function):
            attempts += (
                [] if self._scores else [replace(each, make_prices=lambda _: _count_levels) for each in attempts]
            )
            if any(each.kind == "tie" for each in checks.witnesses):
                attempts += (replace(attempts[-1], tie_share=share) for share in (*TIE_SHARES[1:], None))
        yield from ((demands, goal) for goal in goals for demands in attempts)

    def _compile(self, variant: Variant, demands: Demands, goal: Goal | None) -> Compiled | DoesNotFit:
        target, recorder = self._target, self._options.recorder.start_attempt()
        recorder.record_ir(pipeline.ENCODE, variant.function)
        if isinstance(fitted := pipeline.approximate(variant, demands, goal, target, recorder), DoesNotFit):
            return fitted
        approximation, demands, agreement = fitted
        # Where the user gave no bounds, the corners that the noise is modelled on are those of the samples.
        given = replace(variant, source=replace(variant.source, specs=tuple(variant.spec_forms(self._source.specs))))
        kind = PinnedRealProgram if target.scheme == "ckks" else PinnedIntegerProgram
        program = kind(given, approximation, demands, self._contract)
        recorder.record_ir("approximate", program.function)
        if fault := program.find_fault():
            return fault
        failures, clean_slots, searches = [], self._options.clean_slots, self._options.searches
        finalists = propose_layouts(program, self._contract, program.pins, target, searches, recorder)
        for finalist in islice(finalists, _MOST_FINALISTS):
            outcome = pipeline.compile_candidate(
                program, candidate := Candidate(finalist, target), clean_slots, recorder
            )
            if isinstance(outcome, Compiled):
                outcome = program.prove_calls(replace(outcome, history=self._history), target)
            if isinstance(outcome, Compiled):
                recorder.keep_candidate(candidate)
                lines, rival = program.source_lines(outcome.circuit), cache(self._compile_rival)
                origin = Origin(lines, searches, partial(_lay_out, candidate), rival)
                return replace(outcome, agreement=agreement, origin=origin)
            failures.append(outcome)
        return pick_failure(failures)

    def _compile_rival(self) -> Compiled:
        options = replace(self._options, searches=not self._options.searches)
        rival = _LikeCompiler(
            self._source, self._function, self._demands.samples, options, self._contract, self._history
        ).run()
        return replace(rival, signature=self._contract.signature)


def _lay_out(candidate: Candidate) -> FuncOp:
    return entry_function(candidate.apply_layouts())


def _describe_forms(forms: Sequence[Form], argument: int) -> str:
    return " and ".join(each.describe() for each in forms if each.argument == argument) or "it is"


def _count_levels(series: Series) -> float:
    """Prices polynomials so that any level less is worth having."""
    return 2.0 ** sum((len(stage.coefficients) - 1).bit_length() for stages in series.values() for stage in stages)


def _find_chosen_tolerance(contract: Contract, default: float) -> float:
    """Returns the tolerance that the old program's agreement gave it. A bundle shows only the step of its rounding."""
    old = contract.signature
    if not (reals := [at for at in range(len(old.steps)) if at not in old.rounded]):
        return default
    return contract.old.errors[reals[0]].tolerance if contract.old else 2 * old.steps[reals[0]]


def _require_same_shapes(function: FuncOp, contract: Contract) -> None:
    for at, (type, old) in enumerate(zip(function.function_type.outputs, contract.ports.results, strict=False)):
        if (shape := shape_of(plain_type(type))) != old.layout.shape:
            advice = "Fit it on the same classes or targets." * contract.signature.takes_any_rows
            raise refuse_difference(f"out{at} has shape {shape}, and had {old.layout.shape}", advice)


def _require_same_batch(old: Signature, find_axis: Callable[[], BatchAxis], find_batch: Callable[[], Batch]) -> None:
    """Refuses a program that is not right for every short batch that the clients may send."""
    if old.checks.rows and find_axis().rows != old.checks.rows:
        raise refuse_difference("its rows depend on one another, and the clients check each row by itself")
    if not old.batched():
        return
    own, gaps = find_batch(), old.find_batch().gaps
    if own.arguments != old.batched() or not all(
        any(a <= low and high <= b for a, b in gaps) for low, high in own.gaps
    ):
        raise refuse_difference(
            "it is not shown right for every short batch that the clients may send", "Treat all rows alike."
        )


def _require_same_rounding(new: Signature, old: Signature) -> None:
    if new.whole != old.whole:
        at = min({*new.whole} ^ {*old.whole})
        raise refuse_difference(f"out{at} {'now holds' if at in new.whole else 'no longer holds'} only whole numbers")
    for at, (own, dtype) in enumerate(zip(new.result_dtypes, old.result_dtypes, strict=True)):
        if own.itemsize > dtype.itemsize:
            raise refuse_difference(f"out{at} is so large that the clients' {dtype} would miss the tolerance")
