"""Matches what a caller gives, by position and by name, to a program's arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from slotwise.base.formatting import escape_unprintable, format_count
from slotwise.deploy.updates import require_kept
from slotwise.errors import InputError
from slotwise.signature import Signature, find_argument, format_argument


def bind(
    signature: Signature,
    arguments: Sequence[Any],
    named: Mapping[str, Any],
    with_public: bool = True,
    with_kept: bool = True,
) -> dict[int, Any]:
    """Returns all the arguments of a call by their numbers, or all the secret ones.

    Unless it is `with_kept`, the call leaves out those that a server keeps, and giving one of them is refused.
    """
    numbers = [number for number in range(signature.argument_count) if with_public or signature.specs[number].secret]
    numbers = [number for number in numbers if with_kept or number not in signature.kept]
    if len(arguments) > len(numbers) or (not named and len(arguments) < len(numbers)):
        raise InputError(
            f"the program takes {format_count(len(numbers), 'argument')}, but is given {len(arguments)}",
            "Give one table with all the columns."
            if signature.table
            else "Give one array for each argument, secret or public."
            if with_kept or not signature.kept
            else "Give one array for each argument, but for those that the server keeps: store those.",
        )
    is_partial = len(numbers) < signature.argument_count
    given = _number_arguments(signature, numbers, arguments, named, "an argument" + " of this call" * is_partial)
    if absent := [number for number in numbers if number not in given]:
        raise InputError(
            f"{format_argument(absent[0], signature.names)} is not given", f"Give it by position, or as arg{absent[0]}."
        )
    return given


def bind_secrets(signature: Signature, arguments: Sequence[Any], named: Mapping[str, Any]) -> dict[int, Any]:
    """Returns secret arguments by their numbers: all, or all that come with each call, unless some are named."""
    numbers = [number for number in range(signature.argument_count) if signature.specs[number].secret]
    per_call = [number for number in numbers if number not in signature.kept]
    named_numbers = (find_argument(name, signature.names) for name in named)
    if len(arguments) == len(per_call) < len(numbers) and not any(each in per_call for each in named_numbers):
        return _number_arguments(signature, [*per_call, *signature.kept], arguments, named, "a secret argument")
    if len(arguments) > len(numbers) or (not named and len(arguments) < len(numbers)):
        raise InputError(
            f"the program takes {format_count(len(numbers), 'secret argument')}, but is given {len(arguments)}",
            _list_choices(signature, numbers)
            + f" Give them all, or the {len(per_call)} that the server does not keep." * bool(signature.kept)
            + " Name them to encrypt only some, and give the public ones to the server." * (not signature.table),
        )
    return _number_arguments(signature, numbers, arguments, named, "a secret argument")


def bind_kept(signature: Signature, arguments: Sequence[Any], named: Mapping[str, Any]) -> dict[int, Any]:
    """Returns arguments that a server keeps by their numbers: all of them, unless some are named."""
    numbers = signature.kept
    if len(arguments) > len(numbers) or (not named and len(arguments) < len(numbers)):
        raise InputError(
            f"the server keeps {format_count(len(numbers), 'argument')}, but is given {len(arguments)}",
            f"Give {', '.join(format_argument(number, signature.names) for number in numbers)}, or name only some.",
        )
    given = _number_arguments(
        signature, [*dict.fromkeys([*numbers, *range(len(signature.specs))])], arguments, named, "an argument"
    )
    require_kept(signature, given)
    return given


def advise_naming(signature: Signature, given: Mapping[int, Any]) -> str:
    """Returns a further way out for refused arguments, if one looks like an absent argument that the server keeps."""
    shapes = {getattr(value, "shape", None) for at, value in given.items() if at not in signature.kept}
    shapes -= {signature.specs[at].shape for at in given}
    for number in signature.kept:
        if number not in given and signature.specs[number].shape in shapes:
            name = format_argument(number, signature.names)
            return f" If it is meant for {name}, name that: arg{number}=..., or --only arg{number}."
    return ""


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
    listed = ", ".join(format_argument(number, signature.names) for number in sorted(numbers))
    if signature.table:
        return f"Its one argument is the table, {listed}. For one row, give a dict of its columns."
    is_secret = sorted(numbers) == signature.numbers(secret=True) and len(numbers) < len(signature.specs)
    return f"Its {'secret ' * is_secret}arguments are {listed}."
