"""The syntax-aware two-stage decoder: +BD, and with `bd_syntax_weight` +BD+DE."""

import dataclasses

from keras import ops

from t2t_sbd.data.batch import PARENTS, Batch
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.layers.context import Context
from t2t_sbd.layers.kernels import Tensor
from t2t_sbd.layers.order import TeacherForcing, shift_right, teacher_forcing
from t2t_sbd.layers.stacks import Decoded, Decoder
from t2t_sbd.losses.chunked import Losses
from t2t_sbd.losses.syntax import attention_divergence, tree_distances
from t2t_sbd.models.abd import TransformerAbd
from t2t_sbd.models.phases import Phase, Point
from t2t_sbd.registry import register_model
from t2t_sbd.settings import setting
from t2t_sbd.tokens import EOS


@dataclasses.dataclass(frozen=True)
class BdHParams(HParams):
    """The settings of `transformer_bd`."""

    bd_sampling_rate: float = setting(
        0.5, "The final share of stage 2's input that Decoder 1 supplies.", least=0, below=1
    )
    bd_sampling_steps: int = setting(50_000, "Updates over which that share rises.", least=1)
    bd_syntax_weight: float = setting(
        0.0, "Weight of the syntax loss, which needs parses.", least=0
    )
    bd_syntax_temperature: float = setting(
        1.0, "The tree distance over which the syntax head's target falls by e.", least=0.01
    )


@register_model
class TransformerBd(TransformerAbd):
    """ABD-NMT whose forward decoder also learns to read a first decoder's mistakes.

    Stage 1 is the backward decoder and `first_decoder`, the paper's Decoder 1. Stage 2 is
    `decoder`, with its second cross-attention over the backward states (the paper's Eq. 1).
    """

    hparams_class = BdHParams
    training_only = ("first_decoder",)
    cost = 3.3

    def __init__(self, hparams: HParams, vocab_size: int) -> None:
        super().__init__(hparams, vocab_size)
        self.first_decoder = Decoder(hparams, block=self.block_class)

    @classmethod
    def batch_features(cls, hparams: BdHParams) -> tuple[str, ...]:
        """Ask for the targets' parses, if syntax is learnt."""
        return (PARENTS,) if hparams.bd_syntax_weight else ()

    def phase(self, point: Point) -> Phase:
        """Raise the sampling rate linearly."""
        hparams = self.hparams
        rate = hparams.bd_sampling_rate * min(1.0, point.update / hparams.bd_sampling_steps)
        syntax = {"syntax": hparams.bd_syntax_weight} if hparams.bd_syntax_weight else {}
        weights = {"forward": 1.0, "backward": 1.0, "first": 1.0} | syntax
        return Phase(weights, {"bd/sampling_rate": rate})

    def objective(self, batch: Batch, phase: Phase, context: Context) -> Losses:
        """Return the three cross-entropies and, if it has a weight, the syntax loss."""
        memories = self.memories(batch.source, context)
        forward, backward = (teacher_forcing(batch.target, flag) for flag in (False, True))
        decoded = {
            "backward": self.decode(self.backward_decoder, backward, memories[:1], context),
            "first": self.decode(self.first_decoder, forward, memories[:1], context),
        }
        predicted = self.likeliest(decoded["first"].states, context)
        predicted = ops.reshape(predicted, ops.shape(batch.target))
        inputs = sampled_inputs(batch.target, predicted, phase.scalars["bd/sampling_rate"], context)
        sampled = forward._replace(inputs=inputs)
        decoded["forward"] = self.decode(self.decoder, sampled, memories, context)

        losses = self.vocabulary_losses(decoded, batch.target, phase, context)
        if "syntax" not in phase.weights:
            return losses
        runs = [(each, backward if k == "backward" else forward) for k, each in decoded.items()]
        syntax = self._syntax_loss(batch.features[PARENTS], runs)
        return losses.plus("syntax", syntax, phase.weights["syntax"])

    def _syntax_loss(self, parents: Tensor, runs: list[tuple[Decoded, TeacherForcing]]) -> Tensor:
        """Return the mean over the decoders, of each of which head 0 of a middle block learns."""
        distances = tree_distances(parents, self.hparams.max_length)
        closeness = -distances / self.hparams.bd_syntax_temperature
        total = 0.0
        for decoded, forcing in runs:
            own_weights, *_ = decoded.attention[len(decoded.attention) // 2]
            total += attention_divergence(own_weights[:, 0], closeness, parents > 0, forcing)
        return total / len(runs)


def sampled_inputs(target: Tensor, predicted: Tensor, rate: Tensor, context: Context) -> Tensor:
    """Replace words of target [batch, length] by predictions at `rate`: scheduled sampling.

    The mixture is then shifted, so that the prediction of a word is read by the slot after its own.
    """
    if context.training:
        replaced = (context.uniform(ops.shape(target)) < rate) & (target > EOS)
        target = ops.where(replaced, predicted, target)
    return shift_right(target)
