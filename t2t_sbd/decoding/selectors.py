"""Ways to choose a translation among those that one or more models propose."""

from collections.abc import Sequence
from typing import Protocol

from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.decoding.engine import Engine
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.decoding.results import PairScore, Translation
from t2t_sbd.errors import UserError
from t2t_sbd.models.base import Searchable


class Selector(Protocol):
    """What `Translator` hands its clean texts to. An `Engine` is one: it takes the best beam."""

    def search(self, texts: Sequence[str], prefixes: Sequence[str]) -> list[list[Translation]]: ...

    def score(self, sources: Sequence[str], targets: Sequence[str]) -> list[PairScore]: ...


class Reranker:
    """Rerank-NMT (Liu et al. 2016): two models each propose translations, and judge them together.

    A translation's score is the sum of the two models' scores, each with its length penalty.
    Candidates meet as text, so the models need not share a vocabulary.
    """

    def __init__(
        self, models: Sequence[tuple[Searchable, Vocabulary]], options: DecodeOptions
    ) -> None:
        if len({model.right_to_left for model, _ in models}) < 2:
            raise UserError("Reranking needs a left-to-right and a right-to-left model.")
        self._results = options.results
        self._judges = [Engine(*each, options.replace(return_beams=True)) for each in models]

    def search(self, texts: Sequence[str], prefixes: Sequence[str]) -> list[list[Translation]]:
        """Return the best of both models' n-best lists."""
        proposals = [judge.search(texts, prefixes) for judge in self._judges]
        merged = [
            list({beam.text: beam for beams in lists for beam in beams}.values())
            for lists in zip(*proposals, strict=True)
        ]
        pairs = [(s, beam.text) for s, beams in zip(texts, merged, strict=True) for beam in beams]
        scores = iter(self.score([pair[0] for pair in pairs], [pair[1] for pair in pairs]))
        rescored = [[beam._replace(score=next(scores).score) for beam in beams] for beams in merged]
        # As in search, a translation that ended beats one that was cut at the limit.
        return [sorted(b, key=lambda x: (x.truncated, -x.score))[: self._results] for b in rescored]

    def score(self, sources: Sequence[str], targets: Sequence[str]) -> list[PairScore]:
        """Return the joint log-probability and score, with the first model's count of tokens."""
        return [
            PairScore(a.log_prob + b.log_prob, a.tokens, a.score + b.score)
            for a, b in zip(*(judge.score(sources, targets) for judge in self._judges), strict=True)
        ]
