"""TSV and CSV."""

import collections
import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from t2t_sbd.data.formats.rows import BadRow, Row
from t2t_sbd.data.formats.selection import Selection
from t2t_sbd.data.formats.table import HEAD_ROWS, Cells, Dialect, table_pairs
from t2t_sbd.data.lines import read_lines

_SEPARATORS = {"\t": "tab", ";": "semicolon", ",": "comma", "|": "bar"}  # the first wins a tie
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_PART_QUOTED = re.compile(r'"(?:[^"]|"")*+"?|(?:[^"]|"")*+"|(?:[^"]|"")*+""')
_NO_WORDS = re.compile(r"[\d\s.,-]*")


def read_tsv(path: Path, selection: Selection) -> Iterator[Row]:
    """Yield the pairs of a table with tabs between its columns."""
    return _read(path, selection, "\t")


def read_csv(path: Path, selection: Selection) -> Iterator[Row]:
    """Yield the pairs of a table with the separator that a spreadsheet chose."""
    return _read(path, selection, "")


def _read(path: Path, selection: Selection, separator: str) -> Iterator[Row]:
    lines = enumerate(read_lines(path), 1)
    head = list(itertools.islice(lines, HEAD_ROWS))
    if head and (hint := re.fullmatch(r'"?sep=([\t;,|])"?', head[0][1])):  # Excel's
        separator, head = hint[1], head[1:]
    separator = separator or max(_SEPARATORS, key=lambda each: _regular_rows(head, each))
    numbered = itertools.chain(head, lines)
    rows: Iterator[Cells | BadRow]
    if separator != "\t" or _is_quoted([line for _, line in head]):
        rows = _unquoted(numbered, separator)
    else:
        rows = ((number, line.split("\t")) for number, line in numbered)
    dialect = Dialect("line", f"{_SEPARATORS[separator]}-separated columns", separator)
    yield from table_pairs(path, rows, selection, dialect)


def _regular_rows(head: Sequence[tuple[int, str]], separator: str) -> int:
    """Return how many rows this separator splits into one and the same number of columns."""
    filled = [line for _, line in head if line.strip()]
    if separator == "\t" and 2 * sum("\t" in line for line in filled) > len(filled):
        return len(head)  # Sentences seldom hold tabs, and their quotes may be text.
    rows = (row for row in _unquoted(head, separator) if not isinstance(row, BadRow))
    widths = collections.Counter(len(cells) for _, cells in rows if len(cells) > 1)
    return max(widths.values(), default=0)


def _is_quoted(lines: Sequence[str]) -> bool:
    """Return whether a TSV's quotes are a spreadsheet's, around every cell or where needed."""
    rows = [line.split("\t") for line in lines if line.strip()]
    cells = [cell for row in rows for cell in row if '"' in cell]
    wrapped = [cell for cell in cells if _QUOTED.fullmatch(cell)]
    bare = sum('"' not in c and not _NO_WORDS.fullmatch(c) for row in rows[1:] for c in row)
    if 2 * len(wrapped) > len(cells) and 10 * bare < len(wrapped) and len(wrapped) >= len(rows):
        return True
    return any('""' in cell[1:-1] for cell in wrapped) and all(map(_PART_QUOTED.fullmatch, cells))


def _unquoted(numbered: Iterable[tuple[int, str]], separator: str) -> Iterator[Cells | BadRow]:
    """Parse CSV. A quote that is left open costs its own line, not those that it swallows."""
    rest = iter(numbered)
    again: collections.deque[tuple[int, str]] = collections.deque()
    taken: list[tuple[int, str]] = []

    def lines() -> Iterator[str]:
        while line := again.popleft() if again else next(rest, None):
            taken.append(line)
            yield line[1] + "\n"

    while True:
        try:
            for cells in csv.reader(
                lines(), delimiter=separator, skipinitialspace=True, strict=True
            ):
                yield taken[0][0], cells
                taken.clear()
            return
        except csv.Error as error:
            (number, text), *swallowed = taken
            again.extendleft(reversed(swallowed))
            taken.clear()
            remedy = "Save the table again from a spreadsheet."
            yield BadRow(f"line {number}", f"is not valid CSV ({error})", text, remedy)
