"""Counts the work of a search. It is not timed, so that one program compiles the same way on any machine."""

from __future__ import annotations

from dataclasses import dataclass

# The unit is the work on one element of an array, which takes some tens of nanoseconds.
CALL = 10_000  # the overhead of Python around a few such arrays, or of writing one op


@dataclass
class Budget:
    """The work that a search may still do."""

    left: float

    def spend(self, work: float) -> None:
        self.left -= work

    @property
    def is_spent(self) -> bool:
        return self.left <= 0
