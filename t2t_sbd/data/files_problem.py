"""The problem made of a user's own files, for those who write no Python."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from t2t_sbd.data.digests import file_digest
from t2t_sbd.data.pair_files import read_corpus
from t2t_sbd.data.problem import Pair, Problem
from t2t_sbd.data.sentence_files import extension, is_marked_up, read_pairs
from t2t_sbd.errors import UserError


class FilesProblem(Problem):
    """`train` and `dev` are each a source file and a target file, or one file of pairs."""

    def __init__(
        self, train: Sequence[Path], dev: Sequence[Path], languages: Sequence[str]
    ) -> None:
        self.languages = languages
        self.train = [path.absolute() for path in train]
        self.dev = [path.absolute() for path in dev]

    @property
    def name(self) -> str:
        return "text"

    def train_pairs(self, tmp_dir: Path) -> Iterable[Pair]:
        return self._read(self.train)

    def dev_pairs(self, tmp_dir: Path) -> Iterable[Pair]:
        if not self.dev:
            return ()
        pairs = [pair for pair in self._read(self.dev) if "".join(pair).strip()]
        if not pairs:
            raise UserError(f"{self.dev[0]} holds no sentences.")
        return pairs

    def fingerprint(self, tmp_dir: Path) -> str:
        parts = [f"{len(self.train)} {len(self.dev)}", *self.languages]
        for path in self.train + self.dev:
            if path.exists() and not path.is_file():
                raise UserError(
                    f"{path} is not a file. A corpus is read twice, so no pipe will do."
                )
            parts += [f"{extension(path)} {is_marked_up(path)}", file_digest(path)]
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()

    def _read(self, paths: Sequence[Path]) -> Iterable[Pair]:
        return read_pairs(*paths) if len(paths) == 2 else read_corpus(paths[0], self.languages)
