"""Tells from its source that a running Python loop will pass a limit, long before it has.

An op that no condition guards is reached in every round of the `for` loops around it. Where those go over ranges or
arrays that stay as they are, their lengths give its count. A loop of any other length is taken for one round.
"""

from __future__ import annotations

import ast
import linecache
import math
import sys
from collections.abc import Hashable, Sequence
from functools import lru_cache
from types import FrameType

import numpy as np

from slotwise.base.limits import unrolling_error
from slotwise.compiler.frontends.numpy.stand_ins import is_stand_in
from slotwise.compiler.frontends.numpy.user_frames import list_user_frames
from slotwise.errors import call_stack

_FIRST_LOOK = 1 << 12  # in ops. The next looks come at each power of two.
_LOOKED_AT = 64  # ops in a row, so as to see all of a loop's body
_LEAVING = (ast.Break, ast.Continue, ast.Return, ast.Yield, ast.YieldFrom)
_CHOOSING = (ast.IfExp, ast.BoolOp, ast.Lambda, ast.comprehension)


class UnrollingForecast:
    """Counts the ops of one kind that the loops seen so far will unroll to."""

    def __init__(self, most: int, what: str) -> None:
        self._most, self._what, self._seen = most, what, 0
        self._counts: dict[Hashable, int] = {}  # by the place in the user's code

    def note_op(self) -> None:
        self._seen += 1
        if self._seen < _FIRST_LOOK or self._seen - (1 << self._seen.bit_length() - 1) >= _LOOKED_AT:
            return
        if (place := call_stack()) not in self._counts:
            self._counts[place] = _count_visits(list_user_frames())
            if sum(self._counts.values()) > self._most:
                raise unrolling_error(self._most, self._what)


def _count_visits(frames: Sequence[FrameType]) -> int:
    """Returns how often the innermost frame will be where it is now, at the least."""
    visits = 1
    if any(frame.f_code.co_exceptiontable for frame in frames):
        return visits  # an exception may end any loop
    for frame in frames:
        source = "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
        loops, is_always_reached = _find_loops(_parse(source), frame.f_lineno)
        # Each call may give a function other arguments, so its rounds do not multiply its caller's.
        visits = max(visits, math.prod(_count_rounds(loop, loops[0], frame) for loop in loops))
        if not is_always_reached:
            break
    return visits


@lru_cache(8)
def _parse(source: str) -> list[ast.stmt]:
    try:
        return ast.parse(source).body
    except SyntaxError:  # the file has changed since it was run, or is a notebook's cell
        return []


def _find_loops(body: list[ast.stmt], line: int) -> tuple[list[ast.For], bool]:
    """Returns the loops whose every round reaches the line, and whether every call of its function does."""
    loops, is_always_reached = list[ast.For](), False
    while statement := next((each for each in body if each.lineno <= line <= (each.end_lineno or 0)), None):
        body = getattr(statement, "body", [])
        if isinstance(statement, ast.FunctionDef):
            earlier = (each for each in ast.walk(statement) if isinstance(each, _LEAVING) and each.lineno < line)
            loops, is_always_reached = [], not any(earlier)
        elif isinstance(statement, ast.For) and not _contains(statement, _LEAVING):
            loops.append(statement)
        elif not body and not _contains(statement, _CHOOSING):
            return loops, is_always_reached
        else:
            loops, is_always_reached, body = [], False, [*body, *getattr(statement, "orelse", [])]
    return [], False


def _contains(statement: ast.stmt, kinds: tuple[type[ast.AST], ...]) -> bool:
    return any(isinstance(each, kinds) for each in ast.walk(statement))


def _count_rounds(loop: ast.For, outermost: ast.For, frame: FrameType) -> int:
    """Returns the length of what the loop goes over, if that is fixed and working it out again has no effect."""
    names = {"range": range, "len": len, **frame.f_globals, **frame.f_locals}
    written = {each.id for each in ast.walk(outermost) if isinstance(each, ast.Name) and type(each.ctx) is ast.Store}

    def is_fixed(node: ast.AST) -> bool:
        if isinstance(node, ast.Name):
            value = names.get(node.id)
            is_plain = value is range or value is len or isinstance(value, int | np.ndarray)
            return node.id not in written and (is_plain or is_stand_in(value))
        if isinstance(node, ast.Attribute):
            return node.attr in ("shape", "size")
        if isinstance(node, ast.Subscript):
            return isinstance(node.value, ast.Attribute)
        if isinstance(node, ast.BinOp | ast.UnaryOp):  # on traced arrays it would be recorded a second time
            operands = (each for each in ast.iter_child_nodes(node) if isinstance(each, ast.Name))
            return all(isinstance(names.get(each.id), int) for each in operands)
        return isinstance(node, ast.Call | ast.Constant | ast.operator | ast.unaryop | ast.expr_context)

    if not (isinstance(loop.iter, ast.Name | ast.Call) and all(map(is_fixed, ast.walk(loop.iter)))):
        return 1
    try:
        return len(eval(compile(ast.Expression(loop.iter), "<loop>", "eval"), names))
    except OverflowError:
        return sys.maxsize
