"""Rewrites MLIR text into what xDSL's parser can read, and checks its limits. Every line stays where it is."""

from __future__ import annotations

import re
from math import prod

import numpy as np

from slotwise.base.limits import NESTING, nesting_error, require_shape
from slotwise.errors import Error, Location, SourceError

_STRING = r'"(?:[^"\\\n\v\f]++|\\["nt\\]|\\[0-9A-Fa-f]{2})*+"'
_QUOTES = re.compile(rf'{_STRING}|//.*|(?P<stray>")')
_LOCATION_TOKENS = re.compile(rf"{_STRING}|//.*|(?P<location>(?:#\w+\s*=\s*)?(?<![\w@%.$])loc\()|[()]")
_LIMITED = re.compile(rf"{_STRING}|//.*|(?P<opens>[\[({{])|(?P<closes>[\])}}])|<\s*+(?P<sizes>(?:\d++\s*+x\s*+)++)")
_PACKED_BOOLEANS = re.compile(r'dense<"0x([0-9a-fA-F]++)">(\s*:\s*tensor<((?:\d{1,9}x)*)i1>)')


def preprocess(text: str, file: str) -> str:
    # xDSL's lexer takes exponential time to give up on a string that does not end.
    if stray := next((token for token in _QUOTES.finditer(text) if token["stray"]), None):
        raise SourceError(
            "this string does not end, or holds a bad escape",
            "Close it. If the file was cut short, copy it again.",
            Location(file, text.count("\n", 0, stray.start()) + 1),
        )
    _check_limits(text := _strip_locations(text), file)
    return _PACKED_BOOLEANS.sub(_unpack_booleans, text)


def _check_limits(text: str, file: str) -> None:
    """Raises if the brackets nest too deeply, or a tensor is too large.

    xDSL recurses at each bracket, and writes out a constant in full however it is given.
    """
    depth = 0
    for token in _LIMITED.finditer(text):
        try:
            if sizes := token["sizes"]:
                require_shape([int(size.strip()[:30]) for size in sizes.split("x")[:-1]])
            elif (depth := depth + bool(token["opens"]) - bool(token["closes"])) > NESTING:
                raise nesting_error("the brackets")
        except Error as error:
            error.locate(Location(file, text.count("\n", 0, token.start()) + 1))
            raise


def _strip_locations(text: str) -> str:
    """Blanks out debug locations and their aliases, few of which xDSL can read."""
    if "loc(" not in text:
        return text
    pieces, kept, depth = [], 0, 0
    for token in _LOCATION_TOKENS.finditer(text):
        if depth:
            depth += bool(token["location"] or token[0] == "(") - (token[0] == ")")
            if not depth:
                pieces.append("\n" * text.count("\n", kept, token.end()))
                kept = token.end()
        elif token["location"]:
            pieces.append(text[kept : token.start()])
            kept, depth = token.start(), 1
    return "".join(pieces) + text[kept:]


def _unpack_booleans(literal: re.Match[str]) -> str:
    """Expands a hexadecimal literal of booleans.

    MLIR packs a tensor of i1 eight to a byte, and xDSL gives each element a byte.
    """
    count = prod(map(int, literal[3].split("x")[:-1]))
    if len(literal[1]) != 2 * -(-count // 8):
        return literal[0]
    bits = np.unpackbits(np.frombuffer(bytes.fromhex(literal[1]), np.uint8), count=count, bitorder="little")
    return f'dense<"0x{(bits * 255).tobytes().hex()}">{literal[2]}'
