"""Scoring a model on the dev set, with the same search that the decoder will use."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from t2t_sbd.checkpoints import Arrays, Checkpoint
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.decoding.text import MAX_LINE_BYTES
from t2t_sbd.decoding.translator import MAX_SCORED_PIECES, Translator
from t2t_sbd.evaluation.bleu import make_bleu
from t2t_sbd.models.loading import get_weights, set_weights
from t2t_sbd.models.transformer import Transformer
from t2t_sbd.run_folder import RunFolder


class DevScores(NamedTuple):
    loss: float
    """Per token, without smoothing."""
    bleu: float
    translations: list[str]


class Validator:
    def __init__(self, model: Transformer, run: RunFolder) -> None:
        self.pairs = run.dev
        self._model = model
        self._run = run
        self._bleu = make_bleu(**run.record.bleu)
        self._translator = Translator(model, run.vocabulary, DecodeOptions.for_run(run))
        lengths = run.vocabulary.pair_lengths(self.pairs)
        # Every pair counts in BLEU. The loss leaves out those too long to hold in memory.
        self._scorable = [
            p for p, n in zip(self.pairs, lengths, strict=True) if n <= MAX_SCORED_PIECES
        ]

    def __call__(self) -> DevScores:
        """Of the model's weights as they are now."""
        sources = [s if len(s.encode()) <= MAX_LINE_BYTES else "" for s, _ in self.pairs]
        translations = self._translator.translate(sources)
        bleu = self._bleu.corpus_score(translations, [[target for _, target in self.pairs]])
        scores = self._translator.score(*([p[side] for p in self._scorable] for side in (0, 1)))
        loss = -sum(s.log_prob for s in scores) / max(1, sum(s.tokens for s in scores))
        return DevScores(loss, bleu.score, translations)

    def average(self, members: Sequence[Checkpoint]) -> Checkpoint:
        """Saves the members' average with its dev scores, and leaves the model as it was."""

        def score(weights: Arrays) -> dict[str, Any]:
            own = get_weights(self._model)
            set_weights(self._model, weights)
            scores = self()
            set_weights(self._model, own)
            return {"dev_loss": scores.loss, "dev_bleu": scores.bleu}

        return self._run.checkpoints.save_average(members, score)
