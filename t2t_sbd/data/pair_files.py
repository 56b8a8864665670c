"""Files that hold both sides of a corpus. The name tells the format."""

import pkgutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from t2t_sbd.data.compression import extension
from t2t_sbd.data.formats import delimited
from t2t_sbd.data.formats.rows import BadRow, Row, good_rows
from t2t_sbd.data.formats.selection import Selection
from t2t_sbd.data.formats.wmt_xml import is_wmt_xml
from t2t_sbd.data.formats.xml_units import local_name, outline
from t2t_sbd.data.problem import Pair
from t2t_sbd.errors import UserError

_READERS = {
    ".csv": "delimited:read_csv",
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json_lines:read_json_lines"),
    ".po": "po:read_po",
    ".xml": "wmt_xml:read_wmt_pairs",
}
_NEVER_LINES = {
    ".parquet": "parquet:read_parquet",
    ".tmx": "tmx:read_tmx",
    **dict.fromkeys((".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".mxliff"), "xliff:read_xliff"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "workbook:read_workbook"),
}


def holds_only_pairs(path: Path) -> bool:
    """Return whether a file's format is one that cannot also be read as lines of sentences."""
    return _format(path) in _NEVER_LINES


def read_rows(path: Path, selection: Selection) -> Iterator[Row]:
    """Yield a file's rows, good and bad. Any unknown name means TSV."""
    kind = _format(path)
    if kind == ".xml" and not is_wmt_xml(outline(path)):
        raise UserError(
            f"{path} is not TMX, XLIFF or WMT's XML with both sides. "
            "For a file of <seg> elements a side, use --source and --target."
        )
    reader = (_READERS | _NEVER_LINES).get(kind, "delimited:read_tsv")
    return pkgutil.resolve_name(f"t2t_sbd.data.formats.{reader}")(path, selection)


def read_corpus(
    path: Path, languages: Sequence[str] = (), columns: Sequence[str] = ()
) -> Iterator[Pair]:
    """Yield a file's pairs, without its few bad rows. A side that a unit lacks is empty."""
    for source, target in good_rows(path, read_rows(path, Selection(languages, columns))):
        yield source or "", target or ""


def read_tsv(path: Path) -> Iterator[Pair]:
    """Yield a pair for every line of a TSV but its header, and refuse a line that has none."""
    for row in delimited.read_tsv(path, Selection()):
        if isinstance(row, BadRow):
            remedy = "Give a source, a tab and its target, or a header that names the two."
            raise row._replace(remedy=remedy).refusal(path)
        yield row[0] or "", row[1] or ""


def _format(path: Path) -> str:
    """Return the extension, or for .xml the one that the root element calls for."""
    if extension(path) == ".xml" and path.is_file():
        return {"tmx": ".tmx", "xliff": ".xliff"}.get(local_name(outline(path)), ".xml")
    return extension(path)
