"""Calls the function that is being traced, and lists its frames from within one of its calls."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Iterable
from itertools import takewhile
from types import FrameType
from typing import Any

from slotwise.errors import is_library


def call_user_function(function: Callable[..., Any], arguments: Iterable[Any]) -> Any:
    return function(*arguments)


def list_user_frames() -> list[FrameType]:
    """Returns the frames of that function and of those that it has called, from the innermost out."""
    frames: list[FrameType] = []
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code is call_user_function.__code__:
            return frames
        if not is_library(frame):
            frames.append(frame)
    return []


def list_library_frames() -> list[FrameType]:
    """Returns the stack frames from here out to the function that the user's code called."""
    return list(takewhile(is_library, (frame for frame, _ in traceback.walk_stack(sys._getframe()))))
