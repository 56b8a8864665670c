"""Files and folders that appear whole or not at all, even across a crash or a power cut.

Each is built in a staging folder beside its destination. The writer holds a lock in that folder,
so the next writer can tell one that a killed process left from one that is in use.
"""

import contextlib
import errno
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

_STAGING_PREFIX = ".partial-t2t-sbd-"
_SECONDS_TO_LOCK = 600


@contextlib.contextmanager
def publishing(path: Path, *, replace_folder: bool = False) -> Iterator[Path]:
    """Yield a path to fill with a file or a folder, then move that to `path`.

    A file replaces an existing file and keeps its permissions. A folder fills an existing vacant
    one, which may be a mount point. It replaces any other only under `replace_folder`.
    """
    filling = path.is_dir() and is_vacant(path) and not replace_folder
    with _staging(path if filling else path.parent) as staging:
        new = staging / "new" / path.name
        new.parent.mkdir()
        yield new
        for written in [*new.rglob("*"), new]:
            _flush(written)
        if new.is_file():
            _replace_file(new, path)
        elif filling:
            # Folders go first, because files such as run.json say that the rest is there.
            for entry in sorted(new.iterdir(), key=lambda entry: (entry.is_file(), entry.name)):
                entry.rename(path / entry.name)
        elif replace_folder and path.exists():
            _replace_folder(new, path, staging / "old")
        else:
            new.rename(path)
        _flush(staging.parent)


def write_json(path: Path, value: Any) -> None:
    """Write a JSON file atomically."""
    with publishing(path) as new:
        # A file name that is not UTF-8 holds surrogates, which become JSON's own escapes.
        text = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
        new.write_text(text, encoding="utf-8", errors="backslashreplace")


def is_vacant(folder: Path) -> bool:
    """Return whether a folder is absent, or holds nothing of the user's."""
    names = (entry.name for entry in folder.iterdir()) if folder.exists() else ()
    return all(name == "lost+found" or name.startswith(_STAGING_PREFIX) for name in names)


def remove_folder(path: Path) -> None:
    """Delete a folder so that no half of it is ever seen under its name."""
    with _staging(path.parent) as staging:
        path.rename(staging / "old")


def remove_abandoned(folder: Path) -> None:
    """Delete the staging folders that killed writers left in `folder`."""
    for staging in folder.glob(f"{_STAGING_PREFIX}*"):
        # A live writer's cannot be locked, and another user's cannot be opened.
        with contextlib.suppress(OSError):
            is_filled = any(entry.name != "lock" for entry in staging.iterdir())
            # A writer fills its folder only once it has the lock, which takes it a moment.
            if is_filled or time.time() - staging.stat().st_mtime > _SECONDS_TO_LOCK:
                with filelock.FileLock(staging / "lock", blocking=False):
                    shutil.rmtree(staging)


@contextlib.contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    remove_abandoned(folder)
    staging = Path(tempfile.mkdtemp(prefix=_STAGING_PREFIX, dir=folder))
    try:
        with filelock.FileLock(staging / "lock"):
            yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _replace_file(new: Path, path: Path) -> None:
    if path.is_file():
        old = path.stat()
        for owner in [(-1, old.st_gid), (old.st_uid, -1)]:
            with contextlib.suppress(PermissionError):
                os.chown(new, *owner)
        shutil.copymode(path, new)
    try:
        new.replace(path)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        shutil.copyfile(new, path)  # A file that is mounted by itself can only be overwritten.


def _replace_folder(new: Path, path: Path, aside: Path) -> None:
    path.rename(aside)
    try:
        new.rename(path)
    except BaseException:
        aside.rename(path)
        raise


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
