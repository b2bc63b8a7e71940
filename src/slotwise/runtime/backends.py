"""The libraries that run a compiled circuit."""

from dataclasses import replace
from functools import partial

from slotwise.compiler.circuit import Backend
from slotwise.errors import InputError
from slotwise.fhe.capabilities import LIBRARIES
from slotwise.runtime.lattigo.client import LattigoClient
from slotwise.runtime.lattigo.traffic import lattigo_traffic
from slotwise.runtime.lattigo.worker import LattigoServer, LattigoSession
from slotwise.runtime.openfhe.session import OpenfheSession, openfhe_traffic
from slotwise.runtime.seal.client import SealClient, seal_traffic
from slotwise.runtime.seal.server import SealServer
from slotwise.runtime.seal.session import SealSession
from slotwise.runtime.simulate import SimulatedSession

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
