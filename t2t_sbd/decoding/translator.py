"""Translation from Python. The decoder command and the trainer's validation use it too."""

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.decoding.engine import Engine
from t2t_sbd.decoding.ensemble import Ensemble
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.decoding.processing import GlossaryLike, Processing
from t2t_sbd.decoding.results import PairScore, Translation
from t2t_sbd.decoding.routes import Processed, Raw, Routed
from t2t_sbd.decoding.selectors import Consensus, Reranker, Selector
from t2t_sbd.decoding.words import describe
from t2t_sbd.errors import UserError
from t2t_sbd.models.base import Searchable
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.runs.loading import load_model
from t2t_sbd.runtime import plain_errors
from t2t_sbd.text.checks import checked


class Translator:
    """Takes texts through the text pipeline to a selector: by default, the model's best beam.

    >>> Translator.load("t2t_runs/my-run", beam_size=5).translate(["A dog runs."])
    """

    def __init__(
        self,
        model: Searchable,
        vocabulary: Vocabulary,
        options: DecodeOptions,
        selector: Selector | None = None,
        processing: Processing | None = None,
    ) -> None:
        self.model = model
        self.vocabulary = vocabulary
        self.options = options
        self._engine = Engine(model, vocabulary, options)
        self._selector = selector or (Consensus(self._engine) if options.mbr else self._engine)
        self._raw = Raw(self._selector, vocabulary, options)
        pipeline = (processing or Processing()).pipeline(vocabulary, options)
        self._processed = pipeline and Processed(self._selector, pipeline, model, vocabulary)

    @classmethod
    @plain_errors()
    def load(
        cls,
        run_folder: str | Path,
        checkpoint_path: str | Path | None = None,
        *,
        ensemble: Sequence[str | Path] = (),
        rerank_with: str | Path | None = None,
        glossary: GlossaryLike = None,
        **options: Any,
    ) -> "Translator":
        """Open a run at its best checkpoint.

        Args:
            ensemble: more runs with the same vocabulary, whose probabilities are averaged in.
            rerank_with: a run with a right-to-left decoder, which may be this one.
            glossary: the translation that each source term must have, or a TSV file of those.
            options: the keys of --decode_hparams.
        """
        if isinstance(ensemble, str | Path):
            raise UserError("ensemble must be a list of run folders, not one.")
        run, others = RunFolder(run_folder), [RunFolder(path) for path in ensemble]
        partners = [RunFolder(rerank_with)] if rerank_with else []
        settings = DecodeOptions.for_run(run, **options)
        processing = Processing.of([run, *others, *partners], glossary)
        for other in others:
            if other.vocabulary.pieces != run.vocabulary.pieces:
                raise UserError(
                    f"{other.path} and {run.path} differ in vocabulary, so cannot be joined."
                )
        own = load_model(run, checkpoint_path)
        model: Searchable = Ensemble([own, *map(load_model, others)]) if others else own
        make = functools.partial(cls, model, run.vocabulary, settings, processing=processing)
        for partner in partners:
            whole = own if partner.path.resolve() == run.path.resolve() else load_model(partner)
            second = whole if model.right_to_left else whole.backward_model()
            if second is None:
                raise UserError(
                    f"{partner.path} has no right-to-left decoder. Train a transformer_r2l."
                )
            return make(Reranker([(model, run.vocabulary), (second, partner.vocabulary)], settings))
        return make()

    def translate(self, texts: Iterable[str], prefixes: Iterable[str] | None = None) -> list[str]:
        """Return one translation for each text, in order. A blank text gives an empty one.

        With `prefixes`, each translation begins with its own; an empty one forces nothing.
        """
        return [best.text for best, *_ in self.search(texts, prefixes, words=False)]

    def search(
        self, texts: Iterable[str], prefixes: Iterable[str] | None = None, *, words: bool = True
    ) -> list[list[Translation]]:
        """Return each text's best translation with its score or, under `return_beams`, all.

        Without `words`, the time to fill `alignment` and `word_scores` is saved.
        """
        texts = checked(texts, "texts")
        starts = [""] * len(texts) if prefixes is None else checked(prefixes, "prefixes")
        if len(starts) != len(texts):
            raise UserError(f"There are {len(texts)} texts but {len(starts)} prefixes.")
        # A prefix is of the whole translation, so its text must reach the model as it is.
        is_raw = [bool(start) or not self._processed for start in starts]
        chosen = [[i for i, raw in enumerate(is_raw) if raw == kind] for kind in (True, False)]
        routed = self._raw([texts[i] for i in chosen[0]], [starts[i] for i in chosen[0]])
        if self._processed and chosen[1]:
            routed += self._processed([texts[i] for i in chosen[1]])
        by_index = dict(zip(chosen[0] + chosen[1], routed, strict=True))
        found = [by_index[index] for index in range(len(texts))]
        if words:
            return self._with_words(texts, found)
        return [[each.translation for each in beams] for beams in found]

    def score(self, sources: Iterable[str], targets: Iterable[str]) -> list[PairScore]:
        """Return how likely the model finds each given translation, of the texts as they are."""
        sides = [self._raw.spaced(checked(sources, "sources")), checked(targets, "targets")]
        if len(sides[0]) != len(sides[1]):
            raise UserError(f"There are {len(sides[0])} sources but {len(sides[1])} targets.")
        return self._selector.score(*sides)

    def _with_words(self, texts: list[str], found: list[list[Routed]]) -> list[list[Translation]]:
        pairs = list({pair: None for beams in found for each in beams for pair in each.sentences})
        readings = dict(zip(pairs, self._engine.read(pairs), strict=True))

        def complete(text: str, routed: Routed) -> Translation:
            sentences = [(*pair, readings[pair]) for pair in routed.sentences]
            words = describe(text, routed.translation.text, sentences)
            return routed.translation._replace(alignment=words[0], word_scores=words[1])

        return [
            [complete(t, each) for each in beams] for t, beams in zip(texts, found, strict=True)
        ]
