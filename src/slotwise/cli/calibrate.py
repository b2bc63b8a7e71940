"""`slotwise calibrate`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from slotwise.base.files import write_file, writing
from slotwise.base.progress import tracked
from slotwise.cli.files import check_writable
from slotwise.compiler.calibration import measure, points
from slotwise.errors import InputError
from slotwise.fhe.costs import Costs, calibrated_path
from slotwise.runtime.backends import backend_named

_REPEATS = 3


def calibrate(
    backend: Annotated[str, typer.Option(help="seal, lattigo or openfhe.")] = "seal",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write here, and not where the compiler looks for it.")
    ] = None,
    largest_ring: Annotated[int, typer.Option(min=2048, help="Extrapolate to larger ring degrees than this.")] = 32768,
    runs: Annotated[int, typer.Option(min=1, help="Through all the measurements. The best of each counts.")] = 3,
) -> None:
    """Measure a backend's ops on this machine. Later compiles choose layouts by these times."""
    library = backend_named(backend)
    if library.costs != backend:
        raise InputError(f"{backend} has no costs of its own", f"Calibrate {library.costs}, whose table it uses.")
    path = output or calibrated_path(backend)
    if output is None:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
    check_writable(path)
    every = points(library, largest_ring)
    sweeps = [measure(library, *point, _REPEATS) for point in tracked(every * runs, "Measuring")]
    # A shared machine slows down for seconds at a time, so each point keeps the best of sweeps that are far apart.
    costs = Costs([min(sweeps[at :: len(every)], key=lambda each: sum(each.ms.values())) for at in range(len(every))])
    write_file(path, costs.text().encode())
    print(f"Wrote {path}")
