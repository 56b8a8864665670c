"""The problem made of a user's own files, for those who write no Python."""

import hashlib
import itertools
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from t2t_sbd.data.compression import extension
from t2t_sbd.data.digests import file_digest
from t2t_sbd.data.formats.languages import language_code, names_a_language, without_region
from t2t_sbd.data.formats.rows import Sides, good_rows
from t2t_sbd.data.formats.selection import Selection
from t2t_sbd.data.pair_files import read_rows
from t2t_sbd.data.problem import Pair, Problem
from t2t_sbd.data.sentence_files import has_sides, is_marked_up, read_pairs
from t2t_sbd.errors import UserError

log = logging.getLogger(__name__)

_ROWS_FOR_DIRECTION = 10_000


class FilesProblem(Problem):
    """`train` and `dev` are each a source file and a target file, or one file of pairs."""

    def __init__(
        self,
        train: Sequence[Path],
        dev: Sequence[Path],
        languages: Sequence[str],
        columns: Sequence[str] = (),
    ) -> None:
        self.languages = languages
        self.columns = columns
        self.train = [path.absolute() for path in train]
        self.dev = [path.absolute() for path in dev]

    @property
    def name(self) -> str:
        return "text"

    def train_pairs(self, tmp_dir: Path) -> Iterable[Pair]:
        selection = Selection(self.languages, self.columns)
        for source, target in _read(self.train, selection):
            yield source or "", target or ""
        if len(selection.settled) == 2 and not self.languages:
            log.info("Read %s from %s to %s, as it names them.", self.train[0], *selection.settled)

    def dev_pairs(self, tmp_dir: Path) -> Iterable[Pair]:
        if not self.dev:
            return ()
        selection = self._direction().for_dev()
        rows = list(_read(self.dev, selection))
        suffixes = [language_code(extension(path)[1:]) for path in self.train]
        if not self.languages and [*map(without_region, selection.settled)] == suffixes[::-1]:
            rows = [row[::-1] for row in rows]  # as train.en and train.de ask of a de-en file
        pairs = [(s, t) for s, t in rows if s is not None and t is not None and (s + t).strip()]
        if not any(source.strip() and target.strip() for source, target in pairs):
            raise UserError(
                f"{self.dev[-1]} holds no sentences with a translation. Give another dev set."
            )
        if lacking := sum(None in row for row in rows):
            log.warning("Left out of dev: %d units of %s that lack a side.", lacking, self.dev[-1])
        return pairs

    def fingerprint(self, tmp_dir: Path) -> str:
        parts = [f"{len(self.train)} {len(self.dev)}", *self.languages]
        parts += [f"column {column!r}" for column in self.columns]
        for path in self.train + self.dev:
            if path.exists() and not path.is_file():
                raise UserError(
                    f"{path} is not a file. A corpus is read twice, so no pipe will do."
                )
            parts += [f"{extension(path)} {is_marked_up(path)}", file_digest(path)]
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()

    def direction(self) -> Sequence[str]:
        """Return the two languages, if they are given, or named in or by the training files."""
        suffixes = [extension(path)[1:] for path in self.train]
        named = len(set(suffixes)) == 2 and all(map(names_a_language, suffixes))
        return self._direction().for_dev().languages or (suffixes if named else ())

    def _direction(self) -> Selection:
        """Return the selection after the training file's first rows, which name its languages."""
        selection = Selection(self.languages, self.columns)
        if not self.languages and _is_one_file(self.train):
            rows = itertools.islice(read_rows(self.train[0], selection), _ROWS_FOR_DIRECTION)
            next((row for row in rows if all(row)), None)
        return selection


def _is_one_file(paths: Sequence[Path]) -> bool:
    if len(paths) == 2 and not paths[0].samefile(paths[1]):
        return False
    if len(paths) == 2 and not has_sides(paths[0]):
        raise UserError(
            f"{paths[0]} is given as both the source and the target. Give its translation as the "
            "target or, if it holds both sides, give it as --corpus or --dev_corpus."
        )
    return True


def _read(paths: Sequence[Path], selection: Selection) -> Iterable[Sides]:
    if _is_one_file(paths):
        return good_rows(paths[0], read_rows(paths[0], selection))
    return read_pairs(*paths)
