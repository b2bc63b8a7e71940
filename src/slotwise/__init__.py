"""slotwise compiles NumPy functions, ONNX models and MLIR files to run on encrypted data."""

from slotwise.api import compile
from slotwise.compiler.frontends.numpy.rules.lookups import take
from slotwise.deploy.client import Client, Encryptor
from slotwise.deploy.remote import Remote, connect
from slotwise.deploy.server import Server
from slotwise.errors import Error
from slotwise.program import Program, load
from slotwise.specs import Public, Secret

__all__ = [
    "Client",
    "Encryptor",
    "Error",
    "Program",
    "Public",
    "Remote",
    "Secret",
    "Server",
    "compile",
    "connect",
    "load",
    "take",
]
