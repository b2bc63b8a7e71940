"""Starts OpenFHE's worker, which is the client and the server of one session."""

from __future__ import annotations

from pathlib import Path

from slotwise.executable import ClientSpec, Executable
from slotwise.fhe.capabilities import LIBRARIES
from slotwise.runtime.library import Library, Sizes
from slotwise.runtime.openfhe.environment import find_interpreter
from slotwise.runtime.workers.process import Process, count_cores
from slotwise.runtime.workers.proxies import ClientProxy, ServerProxy

# That interpreter has NumPy and none of slotwise's other dependencies, so the package's `__init__` must not run there.
_START = """
import sys, types
sys.modules["slotwise"] = package = types.ModuleType("slotwise")
package.__path__ = sys.argv[1:]
from slotwise.runtime.openfhe.worker import main
main()
"""


def _open_pair(executable: Executable, threads: int) -> tuple[ClientProxy, ServerProxy]:
    command: list[str | Path] = [find_interpreter(), "-I", "-B", "-c", _START, Path(__file__).parents[2]]
    worker = Process("OpenFHE worker", command, {"OMP_NUM_THREADS": str(min(threads, count_cores()))})
    library, sizes = LIBRARIES["openfhe"], _compute_sizes(executable.spec)
    client = ClientProxy(worker, executable.spec, library, sizes)
    return client, ServerProxy(worker, executable, library, sizes, threads)


def _compute_sizes(spec: ClientSpec) -> Sizes:
    """Returns the bytes of OpenFHE's objects, which have a word for each residue and no seed. The keys are one part."""
    poly, primes = 8 * spec.parameters.ring_degree, len(spec.parameters.primes)
    inputs, outputs = ([poly * (s.degree + 1) * (s.level + 1) for s in each] for each in (spec.inputs, spec.outputs))
    return Sizes(0, 0, [poly * len(spec.keys) * 2 * primes * (primes + 1)], inputs, outputs)


LIBRARY = Library(_open_pair, lambda spec: _compute_sizes(spec).traffic)
