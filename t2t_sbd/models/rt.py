"""Target-bidirectional agreement (Zhang, Wu, Liu, Li, Zhou and Xu 2019).

Two whole models, one for each direction, first learn the references. Then each in turn, P, is
pulled toward the other, Q, which is frozen. It maximises, over whole sentences,

    log P(y | x) - λ KL(Q || P) - λ KL(P || Q)

whose gradient is estimated by training on three kinds of target, with constant weights:

    the reference                1
    Q's translation              λ
    P's own translation, y       λ (log Q(y) - log P(y)), clipped
"""

import dataclasses
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from keras import ops
from sacrebleu.metrics import BLEU

from t2t_sbd.data.batch import Batch
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.layers.context import Context
from t2t_sbd.layers.order import teacher_forcing
from t2t_sbd.losses.chunked import Losses
from t2t_sbd.losses.likelihood import label_log_probs
from t2t_sbd.models.base import Inference
from t2t_sbd.models.phases import STAGE, Phase, Point
from t2t_sbd.models.r2l import TransformerR2l
from t2t_sbd.models.transformer import Transformer
from t2t_sbd.registry import register_model
from t2t_sbd.settings import setting
from t2t_sbd.tokens import EOS, PAD

KIND, COST = "kind", "cost"
"""The features of a pair, in each of its slots: its kind, and -log Q(y) in thousandths."""
REFERENCE, THEIRS, OWN = range(3)

_BEAM = 2
_LEAST_BLEU = 30
_LARGEST_GAP = 1.0  # nats; a large negative weight would unlearn the language


@dataclasses.dataclass(frozen=True)
class RtHParams(HParams):
    """The settings of `transformer_rt`."""

    rt_weight: float = setting(1.0, "λ: the weight of each of the two KL terms.", least=0)
    rt_pretraining: float = setting(
        0.6, "The share of the run in which both models learn the references.", least=0, below=1
    )
    rt_turns: int = setting(2, "Turns that follow. The last is the forward model's.", least=1)


@register_model
class TransformerRt(Transformer):
    """A left-to-right Transformer that is trained to agree with a right-to-left one."""

    hparams_class = RtHParams
    training_only = ("backward",)
    cost = 2.5

    def __init__(self, hparams: HParams, vocab_size: int) -> None:
        super().__init__(hparams, vocab_size)
        self.backward = TransformerR2l(hparams, vocab_size)
        self.backward.build()

    @classmethod
    def batch_features(cls, hparams: Any) -> tuple[str, ...]:
        """Return what `rewrite` adds. A pair without them is a reference."""
        return (KIND, COST)

    def backward_model(self) -> TransformerR2l:
        """Return the other model."""
        return self.backward

    def phase(self, point: Point) -> Phase:
        """Train both on the references, and then one at a time."""
        first, turns = self.hparams.rt_pretraining, self.hparams.rt_turns
        turn = point.stage([first + (1 - first) * n / turns for n in range(turns)])
        if not turn:
            return Phase({"forward": 1.0, "backward": 1.0}, preliminary=True)
        name = "backward" if (turns - turn) % 2 else "forward"
        return Phase(
            {name: 1.0},
            frozen=(*self.translation_weights(),) if name == "backward" else ("backward/",),
            preliminary=turn < turns,
            rewritten=f"turn-{turn}",
            notice=f"Turn {turn} of {turns}: the {name} model learns to agree with the other.",
            state={STAGE: turn},
        )

    def rewrite(self, batch: Batch, phase: Phase, inference: Inference) -> Iterator[Batch]:
        """Yield the references, and those of both models' translations that are near them."""
        own, other = (self, self.backward)[:: 1 if "forward" in phase.weights else -1]
        yield batch
        for kind, writer in [(THEIRS, other), (OWN, own)]:
            target = inference.translate(writer, batch.source, _BEAM)
            cost = np.round(-1000 * inference.log_prob(other, batch.source, target))[:, None]
            features = {KIND: 0 * target + kind, COST: 0 * target + cost.astype("int32")}
            near = np.array([*map(_bleu, target, batch.target)]) > _LEAST_BLEU
            yield Batch(batch.source, target, features).map(operator.itemgetter(near))

    def objective(self, batch: Batch, phase: Phase, context: Context) -> Losses:
        """Return both cross-entropies or, in a turn, the weighted one and estimates of the KLs."""
        if len(phase.weights) > 1:
            forward = super().objective(batch, phase, context)
            return forward.join(self.backward.objective(batch, phase, context))
        (name,) = phase.weights
        model = self if name == "forward" else self.backward
        forcing = teacher_forcing(batch.target, model.right_to_left)
        memories = model.memories(batch.source, context)
        decoded = model.decode(model.decoder, forcing, memories, context)

        # Q was scored without dropout, which would add several nats to P's cost of a sentence.
        logits = model.logits(batch.source, batch.target, dataclasses.replace(context, seed=None))
        own_cost = -ops.sum(label_log_probs(logits, batch.target), axis=1, keepdims=True)
        gap = ops.stop_gradient(own_cost) - ops.cast(batch.features[COST][:, :1], "float32") / 1000
        reference, theirs, own = (
            ops.cast(batch.features[KIND][:, :1] == kind, "float32")
            for kind in (REFERENCE, THEIRS, OWN)
        )
        pull = theirs + own * ops.clip(gap, -_LARGEST_GAP, _LARGEST_GAP)
        real = ops.cast(batch.target != PAD, "float32")
        scales = real * (reference + self.hparams.rt_weight * pull)
        losses = model.vocabulary_losses(
            {name: decoded}, batch.target, phase, context, None, scales
        )
        estimates = {"kl_from_other": ops.sum(theirs * gap), "kl_to_other": -ops.sum(own * gap)}
        return losses._replace(terms={**losses.terms, **estimates})


_SENTENCE_BLEU = BLEU(tokenize="none", effective_order=True)


def _bleu(translation: np.ndarray, reference: np.ndarray) -> float:
    """Return the sentence BLEU of ids, which is over pieces."""
    ours, theirs = (" ".join(map(str, ids[ids > EOS].tolist())) for ids in (translation, reference))
    return _SENTENCE_BLEU.sentence_score(ours, [theirs]).score
