"""`slotwise.compile`: checks the options, picks the frontend and runs the pipeline."""

from __future__ import annotations

import gc
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from slotwise.base.arrays import Array, Shape
from slotwise.base.files import PathLike
from slotwise.base.formatting import format_option
from slotwise.base.limits import refusing_exhaustion
from slotwise.base.progress import show_progress
from slotwise.compiler.approximate.demands import Rigor
from slotwise.compiler.compiled import PublishedBundle
from slotwise.compiler.driver import Options, run_pipeline
from slotwise.compiler.frontends.mlir import import_function, read_function
from slotwise.compiler.frontends.models.import_request import DEFAULT_TOLERANCE
from slotwise.compiler.frontends.models.importer import import_trained, is_model
from slotwise.compiler.frontends.numpy.trace import trace
from slotwise.compiler.frontends.source import Source
from slotwise.compiler.instrumentation import PassRecorder
from slotwise.compiler.like.contract import Contract
from slotwise.compiler.like.options import SharedOptions, inherit_options
from slotwise.deploy.format.bundle import Bundle
from slotwise.errors import InputError, Location, UnsupportedError, caller, locating
from slotwise.fhe.capabilities import DEFAULT_BACKEND
from slotwise.fhe.costs import load_costs
from slotwise.fhe.parameters import SCHEMES
from slotwise.fresh_program import FreshProgram
from slotwise.program import Program, load, unwrap
from slotwise.runtime.backends import find_backend
from slotwise.signature import require_count
from slotwise.specs import Public, Secret, Spec, State, check_argument, check_tolerance

Samples = Iterable[Sequence[ArrayLike]]

_LAYOUTS = ("search", "propagate")
_SOURCES = "Give a fitted estimator, a PyTorch module, a NumPy function, or the path of a .mlir or .onnx file."
_PICKLES = (
    "slotwise opens no pickle. Load the model yourself and give it to sw.compile, "
    "or for the command line load it in a file.py and name file.py:model."
)
_LISTS = "Give a list of argument lists. For one argument with its samples in the rows of X, that is [[x] for x in X]."


def compile(
    source: Any,
    *specs: Spec,
    samples: Any = None,
    backend: str | None = None,
    scheme: str | None = None,
    tolerance: float | None = None,
    layouts: str = "search",
    public_key: bool | None = None,
    clean_slots: bool | None = None,
    batch: int | None = None,
    agreement: float | None = None,
    like: Program | PathLike | None = None,
) -> Program:
    """Compiles a trained model, a NumPy function or a file, to run on encrypted data.

    Args:
        source: A method of a fitted estimator of scikit-learn, XGBoost or LightGBM, or the estimator itself for
            `predict`; a `torch.nn.Module`; a NumPy function; an `onnx.ModelProto`; or a `.mlir` or `.onnx` path.
        specs: One `Secret`, `Public`, `Stored` or `State` for each argument. A model or a file needs them only to add
            bounds, or to make an input of a file public or kept by the server.
        samples: For an estimator or a module, the rows that it was trained on. Otherwise, typical argument lists.
            They give the range of an argument without bounds, and of every float value in between; `tolerance` then
            holds for inputs like them.
        backend: "lattigo", which is the default, "seal", "openfhe" or "simulate".
        scheme: "bgv", "bfv" or "ckks". By default BGV for integers and CKKS for floats.
        tolerance: The largest absolute error of a float result, by default 1e-3. Integer results are exact.
        layouts: "search" for the least predicted time, or "propagate" for the forward-propagation baseline.
        public_key: Encrypt with a public key, which adds noise.
        clean_slots: Zero the slots outside the results, and take a model's last step on the server. The client may
            otherwise learn more about the weights.
        batch: The rows in one request to an estimator or a module, by default 1.
        agreement: In place of a tolerance, the share of labels that must be the clear model's, such as 0.99.
        like: An earlier version of the program, or its file or bundle. The new one keeps its parameters, keys, layouts
            and checks, so that its clients and their stored values keep working. Specs and options that are left out
            are that version's.

    Raises:
        Error: With the file and line, the cause and a way out.
    """
    with locating(caller()):
        if agreement is not None and tolerance is not None:
            raise InputError("agreement takes the place of tolerance", "Give only one of the two.")
        contract, tolerance = read_contract(like), None if tolerance is None else check_tolerance(tolerance)
        shared = SharedOptions(backend, scheme, tolerance, public_key, clean_slots, agreement)
        shared = inherit_options(shared, contract) if contract else shared
        tolerance, clean_slots = _choose_tolerance(shared), shared.clean_slots
        if is_model(source):
            if contract and contract.signature.takes_any_rows and batch is None and not specs:
                batch = contract.signature.specs[0].shape[0]
            promised = tolerance if shared.agreement is None else None
            _check_specs(specs, "Give the training rows by name, as in sw.compile(model, samples=X).")
            read = partial(import_trained, source, specs, samples, batch, promised, bool(clean_slots))
        else:
            if batch is not None:
                raise InputError("batch is for an estimator or a PyTorch module", "Give the rows in the specs' shapes.")
            if not isinstance(samples, Iterable | None):
                raise InputError("samples must be a sequence", _LISTS)
            rows = [] if samples is None else list(samples)
            specs = specs or (*(contract.list_unbounded_specs() if contract else ()),)
            # A State's next value must come whole from the server.
            finishing = None if clean_slots or any(isinstance(spec, State) for spec in specs) else tolerance
            _check_specs(specs, "Describe each argument as in sw.Secret((3, 4), 'float32', (-1, 1)).")
            read = partial(_import_source, source, specs, rows, finishing)
        program = build(read, shared, layouts, contract)
    return Program(program)


def read_contract(like: Program | PathLike | None) -> Contract | None:
    """Returns what the clients of an old program hold a new one to."""
    if like is None:
        return None
    if not isinstance(like, Program | str | os.PathLike):
        raise InputError(f"like must be a program or a path, not {type(like).__name__}", "Give the old sw.Program.")
    old = unwrap(like if isinstance(like, Program) else load(like))
    bundle, compiled = (old, None) if isinstance(old, Bundle) else (old.bundle, old.compiled)
    if bundle.format == 1 or bundle.signature.checks.omitted:
        lack = "is in format 1" if bundle.format == 1 else "had no room for checks"
        raise UnsupportedError(
            f"the old program {lack}, so its clients cannot tell whether other weights give a right result",
            "Compile without like=, and give the clients the new bundle.",
        )
    published = PublishedBundle(bundle.fingerprint, bundle.description, bundle.signature)
    return Contract(published, bundle.spec, bundle.ports, bundle.backend.name, bundle.stats, compiled)


def _choose_tolerance(shared: SharedOptions) -> float:
    return check_tolerance(DEFAULT_TOLERANCE if shared.tolerance is None else shared.tolerance)


def build(
    read: Callable[[], tuple[Source, list[list[Array]]]],
    shared: SharedOptions,
    layouts: str = "search",
    contract: Contract | None = None,
    *,
    threads: int | None = None,
    recorder: PassRecorder | None = None,
    rigor: Rigor = Rigor.PROVEN,
) -> FreshProgram:
    """Checks the options and compiles. `read` gives the program and its checked samples.

    With a contract, `shared` must come from `inherit_options`.
    """
    backend, scheme, _, public_key, clean_slots, agreement = shared
    start, library = time.perf_counter(), find_backend(DEFAULT_BACKEND if backend is None else backend)
    if scheme is not None and scheme not in SCHEMES:
        raise InputError(f"there is no scheme {scheme!r}", f"Choose one of: {', '.join(SCHEMES)}.")
    if layouts not in _LAYOUTS:
        raise InputError(f"there is no layout strategy {layouts!r}", f"Choose one of: {', '.join(_LAYOUTS)}.")
    tolerance = _choose_tolerance(shared)
    if public_key and not library.capabilities.public_keys:
        way_out = f"Use {format_option('backend', 'lattigo')}, or the seal backend."
        raise UnsupportedError(f"the {library.name} backend has no public keys", way_out)
    costs, recorder = load_costs(library.target), recorder or PassRecorder()
    chosen, searches = next((each for each in SCHEMES if each == scheme), None), layouts == "search"
    options = Options(
        library.capabilities,
        costs,
        searches,
        chosen,
        tolerance,
        bool(public_key),
        bool(clean_slots),
        recorder,
        rigor,
        agreement,
    )
    with _pause_collector(), show_progress("Compiling"), refusing_exhaustion():
        with recorder.time_stage("import"):
            source, rows = read()
        if contract:
            from slotwise.compiler.like.driver import compile_like  # SciPy's solvers take a while to load

            compiled = compile_like(source, rows, options, contract)
        else:
            compiled = run_pipeline(source, rows, options)
    signature = replace(
        compiled.signature,
        names=source.names,
        table=source.table,
        outputs=source.outputs,
        takes_any_rows=source.takes_any_rows,
    )
    return FreshProgram(replace(compiled, signature=signature), library, time.perf_counter() - start, threads)


@contextmanager
def _pause_collector() -> Iterator[None]:
    """Pauses the garbage collector, which would spend a third of the time on the compiler's many live objects."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def check_program_path(source: str | os.PathLike[str]) -> Path:
    if (path := Path(source)).suffix.lower() not in (".mlir", ".onnx"):
        name = str(source) if len(str(source)) < 200 and "\n" not in str(source) else "this text"
        way_out = _PICKLES if path.suffix.lower() in (".joblib", ".pickle", ".pkl", ".pt", ".pth") else _SOURCES
        raise UnsupportedError("this is not the path of a .mlir or .onnx file", way_out, Location(name))
    return path


def _check_specs(specs: Sequence[Spec], way_out: str) -> None:
    for spec in specs:
        if not isinstance(spec, Secret | Public):
            cause = f"a spec must be a sw.Secret, sw.Public, sw.Stored or sw.State, not {type(spec).__name__}"
            raise InputError(cause, way_out)


def _import_source(
    source: Any, specs: Sequence[Spec], samples: Samples, finishing: float | None
) -> tuple[Source, list[list[Array]]]:
    """Imports a function or a file. `finishing` is the tolerance, if a client may finish an ONNX model."""
    is_proto = isinstance(source, getattr(sys.modules.get("onnx"), "ModelProto", ()))
    if not (is_proto or isinstance(source, str | os.PathLike)):
        if not callable(source):
            cause = f"the program must be a model, a function or a path, not {type(source).__name__}"
            raise InputError(cause, _SOURCES)
        return trace(source, specs), check_samples(samples, specs)
    if not is_proto and check_program_path(source).suffix.lower() == ".mlir":
        imported = import_function(read_function(Path(source)), specs)
        return imported, check_samples(samples, imported.specs)
    # The onnx package takes a while to load, and most programs do without it.
    from slotwise.compiler.frontends.onnx.importer import import_model
    from slotwise.compiler.frontends.onnx.model import read_model, read_proto

    model = read_proto(source, Location("the ONNX model")) if is_proto else read_model(Path(source))
    model.check(specs := specs or model.declared_specs(_read_first_shapes(samples)))
    return import_model(model, specs, finishing), check_samples(samples, specs)


def _read_first_shapes(samples: Samples) -> list[Shape]:
    if (first := next(iter(samples), None)) is None:
        return []
    if not (isinstance(first, list | tuple) or (isinstance(first, np.ndarray) and first.shape[:1] == (1,))):
        raise InputError("sample 0 is not a list of arguments", _LISTS)
    try:
        return [np.shape(argument) for argument in first]
    except ValueError as error:
        raise InputError(f"sample 0 does not hold arrays: {error}", _LISTS) from None


def check_samples(samples: Samples, specs: Sequence[Spec]) -> list[list[Array]]:
    """Returns the samples as checked arrays. Those that hold the same object, such as a large table, share one copy."""
    seen: dict[tuple[int, int], tuple[ArrayLike, Array]] = {}  # it keeps each object, so that its id stays its own

    def check(sample: int, number: int, given: ArrayLike) -> Array:
        if (key := (number, id(given))) not in seen:
            seen[key] = given, check_argument(f"arg{number} of sample {sample}", given, specs[number])
        return seen[key][1]

    checked = []
    for number, sample in enumerate(samples):
        if not (
            isinstance(sample, list | tuple) or (isinstance(sample, np.ndarray) and sample.shape[:1] == (len(specs),))
        ):
            raise InputError(f"sample {number} is not a list of arguments", _LISTS)
        require_count(sample, specs, f" in sample {number}")
        checked.append([check(number, *each) for each in enumerate(sample)])
    return checked
