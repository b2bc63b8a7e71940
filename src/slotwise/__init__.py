"""slotwise compiles NumPy functions, ONNX models and MLIR files to run on encrypted data."""

from importlib import import_module
from typing import TYPE_CHECKING

from slotwise.deploy.client import Client, Encryptor
from slotwise.errors import Error
from slotwise.program import Program, load
from slotwise.specs import Public, Secret, State, Stored

# A client with a bundle does without the rest, and above all without the compiler. Each is imported when it is used.
if TYPE_CHECKING:
    from slotwise.api import compile
    from slotwise.compiler.frontends.numpy.rules.lookups import take
    from slotwise.deploy.remote import Remote, connect
    from slotwise.deploy.server import Server
else:
    _LAZY = {
        "compile": "slotwise.api",
        "take": "slotwise.compiler.frontends.numpy.rules.lookups",
        "connect": "slotwise.deploy.remote",
        "Remote": "slotwise.deploy.remote",
        "Server": "slotwise.deploy.server",
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'slotwise' has no attribute {name!r}")
        return getattr(import_module(_LAZY[name]), name)

    def __dir__() -> list[str]:
        return [*globals(), *_LAZY]


__all__ = [
    "Client",
    "Encryptor",
    "Error",
    "Program",
    "Public",
    "Remote",
    "Secret",
    "Server",
    "State",
    "Stored",
    "compile",
    "connect",
    "load",
    "take",
]
