"""The libraries that run a compiled circuit."""

from functools import partial

from slotwise.backends.circuit import Backend
from slotwise.backends.lattigo.client import LattigoClient
from slotwise.backends.lattigo.worker import LattigoServer, LattigoSession
from slotwise.backends.openfhe.session import OpenfheSession
from slotwise.backends.seal.client import SealClient
from slotwise.backends.seal.server import SealServer
from slotwise.backends.seal.session import SealSession
from slotwise.backends.simulate import SimulatedSession
from slotwise.errors import InputError
from slotwise.schemes.libraries import LIBRARIES

_LATTIGO, _SEAL = LIBRARIES["lattigo"], LIBRARIES["seal"]
_TIMED_LATTIGO = partial(LattigoSession, timed=True)

BACKENDS = {
    each.name: each
    for each in (
        Backend("seal", _SEAL, SealSession, "seal", SealSession, SealClient, SealServer),
        Backend("lattigo", _LATTIGO, LattigoSession, "lattigo", _TIMED_LATTIGO, LattigoClient, LattigoServer),
        Backend("openfhe", LIBRARIES["openfhe"], OpenfheSession, "openfhe", OpenfheSession),
        Backend("simulate", _LATTIGO, SimulatedSession, "lattigo", _TIMED_LATTIGO),
    )
}


def backend_named(name: str) -> Backend:
    if not isinstance(name, str) or name not in BACKENDS:
        raise InputError(f"there is no backend {name!r}", f"Choose one of: {', '.join(BACKENDS)}.")
    return BACKENDS[name]
