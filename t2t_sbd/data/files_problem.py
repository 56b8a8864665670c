"""The problem made of a user's own files, for those who write no Python."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from t2t_sbd.data.lines import aligned, read_lines
from t2t_sbd.data.problem import Pair, Problem
from t2t_sbd.errors import UserError


class FilesProblem(Problem):
    """`train` and `dev` are each a source file and a target file."""

    def __init__(self, train: Sequence[Path], dev: Sequence[Path] = ()) -> None:
        self.train = [path.absolute() for path in train]
        self.dev = [path.absolute() for path in dev]

    @property
    def name(self) -> str:
        return "text"

    def train_pairs(self, tmp_dir: Path) -> Iterable[Pair]:
        return _read(self.train)

    def dev_pairs(self, tmp_dir: Path) -> Iterable[Pair]:
        if not self.dev:
            return ()
        pairs = [pair for pair in _read(self.dev) if "".join(pair).strip()]
        if not pairs:
            raise UserError(f"{self.dev[0]} holds no sentences.")
        return pairs

    def fingerprint(self, tmp_dir: Path) -> str:
        parts = [f"{len(self.train)} {len(self.dev)}"]
        for path in self.train + self.dev:
            if path.exists() and not path.is_file():
                raise UserError(
                    f"{path} is not a file. A corpus is read twice, so no pipe will do."
                )
            with path.open("rb") as stream:
                parts.append(path.suffix + hashlib.file_digest(stream, "sha256").hexdigest())
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()


def _read(paths: Sequence[Path]) -> Iterable[Pair]:
    return ((source, target) for source, target in aligned(paths, [read_lines(p) for p in paths]))
