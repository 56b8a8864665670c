"""Users' paths, and what TensorFlow's file functions cannot take of them."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from t2t_sbd.errors import UserError

GLOB_CHARACTERS = frozenset("*?[\\")


def local_path(given: str | os.PathLike[str]) -> Path:
    """Return the path with `~` expanded as a shell would, which leaves `~notes.txt` alone."""
    if not str(given):
        raise UserError("A path is empty.")
    if "://" in str(given):
        raise UserError(f"Only local paths work, not {given}. Mount or copy the folder.")
    return Path(os.path.expanduser(given))  # noqa: PTH111 (Path.expanduser raises on such a name)


def require_utf8(path: Path) -> None:
    """Refuse a folder that TensorFlow is to use, if it could not spell the name."""
    try:
        str(path.resolve()).encode()
    except UnicodeEncodeError:
        shown = os.fsencode(path.resolve()).decode(errors="backslashreplace")
        raise UserError(f"TensorFlow needs folder names in UTF-8. Rename {shown}.") from None


@contextlib.contextmanager
def plainly_named(folder: Path) -> Iterator[Path]:
    """Yield a link to a folder, since TensorFlow reads a checkpoint's path as a glob pattern."""
    with tempfile.TemporaryDirectory() as scratch:
        link = Path(scratch, "link")
        link.symlink_to(folder.resolve())
        yield link
