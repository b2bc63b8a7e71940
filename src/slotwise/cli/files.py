"""Names a command's files in a refusal, and checks that its outputs can be written."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from slotwise.base.files import writing
from slotwise.deploy.format.envelope import require_no_key
from slotwise.errors import InputError, Location, locating


def locate_files(paths: Sequence[Path] | None) -> Location:
    return Location(", ".join(map(str, paths or ())))


def check_writable(*paths: Path | None, reads: Sequence[Path] = ()) -> None:
    """Refuses, before any work, an output that cannot be written or would replace an input, an output or a key."""
    taken = {os.path.realpath(path) for path in reads}
    for path in filter(None, paths):
        with locating(Location(str(path))), writing(path):
            if (
                path.is_dir()
                or not path.parent.is_dir()
                or not os.access(path if path.exists() else path.parent, os.W_OK)
            ):
                raise InputError("cannot write this file", "Name a file in a folder that exists and can be written.")
            if os.path.realpath(path) in taken:
                raise InputError("this file is named twice, and one use would overwrite the other", "Name another.")
            require_no_key(path)
        taken.add(os.path.realpath(path))
