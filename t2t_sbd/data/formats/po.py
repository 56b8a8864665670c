"""The PO files of gettext, in which programs are translated."""

import functools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from babel.messages import Catalog, Message
from babel.messages.pofile import PoFileError, PoFileParser

from t2t_sbd.data.formats.rows import BadRow, Row, Sides
from t2t_sbd.data.formats.selection import Selection
from t2t_sbd.data.lines import read_head, read_lines

_CHARSET = re.compile(rb'(?m)^"Content-Type:.*charset=(?!CHARSET)([\w.:-]+)')
_HEADER_FIELD = re.compile(r"(?m)^([\w-]+):(.*)")
_LINE = re.compile(r'#.*|(msg\S+ +)?".*"')
_MOST_FORMS = 6  # Arabic's


class _Messages(Catalog):
    """Takes what the parser finds, in order, where a catalog would merge and keep it all."""

    num_plurals = _MOST_FORMS

    def __init__(self) -> None:
        super().__init__()
        self._found: list[Message] = []

    def __setitem__(self, id: Any, message: Message) -> None:
        self._found.append(message)

    def parse(self, entry: list[str]) -> list[Message] | None:
        """Return the message of an entry's lines, or None if they are not valid."""
        self._found = []
        try:
            PoFileParser(self, abort_invalid=True).parse(entry)
        except (PoFileError, ValueError, IndexError):
            return None
        # Babel cuts off a string's first and last characters, whether they are quotes or not.
        return self._found if all(map(_LINE.fullmatch, entry)) else None


def read_po(path: Path, selection: Selection) -> Iterator[Row]:
    """Yield each message with its translation. A fuzzy one, which is a tool's guess, has none."""
    declared = _CHARSET.search(read_head(path))
    is_backwards = functools.cache(functools.partial(selection.is_backwards, path))
    catalog, backwards = _Messages(), False
    for number, entry in _entries(read_lines(path, declared[1].decode() if declared else "UTF-8")):
        if (messages := catalog.parse(entry)) is None:
            remedy = "msgfmt --check tells what is wrong."
            yield BadRow(f"line {number}", "begins no valid PO entry", "\n".join(entry), remedy)
            continue
        for message in messages:
            if message.id:
                yield from (pair[::-1] if backwards else pair for pair in _pairs(message))
            elif header := dict(_HEADER_FIELD.findall(str(message.string))):
                names = (header.get(name, "") for name in ("X-Source-Language", "Language"))
                backwards = is_backwards(*(name.partition("@")[0] for name in names))


def _entries(lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield each entry's first line number and its lines, so that a bad one spoils no other."""
    entry: list[str] = []
    start, has_id = 0, False
    for number, line in enumerate(map(str.strip, lines), 1):
        if has_id and line.startswith(("#", "msgctxt ", "msgid ")):
            yield start, entry
            entry, has_id = [], False
        if line.startswith("#~"):  # An obsolete entry takes its flags with it.
            entry = []
        elif line and (not line.startswith("#") or line.startswith("#,")):
            start = start if entry else number
            entry.append(line)
            has_id = has_id or line.startswith("msgid ")
    if entry:
        yield start, entry


def _pairs(message: Any) -> Iterator[Sides]:
    """The singular goes with the first form, and the plural with the second if there is one."""
    if not message.pluralizable:
        yield message.id, None if message.fuzzy else message.string or None
        return
    yield message.id[0], None if message.fuzzy else message.string[0] or None
    if message.string[1] and not message.fuzzy:
        yield message.id[1], message.string[1]
