"""Imports and compiles the program that a command names, with the specs that its options and files give."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from slotwise.api import build, check_program_path, check_samples, read_contract
from slotwise.base.arrays import Array, Shape
from slotwise.base.data_frames import detach
from slotwise.base.formatting import format_count
from slotwise.base.headers import Header
from slotwise.cli.arguments import DeclaredArgument, fit_argument, list_samples, resolve_argument
from slotwise.cli.array_files import FileArray, read_arrays
from slotwise.cli.bounds import parse_bounds
from slotwise.cli.column_names import check_headers, merge_headers, print_notes
from slotwise.cli.files import locate_files
from slotwise.cli.model_rows import GivenArguments, read_arguments, read_inputs, read_samples
from slotwise.cli.options import CompileOptions, recording_passes
from slotwise.cli.python_files import PythonFiles, split_reference
from slotwise.compiler.frontends.mlir import declared_specs, import_function, read_function
from slotwise.compiler.frontends.models.import_request import DEFAULT_TOLERANCE
from slotwise.compiler.frontends.models.importer import import_trained, is_model
from slotwise.compiler.frontends.models.libraries import is_torch_module
from slotwise.compiler.frontends.numpy.trace import list_parameters, trace
from slotwise.compiler.frontends.source import Source
from slotwise.compiler.like.contract import Contract
from slotwise.compiler.like.options import SharedOptions, inherit_options
from slotwise.compiler.pipeline import STAGES
from slotwise.deploy.format.envelope import Kind, read_kind
from slotwise.errors import InputError, Location, locating
from slotwise.fresh_program import FreshProgram
from slotwise.program import load
from slotwise.signature import check_arguments
from slotwise.specs import Public, Secret, Spec, State, Stored


class _Imported(NamedTuple):
    source: Source
    samples: list[list[Array]]
    headers: tuple[tuple[Header, ...], ...]  # of the first arguments' files
    inputs: GivenArguments | None  # or None if they are still to be read


@dataclass(frozen=True)
class _OpenProgram:
    """A function or a file, before its arguments are settled."""

    wanted: Sequence[DeclaredArgument]
    specs: Callable[[Sequence[Array]], Sequence[Spec]]  # given one list of arguments, or an empty one
    source: Callable[[Sequence[Spec]], Source]
    names: Sequence[str] = ()


def compile_named(
    program: str, inputs: Sequence[Path] | None, options: CompileOptions, threads: int | None = None
) -> tuple[FreshProgram, GivenArguments]:
    """Compiles the program that a command names, and returns it with the inputs as its arguments.

    The inputs give shapes, dtypes and names, and never a range.
    """
    if options.agreement is not None and options.tolerance is not None:
        raise InputError("--agreement takes the place of --tolerance", "Give only one of them.")
    if options.calls and not (options.state or options.like):
        raise InputError("--calls is for a program with a state", "Name that argument with --state.")
    files, reference = PythonFiles(), split_reference(program)
    loaded = files.load_program(*reference) if reference else None
    if options.batch and not (loaded is not None and is_model(loaded)):
        way_out = "Leave it out: the shapes of --inputs or --samples give this program its batch."
        raise InputError("--batch is for a fitted model", way_out, Location(program))
    old, old_specs = load(options.like) if options.like else None, list[Spec]()
    with locating(Location(str(options.like))):
        if contract := read_contract(old):
            options, old_specs = _fill_from_old(options, contract), contract.list_unbounded_specs()
    if loaded is not None and is_model(loaded):
        read = cache(partial(_import_model, loaded, files, inputs, options))
    else:
        read = cache(partial(_import_program, program, loaded, inputs, options, old_specs))
    with recording_passes(options.print_ir_after, options.time_passes, STAGES) as recorder, locating(Location(program)):
        shared = _select_shared(options)
        built = build(lambda: read()[:2], shared, options.layouts, contract, threads=threads, recorder=recorder)
    *_, headers, given = read()
    signature = replace(built.signature, headers=(*headers, *[()] * (len(built.signature.specs) - len(headers))))
    if given is None:
        given = read_arguments(inputs, signature, [0]) if inputs else GivenArguments({}, Location(program))
    named = replace(built.compiled, signature=signature)
    return FreshProgram(named, built.backend, built.stats["compile_s"], threads), given


def list_files_read(program: str, inputs: Sequence[Path] | None, options: CompileOptions) -> list[Path]:
    named = (program, *map(str, options.samples or ()))
    return [
        *((split_reference(each) or [Path(each)])[0] for each in named),
        *(inputs or ()),
        *filter(None, [options.like]),
    ]


def _fill_from_old(options: CompileOptions, contract: Contract) -> CompileOptions:
    """Gives the options that are left out the old program's values. Some decide how the new one is read."""
    signature, known = contract.signature, inherit_options(_select_shared(options), contract)._asdict()
    batch = options.batch or (signature.specs[0].shape[0] if signature.takes_any_rows else None)
    return replace(options, batch=batch, **{name: value for name, value in known.items() if value is not None})


def _select_shared(options: CompileOptions) -> SharedOptions:
    """Returns the options that --like has a say in. A flag that is off counts as left out."""
    flags = options.public_key or None, options.clean_slots or None
    return SharedOptions(options.backend, options.scheme, options.tolerance, *flags, options.agreement)


def _choose_tolerance(options: CompileOptions) -> float:
    return DEFAULT_TOLERANCE if options.tolerance is None else options.tolerance


def _import_model(model: Any, files: PythonFiles, inputs: Sequence[Path] | None, options: CompileOptions) -> _Imported:
    """Imports a fitted estimator, one of its methods or a PyTorch module."""
    if not options.samples:
        raise InputError("a fitted model needs samples", "Give --samples, with the rows that it was trained on.")
    if options.public:
        raise InputError("a model's one argument cannot be public", "Leave --public out.")
    if options.stored or options.state:
        raise InputError("a model's one argument comes with each call", "Leave --stored and --state out.")
    samples, ranges = _load_samples(model, files, options.samples), parse_bounds(options.bounds, 1, ["X"])
    rows, tolerance = samples.values[0], _choose_tolerance(options) if options.agreement is None else None
    specs = [
        Secret((options.batch or 1, *rows.shape[1:]), _choose_dtype(model, rows), ends) for ends in ranges.values()
    ]
    with samples.locating():
        source, batches = import_trained(model, specs, rows, options.batch, tolerance, options.clean_slots)
    given = None
    if inputs and source.table:  # a bad table is refused now, and not after the compiler has done its work
        with (given := read_inputs(inputs, source.table, source.names, samples.headers)).locating():
            source.table.encode(given.values[0])
    return _Imported(source, batches, (samples.headers,), given)


def _load_samples(model: Any, files: PythonFiles, paths: Sequence[Path]) -> GivenArguments:
    if len(paths) == 1 and (reference := split_reference(str(paths[0]))):
        return GivenArguments({0: detach(files.load_rows(*reference))}, locate_files(paths))
    # What imports an estimator takes a while to load, and other programs do without it.
    from slotwise.compiler.frontends.models.estimators import find_column_names

    return read_samples(paths, find_column_names(getattr(model, "__self__", model)))


def _choose_dtype(model: Any, rows: Any) -> DTypeLike:
    """Returns the dtype of a spec that is there for its bounds. Only a module takes any other than floats."""
    return np.asarray(rows[:1]).dtype if is_torch_module(getattr(model, "__self__", model)) else np.float64


def _import_program(
    program: str,
    function: Callable[..., Any] | None,
    inputs: Sequence[Path] | None,
    options: CompileOptions,
    old: Sequence[Spec],
) -> _Imported:
    """Imports a Python function, or else the file that `program` names. `old` has the specs of any --like."""
    if function is None:
        _check_source_file(program)  # before the data, which may be right for the program that was meant
    is_whole = options.clean_slots or options.state or any(isinstance(spec, State) for spec in old)
    open_file = cache(partial(_open_file, program, None if is_whole else _choose_tolerance(options)))

    def find_names() -> Sequence[str]:
        return open_file().names if function is None else list_parameters(function)

    given, typical = (read_arrays(paths, find_names=find_names) for paths in (inputs, options.samples))
    for loaded in (*given, *typical):
        print_notes(loaded)
    check_headers(dict(enumerate(given)), merge_headers(typical), str(locate_files(options.samples)))
    opened = open_file() if function is None else _open_function(function, given, typical, old)
    count = len(opened.wanted)
    if given and len(given) != count:
        raise InputError(
            f"the program takes {format_count(count, 'argument')}, but the inputs hold {len(given)}",
            "Give --inputs once for each argument, or one .npz or .json file with arg0, arg1 and so on.",
        )
    ranges = parse_bounds(options.bounds, count, names := find_names())
    kinds = _choose_kinds(options, count, names, ranges, old)
    # Text does not say whether its whole numbers are integers, but bounds such as 0:1.0 do.
    reals = {number for number, (low, high) in ranges.items() if float in map(type, low + high)}
    wanted = [
        replace(each, dtype=np.dtype(float)) if each.dtype is None and number in reals else each
        for number, each in enumerate(opened.wanted)
    ]
    arguments = [*map(fit_argument, given, wanted)]
    rows = list_samples(typical, wanted, arguments)
    declared = opened.specs(arguments or (rows[0] if rows else []))
    if arguments:
        with locating(locate_files(inputs)):
            check_arguments(arguments, declared)
    specs = [
        kinds.get(number, Secret if spec.secret else Public)(spec.shape, spec.dtype, ranges.get(number))
        for number, spec in enumerate(declared)
    ]
    with locating(locate_files(options.samples)):
        rows = check_samples(rows, specs)
    found = GivenArguments(dict(enumerate(arguments)), locate_files(inputs))
    return _Imported(opened.source(specs), rows, merge_headers(given, typical), found)


def _choose_kinds(
    options: CompileOptions, count: int, names: Sequence[str], bounded: Container[int], old: Sequence[Spec]
) -> dict[int, Callable[..., Spec]]:
    """Returns what makes the spec of each argument that an option names, or that the old program has."""
    kinds: dict[int, Callable[..., Spec]] = {number: type(spec) for number, spec in enumerate(old)}
    named: dict[int, str] = {}
    for option, kind in {"public": Public, "stored": Stored, "state": State}.items():
        for name in getattr(options, option) or ():
            if named.setdefault(number := resolve_argument(name, count, names, f"--{option}"), option) != option:
                raise InputError(f"--{named[number]} and --{option} both name arg{number}", "Keep one of them.")
            kinds[number] = kind
    for number in [number for number, kind in kinds.items() if kind is State]:
        before = next((spec for spec in old[number : number + 1] if isinstance(spec, State)), None)
        if not (before or number in bounded):
            raise InputError(
                f"the state arg{number} needs the bounds of its first value",
                f"For a total from 0, give --bounds arg{number}=0:0.",
            )
        kinds[number] = partial(_make_state, options.calls, before)
    return kinds


def _make_state(calls: int | None, old: State | None, shape: Shape, dtype: DTypeLike, bounds: Any) -> State:
    """Takes what is not given from the old program's State, if there is one."""
    if old:
        bounds, calls = bounds or old.bounds, calls or old.calls
    return State(shape, dtype, bounds, calls) if calls else State(shape, dtype, bounds)


def _check_source_file(program: str) -> None:
    if program.endswith(".py"):
        raise InputError("this names no function", f"Write {program}:NAME.")
    if read_kind(Path(program)) in (Kind.PROGRAM, Kind.BUNDLE):
        way_out = "Name its source. To run a compiled program, use `slotwise serve` and `call`, or `slotwise eval`."
        raise InputError("this program is compiled already", way_out)
    check_program_path(program)


def _open_file(program: str, finishing: float | None) -> _OpenProgram:
    if (path := Path(program)).suffix.lower() == ".onnx":
        return _open_onnx(path, finishing)
    declared = declared_specs(function := read_function(path))
    wanted = [DeclaredArgument(spec.shape, spec.dtype) for spec in declared]
    return _OpenProgram(wanted, lambda _: declared, partial(import_function, function))


def _open_function(
    function: Callable[..., Any], inputs: Sequence[FileArray], samples: Sequence[FileArray], old: Sequence[Spec]
) -> _OpenProgram:
    if old:
        declared = [Secret(spec.shape, spec.dtype) for spec in old]
        wanted = [DeclaredArgument(spec.shape, spec.dtype) for spec in old]
        return _OpenProgram(wanted, lambda _: declared, partial(trace, function))
    if not (inputs or samples):
        raise InputError("a Python function does not say its arguments' shapes", "Give --inputs or --samples.")
    reals = {number for number, each in enumerate(samples) if each.array.dtype.kind == "f"}
    wanted = [
        DeclaredArgument(dtype=np.dtype(float) if number in reals else None) for number in range(len(inputs or samples))
    ]
    return _OpenProgram(
        wanted,
        lambda arrays: [Secret(each.shape, each.dtype) for each in arrays],
        partial(trace, function),
    )


def _open_onnx(path: Path, finishing: float | None) -> _OpenProgram:
    """Reads an ONNX file. `finishing` is the tolerance, if a client may finish the model."""
    from slotwise.compiler.frontends.onnx.importer import import_model
    from slotwise.compiler.frontends.onnx.model import read_model

    model = read_model(path)
    wanted = [DeclaredArgument(each.fixed_shape(each.has_batch), each.dtype, each.has_batch) for each in model.inputs]
    return _OpenProgram(
        wanted,
        lambda arrays: model.declared_specs([each.shape for each in arrays]),
        lambda specs: import_model(model, specs, finishing),
        [each.name for each in model.inputs],
    )
