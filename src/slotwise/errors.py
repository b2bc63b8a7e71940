"""Refusals. Each names the user's file and line, the cause and a way out."""

from __future__ import annotations

import linecache
import os
import re
import sys
import traceback
import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import takewhile
from types import FrameType

_LONGEST_EXCERPT = 120
_LARGEST_QUOTED = 1 << 28  # in bytes, of a file
_LOGIN = re.compile(r"""(?<=://)[^"']*@""")  # in a URL, which may hold a password
_LIBRARIES = ("slotwise", "numpy", "scipy", "contextlib", "runpy")


@dataclass(frozen=True)
class Location:
    """A place in the user's program. Line 0 stands for the whole file."""

    file: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    def excerpt(self) -> str:
        """Returns the line's text. That reads the whole file, so a huge one, a pipe or a device gives none."""
        is_small = os.path.isfile(self.file) and os.path.getsize(self.file) <= _LARGEST_QUOTED
        if not self.line or (os.path.exists(self.file) and not is_small):
            return ""
        linecache.checkcache(self.file)
        text = _LOGIN.sub("***@", linecache.getline(self.file, self.line).strip())
        return text if len(text) <= _LONGEST_EXCERPT else f"{text[:_LONGEST_EXCERPT]} ..."


_interpreted: ContextVar[Location | None] = ContextVar("interpreted", default=None)


def is_library(frame: FrameType) -> bool:
    """Tells whether a frame belongs to slotwise or to a library that it calls through, and not to the user."""
    return frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES


def caller() -> Location | None:
    """Returns the innermost line on the stack that is the user's own."""
    if place := _interpreted.get():
        return place
    frame: FrameType | None = sys._getframe(1)
    while frame and is_library(frame):
        if frame.f_globals["__name__"].startswith("slotwise.cli"):
            return None  # the command line has no code of the user's above it
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno) if frame else None


def call_stack() -> Hashable:
    """Returns the instruction that each of the user's frames is at. It is the same in every round of a loop."""
    if _interpreted.get():
        return object()  # a model has no loops, so no place in it is reached twice
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return tuple((frame.f_code, frame.f_lasti) for frame in frames if not is_library(frame))


@contextmanager
def locating(location: Location | None) -> Iterator[None]:
    """Gives a place to any refusal that has none."""
    try:
        yield
    except Error as error:
        error.locate(location)
        raise


@contextmanager
def interpreting(location: Location) -> Iterator[None]:
    """Makes a part of a model file the user's code while slotwise runs it, whatever is on the stack."""
    token = _interpreted.set(location)
    try:
        with locating(location):
            yield
    finally:
        _interpreted.reset(token)


class Error(Exception):
    """The base of every refusal."""

    def __init__(self, cause: str, way_out: str, location: Location | None = None) -> None:
        super().__init__(cause, way_out)
        self.cause = cause
        self.way_out = way_out
        self.location: Location | None = None
        self._excerpt = ""
        self.locate(location)

    def locate(self, location: Location | None) -> None:
        """Gives the error a place, unless it has one already. The line is read now: its file may not last."""
        if location and not self.location:
            self.location, self._excerpt = location, location.excerpt()

    def __str__(self) -> str:
        head = f"{self.location}: {self.cause}" if self.location else self.cause
        return "\n".join(filter(None, [head, self._excerpt and f"    {self._excerpt}", self.way_out]))


class SourceError(Error):
    """The program cannot be read, or is not well formed."""


class UnsupportedError(Error):
    """The program does something that slotwise cannot do on encrypted data."""


class InputError(Error):
    """An argument, a sample or an option is not what it must be."""


class CapacityError(Error):
    """No secure parameters hold the program: it is too deep, too large or too precise."""


class BackendError(Error):
    """The backend is missing, or it failed."""


class WorkerLostError(BackendError):
    """A worker has died. Another may succeed."""


class WorkerHungError(WorkerLostError):
    """A worker gave no answer by its deadline, and was killed."""


class FormatError(Error):
    """A file or a message is damaged, of the wrong kind or version, or for another program or key."""


class SecurityWarning(UserWarning):
    """Something goes ahead that protects less than slotwise otherwise does."""


def warn(message: str, category: type[UserWarning] = UserWarning) -> None:
    """Issues a warning at the innermost line on the stack that is the user's own."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    warnings.warn(message, category, stacklevel=1 + len([*takewhile(is_library, frames)]))


def warn_of_security(message: str) -> None:
    warn(message, SecurityWarning)
