"""Excel's workbooks."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from t2t_sbd.data.compression import open_bytes
from t2t_sbd.data.formats.rows import Row
from t2t_sbd.data.formats.selection import Selection
from t2t_sbd.data.formats.table import Cells, Dialect, table_pairs
from t2t_sbd.data.lines import compose
from t2t_sbd.errors import UserError, import_extra

log = logging.getLogger(__name__)


def read_xlsx(path: Path, selection: Selection) -> Iterator[Row]:
    """Yield the pairs of the first visible sheet that has a row of two cells."""
    return table_pairs(
        path, _rows(path), selection, Dialect("row", "columns", " | ", may_shift=False)
    )


def _rows(path: Path) -> Iterator[Cells]:
    openpyxl = import_extra("openpyxl", "xlsx")
    with open_bytes(path) as stream, _damage(path):
        with warnings.catch_warnings(action="ignore"):  # of styles and the like, which it skips
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
        tables = [s for s in visible if any(sum(map(bool, row)) > 1 for _, row in _cells(s))]
        if not tables:
            raise UserError(f"{path} has no sheet with two columns, a source and a target.")
        if len(tables) > 1:
            others = ", ".join(repr(sheet.title) for sheet in tables[1:])
            log.warning("Reading the sheet %r of %s, and not %s.", tables[0].title, path, others)
        yield from _cells(tables[0])


def _cells(sheet: Any) -> Iterator[Cells]:
    """Yield each row's texts. A formula gives its stored value, and an error such as #N/A none."""
    from openpyxl.cell.cell import ERROR_CODES
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # Some programs state them wrongly.
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = ["" if v is None or v in ERROR_CODES else compose(unescape(str(v))) for v in values]
        yield number, cells


@contextlib.contextmanager
def _damage(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise.
        raise UserError(
            f"{path} cannot be read as a workbook ({error!s:.100}). "
            "Save it again as .xlsx, with no password."
        ) from None
