"""Several corpora and dev sets of a user's files, as one problem."""

import hashlib
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from t2t_sbd.data.files_problem import FilesProblem
from t2t_sbd.data.problem import Pair, Problem
from t2t_sbd.errors import UserError

log = logging.getLogger(__name__)

_MOST_GROWTH, _SMALL_MIXTURE = 10, 1_000_000


class Mixture(Problem):
    """Each of `train` and `dev` is a source file and a target file, or one file of pairs.

    `weights` are the corpora's shares of the pairs. No pair is left out to reach them: the corpora
    that are too small for their shares are repeated.
    """

    def __init__(
        self,
        train: Sequence[Sequence[Path]],
        dev: Sequence[Sequence[Path]],
        weights: Sequence[float],
        languages: Sequence[str],
        columns: Sequence[str],
    ) -> None:
        self._train, self._dev, self._weights = train, dev, weights
        self._languages, self._columns = languages, columns

    @property
    def name(self) -> str:
        return "text"

    def train_pairs(self, tmp_dir: Path) -> Iterable[Pair]:
        languages = self._direction()
        corpora = [FilesProblem(files, (), languages, self._columns) for files in self._train]
        for corpus, times in zip(corpora, self._repeats(corpora, tmp_dir), strict=True):
            for index, pair in enumerate(_filled(corpus, tmp_dir)):
                yield from [pair] * (math.ceil(times * (index + 1)) - math.ceil(times * index))

    def dev_pairs(self, tmp_dir: Path) -> Iterable[Pair]:
        return self._read_dev(self._dev[0], tmp_dir) if self._dev else ()

    def other_dev_sets(self, tmp_dir: Path) -> dict[str, Iterable[Pair]]:
        others = enumerate(self._dev[1:], start=2)
        return {f"{n}-{files[-1].name}": self._read_dev(files, tmp_dir) for n, files in others}

    def fingerprint(self, tmp_dir: Path) -> str:
        parts = [
            FilesProblem(files, (), self._languages, self._columns).fingerprint(tmp_dir)
            for files in [*self._train, *self._dev]
        ]
        return hashlib.sha256(ascii([len(self._train), *self._weights, parts]).encode()).hexdigest()

    def _direction(self) -> Sequence[str]:
        """Return the languages that are given, or else those of the first corpus to name any."""
        named = (
            FilesProblem(f, (), self._languages, self._columns).direction() for f in self._train
        )
        return next(filter(None, named), ())

    def _read_dev(self, files: Sequence[Path], tmp_dir: Path) -> Iterable[Pair]:
        problem = FilesProblem(self._train[0], files, self._direction(), self._columns)
        return problem.dev_pairs(tmp_dir)

    def _repeats(self, corpora: Sequence[FilesProblem], tmp_dir: Path) -> list[float]:
        """Return how often an epoch has each corpus's pairs, which is once or more."""
        if not self._weights:
            return [1] * len(corpora)
        counts = [sum(map(all, _filled(corpus, tmp_dir))) for corpus in corpora]
        rates = [weight / count for weight, count in zip(self._weights, counts, strict=True)]
        size = sum(self._weights) / min(rates)
        if size > max(_SMALL_MIXTURE, _MOST_GROWTH * sum(counts)):
            raise UserError(
                f"These --corpus_weights would repeat {sum(counts):,} pairs until they are "
                f"{size:,.0f}, over {_MOST_GROWTH} times as many. Give the large corpora more."
            )
        repeats = [rate / min(rates) for rate in rates]
        for corpus, count, times in zip(corpora, counts, repeats, strict=True):
            facts = (corpus.train[0], 100 * count * times / size, count, times)
            log.info("%s is %.3g%% of the mixture: %d pairs, %.3g times each.", *facts)
        return repeats


def _filled(corpus: FilesProblem, tmp_dir: Path) -> Iterator[Pair]:
    """Yield a corpus's pairs, and refuse one without any, which the others would hide."""
    found = False
    for pair in corpus.train_pairs(tmp_dir):
        found = found or all(pair)
        yield pair
    if not found:
        raise UserError(f"{corpus.train[0]} holds no sentences with a translation. Leave it out.")
