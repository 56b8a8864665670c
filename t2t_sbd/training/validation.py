"""Scoring a model on the dev set, with the same search that the decoder will use."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from t2t_sbd.data.problem import Pair
from t2t_sbd.decoding.engine import MAX_SCORED_PIECES
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.decoding.processing import Processing
from t2t_sbd.decoding.translator import Translator
from t2t_sbd.evaluation.metrics import make_bleu
from t2t_sbd.evaluation.rouge import rouge
from t2t_sbd.models.base import TranslationModel
from t2t_sbd.runs.checkpoints import Checkpoint
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.runs.format import Arrays
from t2t_sbd.runs.loading import get_weights, set_weights
from t2t_sbd.tasks import SUMMARIZATION, TASKS
from t2t_sbd.text.checks import MAX_LINE_BYTES


class DevScores(NamedTuple):
    """The result of one evaluation."""

    loss: float
    """The cross-entropy per token, without smoothing."""
    score: float
    metric: str
    """The name of `score`, such as BLEU."""
    translations: list[str]
    others: Mapping[str, "DevScores"] = {}
    """The scores on further dev sets, by name."""

    def curves(self) -> dict[str, float]:
        """Return the values for TensorBoard, by tag."""
        values = {"loss": self.loss, self._key: self.score}
        for name, other in self.others.items():
            values |= {f"{tag}/{name}": value for tag, value in other.curves().items()}
        return values

    def stored(self) -> dict[str, Any]:
        """Return the fields that a checkpoint keeps of these scores."""
        return {"dev_loss": self.loss, f"dev_{self._key}": self.score}

    def __str__(self) -> str:
        others = (f"; {name}: {self.metric} {each.score:.2f}" for name, each in self.others.items())
        return f"dev loss {self.loss:.3f}, dev {self.metric} {self.score:.2f}{''.join(others)}"

    @property
    def _key(self) -> str:
        return self.metric.lower().replace("-", "_")


class Validator:
    """Scores a model on a run's dev set."""

    def __init__(self, model: TranslationModel, run: RunFolder, **search: Any) -> None:
        self.pairs = run.dev
        self.metric = TASKS[run.record.task].metric
        self._model = model
        self._run = run
        self._bleu = make_bleu(**run.record.bleu)
        options, processing = DecodeOptions.for_run(run, **search), Processing.of([run])
        self._translator = Translator(model, run.vocabulary, options, processing=processing)

    def __call__(self, others: Mapping[str, Sequence[Pair]] | None = None) -> DevScores:
        """Score the model's weights as they are now, on the dev set and on any others."""
        further = {name: self._scores(pairs) for name, pairs in (others or {}).items()}
        return self._scores(self.pairs)._replace(others=further)

    def _scores(self, pairs: Sequence[Pair]) -> DevScores:
        score, translations = self.score(pairs)
        return DevScores(dev_loss(self._translator, pairs), score, self.metric, translations)

    def score(self, pairs: Sequence[Pair] = ()) -> tuple[float, list[str]]:
        """Return the score of some pairs or else of the dev set, and the translations with it."""
        pairs = pairs or self.pairs
        sources = [s if len(s.encode()) <= MAX_LINE_BYTES else "" for s, _ in pairs]
        translations = self._translator.translate(sources)
        references = [[target for _, target in pairs]]
        if self.metric == SUMMARIZATION.metric:
            return rouge(translations, references)["rougeL"], translations
        return self._bleu.corpus_score(translations, references).score, translations

    def backward_loss(self) -> float | None:
        """Return the dev loss of the model's right-to-left decoder, if it has one."""
        return dev_loss(self._backward, self.pairs) if self._backward else None

    @functools.cached_property
    def _backward(self) -> Translator | None:
        part, options = self._model.backward_model(), DecodeOptions(process_text=False)
        return Translator(part, self._run.vocabulary, options) if part else None

    def average(self, members: Sequence[Checkpoint]) -> Checkpoint:
        """Save the members' average with its dev scores, and leave the model as it was."""

        def score(weights: Arrays) -> dict[str, Any]:
            own = get_weights(self._model)
            set_weights(self._model, weights)
            scores = self()
            set_weights(self._model, own)
            return scores.stored()

        return self._run.checkpoints.save_average(members, score)


def dev_loss(translator: Translator, pairs: Sequence[Pair]) -> float:
    """Return the cross-entropy per token, of the pairs that are not too long to hold in memory."""
    lengths = translator.vocabulary.pair_lengths(pairs)
    scorable = [p for p, n in zip(pairs, lengths, strict=True) if n <= MAX_SCORED_PIECES]
    scores = translator.score(*([p[side] for p in scorable] for side in (0, 1)))
    return -sum(s.log_prob for s in scores) / max(1, sum(s.tokens for s in scores))
