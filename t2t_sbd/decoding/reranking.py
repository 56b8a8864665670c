"""Rerank-NMT (Liu et al. 2016): two models each propose translations, and judge them together."""

from collections.abc import Iterable, Sequence

from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.decoding.results import PairScore, Translation
from t2t_sbd.decoding.search import Searchable
from t2t_sbd.decoding.translator import Translator
from t2t_sbd.errors import UserError


class Reranker(Translator):
    """A translation's score is the sum of the two models' scores, each with its length penalty.

    Candidates meet as text, so the models need not share a vocabulary.
    """

    def __init__(
        self, models: Sequence[tuple[Searchable, Vocabulary]], options: DecodeOptions
    ) -> None:
        if len({model.right_to_left for model, _ in models}) < 2:
            raise UserError("Reranking needs a left-to-right and a right-to-left model.")
        super().__init__(*models[0], options)
        self._judges = [Translator(*each, options.replace(return_beams=True)) for each in models]

    def _search_parts(
        self, sources: Sequence[str], prefixes: Sequence[str]
    ) -> list[list[Translation]]:
        proposals = [judge._search_parts(sources, prefixes) for judge in self._judges]
        merged = [
            list({beam.text: beam for beams in lists for beam in beams}.values())
            for lists in zip(*proposals, strict=True)
        ]
        pairs = [(s, beam.text) for s, beams in zip(sources, merged, strict=True) for beam in beams]
        scores = iter(self.score([pair[0] for pair in pairs], [pair[1] for pair in pairs]))
        rescored = [[beam._replace(score=next(scores).score) for beam in beams] for beams in merged]
        wanted = self.options.beam_size if self.options.return_beams else 1
        # As in search, a translation that ended beats one that was cut at the limit.
        return [sorted(b, key=lambda x: (x.truncated, -x.score))[:wanted] for b in rescored]

    def score(self, sources: Iterable[str], targets: Iterable[str]) -> list[PairScore]:
        """The joint log-probability and score; `tokens` are the first model's."""
        sides = [texts if isinstance(texts, str) else list(texts) for texts in (sources, targets)]
        return [
            PairScore(a.log_prob + b.log_prob, a.tokens, a.score + b.score)
            for a, b in zip(*(judge.score(*sides) for judge in self._judges), strict=True)
        ]
