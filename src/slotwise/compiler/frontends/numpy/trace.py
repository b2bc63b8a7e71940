"""Calls the user's function once, on stand-ins made from its specs, and returns what it did as a `Source`."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Region

from slotwise.base.formatting import format_count
from slotwise.base.limits import exhaustion_error
from slotwise.compiler.frontends.assertions import take_assertions
from slotwise.compiler.frontends.numpy import rules  # noqa: F401 (importing it registers the rules)
from slotwise.compiler.frontends.numpy.call_log import CallLog, to_log_entry
from slotwise.compiler.frontends.numpy.recorder import CallRecorder, find_refusal, unwrap_all
from slotwise.compiler.frontends.numpy.special_values import assert_ruled_out
from slotwise.compiler.frontends.numpy.table_products import fuse_table_products
from slotwise.compiler.frontends.numpy.tape import Tape
from slotwise.compiler.frontends.numpy.traced import Traced, element_type
from slotwise.compiler.frontends.numpy.type_builtin import shadow_type
from slotwise.compiler.frontends.source import Source
from slotwise.compiler.ingest.secretize import mark_secret
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.building.folding import remove_dead
from slotwise.compiler.ir.dialects.values import location_attribute, shaped_type
from slotwise.errors import Error, InputError, Location, SourceError, caller, is_library
from slotwise.specs import Spec, Stored


class Recording(NamedTuple):
    results: list[Traced]
    returns_tuple: bool
    log: CallLog


def trace(function: Callable[..., Any], specs: Sequence[Spec], name: str = "") -> Source:
    """Returns what the function does to these arguments, under this name or else its own."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    is_user_code = str(getattr(function, "__module__", "")).partition(".")[0] != "numpy"
    location = Location(code.co_filename, code.co_firstlineno) if code and is_user_code else caller()
    own_name = getattr(function, "__name__", "")
    name = name or (own_name if own_name.isidentifier() and own_name.isascii() else "main")
    _check_arity(function, specs, location)
    block, arguments = make_arguments(specs, Tape)
    try:
        with shadow_type(function):
            results, returns_tuple, log = record(function, arguments, CallRecorder())
        values = arguments[0].tape.emit([result.value for result in results], location)
        assert_ruled_out(arguments[0].tape)
    except Exception as error:
        raise to_located_error(error, location) from (None if isinstance(error, Error) else error)
    block.add_op(ReturnOp(*values))
    secrets = {argument: spec for argument, spec in zip(block.args, specs, strict=True) if spec.secret}
    fuse_table_products(block, {each for each, spec in secrets.items() if isinstance(spec, Stored)}, secrets.keys())
    types = (block.arg_types, [value.type for value in values])
    traced = FuncOp(name, types, Region(block))
    traced.location = location_attribute(location)
    mark_secret(traced, [spec.secret for spec in specs])
    assertions = take_assertions(traced)
    remove_dead(block)
    dtypes = tuple(result.dtype for result in results)
    names = (*list_parameters(function), *[""] * len(specs))[: len(specs)]
    return Source(
        ModuleOp([traced]), tuple(specs), dtypes, returns_tuple, function, log, assertions=assertions, names=names
    )


def list_parameters(function: Callable[..., Any]) -> list[str]:
    """Returns the names of the parameters that take an argument by position. Those of `*args` have none."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def make_arguments(specs: Sequence[Spec], kind: type[Tape]) -> tuple[Block, list[Traced]]:
    """Returns a block with these arguments, and their traced arrays, on a new tape that emits its ops there."""
    block = Block(arg_types=[shaped_type(spec.shape, element_type(spec.dtype)) for spec in specs])
    pairs = list(zip(block.args, specs, strict=True))
    tape = kind(TensorBuilder(block, [argument for argument, spec in pairs if spec.secret]))
    arguments = [Traced(tape, tape.argument(argument), spec.dtype) for argument, spec in pairs]
    for argument in arguments:
        argument.may_be_array = argument.is_scalar
    return block, arguments


def record(function: Callable[..., Any], arguments: Sequence[Traced], recorder: CallRecorder) -> Recording:
    """Calls the function on stand-ins. It raises what the function does, or else a failure that the function caught."""
    try:
        returned = recorder.call_function(function, arguments)
    except Exception as error:
        if not recorder.failure or find_refusal(error):
            raise
    if recorder.failure:
        raise recorder.failure
    recorder.log.returned, returned = to_log_entry(returned), unwrap_all(returned)
    returns_tuple = isinstance(returned, tuple | list)
    items = returned if returns_tuple else [returned]
    if any(item is None or isinstance(item, dict | str) for item in items):
        raise SourceError(f"the function returns {returned!r:.60}", "Return an array, or a tuple of arrays.")
    return Recording([arguments[0].lift(item).copy() for item in items], returns_tuple, recorder.log)


def to_located_error(error: Exception, fallback: Location | None) -> Error:
    """Returns what the user's Python code raised, as an `Error` at the innermost line of theirs."""
    frames = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if not is_library(frame)]
    cause = find_refusal(error)
    if not cause and isinstance(error, MemoryError | RecursionError):
        cause = exhaustion_error(error)
    cause = cause or SourceError(
        f"{type(error).__name__}: {error}", "Correct the Python there, or the arguments' shapes and dtypes."
    )
    cause.locate(Location(frames[-1][0].f_code.co_filename, frames[-1][1]) if frames else fallback)
    return cause


def _check_arity(function: Callable[..., Any], specs: Sequence[Spec], location: Location | None) -> None:
    way_out = "Give one sw.Secret or sw.Public for each argument, or on the command line one array."
    if not specs:
        raise InputError("a Python function needs specs", way_out, location)
    try:
        inspect.signature(function).bind(*specs)
    except TypeError as error:
        raise InputError(
            f"the function cannot take {format_count(len(specs), 'argument')}: {error}", way_out, location
        ) from None
    except ValueError:
        pass  # some of NumPy's own functions have no signature
