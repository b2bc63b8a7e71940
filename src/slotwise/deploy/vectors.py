"""Packs checked arguments into the vectors that a client encrypts.

A large argument is read one ciphertext at a time. So it may be memory-mapped, and neither its code nor the rows that
fill up a short table are ever made whole.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from slotwise.base.arrays import Array, widen
from slotwise.deploy.format.bundle import Bundle
from slotwise.executable import Ports
from slotwise.fhe.codes import Form
from slotwise.fhe.packing import repeat_period
from slotwise.specs import Spec, pad_rows

_PACKED_AT_ONCE = 1 << 20  # slots


def pack_arguments(bundle: Bundle, arguments: Mapping[int, Array]) -> Iterator[Array]:
    """Yields the vectors of these secret arguments in turn. A table may have too few rows."""
    signature, ports = bundle.signature, bundle.ports
    for argument, array in arguments.items():
        for number in signature.forms_of(argument):
            yield from _pack_form(ports, number, signature.forms[number], signature.specs[argument], array)


def _pack_form(ports: Ports, number: int, form: Form, spec: Spec, array: Array) -> Iterator[Array]:
    if not (packing := ports.arguments[number]) or packing.ciphertexts * ports.slots <= _PACKED_AT_ONCE:
        full = array if array.shape == spec.shape else pad_rows(_convert(array, spec), spec)
        yield from ports.pack_argument(number, form.encode(full))
        return
    places = packing.layout.index(ports.slots)
    for ciphertext in places.numbers:
        elements = places[int(ciphertext)]
        period = np.zeros(len(elements), float if ports.real else np.int64)
        period[elements >= 0] = _read_form(form, spec, array, elements[elements >= 0])
        yield repeat_period(period, ports.slots)


def _read_form(form: Form, spec: Spec, array: Array, elements: Array) -> Array:
    """Returns the elements with these numbers of what `form.encode` gives for the whole argument."""
    if not form.code:
        return _read_padded(spec, array, elements)
    plane, digit, *place = np.unravel_index(elements, form.shape_for(spec.shape))
    view = form.spread.view if form.spread else spec.shape
    sources = np.ravel_multi_index(tuple(place), view, mode="clip") if view else np.zeros_like(elements)
    return form.code.encode(_read_padded(spec, array, sources))[plane, digit, np.arange(len(elements))]


def _read_padded(spec: Spec, array: Array, elements: Array) -> Array:
    """Returns the elements with these numbers of what `pad_rows` gives."""
    array = np.atleast_1d(array)
    row, *others = place = np.unravel_index(elements, spec.shape or (1,))
    values = _convert(array[row % len(array), *others], spec)
    if not (spec.bounds and spec.has_element_bounds):
        return values
    lows, highs = (np.broadcast_to(end, spec.shape)[place] for end in spec.bounds)
    return np.where(row < len(array), values, np.clip(values, lows, highs))


def _convert(values: Array, spec: Spec) -> Array:
    return values.astype(float) if spec.dtype.kind == "f" else widen(values)
