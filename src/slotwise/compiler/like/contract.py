"""What the clients of an old program hold a new one to, and the refusals of one that cannot keep to it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from slotwise.compiler.compiled import Compiled, PublishedBundle
from slotwise.compiler.does_not_fit import DoesNotFit, Reason
from slotwise.errors import CapacityError, InputError
from slotwise.executable import ClientSpec, Ports
from slotwise.signature import Signature
from slotwise.specs import Spec, State, Stored

_START_ANEW = "compile without like=, and give the clients the new bundle: they then make new keys."
# In the order of how far a candidate got. One that fails for its noise has got past all the others.
_BY_PROGRESS = (
    Reason.ROWS,
    Reason.MODULUS,
    Reason.TABLE,
    Reason.LIMIT,
    Reason.APPROXIMATION,
    Reason.PRECISION,
    Reason.DRIFT,
)


@dataclass(frozen=True)
class Contract:
    """All that the old program's clients hold, which the new program may not change."""

    published: PublishedBundle
    spec: ClientSpec
    ports: Ports
    backend: str
    stats: Mapping[str, Any]
    old: Compiled | None  # unless there is only its bundle

    @property
    def signature(self) -> Signature:
        return self.published.signature

    @property
    def declared(self) -> list[Spec]:
        """The specs, as a user would give them for the same arguments."""
        signature = self.signature
        return [
            signature.states.get(at)
            or (Stored(each.shape, each.dtype, each.bounds) if at in signature.stored else each)
            for at, each in enumerate(signature.specs)
        ]

    @property
    def outputs_by_result(self) -> list[list[int]]:
        """The numbers of the ciphertexts that hold each result, and then each witness."""
        return self.ports.group_by_result(range(len(self.spec.outputs)))

    def list_unbounded_specs(self) -> list[Spec]:
        """Returns the specs for a user who gives none. A sample may then stray beyond the old bounds."""
        return [each if isinstance(each, State) else type(each)(each.shape, each.dtype) for each in self.declared]


class _MisfitError(CapacityError):
    """A refusal that speaks of the old program."""


def refuse_difference(difference: str, advice: str = "") -> InputError:
    """Returns the refusal of a program that takes or gives something else than the old one."""
    return InputError(f"this differs from the old program: {difference}", _phrase_way_out(advice))


def refuse_room(reason: Reason, lack: str, advice: str = "", excess: float = 1) -> DoesNotFit:
    """Turns down a candidate that needs more than the old clients give it: `excess` times as much, if that is known."""
    return DoesNotFit(
        reason, _MisfitError(f"this does not fit the old program: {lack}", _phrase_way_out(advice)), share=1 / excess
    )


def reword_failure(failure: DoesNotFit) -> CapacityError:
    """Returns the refusal to raise. A stage that knows nothing of the old program gets another way out."""
    if not isinstance(refusal := failure.refusal, _MisfitError):
        refusal = refuse_room(failure.reason, refusal.cause, "Keep the model's shape.").refusal
    return CapacityError(refusal.cause, refusal.way_out, failure.refusal.location)


def pick_failure(failures: Iterable[DoesNotFit]) -> DoesNotFit:
    """Returns the failure that came nearest to fitting, and the first of several such."""
    return max(failures, key=lambda each: (_BY_PROGRESS.index(each.reason), each.share))


def _phrase_way_out(advice: str) -> str:
    return f"{advice} Or {_START_ANEW}" if advice else _START_ANEW[0].upper() + _START_ANEW[1:]
