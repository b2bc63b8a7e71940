"""Queries on functions: the entry function, its `secret.generic`, and the values that depend on a secret."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from slotwise.compiler.ir.dialects.control import Branch, Loop, bound_operands
from slotwise.compiler.ir.dialects.secret import SECRET, GenericOp, SecretType, plain_type
from slotwise.compiler.ir.dialects.tensor_ext import STATE, STORED
from slotwise.compiler.ir.dialects.values import is_float, location_of
from slotwise.errors import Error, SourceError


def functions(module: ModuleOp) -> list[FuncOp]:
    """Returns the functions that have a body."""
    return [op for op in module.walk() if isinstance(op, FuncOp) and not op.is_declaration]


def entry_candidates(module: ModuleOp) -> list[FuncOp]:
    """Returns the functions that no other calls.

    Among several, those with secrets come first, then public ones, then main.
    """
    called = {op.callee.string_value() for op in module.walk() if isinstance(op, CallOp)}
    defined = functions(module)
    candidates = [function for function in defined if function.sym_name.data not in called] or defined
    candidates = [each for each in candidates if any(secret_arguments(each))] or candidates
    candidates = [each for each in candidates if _is_public(each)] or candidates
    return [each for each in candidates if each.sym_name.data == "main"] or candidates


def entry_function(module: ModuleOp) -> FuncOp:
    """Returns the one candidate for the entry, or refuses the module."""
    if len(candidates := entry_candidates(module)) != 1:
        names = ", ".join(f"@{function.sym_name.data}" for function in candidates)
        cause = f"it is not clear which of {names} to compile" if names else "there is no function to compile"
        raise SourceError(cause, "Keep one function that no other calls, or name one @main.")
    return candidates[0]


def _is_public(function: FuncOp) -> bool:
    return not function.sym_visibility or function.sym_visibility.data == "public"


def argument_attributes(op: FuncOp | GenericOp) -> list[dict[str, Attribute]]:
    return [dict(each.data) for each in op.arg_attrs] if op.arg_attrs else [{} for _ in op.body.block.args]


def to_dictionary_array(each: Iterable[Mapping[str, Attribute]]) -> ArrayAttr[DictionaryAttr] | None:
    """Packs one dictionary for each argument or result as an `arg_attrs` or `res_attrs` property."""
    attributes = [DictionaryAttr(dict(one)) for one in each]
    return ArrayAttr(attributes) if any(one.data for one in attributes) else None


def secret_arguments(function: FuncOp) -> list[bool]:
    pairs = zip(function.args, argument_attributes(function), strict=True)
    return [isinstance(argument.type, SecretType) or SECRET in attributes for argument, attributes in pairs]


def kept_arguments(function: FuncOp) -> tuple[int, ...]:
    """Returns the numbers of the arguments that a server keeps between calls."""
    return tuple(number for number, each in enumerate(argument_attributes(function)) if STORED in each or STATE in each)


def secret_functions(module: ModuleOp) -> list[FuncOp]:
    """Returns the functions with a secret argument, for a pass that would have nothing to do without one."""
    if found := [function for function in functions(module) if any(secret_arguments(function))]:
        return found
    raise SourceError("no function here has a secret argument", "Mark one {secret.secret}, or run secretize first.")


def only_generic(function: FuncOp) -> GenericOp:
    """Returns the `secret.generic` that holds the whole of a wrapped function."""
    ops = list(function.body.block.ops)
    if len(ops) != 2 or not isinstance(ops[0], GenericOp) or ops[1].operands[:] != ops[0].results[:]:
        raise SourceError(f"@{function.sym_name.data} is not one secret.generic", "Run wrap-generic first.")
    return ops[0]


def inner_arguments(function: FuncOp) -> list[SSAValue]:
    """Returns the arguments of a wrapped function as its ops read them: a secret one within the `secret.generic`."""
    generic = only_generic(function)
    inner: dict[SSAValue, SSAValue] = dict(zip(generic.inputs, generic.body.block.args, strict=True))
    return [inner.get(argument, argument) for argument in function.args]


def terminator(block: Block) -> Operation:
    assert block.last_op is not None
    return block.last_op


def captured_values(block: Block) -> list[SSAValue]:
    """Returns the values from outside the block that it uses."""
    ops = list(block.walk())
    blocks = {block, *(inner for op in ops for region in op.regions for inner in region.blocks)}
    used = dict.fromkeys(operand for op in ops for operand in op.operands)
    return [
        value for value in used if (value.owner if isinstance(value.owner, Block) else value.owner.parent) not in blocks
    ]


def secret_values(function: FuncOp) -> set[SSAValue]:
    """Returns every value that depends on a secret argument. This is the secretness analysis."""
    return dependents(arg for arg, secret in zip(function.args, secret_arguments(function), strict=True) if secret)


def computes_floats(function: FuncOp) -> bool:
    """Returns whether a secret value or a result is a float."""
    types = [*function.function_type.outputs, *(value.type for value in secret_values(function))]
    return any(is_float(plain_type(type)) for type in types)


def dependents(values: Iterable[SSAValue]) -> set[SSAValue]:
    """Returns the values, and all that are computed from them, through loops and branches too."""
    found: set[SSAValue] = set()
    stack = list(values)
    while stack:
        if (value := stack.pop()) not in found:
            found.add(value)
            for use in value.uses:
                stack += _values_reached_by(use.operation, use.index)
    return found


def _values_reached_by(op: Operation, operand: int) -> list[SSAValue]:
    """Returns the values that one operand of an op flows into."""
    parent = op.parent_op()
    if isinstance(op, GenericOp):
        return [op.body.block.args[operand], *op.results]
    if isinstance(op, Loop) and (carried := operand - len(bound_operands(op))) >= 0:
        return [op.body.block.args[1 + carried], op.results[carried]]
    if op.next_op is None and isinstance(parent, Loop):
        return [parent.body.block.args[1 + operand], parent.results[operand]]
    if op.next_op is None and isinstance(parent, Branch):
        return [parent.results[operand]]
    if op.next_op is None and parent is not None:
        return [*parent.results]
    return [*op.results, *(arg for region in op.regions for block in region.blocks for arg in block.args)]


@contextmanager
def locate_errors_at(op: Operation) -> Iterator[None]:
    """Gives the op's source line to any `Error` raised within that has none."""
    try:
        yield
    except Error as error:
        error.locate(location_of(op))
        raise
