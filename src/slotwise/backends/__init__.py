"""The libraries that run a compiled circuit."""

from functools import partial

from slotwise.backends import seal, simulate
from slotwise.backends.circuit import Backend
from slotwise.backends.lattigo import worker
from slotwise.errors import InputError
from slotwise.schemes.libraries import LIBRARIES

_LATTIGO, _SEAL = LIBRARIES["lattigo"], LIBRARIES["seal"]
_TIMED_LATTIGO = partial(worker.LattigoSession, timed=True)

BACKENDS = {
    "seal": Backend(_SEAL, seal.SealSession, "seal", seal.SealSession),
    "lattigo": Backend(_LATTIGO, worker.LattigoSession, "lattigo", _TIMED_LATTIGO),
    "simulate": Backend(_LATTIGO, simulate.SimulatedSession, "lattigo", _TIMED_LATTIGO),
}


def backend_named(name: str) -> Backend:
    if not isinstance(name, str) or name not in BACKENDS:
        raise InputError(f"there is no backend {name!r}", f"Choose one of: {', '.join(BACKENDS)}.")
    return BACKENDS[name]
