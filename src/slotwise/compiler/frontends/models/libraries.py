"""Tells what a trained model is, without importing any library that the caller has not."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from slotwise.errors import UnsupportedError

_ESTIMATOR_LIBRARIES = ("sklearn", "xgboost", "lightgbm")


def is_kind(model: object, *names: str) -> bool:
    """Tells whether the model is of a class of scikit-learn, XGBoost or LightGBM with one of these names."""
    return any(each.__name__ in names and is_from_library(each) for each in type(model).__mro__)


def is_from_library(item: object) -> bool:
    """Tells whether one of those libraries defines this class or method."""
    return _package_of(inspect.unwrap(item) if inspect.ismethod(item) else item) in _ESTIMATOR_LIBRARIES


def is_overridden(model: object, method: str) -> bool:
    """Tells whether the model has the method from the user's own class."""
    return hasattr(model, method) and not is_from_library(getattr(model, method))


def run_users_code(step: object, function: Callable[[Any], Any], x: Any) -> Any:
    """Traces a step that the user wrote."""
    try:
        return function(x)
    except (AttributeError, IndexError, KeyError) as error:
        raise UnsupportedError(
            f"this {type(step).__name__} cannot run on a NumPy matrix: {error}",
            "Write it in NumPy, with columns by position, or do that step before encrypting.",
        ) from error


def is_torch_module(model: object) -> bool:
    return any(each.__name__ == "Module" and _package_of(each) == "torch" for each in type(model).__mro__)


def _package_of(item: object) -> str:
    return str(getattr(item, "__module__", "")).partition(".")[0]
