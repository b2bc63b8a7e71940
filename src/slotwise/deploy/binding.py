"""Matches what a caller gives, by position and by name, to a program's arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from slotwise.base.formatting import escape_unprintable, format_count
from slotwise.errors import InputError
from slotwise.signature import Signature, find_argument, format_argument


def bind(
    signature: Signature, arguments: Sequence[Any], named: Mapping[str, Any], with_public: bool = True
) -> dict[int, Any]:
    """Returns all the arguments of a call by their numbers, or all the secret ones."""
    numbers = [number for number in range(signature.argument_count) if with_public or signature.specs[number].secret]
    if len(arguments) > len(numbers) or (not named and len(arguments) < len(numbers)):
        raise InputError(
            f"the program takes {format_count(len(numbers), 'argument')}, but is given {len(arguments)}",
            "Give one table with all the columns."
            if signature.table
            else "Give one array for each argument, secret or public.",
        )
    given = _number_arguments(signature, numbers, arguments, named, "an argument" + " of this call" * (not with_public))
    if absent := [number for number in numbers if number not in given]:
        raise InputError(
            f"{format_argument(absent[0], signature.names)} is not given", f"Give it by position, or as arg{absent[0]}."
        )
    return given


def bind_secrets(signature: Signature, arguments: Sequence[Any], named: Mapping[str, Any]) -> dict[int, Any]:
    """Returns secret arguments by their numbers: all of them, unless some are named."""
    numbers = [number for number in range(signature.argument_count) if signature.specs[number].secret]
    if len(arguments) > len(numbers) or (not named and len(arguments) < len(numbers)):
        raise InputError(
            f"the program takes {format_count(len(numbers), 'secret argument')}, but is given {len(arguments)}",
            _list_choices(signature, numbers)
            + " Name them to encrypt only some, and give the public ones to the server." * (not signature.table),
        )
    return _number_arguments(signature, numbers, arguments, named, "a secret argument")


def _number_arguments(
    signature: Signature, numbers: Sequence[int], arguments: Sequence[Any], named: Mapping[str, Any], kind: str
) -> dict[int, Any]:
    given = dict(zip(numbers, arguments, strict=False))
    for name, value in named.items():
        number = find_argument(name, signature.names)
        if number is None or number not in numbers or number in given:
            fault = "given twice" if number in given else f"not {kind}"
            raise InputError(f"{escape_unprintable(name)} is {fault}", _list_choices(signature, numbers))
        given[number] = value
    return dict(sorted(given.items()))


def _list_choices(signature: Signature, numbers: Sequence[int]) -> str:
    listed = ", ".join(format_argument(number, signature.names) for number in numbers)
    if signature.table:
        return f"Its one argument is the table, {listed}. For one row, give a dict of its columns."
    is_secret = len(numbers) < len(signature.specs)
    return f"Its {'secret ' * is_secret}arguments are {listed}."
