"""A program in a few lines, each under a heading. A bundle gives those that need no circuit."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from slotwise.base.formatting import escape_unprintable, format_bytes, format_count, format_duration
from slotwise.base.progress import show_progress
from slotwise.checks import Checks
from slotwise.compiler.agreement.labels import Agreement
from slotwise.compiler.compiled import Compiled
from slotwise.deploy.format.bundle import Bundle
from slotwise.executable import ClientSpec
from slotwise.explain.arguments import describe_arguments, describe_outputs, name_array
from slotwise.explain.forecast import Forecast, Transfers, predict_transfers
from slotwise.fhe.parameters import MAX_LOG_QP, Parameters
from slotwise.runtime.backends import Backend
from slotwise.signature import Signature

Facts = Iterator[tuple[str, str]]  # an empty heading carries on the last

COUNTS = {
    "rotations": "rotation",
    "ct_multiplies": "secret product",
    "pt_multiplies": "plain product",
    "bootstraps": "bootstrap",
}
_MOST_DEGREES = 12  # that are listed
_WITNESSES = {"range": "the ranges of functions", "size": "the sizes of values in between", "tie": "near ties"}


def format_title(forecast: Forecast) -> str:
    """Names a function and its file. A module or an ONNX model has no function, and is named by itself."""
    name, scheme = forecast.circuit.function.sym_name.data, forecast.circuit.parameters.scheme
    if (home := forecast.home) and home.file != name:
        file = os.path.basename(home.file)
        name = file if name == "main" and not home.line else f"{name} in {file}"
    return escape_unprintable(f"{name}: {scheme.upper()} on {forecast.backend.name}")


def describe_program(forecast: Forecast) -> Facts:
    """Yields each line of the summary of a program with its weights, with its heading."""
    compiled, circuit, memory = forecast.compiled, forecast.circuit, forecast.memory
    yield from _describe_interface(compiled.signature)
    if compiled.agreement:
        yield from _describe_agreement(compiled.agreement)
    yield from _describe_errors(compiled)
    yield from _describe_checks(compiled.signature)
    steps = {
        "encrypt": forecast.encrypt_ms,
        "read": forecast.read_ms,
        "evaluate": forecast.eval_ms,
        "decrypt": forecast.decrypt_ms,
    }
    if not circuit.kept_inputs:
        del steps["read"]
    yield "Time", f"about {format_duration(forecast.total_ms)} on one thread ({_format_parts(steps, format_duration)})"
    by_work = sorted(forecast.by_work(forecast.step_ms).items(), key=lambda pair: -pair[1])[:3]
    if shares := [f"{forecast.share(ms):.0%} {work}" for work, ms in by_work if forecast.share(ms) >= 0.005]:
        yield "", f"evaluating is {', '.join(shares)}"
    yield "Work", _format_work(circuit.counts() | {"depth": compiled.depth})
    if compiled.origin and circuit.parameters.bootstrapping:
        with show_progress("Compiling without bootstraps"):
            alternatives = compiled.origin.list_alternatives()
        yield from (("" if number else "Instead", line) for number, line in enumerate(alternatives))
    yield from _describe_traffic(circuit.spec, forecast.transfers)
    yield "Memory", f"about {format_bytes(sum(memory))} on the server ({_format_parts(memory._asdict(), format_bytes)})"
    if forecast.transfers.kept_bytes:
        yield "", "and what is stored, unless the server reads that from files"
    yield from _describe_parameters(circuit.parameters, forecast.backend)
    if not compiled.clean_slots:
        yield "", "slots outside the results may tell of the weights, unless clean_slots zeroes them"


def describe_bundle(bundle: Bundle) -> Facts:
    yield from _describe_interface(bundle.signature)
    if isinstance(share := bundle.stats.get("agreement"), int | float):
        yield "Agreement", f"{_format_share(share)} of the labels were the model's, on sample rows"
    yield from _describe_checks(bundle.signature)
    if all(isinstance(bundle.stats.get(key), int | float) for key in ("predicted_ms", "depth", *COUNTS)):
        yield "Time", f"about {format_duration(bundle.stats['predicted_ms'])} on one thread"
        yield "Work", _format_work(bundle.stats)
    kept = [at for number in bundle.signature.kept for at in bundle.inputs_of(number)]
    yield from _describe_traffic(bundle.spec, predict_transfers(bundle.backend, bundle.spec, kept))
    yield from _describe_parameters(bundle.spec.parameters, bundle.backend)


def _describe_interface(signature: Signature) -> Facts:
    for heading, describe in (("Arguments", describe_arguments), ("Results", describe_outputs)):
        yield from (("" if number else heading, line) for number, line in enumerate(describe(signature)))


def _describe_agreement(agreement: Agreement) -> Facts:
    kept = f"{_format_share(agreement.share)} of the labels were the model's, on {agreement.rows:,} sample rows"
    if not agreement.degrees:
        yield "Agreement", kept
        return
    degrees = agreement.degrees
    listed = ", ".join(map(str, degrees)) if len(degrees) <= _MOST_DEGREES else f"{min(degrees)} to {max(degrees)}"
    yield "Agreement", f"{kept} that the fits did not see"
    yield "", f"each unit has a polynomial of its own, of degree {listed}"
    yield "", "the error below is from the results of those polynomials, and not from the model's"


def _format_share(share: float) -> str:
    """Rounds down, so that no changed label is hidden."""
    return f"{math.floor(1e4 * share + 1e-6) / 100:g}%"


def _describe_errors(compiled: Compiled) -> Facts:
    dtypes, checks = compiled.signature.result_dtypes, compiled.signature.checks
    floats = {number: bound for number, bound in enumerate(compiled.errors) if number not in compiled.signature.rounded}
    is_checked = compiled.guard or checks != Checks()
    inputs = "for inputs that are not refused" if is_checked else "for all inputs within the bounds"
    if not floats:
        yield "Error", f"none: integers are exact, {inputs}"
        return
    number, worst = max(floats.items(), key=lambda pair: sum(pair[1][1:]))
    causes = {cause: error for cause, error in worst._asdict().items() if cause != "tolerance" and error}
    yield "Error", f"at most {sum(causes.values()):.2g} of the {worst.tolerance:g} allowed, {inputs}"
    yield "", (f"in out{number}, " if len(dtypes) > 1 else "") + _format_parts(causes, "{:.2g}".format)


def _describe_checks(signature: Signature) -> Facts:
    """Says what a deployed client checks, what that shows it, and what it cannot check."""
    checks = signature.checks
    lines = ["none had room, so the program takes only local calls"] * checks.omitted
    if numbers := sorted({each.argument for each in checks.extents}):
        lines.append(f"the size of {', '.join(name_array(signature, number) for number in numbers)}")
    shown = "one number for each row" if checks.rows else "one number"
    lines += (f"{_WITNESSES[each.kind]}, by a witness that shows the client {shown}" for each in checks.witnesses)
    lines += ["that no result has overflowed"] * bool(checks.ceilings)
    if checks.sampled:
        lines.append(f"for a deployed client, the error from {' and '.join(checks.sampled)} is a statistical estimate")
    for number, line in enumerate(lines):
        yield "" if number else "Checks", line


def _format_parts(parts: Mapping[str, float], shown: Callable[[float], str]) -> str:
    return ", ".join(f"{name} {shown(amount)}" for name, amount in parts.items())


def _format_work(stats: Mapping[str, Any]) -> str:
    counts = [format_count(stats[key], noun) for key, noun in COUNTS.items() if stats[key]] or ["only sums"]
    return f"{', '.join(counts)}; depth {stats['depth']} (products in a row)"


def _describe_traffic(spec: ClientSpec, transfers: Transfers) -> Facts:
    about, (traffic, kept_bytes, kept) = "about " * bool(spec.parameters.bootstrapping), transfers
    yield (
        "Keys",
        f"{about}{format_bytes(traffic.key_bytes)}, sent to the server once" if traffic.key_bytes else "none to send",
    )
    if kept:
        yield "Stored", f"{format_bytes(kept_bytes)} ({format_count(kept, 'ciphertext')}), sent to the server once"
    yield (
        "Each call",
        (
            f"upload {format_bytes(traffic.upload_bytes)} ({format_count(len(spec.inputs) - kept, 'ciphertext')}), "
            f"download {format_bytes(traffic.download_bytes)} ({format_count(len(spec.outputs), 'ciphertext')})"
        ),
    )


def _describe_parameters(parameters: Parameters, backend: Backend) -> Facts:
    plain = f", plaintext modulus {parameters.plain_modulus}" if parameters.plain_modulus else ""
    special = f" and {len(parameters.special_primes)} special" if parameters.special_primes else ""
    yield (
        "Parameters",
        (
            f"ring degree {parameters.ring_degree}, {parameters.slots:,} slots, "
            f"{format_count(len(parameters.primes), 'prime')}{special}{plain}"
        ),
    )
    most = MAX_LOG_QP[parameters.ring_degree]
    level = "128 bits" if parameters.secure else "under 128 bits by the current guidelines"
    security = f"{level}: the modulus has {parameters.log_qp} bits, and this ring allows {most}"
    yield "Security", f"none in a simulation. On Lattigo, {security}" if backend.name == "simulate" else security
