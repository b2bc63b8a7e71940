"""Imports the libraries that only an extra installs."""

from __future__ import annotations

import importlib
from typing import Any

from slotwise.errors import BackendError


def import_extra(module: str, extra: str) -> Any:
    """Returns the module, or raises an error that gives the command to install it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise BackendError(
            f"this needs {module.partition('.')[0]}, which is not installed",
            f'Install slotwise with its extra: pip install ".[{extra}]".',
        ) from None
