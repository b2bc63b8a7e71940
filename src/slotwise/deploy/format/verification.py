"""Verifies that the parts of a bundle agree with each other and with its backend.

A bundle may be a stranger's. What passes here cannot make a client fail on good input, or use memory without bound.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from slotwise.base.arrays import Shape
from slotwise.base.limits import ELEMENTS
from slotwise.base.records import require
from slotwise.executable import MAX_DEGREE, ClientSpec, Ports
from slotwise.fhe.packing import Packing
from slotwise.fhe.parameters import MAX_PRIME_BITS
from slotwise.outputs import Output, apply_step
from slotwise.runtime.backends import Backend
from slotwise.signature import Signature
from slotwise.tables import Table

_MOST_OUTPUTS, _MOST_STEPS = 1 << 10, 16
_WIDEST_ELEMENT = 1 << 12  # in bytes, unless a class's name needs more


def verify_bundle(backend: Backend, spec: ClientSpec, ports: Ports, signature: Signature) -> None:
    """Raises `ValueError`, or whatever an output's step raises that cannot run."""
    _verify_spec(spec, ports, backend)
    _verify_checks(signature, ports)
    _verify_codes(signature)
    _verify_kept(signature, spec, ports)
    _verify_model(signature, [each.layout.shape for each in ports.results[: len(signature.result_dtypes)]])


def _verify_spec(spec: ClientSpec, ports: Ports, backend: Backend) -> None:
    parameters, library = spec.parameters, backend.capabilities
    levels = range(len(parameters.primes))

    def count(packings: Sequence[Packing | None]) -> int:
        return sum(packing.ciphertexts for packing in packings if packing)

    require(0 < count(ports.arguments) == len(spec.inputs), "its inputs")
    require(0 < count(ports.results) == len(spec.outputs), "its outputs")
    for states, most in ((spec.inputs, 1), (spec.outputs, MAX_DEGREE)):
        sound = (
            level in levels and scale > 0 and 0 < degree <= most and not wide for level, scale, degree, wide in states
        )
        require(all(sound), "its levels and scales")
    widths = range(MAX_PRIME_BITS + 1 if library.chooses_digits else 1)
    for shift, bits, level in spec.keys:
        require(0 <= shift < parameters.slots and bits in widths and level in levels, "its keys")
    special = len(parameters.special_primes)
    suits = library.chooses_digits or special == (len(levels) > 1 or bool(spec.keys) or parameters.public_key)
    real = library.real_ring or parameters.plain_modulus or not parameters.ring.full
    require(suits and real and (library.bootstraps or not parameters.bootstrapping), "its parameters")


def _verify_checks(signature: Signature, ports: Ports) -> None:
    checks, count, arguments = signature.checks, len(signature.result_dtypes), range(len(signature.specs))
    outputs, slots = range(sum(each.ciphertexts for each in ports.results)), range(ports.slots)
    require(count + len(checks.witnesses) == len(ports.results), "its witnesses")
    require(
        all(number in arguments for number in (*checks.batched, *(each[0] for each in checks.extents))), "its checks"
    )
    require(
        all(number in range(count) for number in (*signature.whole, *(each[0] for each in checks.ceilings))),
        "its checks",
    )
    require(
        all(output in outputs and all(at in slots for at in zeros) for output, zeros, _ in checks.zeros), "its zeros"
    )
    shapes = [each.layout.shape for each in ports.results] + [
        signature.specs[number].shape for number in checks.batched
    ]
    require(all(shape[:1] == (checks.rows,) for shape in shapes) if checks.rows else not checks.batched, "its rows")


def _verify_codes(signature: Signature) -> None:
    for argument, code, spread in signature.forms:
        if code:
            spec, keys = signature.specs[argument], np.iinfo(np.int64)
            require(code.base > 1 and 0 < code.digits <= keys.bits and keys.min <= code.lowest <= keys.max, "a code")
            require(0 <= code.unit <= keys.max and (code.float_bits or spec.dtype.kind != "f"), "a code")
            require(spec.bounds and code.holds([np.min(spec.bounds[0]), np.max(spec.bounds[1])]), "a code")
            view, shape = spread or (spec.shape, spec.shape)
            require(math.prod(view) == math.prod(spec.shape) and np.broadcast_shapes(view, shape) == shape, "a code")
    for result, *fraction in signature.units:
        require(result in signature.whole and all(0 < each < 1 << 63 for each in fraction), "its units")


def _verify_kept(signature: Signature, spec: ClientSpec, ports: Ports) -> None:
    kept, states = signature.kept, [*signature.states]
    require(kept == sorted(set(signature.numbers(secret=True)).intersection(kept)), "the arguments that it keeps")
    require(not (kept and signature.takes_any_rows), "the arguments that it keeps")
    require(states == sorted(states) and len(states) <= len(signature.result_dtypes), "its states")
    require(not states or not (signature.batched() or signature.outputs), "its states")
    for number, packing, types in zip(states, ports.results, ports.group_by_result(spec.outputs), strict=False):
        (form,) = signature.forms_of(number)
        require(ports.arguments[form] == packing and not signature.forms[form].code, "a state's layout")
        require([spec.inputs[at] for at in ports.inputs_of(form)] == types, "a state's level and scale")


def _verify_model(signature: Signature, result_shapes: Sequence[Shape]) -> None:
    """Verifies the names, the table, the rows and what a client finishes."""
    names = [*filter(None, signature.names)]
    require(len(signature.names) in (0, signature.argument_count) and len(set(names)) == len(names), "its names")
    if signature.table:
        _verify_table(signature.table, signature)
    require(not signature.takes_any_rows or signature.specs[0].shape, "its rows")
    if signature.batch_rows:
        lengths = {shape[:1] for shape in (*result_shapes, *(spec.shape for spec in signature.specs))}
        is_whole = len(signature.batched()) in (0, len(signature.specs)) and not signature.find_batch().gaps
        require(len(lengths) == 1 and is_whole, "its rows")
    require(len(signature.outputs) <= _MOST_OUTPUTS, "its outputs")
    for output in signature.outputs:
        require(output.result in range(len(result_shapes)), "its outputs")
        _verify_output(output, signature, result_shapes[output.result], ELEMENTS // len(signature.outputs))


def _verify_table(table: Table, signature: Signature) -> None:
    specs, flags = signature.specs, len(table.missing_flags) + len(table.category_flags)
    widths = [*filter(None, [len(table.numbers), flags])]
    require([spec.shape for spec in specs] == [(*specs[0].shape[:1], width) for width in widths], "its table")
    require(all(spec.secret and len(spec.shape) == 2 for spec in specs), "its table")
    require(not table.numbers or specs[0].dtype.kind == "f", "its table")
    names = [column.name for column in table.columns if column.is_read]
    require(len(set(names)) == len(names), "its columns")


def _verify_output(output: Output, signature: Signature, shape: Shape, most: int) -> None:
    """Finishes zeros, once each step is found to make at most `most` elements."""
    longest = max((len(str(each)) for each in output.classes), default=0)
    dtype = np.dtype(output.dtype or float)
    require(dtype.kind in ("biufUTO" if output.classes else "biuf"), "an output's dtype")
    require(dtype.itemsize <= max(_WIDEST_ELEMENT, 4 * longest), "an output's dtype")
    require(math.prod(shape) <= most, "an output's size")
    require(0 <= output.base < 1 << 63 and len(output.steps) <= _MOST_STEPS, "an output")
    # A model's batches are joined before they are finished, so a step that only works for one row will not do.
    shape = (max(shape[0], 2), *shape[1:]) if signature.batch_rows else shape
    zeros = np.zeros(shape, signature.result_dtypes[output.result])
    scores = zeros.sum(-1) if output.base else zeros
    for step in output.steps:
        # Votes are counted with a matrix of the pairs by the classes. No other step more than doubles its scores.
        pairs = scores.shape[-1] if step in ("votes", "one_vs_rest") else 0
        require(max(2 * scores.size, pairs * math.isqrt(2 * pairs)) <= most, "an output's size")
        scores = apply_step(step, scores.astype(float))
    require(max(dtype.itemsize, 4 * longest) * max(len(output.classes), scores.size) <= 8 * most, "an output's size")
    with np.errstate(all="ignore"):
        finished = output.finish([zeros] * (output.result + 1))
    require(not signature.batch_rows or finished.shape[:1] == shape[:1], "an output's rows")
    require(not output.columns or finished.shape[1:] == (len(output.columns),), "an output's columns")
    require(not output.class_names or finished.shape[1:] == (len(output.class_names),), "an output's classes")
