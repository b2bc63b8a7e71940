"""Takes an imported program through the pipeline, with an old program's choices in place of the search for the best.

The variant is the one with the old codes, and the ring, the primes and the layouts of all ports are the old ones. What
is still free is tried in turn, until something fits: how the functions are approximated, the layouts in between, where
to rescale and to skip primes, and the scales.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import islice

from xdsl.dialects.func import FuncOp

from slotwise.compiler import pipeline
from slotwise.compiler.agreement.labels import ExactScores
from slotwise.compiler.analysis.ranges import Arguments
from slotwise.compiler.analysis.rows import BatchAxis, find_batch_axis
from slotwise.compiler.approximate.approximate import Approximate
from slotwise.compiler.approximate.demands import Demands, Rigor
from slotwise.compiler.batch_axis import make_batch_finder
from slotwise.compiler.compiled import Compiled
from slotwise.compiler.does_not_fit import DoesNotFit, Reason
from slotwise.compiler.driver import Options
from slotwise.compiler.encode.variant import Variant
from slotwise.compiler.encode.variants import list_variants
from slotwise.compiler.frontends.source import Source
from slotwise.compiler.ir.dialects.functions import computes_floats, entry_function, locate_errors_at
from slotwise.compiler.ir.dialects.secret import plain_type
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.kept_arguments import mark_kept_arguments
from slotwise.compiler.layout.layout_search import Finalist
from slotwise.compiler.like.attempts import Attempt, list_attempts
from slotwise.compiler.like.contract import Contract, pick_failure, refuse_difference, refuse_room, reword_failure
from slotwise.compiler.like.layouts import propose_layouts
from slotwise.compiler.like.programs import PinnedIntegerProgram, PinnedRealProgram
from slotwise.compiler.like.sources import adopt_interface, narrow_specs
from slotwise.compiler.like.states import carry_ranges
from slotwise.compiler.search import Candidate
from slotwise.compiler.state.calls import with_calls
from slotwise.compiler.state.history import History
from slotwise.compiler.state.unseen_faults import find_unseen_fault
from slotwise.errors import InputError
from slotwise.fhe.codes import Form
from slotwise.fhe.parameters import Ring
from slotwise.fhe.target import Target
from slotwise.signature import Batch, Signature

_MOST_FINALISTS = 5
_SLOWER = 1.25  # than the old program, for another way to be worth a try


def compile_like(source: Source, samples: Sequence[Arguments], options: Options, contract: Contract) -> Compiled:
    """Compiles an imported program to the contract, or raises what keeps it from that."""
    adopted = adopt_interface(source, samples, contract)
    outcome = _pick_fast_enough((_compile_source(*each, options, contract) for each in adopted), contract)
    if isinstance(outcome, DoesNotFit):
        raise reword_failure(outcome)
    outcome.circuit.function.verify()
    assert outcome.circuit.spec == contract.spec and outcome.circuit.interface.arguments == contract.ports.arguments
    return replace(outcome, assertions=source.assertions, asked=options.asked, published=contract.published)


def _compile_source(
    source: Source, samples: Sequence[Arguments], options: Options, contract: Contract
) -> Compiled | DoesNotFit:
    with locate_errors_at(function := entry_function(source.module)):
        pipeline.normalize(source, options.recorder)
        _require_same_shapes(function, contract)
        calls = contract.signature.calls  # the fewest that any State asks for
        plain = mark_kept_arguments(with_calls(source, calls), function)
        history = carry_ranges(source, function, contract, options.tolerance) if calls else None
        outcome = _LikeCompiler(plain, function, [] if calls else samples, options, contract, history).run()
    if calls and isinstance(outcome, Compiled) and (fault := find_unseen_fault(outcome)):
        raise fault
    return outcome


def _pick_fast_enough(outcomes: Iterable[Compiled | DoesNotFit], contract: Contract) -> Compiled | DoesNotFit:
    """Returns the first that is about as fast as the old program, or else the fastest, or else why none fits."""
    fitting, failures, old_ms = list[Compiled](), list[DoesNotFit](), contract.stats.get("predicted_ms")
    for outcome in outcomes:
        if isinstance(outcome, DoesNotFit):
            failures.append(outcome)
        elif not isinstance(old_ms, float) or outcome.predicted_ms <= _SLOWER * old_ms:
            return outcome
        else:
            fitting.append(outcome)
    return min(fitting, key=lambda each: each.predicted_ms) if fitting else pick_failure(failures)


@dataclass(frozen=True)
class _LikeCompiler:
    """Compiles one function in normal form."""

    source: Source
    function: FuncOp
    samples: Sequence[Arguments]
    options: Options
    contract: Contract
    history: History | None

    def run(self) -> Compiled | DoesNotFit:
        old, failures = self.contract.signature, []
        _require_same_batch(old, self._find_batch_axis, make_batch_finder(self.source, self._find_batch_axis))
        if old.checks.sampled and not self.samples:
            raise InputError("the old program's checks rest on samples, and there are none", "Pass samples.")
        for variant in self._list_variants():
            for attempt in list_attempts(variant, self._demands, self._scores, self.contract, self._target):
                if isinstance(outcome := self._compile(variant, attempt), DoesNotFit):
                    failures.append(outcome)
                    continue
                _require_same_rounding(variant.restore_signature(outcome.signature, self.source.result_dtypes), old)
                agreement = outcome.agreement or (self._scores.measure(old.steps) if self._scores else None)
                return replace(outcome, signature=old, agreement=agreement)
        return failures[0]  # of the attempt that the program would take by itself

    @cached_property
    def _target(self) -> Target:
        parameters = self.contract.spec.parameters
        return self.options.make_target(parameters.scheme, parameters.ring)

    @cached_property
    def _find_batch_axis(self) -> Callable[[], BatchAxis]:
        return cache(partial(find_batch_axis, self.function, self.source.declares_batch))

    @cached_property
    def _scores(self) -> ExactScores | None:
        if (share := self.options.agreement) is None:
            return None
        return ExactScores(self.function, self.source, self.samples, self._find_batch_axis(), share)

    @cached_property
    def _demands(self) -> Demands:
        old, tolerance, batch = self.contract.signature, self.options.tolerance, self._find_batch_axis
        if old.checks.extents or old.checks.witnesses:  # the checks must tell the rows apart just where those do
            batch = partial(BatchAxis, old.checks.rows, old.checks.batched)
        if self._scores:
            tolerance = _find_chosen_tolerance(self.contract, tolerance)
        shares = self.history.shares if self.history else ()
        return Demands(narrow_specs(old), self.samples, tolerance, Rigor.PROVEN, batch, shares=shares)

    def _list_variants(self) -> list[Variant]:
        """Returns the variants that take and give what the old program did.

        An argument's code follows from its declared bounds, and not from the narrower ones that the clients check.
        """
        old, scheme, recorder = self.contract.signature, self._target.scheme, self.options.recorder
        coded = {form.argument for form in old.forms if form.code}
        specs = tuple(old.specs[at] if at in coded else each for at, each in enumerate(self._demands.specs))
        source, demands = replace(self.source, specs=specs), replace(self._demands, specs=specs)
        target = replace(self._target, ring=Ring(self.options.library.max_ring_degree))  # which the old were priced in
        for given in [scheme] if scheme == "bfv" else [None, scheme]:  # BFV is taken only when it is asked for
            with recorder.time_stage(pipeline.ENCODE):
                listed = list_variants(source, self.function, demands, target, given)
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
        for number in range(len(specs)):
            own, other = (_describe_forms(each, number) for each in (usable[0].forms, old.coded_forms))
            if own != other:
                raise refuse_difference(f"it needs arg{number} as {own}, and the clients send it as {other}")
        raise refuse_difference("its results count other fractions")

    def _compile(self, variant: Variant, attempt: Attempt) -> Compiled | DoesNotFit:
        target, options, recorder = self._target, self.options, self.options.recorder.start_attempt()
        recorder.record_ir(pipeline.ENCODE, variant.function)
        demands = attempt.demands if attempt.stand_ins is None else replace(attempt.demands, samples=attempt.stand_ins)
        if isinstance(fitted := pipeline.approximate(variant, demands, attempt.goal, target, recorder), DoesNotFit):
            return fitted
        approximation, demands, agreement = fitted
        demands = demands if attempt.stand_ins is None else attempt.demands
        # Where the user gave no bounds, the corners that the noise is modelled on are those of the samples.
        given = replace(
            variant, source=replace(variant.source, specs=tuple(variant.list_form_specs(self.source.specs)))
        )
        kind = PinnedRealProgram if target.scheme == "ckks" else PinnedIntegerProgram
        program = kind(given, approximation, demands, self.contract)
        recorder.record_ir(Approximate.name, program.function)
        if fault := program.find_fault():
            return fault
        if attempt.stand_ins and isinstance(program, PinnedRealProgram) and not program.passes_samples(demands.samples):
            return refuse_room(Reason.LIMIT, "the clients would refuse some of its samples")

        def compile_finalist(finalist: Finalist) -> Compiled | DoesNotFit:
            candidate = Candidate(finalist, target)
            outcome = pipeline.compile_candidate(program, candidate, options.clean_slots, recorder)
            if isinstance(outcome, DoesNotFit):
                return outcome
            outcome = pipeline.record_origin(outcome, program, candidate, options.searches, self._compile_rival)
            return program.prove_calls(replace(outcome, agreement=agreement, history=self.history), target)

        finalists = propose_layouts(program, self.contract, program.pinned_results, target, options.searches, recorder)
        return _pick_fast_enough(map(compile_finalist, islice(finalists, _MOST_FINALISTS)), self.contract)

    def _compile_rival(self) -> Compiled:
        rival = replace(self, options=replace(self.options, searches=not self.options.searches)).run()
        if isinstance(rival, DoesNotFit):
            raise reword_failure(rival)
        return rival


def _describe_forms(forms: Sequence[Form], argument: int) -> str:
    return " and ".join(each.describe() for each in forms if each.argument == argument) or "it is"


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
