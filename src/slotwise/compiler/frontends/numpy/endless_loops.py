"""Tells from its bytecode that a running Python loop can never end, long before it has unrolled to any limit.

That is so if nothing leaves it, as in `while True` or `for i in itertools.count()` with no `break`, or if all that its
condition reads are local values that it never changes. Any other loop may yet end, and is left to run.
"""

from __future__ import annotations

import dis
import itertools
from collections.abc import Iterator, Sequence
from types import FrameType, NoneType

from slotwise.compiler.frontends.numpy.stand_ins import is_stand_in
from slotwise.compiler.frontends.numpy.user_frames import list_user_frames
from slotwise.errors import CapacityError, Location

_LEAVING = ("RETURN_", "RAISE_", "YIELD_")
_IMMUTABLE = (bool, int, float, str, NoneType)
_SIZES = ("len", "shape", "size", "ndim")  # of a traced array, which nothing changes


def require_loops_can_end() -> None:
    """Refuses a loop without end that the traced function is in."""
    # From the outside in, since an exception ends a loop if anything around it catches that.
    for each in reversed(list_user_frames()):
        if each.f_code.co_exceptiontable:
            return
        if line := next(_find_endless_loops(each), None):
            raise CapacityError(
                "this loop never ends",
                "Give it a fixed number of rounds: it is unrolled when the function is compiled.",
                Location(each.f_code.co_filename, line),
            )


def _find_endless_loops(frame: FrameType) -> Iterator[int]:
    """Yields the first line of each loop that the frame is in and cannot leave."""
    code = list(dis.get_instructions(frame.f_code))
    for last in code:
        if "JUMP_BACKWARD" in last.opname and last.argval <= frame.f_lasti <= last.offset:
            body = [each for each in code if last.argval <= each.offset <= last.offset]
            line = min(filter(None, map(_line_of, body)))
            head = [each for each in code if _line_of(each) == line]
            exits = [each for each in body if _leaves(each, body)]
            if all(each in head for each in exits) and (not exits or _holds_forever(frame, head, body)):
                yield line


def _line_of(instruction: dis.Instruction) -> int | None:
    return instruction.positions and instruction.positions.lineno


def _leaves(instruction: dis.Instruction, body: Sequence[dis.Instruction]) -> bool:
    jumps_out = instruction.opcode in dis.hasjrel and not body[0].offset <= instruction.argval <= body[-1].offset
    falls_out = instruction is body[-1] and "_IF_" in instruction.opname
    return jumps_out or falls_out or instruction.opname.startswith(_LEAVING)


def _holds_forever(frame: FrameType, head: Sequence[dis.Instruction], body: Sequence[dis.Instruction]) -> bool:
    """Tells whether the line that starts a loop, having let it go round once, always will."""
    loads, names = [each for each in head if "LOAD_" in each.opname], frame.f_locals
    read = [name for each in loads if each.opcode not in dis.hasconst for name in _names_of(each)]
    if any(each.opname == "FOR_ITER" for each in head):
        is_count = (
            frame.f_globals.get("count") is itertools.count if read == ["count"] else read == ["itertools", "count"]
        )
        return is_count and sum(_leaves(each, body) for each in body) == 1
    written = {name for each in body if "STORE_" in each.opname for name in _names_of(each)}
    shared = {*frame.f_code.co_cellvars, *frame.f_code.co_freevars}  # which another function may write to

    def is_fixed(name: str) -> bool:
        if name not in names:
            return name in _SIZES
        if is_stand_in(names[name]):
            return name not in written | shared and any(each in _SIZES for each in read)
        return name not in written | shared and type(names[name]) in _IMMUTABLE

    return all(map(is_fixed, read))


def _names_of(instruction: dis.Instruction) -> tuple[str, ...]:
    """Returns the variables or attributes that it names. From Python 3.13 on, there may be two."""
    return instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
