"""The limits on what slotwise takes. Each is above real use, and is checked before the memory or the time is spent."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from slotwise.errors import CapacityError, Location

T = TypeVar("T", bound=Hashable)

# In bytes.
TEXT_FILE = 1 << 28  # MLIR, JSON or a table
ARRAY_FILE = 1 << 31  # an ONNX model or NumPy's arrays, once expanded, and anything that comes through a pipe
SAVED_FILE = 1 << 35  # a program, keys or a message

NESTING = 64  # of brackets, and of calls
RANK = 32
ELEMENTS = 1 << 26  # of one tensor
TRACED_ELEMENTS = 1 << 28  # of all that a Python function or a model computes
TERMS = 1 << 28  # of one sum of products
SECRET_TERMS = 1 << 26  # if both factors are secret
RANKED_PAIRS = 1 << 19  # the comparisons of one sort by ranks
COUNTED_PAIRS = 1 << 23  # and by counts, which are far cheaper
CODED_BITS = 1 << 25  # in the codes of arguments, and in what is computed from them
PLAINTEXT_NUMBERS = 1 << 29  # in the distinct ones
USED_PLAINTEXT_NUMBERS = 1 << 32  # with each counted as often as it is multiplied by, which is estimated

UNROLLED_OPS = 1 << 18  # on whole tensors
ELEMENT_OPS = 1 << 20  # that a Python function does on single elements
TRACED_CALLS = 1 << 23  # that give an array or an element, those that only move elements too
LOOP_POINTS = 1 << 24  # the iterations of an MLIR loop nest, times the elements that each handles
RECURRENCE_STEPS = 1 << 13
TREE_STEPS = 1 << 24  # the depths of all the nodes of one tree, added up

_SMALLER = "Work on smaller pieces or batches."


def require_bytes(count: int, most: int) -> None:
    if count > most:
        raise CapacityError(
            f"this file holds more than {most >> 20:,} MiB, which is the limit for its kind",
            "Check that it is the right one. Use fewer samples or a smaller model, and .npy or .onnx in place of text.",
        )


def require_rank(rank: int) -> None:
    if rank > RANK:
        raise CapacityError(f"a tensor here has {rank} axes, and the limit is {RANK}", "Merge some.")


def require_shape(shape: Sequence[int]) -> None:
    require_rank(len(shape))
    if (count := math.prod(map(int, shape))) > ELEMENTS:
        cause = f"a tensor here has {count:,} elements, and the limit is {ELEMENTS:,}"
        raise CapacityError(cause, _SMALLER)


def require_terms(terms: int, secret_factors: int) -> None:
    if secret_factors and terms > (most := TERMS if secret_factors == 1 else SECRET_TERMS):
        raise CapacityError(f"this sum has {terms:,} terms, and the limit is {most:,}", "Run it on smaller batches.")


def plaintexts_error(most: int, location: Location | None) -> CapacityError:
    return CapacityError(
        f"the program's plaintexts would hold more than {most:,} numbers",
        "Use smaller tensors, or transpose and reshape large ones before encrypting them.",
        location,
    )


def nesting_error(what: str) -> CapacityError:
    return CapacityError(f"{what} here are nested more than {NESTING} deep, which is the limit", "Flatten them.")


def unrolling_error(most: int, what: str) -> CapacityError:
    return CapacityError(
        f"the program unrolls to more than {most:,} {what}, which is the limit",
        "Check that its loops end. Take fewer steps, or write them as operations on whole arrays.",
    )


def require_inlinable(root: T, ops: Callable[[T], int], callees: Callable[[T], Iterable[T]]) -> None:
    """Refuses calls that inline to too many ops, as a few that each call the next twice do.

    Recursion is not checked.
    """
    sizes: dict[T, int] = {}

    def size(function: T, depth: int) -> int:
        if depth > NESTING:
            raise nesting_error("the calls")
        if function not in sizes:
            sizes[function] = 0
            sizes[function] = ops(function) + sum(size(callee, depth + 1) for callee in callees(function))
        return sizes[function]

    if size(root, 0) - ops(root) > UNROLLED_OPS:
        raise unrolling_error(UNROLLED_OPS, "ops")


def exhaustion_error(error: MemoryError | RecursionError) -> CapacityError:
    """Returns the refusal of whatever got past the limits."""
    if isinstance(error, MemoryError):
        return CapacityError("this takes more memory than the machine has", _SMALLER)
    return CapacityError("this is nested too deeply, or recurses without end", "Flatten it, or write it as a loop.")


@contextmanager
def refusing_exhaustion() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RecursionError) as error:
        raise exhaustion_error(error) from None
