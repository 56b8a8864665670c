"""Compressed files, which the last suffix of their name tells."""

import bz2
import contextlib
import gzip
import io
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from t2t_sbd.errors import UserError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_OPENERS: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
    ".zstd": zstd.open,
}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)
_NO_TEXT = re.compile(r"(?i)[._]|(readme|licen[cs]e)\b")  # as .DS_Store, ._copy or _about.txt


def open_bytes(path: Path) -> Any:
    """Open a file for reading, and undo its compression."""
    suffix = path.suffix.lower()
    if suffix == ".tgz" or (suffix in _OPENERS and path.stem.lower().endswith(".tar")):
        raise UserError(f"{path} is a tar archive. Unpack it, and give a file from it.")
    if suffix == ".zip":
        with unpacking(path), zipfile.ZipFile(path) as archive:
            try:
                return io.BufferedReader(archive.open(_member(path, archive)))
            except RuntimeError:
                raise UserError(f"{path} is encrypted or oddly packed. Unpack it.") from None
    return io.BufferedReader(_OPENERS[suffix](path)) if suffix in _OPENERS else path.open("rb")


@contextlib.contextmanager
def writing_bytes(path: Path, name: Path) -> Iterator[Any]:
    """Yield a stream into `path`, compressed as the file's final name asks."""
    if name.suffix.lower() == ".zip":
        with (
            zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive,
            archive.open(name.stem, "w", force_zip64=True) as stream,
        ):
            yield stream
    else:
        with _OPENERS.get(name.suffix.lower(), open)(path, "wb") as stream:
            yield stream


def extension(path: Path) -> str:
    """Return the suffix that tells a file's format, in lower case and without the compression's."""
    if path.suffix.lower() == ".zip":
        with unpacking(path), zipfile.ZipFile(path) as archive:
            return Path(_member(path, archive)).suffix.lower()
    return (Path(path.stem) if path.suffix.lower() in _OPENERS else path).suffix.lower()


@contextlib.contextmanager
def unpacking(name: object) -> Iterator[None]:
    """Turn the errors of a broken compressed file into a message that names it."""
    try:
        yield
    except _DAMAGE as error:
        if getattr(error, "errno", None):  # the system's complaint, not the decompressor's
            raise
        suffix = Path(str(name)).suffix.lower()
        kind = "gzip" if suffix == ".gz" else suffix[1:]
        raise UserError(f"{name} is not a whole {kind} file ({error}). Fetch it again.") from None


def _member(path: Path, archive: zipfile.ZipFile) -> str:
    files = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
    names = [name for name in files if not _NO_TEXT.match(Path(name).name)] or files
    if len(names) != 1:
        raise UserError(
            f"{path} holds {len(names)} files, not one: {', '.join(names):.200}. "
            "Unpack it, and give the file that you mean."
        )
    return names[0]
