"""slotwise compiles NumPy functions and MLIR files to run on encrypted data."""

from slotwise.compiler import compile
from slotwise.errors import Error
from slotwise.frontends.numpy.rules.tables import take
from slotwise.program import Program
from slotwise.specs import Public, Secret

__all__ = ["Error", "Program", "Public", "Secret", "compile", "take"]
