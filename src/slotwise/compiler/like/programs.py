"""A program that is ready for the search, and whose parameters and checks are the old one's.

The compiler works out what a client would have to check of the new program, as it always does. The old clients' checks
must then imply that:

- Each old extent is as narrow as the new one. The new program is compiled for the bounds that the old extents leave.
- Each new witness takes the place of an old one of its kind, and is multiplied by the ratio of their limits.
- A result keeps its old ceiling and zero slots. If it had none, the modulus must hold its proven bound.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
from xdsl.ir import SSAValue

from slotwise.base.arrays import Array
from slotwise.checks import Checks, Extent, ZeroSlots
from slotwise.compiler.analysis.intervals import Interval
from slotwise.compiler.analysis.ranges import Arguments
from slotwise.compiler.analysis.value_sizes import Calibration, add_slight_margin, add_tail_margin
from slotwise.compiler.approximate.approximate import Approximation
from slotwise.compiler.approximate.demands import Demands, Rigor
from slotwise.compiler.checks.overflow import ResultSize, leave_room
from slotwise.compiler.checks.sizes import HEADROOM, Coverage, SizeAnalysis
from slotwise.compiler.compiled import Compiled
from slotwise.compiler.does_not_fit import DoesNotFit, Reason
from slotwise.compiler.encode.variant import Variant
from slotwise.compiler.ir.dialects.interface import Interface
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from slotwise.compiler.like.contract import Contract, pick_failure, refuse_room
from slotwise.compiler.like.keys import KeyedCircuit
from slotwise.compiler.like.parameters import SMALLER_WEIGHTS, fit_integer_parameters, fit_real_parameters
from slotwise.compiler.like.states import carry_errors, carry_noise
from slotwise.compiler.pack.to_ciphertext_tensors import Packed
from slotwise.compiler.parameters.requirements import Parameterized, RealRequirement
from slotwise.compiler.prepared_program import IntegerProgram, RealProgram
from slotwise.fhe.parameters import Ring
from slotwise.fhe.target import Target

_WIDENINGS = 6  # of the samples' margin, until it holds all that the old checks let through
_MOST_SAMPLES = 256
_SIMILAR = "Train it on data like the old one's, and keep the model's shape."
_UNCHECKED = {
    "range": "a function's argument would need a check of its range",
    "size": "the sizes of its values in between would need a check",
    "tie": "a comparison would need a check for near ties",
}


class PinnedIntegerProgram(IntegerProgram):
    """A program for BGV or BFV under the old parameters and keys."""

    def __init__(self, variant: Variant, approximation: Approximation | None, demands: Demands, old: Contract) -> None:
        super().__init__(variant.source, variant.function, approximation, demands)
        self._contract, self.sampled_integers = old, []
        self.pinned_results = {at: at for at in range(len(old.ports.results))}  # as in `PinnedRealProgram`

    def find_fault(self) -> DoesNotFit | None:
        """Returns why the old plaintext modulus does not hold this program's results, if it does not."""
        if self.largest <= (most := self._contract.spec.parameters.plain_modulus // 2):
            return None
        lack = f"with these weights a result could reach {self.largest:.6g}, and the parameters hold {most}"
        return refuse_room(Reason.PRECISION, lack, "Keep the weights as small as the old ones.")

    def choose_plain_modulus(self, ring: Ring) -> int:
        return self._contract.spec.parameters.plain_modulus

    def choose_parameters(self, packed: Packed, target: Target) -> Parameterized | DoesNotFit:
        return fit_integer_parameters(packed.function, target, self._contract)

    def assemble(self, packed: Packed, chosen: Parameterized, target: Target) -> Compiled:
        circuit = KeyedCircuit(chosen.function, self._contract.spec.keys)
        return replace(super().assemble(packed, chosen, target), circuit=circuit)

    def prove_calls(self, compiled: Compiled, target: Target) -> Compiled | DoesNotFit:
        return carry_noise(compiled, self._contract, target.library) if compiled.history else compiled


class PinnedRealProgram(RealProgram):
    """A program for CKKS under the old parameters, keys and checks."""

    def __init__(self, variant: Variant, approximation: Approximation | None, demands: Demands, old: Contract) -> None:
        self._contract, self._checks, self._forms = old, old.signature.checks, old.signature.forms
        super().__init__(variant.source, variant.function, approximation, demands)
        self.sampled_integers, count = [], len(self._factors)
        places, own = iter(enumerate(self._checks.witnesses, count)), count
        self._results = [*range(count)]  # the old number of each result and each witness
        self.pinned_results = {at: at for at in range(count)}  # and of each that keeps its old layout, by its own
        for planned in self.witnesses:
            if (place := next((at for at, each in places if each.kind == planned.witness.kind), None)) is None:
                break
            self._results.append(place)
            self.pinned_results |= {} if planned.total else {own: place}
            own += planned.total.terms if planned.total else 1
        self._limits = [self._checks.witnesses[place - count].limit for place in self._results[count:]]
        self._ratios = [limit / each.witness.limit for limit, each in zip(self._limits, self.witnesses, strict=False)]
        self._applied = self._ratios  # the factor on each witness. A larger one only makes its check stricter.

    def find_fault(self) -> DoesNotFit | None:
        """Returns why the old clients' checks and rounding do not do for this program, whatever its layouts."""
        old, approximation = self._contract.signature, self.approximation
        for planned in self.witnesses[len(self._results) - len(self._factors) :]:
            lack = f"{_UNCHECKED[planned.witness.kind]}, which the clients do not make"
            return refuse_room(Reason.LIMIT, lack, _SIMILAR)
        for extent in (*(approximation.extents if approximation else ()), *self._coverage.extents):
            if self._measure_excess(extent) > 1:
                lack = f"it holds less of arg{self._forms[extent.argument].argument} than the clients let through"
                return refuse_room(Reason.LIMIT, lack, "Give samples that reach as far as the old one's did.")
        if approximation and not approximation.is_proven and "polynomials" not in self._checks.sampled:
            lack = "the errors of its polynomials cannot be proven, as the old one's were"
            return refuse_room(Reason.LIMIT, lack, _SIMILAR)
        # Of the old tolerance, a bundle shows only these steps.
        if any(map(operator.lt if self._contract.old else operator.ne, self._rounding_steps, old.steps)):
            lack = "the clients round their results for another tolerance, or for a program with other functions"
            return refuse_room(Reason.LIMIT, lack, "Give the tolerance that the old one had.")
        for number, limit in self._checks.ceilings:
            typical = (
                self._coverage.results[number][0] / HEADROOM / self._coverage.growth if self._coverage.results else 0
            )
            if (excess := typical * self._factors[number] / limit) > 1:
                lack = f"on the samples, out{number} is {excess:.3g} times as large as the clients believe"
                return refuse_room(Reason.PRECISION, lack, SMALLER_WEIGHTS)
        return None

    def make_requirement(self, packed: Packed) -> RealRequirement:
        """Scales each witness to the limit that the old clients hold it to."""
        own, count = super().make_requirement(packed), len(self._factors)
        tolerances = own.tolerances * [*[1.0] * count, *self._ratios]
        return replace(own, tolerances=tolerances, factors=[*own.factors[:count], *self._applied])

    def choose_parameters(self, packed: Packed, target: Target) -> Parameterized | DoesNotFit:
        if not self._keeps_zero_slots(packed):
            return refuse_room(Reason.ROWS, "it leaves numbers in slots that the clients check for zero", _SIMILAR)
        fit = partial(fit_real_parameters, packed.function, target, contract=self._contract, results=self._results)
        self._applied = self._ratios
        if isinstance(outcome := fit(self.make_requirement(packed)), Parameterized):
            return outcome
        # A witness may share its scale with a result, and can then be multiplied only by a whole number.
        self._applied = [*map(math.ceil, self._ratios)]
        if self._applied == self._ratios or not self.passes_samples(self.samples):
            return outcome
        whole = fit(self.make_requirement(packed))
        return whole if isinstance(whole, Parameterized) else pick_failure([outcome, whole])

    def assemble(self, packed: Packed, chosen: Parameterized, target: Target) -> Compiled:
        circuit = KeyedCircuit(chosen.function, self._contract.spec.keys)
        return replace(super().assemble(packed, chosen, target), circuit=circuit)

    def prove_calls(self, compiled: Compiled, target: Target) -> Compiled | DoesNotFit:
        if not compiled.history:
            return compiled
        noises, count = np.full(len(self._checks.witnesses), np.inf), len(self._factors)
        for place, each, ratio in zip(self._results[count:], self.witnesses, self._ratios, strict=True):
            noises[place - count] = each.tolerance * ratio
        return carry_errors(compiled, self._contract, self.specs, target.library, noises)

    def passes_samples(self, samples: Sequence[Arguments]) -> bool:
        """Tells whether the old clients would accept this program's witnesses for these calls."""
        for sample in samples[: _MOST_SAMPLES * bool(self.witnesses)]:
            with np.errstate(all="ignore"):
                values = iter(evaluate(self.function, sample)[len(self._factors) :])
            for (*_, total), limit, factor in zip(self.witnesses, self._limits, self._applied, strict=True):
                value = total.factor * sum(map(np.sum, islice(values, total.terms))) if total else next(values)
                if not factor * np.abs(value).max() <= limit:
                    return False
        return True

    def _calibrate(self, with_corners: bool) -> Calibration:
        """Leaves the corners out on a second attempt, since they only widen what the witness lets through."""
        return super()._calibrate(with_corners and self._demands.rigor is Rigor.PROVEN)

    def _choose_coverage(self, witnessed: Sequence[SSAValue]) -> Coverage:
        """Follows the samples only if the old program did, with a margin as wide as its checks need."""
        if "noise" not in self._checks.sampled:
            return Coverage(self.specs)
        demands, margin = self._demands, 1.0
        usual = add_tail_margin if demands.rigor is Rigor.PROVEN else add_slight_margin
        has_witness = any(each.kind == "size" for each in self._checks.witnesses)

        def extend(sizes: Array) -> float:
            return margin * usual(sizes)

        rows, function = self._calibration.rows, self._without_witnesses
        analysis = SizeAnalysis(function, self.specs, self.samples, rows, demands.batch, extend)
        for _ in range(_WIDENINGS):
            coverage = analysis.follow_samples(float(self._noise_tolerances.min()), witnessed)
            excess = max(map(self._measure_excess, coverage.extents), default=0)
            if excess <= 1 and (has_witness or not coverage.limits):
                break
            margin *= 1.02 * excess if 1 < excess < math.inf else 2
        return coverage

    def _measure_excess(self, extent: Extent) -> float:
        """Returns about how many times as much the old clients let through. Up to 1, their checks imply the extent."""
        low, high = Interval.of(self.specs[extent.argument]).bounds()
        middle, radius = (extent.low + extent.high) / 2, (extent.high - extent.low) / 2
        is_within = extent.low <= low and high <= extent.high
        excess = 0.0 if is_within else max(max(high - middle, middle - low) / max(radius, 1e-300), 1.001)
        if extent.rms is None:
            return excess
        olds = (each.rms for each in self._checks.extents if each.argument == self._forms[extent.argument].argument)
        return max(excess, min([max(-low, high), *filter(None, olds)]) / extent.rms)

    def _list_result_sizes(self) -> list[ResultSize | None]:
        """Returns those of the new program, with the old ceilings and in the old witnesses' units."""
        own, ceilings, count = super()._list_result_sizes(), dict(self._checks.ceilings), len(self._factors)
        sizes = [size and size._replace(ceiling=ceilings.get(at, size.bound)) for at, size in enumerate(own[:count])]
        for each, limit, ratio, factor in zip(self.witnesses, self._limits, self._ratios, self._applied, strict=True):
            sizes.append(ResultSize(limit, each.bound * factor, each.tolerance * ratio))
        return sizes

    def _leave_room(self, packed: Packed) -> list[tuple[float, list[ZeroSlots]]]:
        """Leaves the room that the old zero slots need, to show a wrap."""
        zeros = {each.output: each for each in self._checks.zeros}
        outputs, rooms = self._contract.outputs_by_result, []
        for size, result in zip(self._list_result_sizes(), self._results, strict=True):
            room = 0.0
            if size:
                room, own = leave_room(size, {at: zeros[at].slots if at in zeros else () for at in outputs[result]})
                room = min(room * max([1, *(zeros[each.output].limit / each.limit for each in own)]), size.bound)
            rooms.append((room, list[ZeroSlots]()))
        return rooms

    def _collect_checks(self, packed: Packed, accepted: Sequence[object]) -> Checks:
        return Checks()  # the old ones stand for them

    def _keeps_zero_slots(self, packed: Packed) -> bool:
        interface, numbers, zeros = Interface.of(packed.function), self._contract.outputs_by_result, self._checks.zeros
        own = zip(self._results, interface.group_by_result(packed.zero_slots), strict=True)
        known = {at: {*slots} for result, each in own for at, slots in zip(numbers[result], each, strict=True)}
        return all(known[each.output].issuperset(each.slots) for each in zeros if each.output in known)
