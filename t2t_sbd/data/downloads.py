"""Problems whose text comes from published archives."""

import dataclasses
import functools
import gzip
import hashlib
import itertools
import logging
import posixpath
import shutil
import sys
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from t2t_sbd import atomic
from t2t_sbd.data.digests import file_digest
from t2t_sbd.data.problem import Pair, Problem
from t2t_sbd.data.sentence_files import read_pairs
from t2t_sbd.errors import UserError

log = logging.getLogger(__name__)


class MissingDownloads(UserError, FileNotFoundError):
    """Also a FileNotFoundError: data that is already prepared does without its archives."""

    def __str__(self) -> str:
        return self.strerror or ""


@dataclasses.dataclass(frozen=True)
class Archive:
    """A published file."""

    name: str
    """Its file name in --tmp_dir."""
    url: str
    checksum: str | None = None
    """Such as "sha256:...", where one is published."""
    by_hand: bool = False
    """The URL is a page for people, not the file."""


@dataclasses.dataclass(frozen=True)
class Text:
    """A member of a tar archive, a member of a member, or with no path the download itself."""

    archive: Archive
    path: tuple[str, ...] = ()


Part = tuple[Text, Text]


def part(archive: Archive, source: str, target: str, inside: str | None = None) -> Part:
    """Two aligned members of one archive, or of the archive `inside` it."""
    outer = (inside,) if inside else ()
    return Text(archive, (*outer, source)), Text(archive, (*outer, target))


class DownloadedProblem(Problem):
    """Each split is a list of parts, read in order."""

    train: Sequence[Part] = ()
    dev: Sequence[Part] = ()
    test: Sequence[Part] = ()

    def train_pairs(self, tmp_dir: Path) -> Iterable[Pair]:
        return self._pairs(self.train, tmp_dir)

    def dev_pairs(self, tmp_dir: Path) -> Iterable[Pair]:
        return self._pairs(self.dev, tmp_dir)

    def test_pairs(self, tmp_dir: Path) -> Iterable[Pair]:
        return self._pairs(self.test, tmp_dir)

    def fingerprint(self, tmp_dir: Path) -> str:
        """Return the archives' checksums. With a published one, the archive need not be there."""
        if not all((tmp_dir / a.name).is_file() for a in self._archives() if not a.checksum):
            fetch(self._archives(), tmp_dir)
        splits = [
            [(t.archive.checksum or _hash(tmp_dir / t.archive.name), t.path) for t in _texts(split)]
            for split in (self.train, self.dev, self.test)
        ]
        return hashlib.sha256(repr(splits).encode()).hexdigest()

    def files(self, parts: Sequence[Part], tmp_dir: Path) -> Iterator[tuple[Path, Path]]:
        """Return each part's two files. All downloads are made first, to fail early."""
        fetch(self._archives(), tmp_dir)
        return ((unpack(source, tmp_dir), unpack(target, tmp_dir)) for source, target in parts)

    def _pairs(self, parts: Sequence[Part], tmp_dir: Path) -> Iterator[Pair]:
        return itertools.chain.from_iterable(read_pairs(*f) for f in self.files(parts, tmp_dir))

    def _archives(self) -> list[Archive]:
        return list({text.archive: None for text in _texts([*self.train, *self.dev, *self.test])})


def fetch(archives: Sequence[Archive], tmp_dir: Path) -> None:
    """Make sure that each archive is in `tmp_dir` and matches its checksum."""
    missing = []
    for archive in archives:
        path = tmp_dir / archive.name
        if path.is_file():
            algorithm, _, expected = (archive.checksum or "").partition(":")
            if expected and _hash(path, algorithm) != expected:
                raise UserError(f"{path} fails its {algorithm} checksum. Delete or replace it.")
        elif archive.by_hand or not _download(archive, tmp_dir):
            missing.append(f"{archive.name} from {archive.url}")
    if missing:
        message = f"Fetch these by hand and put them in {tmp_dir}: {'; '.join(missing)}"
        raise MissingDownloads(None, message, str(tmp_dir))


def _download(archive: Archive, tmp_dir: Path) -> bool:
    import pooch

    log.info("Downloading %s", archive.url)
    pooch.get_logger().setLevel(logging.ERROR)
    try:
        with atomic.publishing(tmp_dir / archive.name) as new:
            download = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=2**20)
            pooch.retrieve(archive.url, archive.checksum, new.name, new.parent, None, download)
    except OSError as error:  # as are all that requests raises
        log.warning("That failed: %s", error.strerror or type(error).__name__)
        return False
    except ValueError:
        raise UserError(f"What {archive.url} sent fails its checksum, and is discarded.") from None
    return True


def unpack(text: Text, tmp_dir: Path) -> Path:
    """Copy the one member out under a name of our own, so that no path in it is followed."""
    path = tmp_dir / text.archive.name
    folder = tmp_dir / f"{path.name}.{_hash(path)[:10]}"
    for member in text.path:
        unpacked = folder / posixpath.basename(member)
        if not unpacked.is_file():
            _copy_member(path, member, unpacked)
        path = unpacked
    return path


def _copy_member(archive: Path, name: str, destination: Path) -> None:
    try:
        with tarfile.open(archive) as tar:
            found = next(
                (m for m in tar if m.isfile() and posixpath.normpath(m.name) == name), None
            )
            if found is None or (stream := tar.extractfile(found)) is None:
                raise UserError(f"{archive} has no file {name}. It is not the expected archive.")
            with atomic.publishing(destination) as new, new.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
    except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error):
        raise UserError(f"{archive} is not a whole tar archive. Delete or replace it.") from None


def _texts(parts: Sequence[Part]) -> Iterator[Text]:
    return itertools.chain.from_iterable(parts)


def _hash(path: Path, algorithm: str = "sha256") -> str:
    return _hash_of_version(path, algorithm, path.stat().st_mtime_ns, path.stat().st_size)


@functools.cache
def _hash_of_version(path: Path, algorithm: str, *version: int) -> str:
    return file_digest(path, algorithm)
