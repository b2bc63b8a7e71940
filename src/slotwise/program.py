"""A compiled program, and `slotwise.load`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from slotwise.base.data_frames import copy_index
from slotwise.base.files import PathLike, read_file, write_file
from slotwise.base.formatting import format_count
from slotwise.deploy.batches import Check, check_batches, run_batches, split_rows
from slotwise.deploy.binding import bind
from slotwise.deploy.client import Client, Encryptor, load_client, load_encryptor
from slotwise.deploy.format.bundle import Bundle
from slotwise.deploy.format.envelope import Kind, open_envelope, require_no_key
from slotwise.errors import InputError, Location, caller, locating
from slotwise.specs import check_tolerance

# A client with a bundle needs none of these, so each method that does imports them for itself.
if TYPE_CHECKING:
    from slotwise.deploy.format.programs import ProgramWithWeights
    from slotwise.deploy.server import Server
    from slotwise.explain.debugging import Debugged
    from slotwise.explain.forecast import Forecast

_QUICK_COMPILE = 15  # in seconds. A notebook does not wait for the baseline of a slower one.


class Program:
    """What `slotwise.compile` and `slotwise.load` return. Loaded from a bundle, it can only encrypt and decrypt."""

    def __init__(self, contents: ProgramWithWeights | Bundle) -> None:
        self._contents = contents

    @property
    def stats(self) -> Mapping[str, Any]:
        """The parameters and the operation counts, known without running anything."""
        return dict(self._contents.stats)

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        """Encrypts, evaluates and decrypts. The first call makes the keys."""
        with locating(caller()):
            signature = (program := self._with_weights).signature
            batches = check_batches(signature, given := bind(signature, arguments, named), program.check)
            return copy_index(given.values(), run_batches(signature, batches, lambda x: program.runner.run(x)[0]))

    def simulate(self, /, *arguments: Any, **named: Any) -> Any:
        """Runs the same slot circuit in the clear."""
        with locating(caller()):
            signature = (program := self._with_weights).signature
            given = bind(signature, arguments, named)
            batches = check_batches(signature, given, partial(program.check, noise=False))
            return copy_index(given.values(), run_batches(signature, batches, program.runner.simulate))

    def debug(self, /, *arguments: Any, tolerance: float | None = None, **named: Any) -> Debugged:
        """Runs with new keys and decrypts after each step, to find the first line whose error passes the tolerance.

        That is the program's own unless another is given. Arguments that are unlike the samples are run all the same.
        """
        from slotwise.explain.debugging import debug

        with locating(caller()):
            signature = (program := self._with_weights).signature
            batch, *others = split_rows(signature, given := bind(signature, arguments, named))
            if others:
                raise InputError(
                    f"a debugging run takes one batch, which is {format_count(signature.batch_rows, 'row')}",
                    "Give only the rows that are in doubt.",
                )
            limit = None if tolerance is None else check_tolerance(tolerance)
            found = debug(program, [*batch.arrays.values()], batch.rows, limit)
            copy_index(given.values(), found.result)
            return found

    def __str__(self) -> str:
        from slotwise.explain.text import format_bundle, format_program

        return format_bundle(self._contents) if isinstance(self._contents, Bundle) else format_program(self._forecast)

    def __repr__(self) -> str:
        stats = self.stats
        return f"<slotwise.Program: {stats['scheme'].upper()}, ring degree {stats['ring_degree']}; print it for more>"

    def _repr_html_(self) -> str | None:
        from slotwise.explain.page import render_report

        if isinstance(self._contents, Bundle):
            return None
        return str(render_report(self._forecast, compares=self.stats["compile_s"] < _QUICK_COMPILE))

    def save_html(self, path: PathLike) -> None:
        """Writes one page that draws the layouts, the levels and the costs. It compiles the baseline too."""
        from slotwise.explain.page import render_page

        with locating(caller()):
            require_no_key(path)
            write_file(path, render_page(self._forecast).encode())

    def save(self, path: PathLike) -> None:
        """Writes the program for `slotwise.load`, with its weights and without any key."""
        with locating(caller()):
            require_no_key(path)
            write_file(path, self._contents.seal())

    def __reduce__(self) -> tuple[Callable[[bytes], Program], tuple[bytes]]:
        """Pickles what `save` writes, since users of scikit-learn keep their models with joblib."""
        return _open_program, (self._contents.seal(),)

    def __copy__(self) -> Program:
        return Program(self._contents)

    def save_bundle(self, path: PathLike) -> None:
        """Writes what a client needs to encrypt and decrypt, without the weights."""
        with locating(caller()):
            require_no_key(path)
            self._bundle.signature.checks.require_present()
            write_file(path, self._bundle.seal())

    def client(self, secret_key: PathLike | None = None) -> Client:
        """Returns a client with a new secret key, or with the one that `Client.save` wrote to a file."""
        with locating(caller()):
            return load_client(self._bundle, secret_key, self._check)

    def encryptor(self, public_key: bytes) -> Encryptor:
        """Returns a party that encrypts for the client with this public key, and cannot decrypt."""
        with locating(caller()):
            return load_encryptor(self._bundle, public_key, self._check)

    def server(self, evaluation_keys: bytes, threads: int = 1) -> Server:
        """Returns a server for the client with these keys."""
        from slotwise.deploy.server import Server

        with locating(caller()):
            return Server(self._with_weights, evaluation_keys, threads)

    @property
    def _with_weights(self) -> ProgramWithWeights:
        if isinstance(self._contents, Bundle):
            raise InputError(
                "this is only a client's bundle, which has no weights to compute with",
                "Load the file that program.save wrote, or send a request to a server that has it.",
            )
        return self._contents

    @cached_property
    def _forecast(self) -> Forecast:
        from slotwise.explain.forecast import Forecast

        return Forecast(self._with_weights.compiled, self._with_weights.backend)

    @property
    def _bundle(self) -> Bundle:
        return self._contents if isinstance(self._contents, Bundle) else self._contents.bundle

    @property
    def _check(self) -> Check | None:
        """The check in the clear. It says nothing of other weights, which a client of a later version may meet."""
        return None if isinstance(self._contents, Bundle) or "like" in self._contents.stats else self._contents.check


def unwrap(program: Program) -> ProgramWithWeights | Bundle:
    """Returns what a public `Program` holds, for slotwise's own use."""
    return program._contents


def load(path: PathLike) -> Program:
    """Reads what `Program.save` or `Program.save_bundle` wrote, and checks that its parameters are secure."""
    with locating(caller()):
        data = read_file(path)
    with locating(Location(str(path))):
        return _open_program(data)


def _open_program(data: bytes) -> Program:
    """Pickles name this function, so it must keep its name."""
    envelope = open_envelope(data, Kind.PROGRAM, Kind.BUNDLE)
    if envelope.kind is Kind.BUNDLE:
        return Program(Bundle.read(envelope))
    from slotwise.deploy.format.programs import SavedProgram

    return Program(SavedProgram(envelope))
