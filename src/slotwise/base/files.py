"""Reads and writes whole files. A write is atomic: whatever happens, the file is the old one or the new one."""

from __future__ import annotations

import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from slotwise.base.frames import Part
from slotwise.base.limits import ARRAY_FILE, SAVED_FILE, require_bytes
from slotwise.errors import InputError, Location, locating

PathLike = str | os.PathLike[str]


def path_of(given: object) -> Path:
    """Returns a user's argument as a path, or refuses it."""
    if not isinstance(given, str | os.PathLike) or "\0" in str(given):
        raise InputError(f"a path must be a string or a Path, not {type(given).__name__}", "Name a file.")
    return Path(given)


def read_file(given: PathLike, most: int = SAVED_FILE) -> bytes:
    """Returns the file's bytes, unless there are more than `most`."""
    with reading(given) as file:
        return read_stream(file, most)


@contextmanager
def reading(given: PathLike) -> Iterator[BinaryIO]:
    """Opens a file, and gives its name to any refusal."""
    path = path_of(given)
    with locating(Location(str(path))):
        try:
            with path.open("rb") as file:
                yield file
        except OSError as error:
            raise InputError(f"cannot read this file: {error.strerror}", "Check its path.") from None


def read_stream(file: BinaryIO, most: int) -> bytes:
    """Reads up to a limit, since a pipe or a device does not say its size, and may never end."""
    if stat.S_ISREG((status := os.fstat(file.fileno())).st_mode):
        require_bytes(status.st_size, most)
        return file.read()
    data = file.read((most := min(most, ARRAY_FILE)) + 1)
    require_bytes(len(data), most)
    return data


def write_file(given: PathLike, data: bytes, private: bool = False) -> None:
    """Replaces the file. Only its owner can ever read a `private` one."""
    write_pieces(given, [data], private)


def write_pieces(given: PathLike, pieces: Iterable[Part], private: bool = False) -> None:
    """Does what `write_file` does, one piece at a time. Once it returns, the file outlives a power cut."""
    with writing(path := path_of(given)):
        if path.exists() and not path.is_file():
            with path.open("wb") as file:  # a pipe or a device cannot be replaced
                file.writelines(pieces)
            return
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".slotwise-{secrets.token_hex(8)}")
        mode = 0o600 if private else target.stat().st_mode & 0o777 if target.exists() else 0o666
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                file.writelines(pieces)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        except BaseException:
            with suppress(OSError):
                draft.unlink()
            raise
        sync_folder(target.parent)


def sync_folder(folder: Path) -> None:
    """Makes a folder's new names durable, where it can be opened and its file system can: not on Windows."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure to write into a refusal that names the path."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write here: {error.strerror}", "Name another place.", Location(str(path))) from None
