"""What a backend implements: a client that holds the secret key, and a server that evaluates an executable.

`C` is the backend's ciphertext and `K` its evaluation key. Between sides that are apart, both are bytes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from slotwise.base.arrays import Array
from slotwise.base.frames import Part
from slotwise.executable import CiphertextState, ClientSpec, Executable

C = TypeVar("C")
T = TypeVar("T")
K_co = TypeVar("K_co", covariant=True)
K_contra = TypeVar("K_contra", contravariant=True)

MAKING_KEYS, ENCODING = "Making keys", "Encoding the constants"  # beside a progress bar


class Traffic(NamedTuple):
    key_bytes: int
    upload_bytes: int
    download_bytes: int


class Sizes(NamedTuple):
    """The bytes of each thing that is sent. A client or a server must be given no part of any other size."""

    secret: int
    public: int
    keys: list[int]
    inputs: list[int]
    outputs: list[int]

    @property
    def traffic(self) -> Traffic:
        return Traffic(sum(self.keys), sum(self.inputs), sum(self.outputs))


@dataclass(slots=True)
class Timed(Generic[T]):
    """What a step gave, and the time of its work without any serializing."""

    items: list[T]
    ms: float
    laps: Sequence[float] = ()  # of each instruction of an evaluation, if they were asked for


class Client(Protocol[C, K_co]):
    """Makes keys, encrypts and decrypts. It has no key until it generates or is given one."""

    sizes: Sizes

    def generate_secret(self) -> None: ...

    def generate_evaluation_keys(self) -> Iterator[K_co]: ...

    def encrypt(self, vectors: Mapping[int, Array]) -> Timed[C]:
        """Encrypts some of the inputs, given by their numbers."""

    def decrypt(self, ciphertexts: Sequence[C], types: Sequence[CiphertextState]) -> Timed[Array]:
        """Returns the slots of each. Integers come back nearest to zero modulo t."""

    def measure_noise_budget(self, ciphertexts: Sequence[C], types: Sequence[CiphertextState]) -> float:
        """Returns the bits that the noisiest of these BGV or BFV ciphertexts has to spare."""


class Server(Protocol[C, K_contra]):
    """Evaluates one executable. It keeps the keys of each client under a number, and all share the plaintexts."""

    def add_keys(self, client: int, keys: Iterable[K_contra]) -> None: ...

    def drop_keys(self, client: int) -> None: ...

    def evaluate(
        self, client: int, inputs: Sequence[C], late_tables: Mapping[int, Array], laps: bool = False
    ) -> Timed[C]:
        """Returns the outputs, which last until the next evaluation. It may overwrite the inputs."""

    def begin(self, client: int, inputs: Sequence[C], late_tables: Mapping[int, Array]) -> None:
        """Prepares an evaluation that `step` then runs."""

    def step(self) -> None:
        """Runs the next instruction."""

    def read(self, value: int) -> C:
        """Returns a value that is live and not extended."""


class WireClient(Protocol):
    """A client whose keys and ciphertexts are bytes."""

    sizes: Sizes

    def generate_secret(self) -> None: ...

    def export_secret_key(self) -> bytes: ...

    def set_secret_key(self, key: Part) -> None: ...

    def generate_public_key(self) -> bytes: ...

    def set_public_key(self, key: Part) -> None:
        """Gives it a key with which it can only encrypt."""

    def generate_evaluation_keys(self) -> Iterator[Part]: ...

    def encrypt(self, vectors: Mapping[int, Array]) -> Timed[Part]: ...

    def decrypt(self, ciphertexts: Sequence[Part], types: Sequence[CiphertextState]) -> Timed[Array]: ...


class WireServer(Protocol):
    """A server whose keys and ciphertexts are bytes."""

    sizes: Sizes

    def add_keys(self, client: int, keys: Iterable[Part]) -> None: ...

    def drop_keys(self, client: int) -> None:
        """Forgets a client's keys, and its stored inputs."""

    def store(self, client: int, inputs: Sequence[int], ciphertexts: Sequence[Part]) -> None:
        """Keeps some of a client's inputs as they are packed. `FileParts` stay in their file."""

    def drop_stored(self, client: int, inputs: Sequence[int]) -> None: ...

    def evaluate(self, client: int, inputs: Sequence[Part], late_tables: Mapping[int, Array]) -> Timed[Part]:
        """Takes the inputs that the client has not stored, in their order."""

    def close(self) -> None:
        """Ends any process of its own, and so any request that another thread has made."""


@dataclass(frozen=True)
class Library:
    """The entry points of a backend. Each integer is the most threads that the server may use."""

    open_pair: Callable[[Executable, int], tuple[Client[Any, Any], Server[Any, Any]]]  # for one session
    predict_traffic: Callable[[ClientSpec], Traffic]  # without a key or a worker
    open_client: Callable[[ClientSpec], WireClient] | None = None
    open_server: Callable[[Executable, int], WireServer] | None = None
