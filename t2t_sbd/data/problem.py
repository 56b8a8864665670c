"""A Problem names a corpus and says where its sentence pairs come from."""

import hashlib
import itertools
from collections.abc import Iterable
from pathlib import Path

from t2t_sbd.registry import registered_name

Pair = tuple[str, str]
"""A source sentence and its translation."""


class Problem:
    """Subclass it, write `train_pairs`, and decorate the class with `register_problem`.

    The methods take `tmp_dir`, the folder for downloads and other raw files. A model may
    take an attribute that is named as one of its settings for that setting's default.
    """

    approx_vocab_size: int | None = None
    """Pieces in the joint vocabulary; None lets the size of the corpus decide."""
    bleu_tokenize: str | None = None
    """sacreBLEU's tokeniser for dev BLEU; None chooses it by the references' script."""
    bleu_lowercase: bool = False

    @property
    def name(self) -> str:
        """The value of --problem."""
        return registered_name(type(self))

    def train_pairs(self, tmp_dir: Path) -> Iterable[Pair]:
        """Return the pairs to train on, the same on every call."""
        raise NotImplementedError(f"{type(self).__name__} must define train_pairs(tmp_dir).")

    def dev_pairs(self, tmp_dir: Path) -> Iterable[Pair]:
        """Return the dev set. With none, a small one is held out of the training pairs."""
        return ()

    def other_dev_sets(self, tmp_dir: Path) -> dict[str, Iterable[Pair]]:
        """Return further dev sets by name. Each gets its curves, and none chooses a checkpoint."""
        return {}

    def test_pairs(self, tmp_dir: Path) -> Iterable[Pair]:
        """Return pairs to write beside the prepared data. Training never reads them."""
        return ()

    def fingerprint(self, tmp_dir: Path) -> str:
        """Return a text that changes whenever the pairs do, so that no stale data is used.

        The default reads every pair. Override it if you know a quicker way.
        """
        digest = hashlib.sha256()
        splits = [split(tmp_dir) for split in (self.train_pairs, self.dev_pairs, self.test_pairs)]
        for split in [*splits, *self.other_dev_sets(tmp_dir).values()]:
            for pair in itertools.chain(split, [()]):
                digest.update(ascii(pair).encode())
        return digest.hexdigest()
