"""Ways to choose a translation among those that one or more models propose."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from sacrebleu.metrics import CHRF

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
        if options.mbr:
            raise UserError("Reranking and mbr each choose the translation. Drop one.")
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


class Consensus:
    """Minimum Bayes risk decoding (Kumar and Byrne 2004), with chrF as its measure.

    The winner has the highest chrF against all hypotheses. Samples count alike, and beams by the
    softmax of their scores. Each keeps the score that search gave it.
    """

    def __init__(self, engine: Engine) -> None:
        self._options = engine.options
        options = engine.options.replace(return_beams=True)
        self._engine = Engine(engine.model, engine.vocabulary, options)

    def search(self, texts: Sequence[str], prefixes: Sequence[str]) -> list[list[Translation]]:
        """Return each text's hypotheses by falling agreement with the others."""
        found = self._engine.search(texts, prefixes)
        return [self._ranked(beams)[: self._options.results] for beams in found]

    def score(self, sources: Sequence[str], targets: Sequence[str]) -> list[PairScore]:
        """Return the model's own scores."""
        return self._engine.score(sources, targets)

    def _ranked(self, beams: list[Translation]) -> list[Translation]:
        scores = np.array([beam.score for beam in beams])
        weights = (
            np.ones(len(beams)) if self._options.sampling_temp else np.exp(scores - max(scores))
        )
        gains = pairwise_chrf([beam.text for beam in beams]) @ weights
        return [beams[index] for index in np.argsort(-gains, kind="stable")]


def pairwise_chrf(texts: Sequence[str]) -> np.ndarray:
    """Return sacreBLEU's chrF of each text (a row) against each (a column), from 0 to 1.

    It counts each text's n-grams once, where sacreBLEU would for every pair.
    """
    texts = ["".join(text.split()) for text in texts]
    precision, orders = np.zeros((2, len(texts), len(texts)))
    for order in range(1, CHRF.CHAR_ORDER + 1):
        ids: dict[str, int] = {}
        grams = [
            [ids.setdefault(text[i : i + order], len(ids)) for i in range(len(text) - order + 1)]
            for text in texts
        ]
        counts = np.array([np.bincount(np.array(row, int), minlength=len(ids)) for row in grams])
        shared, sizes = np.array([np.minimum(row, counts).sum(1) for row in counts]), counts.sum(1)
        precision += shared / np.maximum(1, sizes)[:, None]
        orders += np.outer(sizes, sizes) > 0
    precision /= np.maximum(1, orders)
    recall, weight = precision.T, CHRF.BETA**2
    return (1 + weight) * precision * recall / np.maximum(1e-16, weight * precision + recall)
