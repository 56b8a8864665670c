"""From the rows of any table to pairs: the header, the two columns, and rows that do not fit."""

import collections
import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from t2t_sbd.data.formats.rows import BadRow, Row
from t2t_sbd.data.formats.selection import Selection, is_heading
from t2t_sbd.errors import UserError

log = logging.getLogger(__name__)

Cells = tuple[int, list[str]]
"""A row's number and its cells."""

HEAD_ROWS = 1000
"""How many rows are looked at to learn a table's shape."""

_TITLE_ROWS = 10
_REMEDY = "Choose the source and the target by number or by header name, as in --columns=1,2."


class Dialect(NamedTuple):
    """What sets a kind of table apart, in messages and in its rows."""

    row: str
    columns: str
    separator: str
    may_shift: bool = True
    """Whether a stray separator can move cells, so that a row of another width is in doubt."""


def table_pairs(
    path: Path, rows: Iterator[Cells | BadRow], selection: Selection, dialect: Dialect
) -> Iterator[Row]:
    """Yield each row's pair. A blank row is a blank pair."""
    head = list(itertools.islice(rows, HEAD_ROWS))
    filled = [row for row in head if not isinstance(row, BadRow) and "".join(row[1]).strip()]
    header, (source, target), width = _shape(path, filled, selection, dialect)
    least = max(source, target) + 1
    chosen = header or selection.columns
    for row in itertools.chain(head, rows):
        if isinstance(row, BadRow):
            yield row
            continue
        number, cells = row
        if chosen and not dialect.may_shift:
            cells = cells[:least]
        if number > header and least <= len(cells) and not "".join(cells[width:]).strip():
            yield cells[source], cells[target]
        elif not "".join(cells).strip():
            yield "", ""
        elif number > header:
            fault = f"has {len(cells)} {dialect.columns}, not {max(width, least)}"
            yield BadRow(f"{dialect.row} {number}", fault, dialect.separator.join(cells), _REMEDY)


def _shape(
    path: Path, filled: Sequence[Cells], selection: Selection, dialect: Dialect
) -> tuple[int, list[int], int]:
    """Return the header's number or 0, the two columns, and how many columns a row may fill."""
    if not filled:
        return 0, [0, 1], 2
    usual = collections.Counter(len(cells) for _, cells in filled).most_common(1)[0][0]
    # Above a header there may be a title, which fills one cell a row.
    below_title = [
        row for row in filled[:_TITLE_ROWS] if sum(bool(cell.strip()) for cell in row[1]) > 1
    ]
    (number, first), *rest = below_title or filled
    if columns := selection.by_number(usual):
        if max(columns) < len(first) and is_heading([first[column] for column in columns]):
            selection.settle([first[column] for column in columns])
            return number, columns, len(first)
        return 0, columns, max(usual, max(columns) + 1)
    # A cell that the next row repeats, as a column of language codes does, is no heading.
    following = [*(rest[0][1] if rest else ()), *[""] * len(first)]
    names = [cell * (cell != below) for cell, below in zip(first, following, strict=False)]
    if columns := selection.by_name(path, first if rest and rest[0][1] == first else names):
        selection.settle([first[column] for column in columns])
        return number, columns, len(first)
    if selection.columns and not (selection.is_dev and usual == 2):
        raise UserError(
            f"{path} has no header that names {' and '.join(selection.columns)}. Its first row is "
            f"{dialect.separator.join(first)!r:.120}. {_REMEDY}"
        )
    if selection.languages and not selection.is_dev:
        log.warning("%s names no languages, so its first column is the source.", path)
    return 0, [0, 1], 2
