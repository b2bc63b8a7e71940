"""Progress on standard error, if that is a terminal. Work that ends within a second shows none."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

from slotwise.base.forks import make_fork_barrier, register_at_fork

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")

_DELAY = 1.0  # in seconds

_display: ContextVar[Progress | None] = ContextVar("display", default=None)
_DRAWING = make_fork_barrier()  # or a child could find the buffer of standard error locked


@contextmanager
def show_progress(doing: str, steps: int | None = None, at_once: bool = False) -> Iterator[Callable[[], None]]:
    """Shows a bar, under those of any work that this is part of. It gives a function to call after each step.

    Work that holds the interpreter's lock must ask for its bar `at_once`, since no other thread can draw it later.
    """
    # While a bar shows, rich stands in for standard error, and before version 15 denies that it is a terminal.
    if _display.get() is None and not (sys.stderr and sys.stderr.isatty()):
        yield lambda: None
        return
    with _open_display() as display:
        task = display.add_task(doing, total=steps)
        if at_once:
            display.start()
        try:
            yield lambda: display.advance(task)
        finally:
            display.remove_task(task)


def track(items: Sequence[T], doing: str) -> Iterator[T]:
    with show_progress(doing, len(items)) as advance:
        for item in items:
            yield item
            advance()


@contextmanager
def _open_display() -> Iterator[Progress]:
    # These take a while to load, and only a terminal needs them.
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    if (display := _display.get()) is not None:
        yield display
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    console = Console(stderr=True)
    console._lock = _DRAWING
    display = Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty())
    timer = threading.Timer(_DELAY, display.start)
    timer.daemon = True
    _display.set(display)
    timer.start()
    try:
        yield display
    finally:
        timer.cancel()
        timer.join()
        display.live.stop()
        _display.set(None)


def _leave_display() -> None:
    """Takes a forked child's output past its parent's bars, whose locks another thread may have held."""
    _display.set(None)
    sys.stdout, sys.stderr = (getattr(stream, "rich_proxied_file", stream) for stream in (sys.stdout, sys.stderr))


register_at_fork(after_in_child=_leave_display)
