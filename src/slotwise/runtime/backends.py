"""The backends by name. The library behind each is imported only when it is first used."""

from dataclasses import dataclass
from importlib import import_module

from slotwise.errors import InputError
from slotwise.fhe.capabilities import LIBRARIES, Capabilities
from slotwise.runtime.library import Library


@dataclass(frozen=True)
class Backend:
    """A value of `backend=`: what its programs are compiled for, and which library runs them."""

    name: str
    target: str  # the backend whose capabilities and costs its programs are compiled for
    module: str  # the module that defines its `LIBRARY`

    @property
    def capabilities(self) -> Capabilities:
        return LIBRARIES[self.target]

    @property
    def library(self) -> Library:
        library: Library = import_module(self.module).LIBRARY
        return library


BACKENDS = {
    backend.name: backend
    for backend in (
        Backend("lattigo", "lattigo", "slotwise.runtime.lattigo.backend"),
        Backend("seal", "seal", "slotwise.runtime.seal.backend"),
        Backend("openfhe", "openfhe", "slotwise.runtime.openfhe.backend"),
        Backend("simulate", "lattigo", "slotwise.runtime.simulate"),
    )
}


def find_backend(name: str) -> Backend:
    if not isinstance(name, str) or name not in BACKENDS:
        raise InputError(f"there is no backend {name!r}", f"Choose one of: {', '.join(BACKENDS)}.")
    return BACKENDS[name]
