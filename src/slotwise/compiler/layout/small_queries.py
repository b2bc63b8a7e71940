"""Lets a small argument that is broadcast over a stored table take a ciphertext for each of its elements.

The digits of a key, say, are each compared with a whole column. With one digit in every slot of a ciphertext, that
takes no rotation and no mask, and the request does not grow with the table.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable

import numpy as np
from xdsl.ir import SSAValue

from slotwise.base.arrays import Shape, take
from slotwise.compiler.analysis.linear_map import LinearMap
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.fhe.layout import Layout, power_of_two

_MOST_CIPHERTEXTS = 64


def find_small_queries(arguments: Iterable[SSAValue], kept: Collection[SSAValue]) -> set[SSAValue]:
    """Returns the small arguments that come with each call, if the server keeps a larger one."""
    sizes = {argument: math.prod(shape_of(argument.type)) for argument in arguments}
    if all(sizes[argument] <= _MOST_CIPHERTEXTS for argument in kept):
        return set()
    return {argument for argument, size in sizes.items() if size <= _MOST_CIPHERTEXTS and argument not in kept}


def spread_query(gather: LinearMap, target: Layout, shape: Shape, slots: int) -> Layout | None:
    """Returns the layout of the gather's source that has each distinct ciphertext of its result once."""
    places = target.index(slots)
    distinct = places.numbers[sorted(set(gather.find_representatives(places.values())))].tolist()
    if not 1 < len(distinct) <= _MOST_CIPHERTEXTS:
        return None
    table = np.concatenate([take(gather.index.ravel(), places[number], -1) for number in distinct])
    return Layout.from_table(shape, table, power_of_two(len(table)))
