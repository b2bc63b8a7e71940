"""Tells a table's labels from its data: the titles and headers above it, and the rows' names beside it.

A word above a number may be a name or a spoilt value, and no rule can tell which. So what is skipped is announced in a
note. Where two common ways of saving give the same text and different numbers, the file is refused.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from slotwise.base.formatting import escape_unprintable, shorten
from slotwise.base.headers import Header

WORD = re.compile(r"[^\W\d_eE]")
_MISSING = re.compile(r"[-+]?(nan|inf|infinity)|n/?a|null|none|true|false|\?|-|#n/a|#[a-z/0]+[!?]", re.I)
_UNNAMED = re.compile(r"(Unnamed: 0(\.\d+)?)?")  # pandas calls an index so, once it has read it back as a column
_MOST_QUOTED_LINES = 4

Note = tuple[int, str]  # a line, and what to tell the user of it


class Row(NamedTuple):
    line: int
    cells: list[str]
    text: str  # as the file has it, with its quotation marks

    @property
    def is_comment(self) -> bool:
        return self.text.startswith("# ") or self.cells[0].startswith("# ")


class UnreadableError(Exception):
    """A refusal that lacks its file. Its arguments are the line, the cause and the way out."""


def split_headings(rows: Sequence[Row]) -> tuple[Sequence[Row], Sequence[Row]]:
    """Returns the titles and headers, and the data.

    A line of both words and values is data, unless a header follows it.
    """
    only_values = (any(row.cells) and all(map(_is_value, filter(None, row.cells))) for row in rows)
    first = next((number for number, found in enumerate(only_values) if found), len(rows))
    if first == len(rows) and rows:
        first -= any(map(_is_value, rows[-1].cells))
    if first == len(rows):
        raise UnreadableError(0, "this file holds no numbers", "Put one row of numbers on each line.")
    while first and _may_be_data(rows[first - 1], len(rows[first].cells)):
        first -= 1
    if not first and len(rows) > 1 and _is_header_of_numbers(rows[0], rows[1:]):
        first = 1
    return rows[:first], rows[first:]


def count_label_columns(headings: Sequence[Row], rows: Sequence[Row], separator: str) -> int:
    """Returns how many columns at the left hold the rows' names.

    pandas and R's `write.csv` give such a column an empty name. R's `write.table` leaves its name out of the header.
    """
    if not headings:
        return 0
    header, width = headings[-1], len(rows[0].cells)
    is_marked = _has_quoted_row_names(rows) or _has_words_for_row_names(rows)
    if _lacks_one_name(header, width):
        # A title has spaces and commas of its own, but hardly a tab or a semicolon.
        return int(is_marked or (width > 2 and separator not in " ," and _counts_rows(rows)))
    count = len([*takewhile(_UNNAMED.fullmatch, header.cells)])
    if len(header.cells) != width or not 0 < count < width or not all(header.cells[count:]):
        return 0
    above = headings[-2] if len(headings) > 1 and _names_every_column(headings[-2], width) else None
    if header.cells.count("") > 1:
        if above or count == width - 1:  # units for the last columns, or a title that stands in from the edge
            return 0
        raise UnreadableError(
            header.line,
            f"the first {count} columns have no name, so they could be data or the names of the rows",
            "Name them if they are data. If not, delete them.",
        )
    if above and not is_marked:
        raise UnreadableError(
            header.line,
            f"column 1 has a name on line {above.line} and none here, so it could be data or the names of the rows",
            f"Delete this line if the column is data. If not, delete line {above.line}.",
        )
    return count


def require_clear_row_names(headings: Sequence[Row], rows: Sequence[Row], separator: str) -> None:
    """Refuses a first column that is about to be read as data, if R or pandas may have written it as row numbers."""
    width, names = len(rows[0].cells), [row.cells[0] for row in rows]
    if not headings:
        if _has_quoted_row_names(rows) and _counts_rows(rows):
            raise UnreadableError(
                rows[0].line,
                "column 1 could be data, or the numbers of the rows as R writes them",
                "If it is data, put a line above that names every column. If not, delete it.",
            )
        return
    header = headings[-1]
    if _lacks_one_name(header, width) and header.line + 1 == rows[0].line and len(set(names)) == len(names):
        is_like_title = separator == " " or width == 2 or sum(not row.is_comment for row in headings) > 1
        if _counts_rows(rows) or (all(map(str.isdigit, names)) and not is_like_title):
            start = {"\t": '"" and a tab', " ": '"" and a space'}.get(separator, f'""{separator}')
            raise UnreadableError(
                header.line,
                f"{_quote(header)} names all columns but one, so column 1 could be data or the names of the rows",
                f"If it holds their names, start this line with {start} as R's write.csv does. If it is data, name "
                "every column, or leave a blank line under a title.",
            )


def require_clear_first_row(rows: Sequence[Row]) -> None:
    """Refuses a table without a header whose first line is what pandas writes for columns without names."""
    width = len(rows[0].cells)
    decimals = all("." in row.cells[0] for row in rows[1:])
    if _counts_from(0, rows[0].cells) and len(rows) > 1 and (width > 1 or decimals):
        raise UnreadableError(
            rows[0].line,
            "this line could be data, or the numbers of the columns as pandas writes them",
            "Delete it if it is a header. If it is data, put a line of names above it.",
        )


def list_headers(headings: Sequence[Row], width: int, labels: int) -> tuple[Header, ...]:
    """Returns the names over the `width` columns of data, of which two lines may give some: names and units, say."""
    headers = []
    for row in headings[-2 if width > 1 else -1 :]:
        cells = row.cells[row.cells[0] == "#" and row.is_comment :]
        if len(cells) in (width, width + labels):
            names = (cells[0].removeprefix("# "), *cells[1:])[-width:]
            if len([*filter(None, names)]) >= min(width, 2) and not _counts_from(0, names):
                headers.append(names)
    return tuple(headers)


def describe_choices(headings: Sequence[Row], rows: Sequence[Row], labels: int) -> Iterator[Note]:
    """Yields a note on each line and column that is skipped, and on each that is read although it looks like labels."""
    width = len(rows[0].cells)
    yield from describe_titles(headings, (width, width - labels))
    if labels:
        yield rows[0].line, f"{'column 1 is' if labels == 1 else f'columns 1 to {labels} are'} skipped, as row names"
    elif width > 1 and len(rows) > 1 and _counts_rows(rows):
        yield rows[0].line, "column 1 is read as data. Delete it if it only numbers the rows"
    names = headings[-1].cells[labels:] if headings else []
    if len(names) == width - labels and 0 < names.count("") < len(names) - 1:
        yield headings[-1].line, f"column {labels + names.index('') + 1} has no name, and is read as data"
    if not headings and len(rows) > 1 and _is_evenly_spaced(rows[0]) and not _is_evenly_spaced(rows[1]):
        yield rows[0].line, f"{_quote(rows[0])} is read as data. If it is a header, put each name in double quotes"


def describe_titles(headings: Sequence[Row], header_widths: Sequence[int] = ()) -> Iterator[Note]:
    """Yields a note on each line above the data that is skipped, other than a comment."""
    skipped = [row for row in headings if not row.is_comment]
    if more := skipped[:-_MOST_QUOTED_LINES]:
        yield more[0].line, f"{_quote(more[0])} and all down to line {more[-1].line} are skipped, as titles"
    for row in skipped[-_MOST_QUOTED_LINES:]:
        yield row.line, f"{_quote(row)} is skipped, as a {'header' if len(row.cells) in header_widths else 'title'}"


def normalize_text(text: str) -> str:
    """Returns a name or a category as a cell has it, once it is read, however its accents were composed."""
    return unicodedata.normalize("NFC", text.strip().replace("\u2212", "-"))


def _quote(row: Row) -> str:
    return f"'{escape_unprintable(shorten(row.text))}'"


def _is_value(cell: str) -> bool:
    """Returns whether it stands where a number would, even if it is not one."""
    return bool(_MISSING.fullmatch(cell) or (re.match(r"\W*\d", cell) and not WORD.search(cell)))


def _may_be_data(row: Row, width: int) -> bool:
    if row.cells[0].startswith("# ") or (len(row.cells) != width and WORD.search(row.cells[0])):
        return False
    if width == 1 and re.search(r"^$|(?<![\w.])\d", row.cells[0]):
        return True  # such as "5 kg" or "about 5", which no neighbour gives away
    return any(map(_is_value, row.cells))


def _is_header_of_numbers(top: Row, rows: Sequence[Row]) -> bool:
    """Returns whether a first line is a header in spite of its numbers: pandas's own, or the only one in quotes."""
    first, *others = top.cells
    if not first and others and _counts_from(0, others):
        return True
    names = others if not first and others else top.cells
    return (
        top.text.count('"') >= 2 * len(top.cells)
        and len(rows[0].cells) - len(top.cells) in (0, int(_has_quoted_row_names(rows)))
        and not any(not name or _MISSING.fullmatch(name) or _needs_quotes(name) for name in names)
        and not any(row.text.endswith('"') for row in rows)
    )


def _needs_quotes(cell: str) -> bool:
    """Returns whether it is a number that may be quoted only for its comma or its space."""
    return _is_value(cell) and bool(re.search(r"[,\s]", cell))


def _names_every_column(header: Row, width: int) -> bool:
    return len(header.cells) == width and all(header.cells) and not header.is_comment


def _lacks_one_name(header: Row, width: int) -> bool:
    return _names_every_column(header, width - 1)


def _has_quoted_row_names(rows: Sequence[Row]) -> bool:
    """Returns whether the first column alone is in quotes, which is how R tells names from numbers."""
    return all(row.text.startswith('"') and not row.text.endswith('"') for row in rows) and not any(
        _needs_quotes(row.cells[0]) for row in rows
    )


def _has_words_for_row_names(rows: Sequence[Row]) -> bool:
    names = {row.cells[0] for row in rows}
    return len(names) == len(rows) and all(name[:1].isalpha() and not _is_value(name) for name in names)


def _counts_rows(rows: Sequence[Row]) -> bool:
    return any(_counts_from(start, [row.cells[0] for row in rows]) for start in (0, 1))


def _counts_from(start: int, cells: Sequence[str]) -> bool:
    return all(cell == str(number) for number, cell in enumerate(cells, start))


def _is_evenly_spaced(row: Row) -> bool:
    """Returns whether it rises as years, wavelengths or the numbers of columns do."""
    if not all(re.fullmatch(r"\d{1,9}", cell) for cell in row.cells):
        return False
    steps = {int(b) - int(a) for a, b in pairwise(row.cells)}
    return row.cells == ["0"] or steps == {1} or (len(row.cells) > 2 and len(steps) == 1 and min(steps) > 0)
