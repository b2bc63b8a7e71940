"""`slotwise calibrate`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from slotwise.base.files import write_file, writing
from slotwise.base.progress import track
from slotwise.calibration import list_points, measure
from slotwise.cli.files import check_writable
from slotwise.errors import InputError
from slotwise.fhe.capabilities import DEFAULT_BACKEND
from slotwise.fhe.costs import Costs, calibrated_path
from slotwise.runtime.backends import find_backend

_REPEATS = 3


def calibrate(
    backend: Annotated[str, typer.Option(help="lattigo, seal or openfhe.")] = DEFAULT_BACKEND,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write here, and not where the compiler looks for it.")
    ] = None,
    largest_ring: Annotated[int, typer.Option(min=2048, help="Extrapolate to larger ring degrees than this.")] = 32768,
    runs: Annotated[int, typer.Option(min=1, help="Through all the measurements. The best of each counts.")] = 3,
) -> None:
    """Measure a backend's ops on this machine. Later compiles choose layouts by these times."""
    library = find_backend(backend)
    if library.target != backend:
        raise InputError(f"{backend} has no costs of its own", f"Calibrate {library.target}, whose table it uses.")
    path = output or calibrated_path(backend)
    if output is None:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
    check_writable(path)
    every = list_points(library, largest_ring)
    sweeps = [measure(library, point, _REPEATS) for point in track(every * runs, "Measuring")]
    # A shared machine slows down for seconds at a time, so each point keeps the best of sweeps that are far apart.
    costs = Costs([min(sweeps[at :: len(every)], key=lambda each: sum(each.ms.values())) for at in range(len(every))])
    write_file(path, costs.text().encode())
    print(f"Wrote {path}")
