"""Files and folders that appear whole or not at all, even across a crash or a power cut."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_DRAFT_PREFIX = ".partial-"


@contextlib.contextmanager
def publishing(path: Path) -> Iterator[Path]:
    """Yields a scratch path to fill with a file or a folder, then renames it to `path`.

    A file replaces an existing file. A folder never replaces a folder that holds anything.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_DRAFT_PREFIX, dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        yield draft
        for written in [*draft.rglob("*"), draft]:
            _flush(written)
        draft.replace(path)
    _flush(path.parent)


def write_json(path: Path, value: Any) -> None:
    with publishing(path) as draft:
        draft.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def remove_folder(path: Path) -> None:
    """Deletes a folder so that no half of it is ever seen under its name."""
    with tempfile.TemporaryDirectory(prefix=_DRAFT_PREFIX, dir=path.parent) as scratch:
        path.rename(Path(scratch, path.name))


def remove_drafts(folder: Path) -> None:
    """Clears what a killed writer left. The caller must be the only writer of `folder`."""
    for draft in folder.glob(f"{_DRAFT_PREFIX}*"):
        shutil.rmtree(draft)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
