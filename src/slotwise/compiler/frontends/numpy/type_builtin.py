"""Makes `type(x)` give NumPy's type for a stand-in, in the user's modules and while their function is traced.

An object can answer `isinstance` as it likes, but Python never asks it for its `type`. So the name is shadowed.
"""

from __future__ import annotations

import inspect
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FunctionType, GenericAlias, MethodType, ModuleType
from typing import Any

from slotwise.base.forks import ForkSafeLock
from slotwise.compiler.frontends.numpy.stand_ins import is_stand_in, role_of

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_LOCK = ForkSafeLock()  # one thread must not end the shadowing that another relies on


class _TypeOfShadow(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is not _Shadow:  # a metaclass of the user's
            return super().__call__(*args, **kwargs)
        if len(args) == 1 and is_stand_in(args[0]):
            return role_of(args[0]).form.kind
        return cls if (found := type(*args, **kwargs)) is type else found

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, type) if cls is _Shadow else super().__instancecheck__(instance)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, type) if cls is _Shadow else super().__subclasscheck__(subclass)

    def __getitem__(cls, item: Any) -> GenericAlias:
        return GenericAlias(type, item)


class _Shadow(type, metaclass=_TypeOfShadow):
    """Does what `type` does, for anything but a stand-in."""


@contextmanager
def shadow_type(function: Callable[..., Any]) -> Iterator[None]:
    """Shadows `type` in the function's own module, and in each loaded one that is not an installed library's."""
    with _LOCK:
        modules = [vars(each) for each in list(sys.modules.values()) if type(each) is ModuleType]
        users = [each for each in modules if _is_users_file(each.get("__file__"))]
        shadowed = [
            each
            for each in (*users, *_find_globals(function))
            if "type" not in each and str(each.get("__name__")).partition(".")[0] not in ("slotwise", "numpy")
        ]
        for each in shadowed:
            each["type"] = _Shadow
        try:
            yield
        finally:
            for each in shadowed:
                if each.get("type") is _Shadow:
                    del each["type"]


def _is_users_file(path: Any) -> bool:
    is_installed = not isinstance(path, str) or "site-packages" in path or "dist-packages" in path
    return not (is_installed or path.startswith(_STANDARD_LIBRARY))


def _find_globals(function: Any) -> list[dict[str, Any]]:
    """Returns the namespace of the Python code that calling this runs. A notebook's is in no module with a file."""
    function = inspect.unwrap(function)
    if isinstance(function, partial | MethodType):
        return _find_globals(function.func if isinstance(function, partial) else function.__func__)
    code = function if isinstance(function, FunctionType) else type(function).__call__
    return [code.__globals__] if isinstance(code, FunctionType) else []
