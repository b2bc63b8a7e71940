"""Tables as the Go workers have them: the number of rows, their length, and then the words, 64-bit little-endian."""

from collections.abc import Sequence

import numpy as np

from slotwise.base.arrays import Array, centred
from slotwise.fhe.parameters import Parameters
from slotwise.runtime.sides import Sizes


def table(words: Array) -> bytes:
    return np.array(words.shape, "<i8").tobytes() + words.tobytes()


def numbers(*row: int) -> bytes:
    return table(np.array([row], "<i8"))


def slots(values: Array, parameters: Parameters) -> bytes:
    t = parameters.plain_modulus
    return table((values % t).astype("<i8") if t else values.astype("<f8"))


def read_table(part: bytes) -> Array:
    """The words, as integers."""
    words = np.frombuffer(part, "<i8")
    return words[2:].reshape(words[:2])


def read_slots(part: bytes, parameters: Parameters) -> list[Array]:
    words, t = read_table(part), parameters.plain_modulus
    return list(centred(words, t) if t else words.view("<f8"))


def read_sizes(parts: Sequence[bytes]) -> Sizes:
    (secret, public), keys, inputs, outputs = (read_table(part)[0].tolist() for part in parts)
    return Sizes(secret, public, keys, inputs, outputs)
