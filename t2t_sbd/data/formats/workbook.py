"""The workbooks of Excel and LibreOffice."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from t2t_sbd.data.compression import open_bytes, unpacking
from t2t_sbd.data.formats.rows import Row
from t2t_sbd.data.formats.selection import Selection
from t2t_sbd.data.formats.table import Cells, Dialect, table_pairs
from t2t_sbd.data.lines import compose
from t2t_sbd.errors import UserError, import_extra

log = logging.getLogger(__name__)


def read_workbook(path: Path, selection: Selection) -> Iterator[Row]:
    """Yield the pairs of the first visible sheet that is two cells wide or more."""
    dialect = Dialect("row", "columns", " | ", may_shift=False)
    return table_pairs(path, _rows(path), selection, dialect)


def _rows(path: Path) -> Iterator[Cells]:
    sheet = _sheet(path)
    # calamine leaves out the empty columns on the left, which --columns counts.
    margin = [""] * sheet.start[1]
    for number, values in enumerate(sheet.iter_rows(), 1):
        yield number, margin + [_text(value) for value in values]


def _sheet(path: Path) -> Any:
    calamine = import_extra("python_calamine", "xlsx")
    try:
        with unpacking(path), open_bytes(path) as stream:
            book = calamine.CalamineWorkbook.from_filelike(stream)
        shown = (calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible)
        names = [each.name for each in book.sheets_metadata if (each.typ, each.visible) == shown]
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        tables = (sheet for sheet in sheets if sheet.width > 1)
        first, others = next(tables, None), [repr(sheet.name) for sheet in tables]
    except calamine.CalamineError as error:
        raise UserError(
            f"{path} cannot be read as a workbook ({error!s:.100}). "
            "Save just the table as a new .xlsx, with no password."
        ) from None
    if first is None:
        raise UserError(f"{path} has no sheet with two columns, a source and a target.")
    if others:
        log.warning("Reading the sheet %r of %s, and not %s.", first.name, path, ", ".join(others))
    return first


def _text(value: object) -> str:
    """A formula gives its stored value, and an error such as #N/A an empty text."""
    return f"{value:.15g}" if isinstance(value, float) else compose(str(value))
