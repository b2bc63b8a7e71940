"""The libraries that run a compiled circuit."""

from dataclasses import replace
from functools import partial

from slotwise.backends.circuit import Backend
from slotwise.backends.lattigo.client import LattigoClient
from slotwise.backends.lattigo.traffic import lattigo_traffic
from slotwise.backends.lattigo.worker import LattigoServer, LattigoSession
from slotwise.backends.openfhe.session import OpenfheSession, openfhe_traffic
from slotwise.backends.seal.client import SealClient, seal_traffic
from slotwise.backends.seal.server import SealServer
from slotwise.backends.seal.session import SealSession
from slotwise.backends.simulate import SimulatedSession
from slotwise.errors import InputError
from slotwise.schemes.libraries import LIBRARIES

_SEAL = Backend("seal", LIBRARIES["seal"], SealSession, "seal", SealSession, seal_traffic, SealClient, SealServer)
_OPENFHE = Backend("openfhe", LIBRARIES["openfhe"], OpenfheSession, "openfhe", OpenfheSession, openfhe_traffic)
_LATTIGO = Backend(
    "lattigo",
    LIBRARIES["lattigo"],
    LattigoSession,
    "lattigo",
    partial(LattigoSession, watched=True),
    lattigo_traffic,
    LattigoClient,
    LattigoServer,
)
_SIMULATE = replace(_LATTIGO, name="simulate", start=SimulatedSession, client=None, server=None)

BACKENDS = {each.name: each for each in (_SEAL, _LATTIGO, _OPENFHE, _SIMULATE)}


def backend_named(name: str) -> Backend:
    if not isinstance(name, str) or name not in BACKENDS:
        raise InputError(f"there is no backend {name!r}", f"Choose one of: {', '.join(BACKENDS)}.")
    return BACKENDS[name]
