"""The codes in which a client may send an argument, so that the server can compare it exactly at a small depth.

An element has a *key*, an integer that is in the same order: an integer's is itself, and a float's is made of its bits.
A code writes the key's distance from the lowest one as digits, and each digit as bits, which are its *planes*. In base
4, a thermometer code writes the digit 2 as `1 1 0`, and a one-hot code writes it as `0 0 1 0`.

A code depends only on an argument's dtype and bounds, and each element is coded by itself.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from slotwise.base.arrays import Array, Shape

FloatBits = Literal[0, 16, 32, 64]  # the width that keys are taken at, or 0 for integers


def to_keys(values: ArrayLike, float_bits: FloatBits) -> Array:
    """Returns the keys as int64. Both zeros of a float have the key 0, and neighbouring floats neighbouring keys."""
    if not float_bits:
        return np.asarray(values, np.int64)
    with np.errstate(over="ignore"):
        floats = np.asarray(values, float).astype(f"f{float_bits // 8}")
    sizes = np.asarray(np.abs(floats)).view(f"i{float_bits // 8}").astype(np.int64)
    return np.where(floats < 0, -sizes, sizes)


def from_keys(keys: Array, float_bits: FloatBits) -> Array:
    """Returns the values with these keys, as int64 or float64."""
    if not float_bits:
        return keys
    sizes = np.asarray(np.abs(keys)).astype(f"i{float_bits // 8}").view(f"f{float_bits // 8}").astype(float)
    return np.where(keys < 0, -sizes, sizes)


@dataclass(frozen=True)
class Code:
    """How a client writes each element of one argument as bits."""

    kind: Literal["thermometer", "one-hot"]  # a thermometer code in base 2 is plain binary
    base: int
    digits: int
    lowest: int  # the key that is written as zero
    float_bits: FloatBits = 0
    unit: int = 0  # with one, it holds only some digits of a longer number, of which the lowest counts so many keys

    @property
    def planes(self) -> int:
        return self.base - (self.kind == "thermometer")

    @property
    def significance(self) -> Array:
        """The power of the base that each digit counts, in the order in which they are sent.

        They come in an odd number of blocks, each in bit-reversed order. So neighbouring digits are half a block
        apart, and once they are merged the same holds again.
        """
        halvings = (self.digits & -self.digits).bit_length() - 1
        return np.arange(self.digits).reshape(-1, *[2] * halvings).transpose(0, *range(halvings, 0, -1)).ravel()

    def holds(self, values: ArrayLike) -> bool:
        """Tells whether it can write these values. Some digits of a longer number can be taken of any."""
        keys = [] if self.unit else to_keys(values, self.float_bits).tolist()
        return all(0 <= key - self.lowest < self.base**self.digits for key in keys)

    def split_digits(self, keys: Array) -> Array:
        """Returns the digits of each key, along a new first axis."""
        rest, digits = (keys.ravel() - self.lowest).view(np.uint64), []  # which wraps to the true distance
        rest = rest // np.uint64(self.unit or 1)
        for _ in range(self.digits):
            rest, digit = np.divmod(rest, np.uint64(self.base))
            digits.append(digit.astype(np.int32))
        return np.array(digits)[self.significance].reshape(self.digits, *keys.shape)

    def encode(self, values: Array) -> Array:
        """Returns the bits, as `[plane, digit, ...]`."""
        digits = self.split_digits(to_keys(values, self.float_bits))
        compare = np.less if self.kind == "thermometer" else np.equal
        return np.asarray(compare.outer(np.arange(self.planes), digits), np.int8)

    def describe(self) -> str:
        count = f"{self.digits} digit{'s' * (self.digits > 1)}"
        code = f"{count} in binary" if self.planes == 1 else f"{count} of base {self.base} in a {self.kind} code"
        code += f", in units of {self.unit:,}" * bool(self.unit)
        return code + f", from its bits as a float{self.float_bits}" * bool(self.float_bits)


class Spread(NamedTuple):
    """A broadcast that the client makes, where the server would need rotations for each digit."""

    view: Shape  # the argument's, with further axes of size 1
    shape: Shape


class Form(NamedTuple):
    """One of the tensors that a circuit takes: an argument as it is, or in a code."""

    argument: int
    code: Code | None = None
    spread: Spread | None = None

    @property
    def row_axis(self) -> int:
        """The axis that the argument's first has become."""
        sizes = self.spread.view if self.spread else ()
        return 2 * bool(self.code) + next((axis for axis, size in enumerate(sizes) if size > 1), 0)

    def shape_for(self, shape: Shape) -> Shape:
        return (
            (self.code.planes, self.code.digits, *(self.spread.shape if self.spread else shape)) if self.code else shape
        )

    def encode(self, values: Array) -> Array:
        if not self.code:
            return values
        bits = self.code.encode(values.reshape(self.spread.view) if self.spread else values)
        return np.broadcast_to(bits, self.shape_for(values.shape))

    def describe(self) -> str:
        copies = math.prod(self.spread.shape) // math.prod(self.spread.view) if self.spread else 1
        return (self.code.describe() if self.code else "it is") + f", in {copies} copies" * (copies > 1)
