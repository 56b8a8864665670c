"""Scoring a model on the dev set, with the same search that the decoder will use."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from t2t_sbd.decoding.engine import MAX_SCORED_PIECES
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.decoding.processing import Processing
from t2t_sbd.decoding.translator import Translator
from t2t_sbd.evaluation.metrics import make_bleu
from t2t_sbd.models.base import TranslationModel
from t2t_sbd.runs.checkpoints import Checkpoint
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.runs.format import Arrays
from t2t_sbd.runs.loading import get_weights, set_weights
from t2t_sbd.text.checks import MAX_LINE_BYTES


class DevScores(NamedTuple):
    """The result of one evaluation."""

    loss: float
    """The cross-entropy per token, without smoothing."""
    bleu: float
    translations: list[str]

    def stored(self) -> dict[str, Any]:
        """Return the fields that a checkpoint keeps of these scores."""
        return {"dev_loss": self.loss, "dev_bleu": self.bleu}


class Validator:
    """Scores a model on a run's dev set."""

    def __init__(self, model: TranslationModel, run: RunFolder, **search: Any) -> None:
        self.pairs = run.dev
        self._model = model
        self._run = run
        self._bleu = make_bleu(**run.record.bleu)
        options, processing = DecodeOptions.for_run(run, **search), Processing.of([run])
        self._translator = Translator(model, run.vocabulary, options, processing=processing)
        lengths = run.vocabulary.pair_lengths(self.pairs)
        # Every pair counts in BLEU. The loss leaves out those too long to hold in memory.
        self._scorable = [
            p for p, n in zip(self.pairs, lengths, strict=True) if n <= MAX_SCORED_PIECES
        ]

    def __call__(self) -> DevScores:
        """Score the model's weights as they are now."""
        bleu, translations = self.bleu()
        scores = self._translator.score(*([p[side] for p in self._scorable] for side in (0, 1)))
        loss = -sum(s.log_prob for s in scores) / max(1, sum(s.tokens for s in scores))
        return DevScores(loss, bleu, translations)

    def bleu(self) -> tuple[float, list[str]]:
        """Return the dev BLEU, and the translations that have it."""
        sources = [s if len(s.encode()) <= MAX_LINE_BYTES else "" for s, _ in self.pairs]
        translations = self._translator.translate(sources)
        references = [target for _, target in self.pairs]
        return self._bleu.corpus_score(translations, [references]).score, translations

    def average(self, members: Sequence[Checkpoint]) -> Checkpoint:
        """Save the members' average with its dev scores, and leave the model as it was."""

        def score(weights: Arrays) -> dict[str, Any]:
            own = get_weights(self._model)
            set_weights(self._model, weights)
            scores = self()
            set_weights(self._model, own)
            return scores.stored()

        return self._run.checkpoints.save_average(members, score)
