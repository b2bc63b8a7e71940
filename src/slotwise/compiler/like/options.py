"""Gives each option that is left out the old program's value, and refuses one that contradicts it."""

from __future__ import annotations

from typing import Any, NamedTuple

from slotwise.compiler.like.contract import Contract, refuse_difference
from slotwise.errors import InputError


class SharedOptions(NamedTuple):
    """The options that `like=` takes from the old program. None stands for one that is not given."""

    backend: str | None = None
    scheme: str | None = None
    tolerance: float | None = None
    public_key: bool | None = None
    clean_slots: bool | None = None
    agreement: float | None = None


def inherit_options(given: SharedOptions, contract: Contract) -> SharedOptions:
    """Returns the options to compile with. A bundle does not record the tolerance, the agreement or `clean_slots`."""
    parameters, old = contract.spec.parameters, contract.old
    known: dict[str, Any] = {
        "backend": contract.backend,
        "scheme": parameters.scheme,
        "public_key": parameters.public_key,
    }
    if old and old.asked:
        tolerance, agreement = old.asked
        known |= {"clean_slots": old.clean_slots, "agreement": agreement, "tolerance": None if agreement else tolerance}
    elif "agreement" in contract.stats and given.agreement is None:
        raise InputError(
            "the old program was compiled with an agreement, and its bundle does not say which",
            "Give that agreement, or give like= the old program, and not its bundle.",
        )
    elif "agreement" not in contract.stats:
        known["agreement"] = None
    for name, value in known.items():
        if (own := getattr(given, name)) is not None and own != value:
            raise refuse_difference(f"{name} is {own!r}, and was {value!r}", "Leave it out, and the old one is taken.")
    return given._replace(**known)
