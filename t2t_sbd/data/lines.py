"""Lines of UTF-8 text, ended by LF and by nothing else."""

import functools
import itertools
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from t2t_sbd.data.compression import open_bytes, unpacking
from t2t_sbd.errors import UserError

MAX_RECORD_BYTES = 10_000_000
"""The most that one line of a file, or one unit of an XML file, may hold."""


def compose(text: str) -> str:
    """Return Unicode's NFC, in which an accent saved as a separate mark is the same text."""
    return unicodedata.normalize("NFC", text)


def decode_line(line: bytes, name: object, number: int, encoding: str = "UTF-8") -> str:
    """Return one line's text, without its byte-order mark and line end."""
    try:
        text = line.decode(encoding).removeprefix("\ufeff").rstrip("\r\n")
    except (UnicodeError, LookupError):
        raise UserError(
            f"{name}, line {number}, is not {encoding}. Save the file as UTF-8."
        ) from None
    if number == 1 and "\r" in text and not line.endswith(b"\n"):
        raise UserError(f"{name} ends its lines with CR alone. Save it with LF or CRLF.")
    return compose(text)


def read_lines(path: Path, encoding: str = "UTF-8") -> Iterator[str]:
    """Yield a file's lines, composed and without their ends."""
    with unpacking(path), open_bytes(path) as stream:
        lines = iter(functools.partial(stream.readline, MAX_RECORD_BYTES + 1), b"")
        for number, line in enumerate(lines, 1):
            if len(line) > MAX_RECORD_BYTES:
                raise UserError(
                    f"{path}, line {number}, is over the limit of {MAX_RECORD_BYTES:,} bytes. "
                    "Give one sentence or pair a line, ended by LF or CRLF."
                )
            yield decode_line(line, path, number, encoding)


def read_head(path: Path) -> bytes:
    """Return a file's first bytes, enough to hold what it declares of itself."""
    with unpacking(path), open_bytes(path) as stream:
        return stream.read(16_384)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Write lines as UTF-8, each ended by LF."""
    with path.open("w", encoding="utf-8", newline="\n") as stream:
        stream.writelines(f"{line}\n" for line in lines)


def aligned(names: Sequence[object], sides: Sequence[Iterable[str]]) -> Iterator[tuple[str, ...]]:
    """Zip files line by line, and refuse different lengths. Blank lines at the end are free."""
    counts = [0] * len(sides)
    uneven = False
    for row in itertools.zip_longest(*sides):
        counts = [count + (line is not None) for count, line in zip(counts, row, strict=True)]
        if None not in row:
            yield row
        elif any(line and line.strip() for line in row):
            uneven = True
    if uneven:
        sizes = " but ".join(f"{n} has {c} lines" for n, c in zip(names, counts, strict=True))
        raise UserError(f"{sizes}. They must have the same sentences, line for line.")
