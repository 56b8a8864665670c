"""Translation from Python. The decoder command and the trainer's validation use it too."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from t2t_sbd.data.lines import compose
from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.decoding.engine import Engine
from t2t_sbd.decoding.ensemble import Ensemble
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.decoding.results import PairScore, Translation, join_parts
from t2t_sbd.decoding.selectors import Reranker, Selector
from t2t_sbd.errors import UserError
from t2t_sbd.models.base import Searchable
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.runs.loading import load_model
from t2t_sbd.runtime import plain_errors
from t2t_sbd.text.sentences import check_text, split_to_fit


class Translator:
    """Cleans and splits texts, and has a selector translate them: by default, the model's search.

    >>> Translator.load("t2t_runs/my-run", beam_size=5).translate(["A dog runs."])
    """

    def __init__(
        self,
        model: Searchable,
        vocabulary: Vocabulary,
        options: DecodeOptions,
        selector: Selector | None = None,
    ) -> None:
        self.model = model
        self.vocabulary = vocabulary
        self.options = options
        self._selector = selector or Engine(model, vocabulary, options)

    @classmethod
    @plain_errors()
    def load(
        cls,
        run_folder: str | Path,
        checkpoint_path: str | Path | None = None,
        *,
        ensemble: Sequence[str | Path] = (),
        rerank_with: str | Path | None = None,
        **options: Any,
    ) -> "Translator":
        """Open a run at its best checkpoint.

        Args:
            ensemble: more runs with the same vocabulary, whose probabilities are averaged in.
            rerank_with: a run with a right-to-left decoder, which may be this one.
            options: the keys of --decode_hparams.
        """
        if isinstance(ensemble, str | Path):
            raise UserError("ensemble must be a list of run folders, not one.")
        run, others = RunFolder(run_folder), [RunFolder(path) for path in ensemble]
        settings = DecodeOptions.for_run(run, **options)
        for other in others:
            if other.vocabulary.pieces != run.vocabulary.pieces:
                raise UserError(
                    f"{other.path} and {run.path} differ in vocabulary, so cannot be joined."
                )
        own = load_model(run, checkpoint_path)
        model: Searchable = Ensemble([own, *map(load_model, others)]) if others else own
        if not rerank_with:
            return cls(model, run.vocabulary, settings)
        partner = RunFolder(rerank_with)
        whole = own if partner.path.resolve() == run.path.resolve() else load_model(partner)
        second = whole if model.right_to_left else whole.backward_model()
        if second is None:
            raise UserError(
                f"{partner.path} has no right-to-left decoder. Train a transformer_r2l."
            )
        judges = [(model, run.vocabulary), (second, partner.vocabulary)]
        return cls(model, run.vocabulary, settings, Reranker(judges, settings))

    def translate(self, texts: Iterable[str], prefixes: Iterable[str] | None = None) -> list[str]:
        """Return one translation for each text, in order. A blank text gives an empty one.

        With `prefixes`, each translation begins with its own; an empty one forces nothing.
        """
        return [best.text for best, *_ in self.search(texts, prefixes)]

    def search(
        self, texts: Iterable[str], prefixes: Iterable[str] | None = None
    ) -> list[list[Translation]]:
        """Return each text's best translation with its score or, under `return_beams`, all."""
        parts = [self._parts(text) for text in self._sources(texts, "texts")]
        starts = [""] * len(parts) if prefixes is None else _checked(prefixes, "prefixes")
        if len(starts) != len(parts):
            raise UserError(f"There are {len(parts)} texts but {len(starts)} prefixes.")
        jobs = [
            (part, "" if index else start)
            for text, start in zip(parts, starts, strict=True)
            for index, part in enumerate(text)
        ]
        found = iter(self._selector.search([job[0] for job in jobs], [job[1] for job in jobs]))
        return [join_parts([next(found) for _ in text]) for text in parts]

    def score(self, sources: Iterable[str], targets: Iterable[str]) -> list[PairScore]:
        """Return how likely the model finds each given translation."""
        sides = [self._sources(sources, "sources"), _checked(targets, "targets")]
        if len(sides[0]) != len(sides[1]):
            raise UserError(f"There are {len(sides[0])} sources but {len(sides[1])} targets.")
        return self._selector.score(*sides)

    def _sources(self, texts: Iterable[str], name: str) -> list[str]:
        plain = dict.fromkeys(map(ord, self.vocabulary.unknown_whitespace), " ")
        return [text.translate(plain) for text in _checked(texts, name)]

    def _parts(self, text: str) -> list[str]:
        """Return the sources to search for one text: none if blank, several if over-long."""

        def fits(part: str) -> bool:
            return len(self.vocabulary.encode([part])[0]) < self.options.max_input_size

        return [] if not text else [text] if fits(text) else split_to_fit(text, fits)


def _checked(texts: Iterable[str], name: str) -> list[str]:
    if isinstance(texts, str):
        raise UserError(f"{name} must be a list of strings, not one string.")
    texts = list(texts)
    for index, text in enumerate(texts):
        check_text(text, f"{name}[{index}]")
    return [compose(text.strip()) for text in texts]
