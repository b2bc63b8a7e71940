"""Packs checked arguments into the vectors that a client encrypts, and reads results from those that it decrypts.

A large argument is read one ciphertext at a time. So it may be memory-mapped, and neither its code nor the rows that
fill up a short table are ever made whole.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from slotwise.base.arrays import Array, peak, widen
from slotwise.checks import overflow_error
from slotwise.deploy.batches import trim_rows
from slotwise.deploy.format.bundle import Bundle
from slotwise.deploy.format.messages import Head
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


def unpack_results(bundle: Bundle, vectors: Sequence[Array], head: Head, span: range | None) -> list[Array]:
    """Returns the checked and rounded results of one batch. For a model, `span` has the numbers of its rows."""
    signature, results = bundle.signature, bundle.ports.unpack(vectors)
    if not head.checked_locally:
        signature.checks.check_results(vectors, results, head.rows, span)
    _refuse_overflow(bundle, vectors, span)
    return trim_rows(signature.cast_results(signature.round_results(results)), head.rows)


def unpack_states(bundle: Bundle, vectors: Sequence[Array]) -> Any:
    """Returns the State, or a tuple if there are several, given the vectors of the program's first results."""
    _refuse_overflow(bundle, vectors, None)
    signature, pairs = bundle.signature, zip(bundle.ports.results, bundle.ports.group_by_result(vectors), strict=True)
    results = [packing.unpack(own) if own else np.zeros(()) for packing, own in pairs]
    states = signature.cast_results(signature.round_results(results))[: len(signature.states)]
    return tuple(states) if len(states) > 1 else states[0]


def _refuse_overflow(bundle: Bundle, vectors: Sequence[Array], span: range | None) -> None:
    """Refuses a CKKS result in which a coefficient has wrapped: some slot is then off by the whole modulus."""
    if not bundle.ports.real:
        return
    spec, results = bundle.spec, bundle.ports.results[: len(bundle.signature.result_dtypes)]
    count = sum(packing.ciphertexts for packing in results)  # the witnesses come after those
    for vector, state in zip(vectors[:count], spec.outputs, strict=False):
        with np.errstate(all="ignore"):
            if not 2 * peak(vector) * state.scale <= spec.parameters.modulus(state.level):
                raise overflow_error(span)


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
