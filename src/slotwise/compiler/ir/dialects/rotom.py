"""The `rotom` attributes: a layout as a list of digits, and the seed layouts of a value.

Both of HEIR's syntaxes are read, and the second is written. The digits after the bar count slots.

    #rotom.layout<dims = [#rotom.dim<dim = 0, size = 2, stride = 2>, #rotom.dim<dim = 0, size = 2>, ...], n = 8>
    #rotom.layout<n = 8, rolls = [(0, 1)], dims = [[0:2:2] | [0:2:1], [1:4:1]]>
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import ArrayAttr
from xdsl.ir import Attribute, Data, Dialect, ParametrizedAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from slotwise.compiler.ir.seed_layouts import COPIES, GAP, Dim, Seed

SEED = "rotom.seed"
OPEN = "rotom.open"  # beside a seed that the search starts from, but need not keep to

_LETTERS = {COPIES: "R", GAP: "G"}


@irdl_attr_definition
class DimAttr(Data[Dim]):
    name = "rotom.dim"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Dim:
        with parser.in_angle_brackets():
            if parser.parse_optional_punctuation("["):
                return _parse_short_dim(parser)
            fields = _parse_fields(
                parser, dict.fromkeys(("dim", "size", "stride"), parser.parse_integer), {"dim", "size"}
            )
            return _check_dim(parser, Dim(fields["dim"], fields["size"], fields.get("stride", 1)))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{_format_dim(self.data)}>")


@irdl_attr_definition
class LayoutAttr(Data[Seed]):
    name = "rotom.layout"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Seed:
        readers: dict[str, Callable[[], Any]] = {
            "n": parser.parse_integer,
            "dims": lambda: _parse_dims(parser),
            "rolls": lambda: _parse_rolls(parser),
        }
        with parser.in_angle_brackets():
            fields = _parse_fields(parser, readers, {"n", "dims"})
        (dims, bar), slots, rolls = fields["dims"], fields["n"], fields.get("rolls", ())
        if slots < 1 or slots & (slots - 1):
            parser.raise_error("n must be a power of two")
        if not all(0 <= a < len(dims) and 0 <= b < len(dims) and a != b for a, b in rolls):
            parser.raise_error("a roll must name two different dims")
        if bar is not None and math.prod(dim.size for dim in dims[bar:]) != slots:
            parser.raise_error(f"the dims after the bar must count {slots} slots")
        return Seed(dims, slots, rolls)

    def print_parameter(self, printer: Printer) -> None:
        seed = self.data
        bar = next(at for at in range(len(seed.dims) + 1) if math.prod(d.size for d in seed.dims[at:]) <= seed.slots)
        if math.prod(dim.size for dim in seed.dims[bar:]) != seed.slots:
            bar = 0
        parts = [seed.dims[:bar], seed.dims[bar:]] if bar else [seed.dims]
        dims = " | ".join(", ".join(map(_format_dim, part)) for part in parts)
        rolls = f"rolls = [{', '.join(map(str, seed.rolls))}], " if seed.rolls else ""
        printer.print_string(f"<n = {seed.slots}, {rolls}dims = [{dims.rstrip()}]>")


@irdl_attr_definition
class SeedAttr(ParametrizedAttribute):
    name = "rotom.seed"

    layouts: ArrayAttr[LayoutAttr]

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        with parser.in_angle_brackets():
            return [_parse_fields(parser, {"layouts": parser.parse_attribute}, {"layouts"})["layouts"]]

    def print_parameters(self, printer: Printer) -> None:
        printer.print_string("<layouts = ")
        printer.print_attribute(self.layouts)
        printer.print_string(">")


Rotom = Dialect("rotom", [], [DimAttr, LayoutAttr, SeedAttr])


def _format_dim(dim: Dim) -> str:
    return f"[{_LETTERS.get(dim.axis, dim.axis)}:{dim.size}:{dim.stride}]"


def _parse_fields(parser: AttrParser, readers: Mapping[str, Callable[[], Any]], required: set[str]) -> dict[str, Any]:
    """Parses `name = value, ...`, in any order."""

    def parse_field() -> tuple[str, Any]:
        if (name := parser.parse_identifier()) not in readers:
            parser.raise_error(f"expected one of: {', '.join(readers)}")
        parser.parse_punctuation("=")
        return name, readers[name]()

    fields = dict(parser.parse_comma_separated_list(parser.Delimiter.NONE, parse_field))
    if missing := required - fields.keys():
        parser.raise_error(f"expected {' and '.join(sorted(missing))}")
    return fields


def _parse_dims(parser: AttrParser) -> tuple[tuple[Dim, ...], int | None]:
    """Returns the dims, and how many come before the bar, if there is one."""
    dims: list[Dim] = []
    bar = None
    parser.parse_punctuation("[")
    while not parser.parse_optional_punctuation("]"):
        if bar is None and parser.parse_optional_punctuation("|"):
            bar = len(dims)
            continue
        if dims and bar != len(dims):
            parser.parse_punctuation(",")
        if parser.parse_optional_punctuation("["):
            dims.append(_parse_short_dim(parser))
        elif isinstance(attribute := parser.parse_attribute(), DimAttr):
            dims.append(attribute.data)
        else:
            parser.raise_error("expected a dim")
    return tuple(dims), bar


def _parse_short_dim(parser: AttrParser) -> Dim:
    """Parses `axis:size:stride]`, after the opening bracket."""
    axis = next((axis for axis, letter in _LETTERS.items() if parser.parse_optional_keyword(letter)), None)
    numbers = [parser.parse_integer() if axis is None else axis]
    for _ in range(2):
        parser.parse_punctuation(":")
        numbers.append(parser.parse_integer())
    parser.parse_punctuation("]")
    return _check_dim(parser, Dim(*numbers))


def _parse_rolls(parser: AttrParser) -> tuple[tuple[int, int], ...]:
    def parse_roll() -> tuple[int, int]:
        if len(pair := parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_integer)) != 2:
            parser.raise_error("a roll must name two different dims")
        return pair[0], pair[1]

    return tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parse_roll))


def _check_dim(parser: AttrParser, dim: Dim) -> Dim:
    if dim.axis < GAP or dim.size < 1 or dim.stride < 1:
        parser.raise_error("a dim needs an axis, R or G, and a positive size and stride")
    return dim
