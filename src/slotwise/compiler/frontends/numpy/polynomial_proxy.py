"""Lets the classes of `np.polynomial` take a stand-in, which they would otherwise convert to an ordinary array."""

from __future__ import annotations

from typing import Any

import numpy as np

from slotwise.base.arrays import Array
from slotwise.compiler.frontends.numpy.user_frames import list_library_frames


def takes_proxy() -> bool:
    """Returns whether it is `np.polynomial` that asks for an ordinary array.

    Its classes convert their argument only to scale it, so there a proxy will do.
    """
    converter = next((each for each in list_library_frames() if each.f_globals["__name__"].startswith("numpy.")), None)
    return converter is not None and converter.f_code is np.polynomial.polyutils.mapdomain.__code__


def make_proxy(traced: Any) -> Array:
    proxy = np.empty(()).view(_Proxy)
    proxy.traced = traced
    return proxy


class _Proxy(np.ndarray[Any, Any]):
    """An ordinary array to NumPy, which passes each ufunc on to a stand-in."""

    traced: Any

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return getattr(ufunc, method)(*(self.traced if each is self else each for each in inputs), **kwargs)
