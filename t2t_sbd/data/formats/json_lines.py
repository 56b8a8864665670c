"""JSON Lines: one object a line."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from t2t_sbd.data.formats.records import NESTED, REMEDY, Field, choose_fields
from t2t_sbd.data.formats.rows import BadRow, Row
from t2t_sbd.data.formats.selection import Selection
from t2t_sbd.data.lines import compose, read_lines


def read_json_lines(path: Path, selection: Selection) -> Iterator[Row]:
    """Yield each object's pair. The first object that has one decides the fields of all."""
    fields = None
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            yield "", ""
        elif (record := _object(line)) is None:
            remedy = "Give one whole object a line (JSON Lines)."
            yield BadRow(f"line {number}", "is not a JSON object", line, remedy)
        else:
            fields = fields or _choose(path, selection, record)
            try:
                source, target = (_text(record, field) for field in fields or ())
            except (KeyError, AttributeError, ValueError):
                names = [field[-1] for field in fields] if fields else selection.columns
                fault = f"lacks the texts {' and '.join(names or ('source', 'target'))}"
                yield BadRow(f"line {number}", fault, line, REMEDY)
            else:
                yield source, target


def _object(line: str) -> dict[str, Any] | None:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def _choose(path: Path, selection: Selection, record: dict[str, Any]) -> list[Field] | None:
    nested = record[NESTED] if isinstance(record.get(NESTED), dict) else {}
    flat = [name for name in record if not (nested and name == NESTED)]
    return choose_fields(path, selection, flat, list(nested), ordered=False)


def _text(record: dict[str, Any], field: Field) -> str | None:
    text = record[NESTED].get(field[1]) if len(field) == 2 else record[field[0]]
    if text is None:
        return None if len(field) == 2 else ""
    text.encode()  # This refuses numbers, and halves of surrogate pairs.
    return compose(text)
