"""Runs the user's Python file, and finds the function, the model or the samples that a command names in it."""

from __future__ import annotations

import runpy
import sys
from functools import reduce
from pathlib import Path
from typing import Any

from slotwise.base.progress import show_progress
from slotwise.compiler.frontends.models.importer import is_model
from slotwise.compiler.frontends.numpy.trace import to_located_error
from slotwise.errors import Location, SourceError


class PythonFiles:
    """Runs each file once, however many of its names are wanted: it may fit a model."""

    def __init__(self) -> None:
        self._globals: dict[Path, dict[str, Any]] = {}

    def load_program(self, path: Path, name: str) -> Any:
        """Returns a function or a model."""
        if not (callable(found := self._find(path, name)) or is_model(found)):
            way_out = "Name a function or a fitted model at its top level, or a method as in model.predict_proba."
            raise SourceError(f"this file has no function {name!r}", way_out, Location(str(path)))
        return found

    def load_rows(self, path: Path, name: str) -> Any:
        """Returns a data frame, an array or a tensor."""
        if not hasattr(found := self._find(path, name), "shape"):
            way_out = "Name a data frame, an array or a tensor at its top level."
            raise SourceError(f"this file has no table {name!r}", way_out, Location(str(path)))
        return found

    def _find(self, path: Path, name: str) -> Any:
        """Returns what has this name, or None. The name may have dots, as `model.predict_proba` does."""
        where, (first, *attributes) = Location(str(path)), name.split(".")
        if not path.is_file():
            raise SourceError("there is no such file", "Check its path.", where)
        try:
            if (key := path.resolve()) not in self._globals:
                sys.path.insert(0, str(path.absolute().parent))  # as for a script, so that it can import its neighbours
                with show_progress("Loading"):
                    self._globals[key] = runpy.run_path(str(path), run_name="__slotwise_program__")
            return reduce(lambda owner, each: getattr(owner, each, None), attributes, self._globals[key].get(first))
        except SyntaxError as error:
            place = Location(error.filename or str(path), error.lineno or 0)
            raise SourceError(f"this is not valid Python: {error.msg}", "Correct it.", place) from None
        except Exception as error:
            raise to_located_error(error, where) from None


def split_reference(text: str) -> tuple[Path, str] | None:
    """Returns the two parts of `file.py:name`, or None for any other text."""
    file, _, name = text.rpartition(":")
    return (Path(file), name) if file.endswith(".py") else None
