"""Lines of UTF-8 text, ended by LF and by nothing else."""

import contextlib
import gzip
import itertools
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from t2t_sbd.errors import UserError


def open_bytes(path: Path) -> Any:
    """Open a file for reading, through gzip if its name ends in .gz."""
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def compose(text: str) -> str:
    """Return Unicode's NFC, in which an accent saved as a separate mark is the same text."""
    return unicodedata.normalize("NFC", text)


def decode_line(line: bytes, name: object, number: int) -> str:
    """Return one line's text, without its byte-order mark and line end."""
    try:
        text = line.decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise UserError(f"{name}, line {number}, is not UTF-8. Save the file as UTF-8.") from None
    if number == 1 and "\r" in text and not line.endswith(b"\n"):
        raise UserError(f"{name} ends its lines with CR alone. Save it with LF or CRLF.")
    return compose(text)


@contextlib.contextmanager
def gzip_errors(name: object) -> Iterator[None]:
    """Turn the errors of a broken gzip file into a message that names it."""
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{name} is not a whole gzip file ({error}). Fetch it again.") from None


def read_lines(path: Path) -> Iterator[str]:
    """Yield a file's lines, composed and without their ends."""
    with gzip_errors(path), open_bytes(path) as stream:
        for number, line in enumerate(stream, 1):
            yield decode_line(line, path, number)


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
