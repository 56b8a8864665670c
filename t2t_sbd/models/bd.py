"""The syntax-aware two-stage decoder: +BD, and with `bd_syntax_weight` +BD+DE."""

from collections.abc import Mapping

from keras import ops

from t2t_sbd.data.batch import Batch
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.layers.context import Context
from t2t_sbd.layers.kernels import Tensor
from t2t_sbd.layers.order import TeacherForcing, shift_right, teacher_forcing
from t2t_sbd.layers.stacks import Decoder
from t2t_sbd.layers.syntax import attention_divergence, tree_distances
from t2t_sbd.models.abd import TransformerAbd
from t2t_sbd.models.transformer import Losses
from t2t_sbd.registry import register_model
from t2t_sbd.tokens import EOS


@register_model
class TransformerBd(TransformerAbd):
    """ABD-NMT whose forward decoder also learns to read a first decoder's mistakes.

    Stage 1 is the backward decoder and `first_decoder`, the paper's Decoder 1. Stage 2 is
    `decoder`, with its second cross-attention over the backward states (the paper's Eq. 1).
    """

    setting_prefixes = ("bd_",)

    def __init__(self, hparams: HParams, vocab_size: int) -> None:
        super().__init__(hparams, vocab_size)
        self.first_decoder = Decoder(hparams)

    def schedule(self, update: int, warm_steps: float) -> dict[str, float]:
        hparams = self.hparams
        rate = hparams.bd_sampling_rate * min(1.0, update / hparams.bd_sampling_steps)
        syntax = {"syntax": hparams.bd_syntax_weight} if hparams.bd_syntax_weight else {}
        return {"forward": 1.0, "backward": 1.0, "first": 1.0, "bd/sampling_rate": rate} | syntax

    def objective(self, batch: Batch, schedule: Mapping[str, Tensor], context: Context) -> Losses:
        memories = self._memories(batch.source, context)
        forward, backward = (teacher_forcing(batch.target, flag) for flag in (False, True))
        states = {
            "backward": self._decode(self.backward_decoder, backward, memories[:1], context),
            "first": self._decode(self.first_decoder, forward, memories[:1], context),
        }
        predicted = ops.reshape(self._likeliest(states["first"], context), ops.shape(batch.target))
        inputs = sampled_inputs(batch.target, predicted, schedule["bd/sampling_rate"], context)
        sampled = forward._replace(inputs=inputs)
        states["forward"] = self._decode(self.decoder, sampled, memories, context)

        total, terms = self._vocabulary_losses(states, batch.target, schedule, context)
        if "syntax" in schedule:
            terms["syntax"] = self._syntax_loss(batch.parents, forward, backward, context)
            total += schedule["syntax"] * terms["syntax"]
        return Losses(total, terms)

    def syntax_head(self, decoder: Decoder, context: Context) -> Tensor:
        """The weights [batch, length, length] of head 0 of a middle block, in its latest pass."""
        return context.attention[decoder.blocks[len(decoder.blocks) // 2].attention][:, 0]

    def _syntax_loss(
        self, parents: Tensor, forward: TeacherForcing, backward: TeacherForcing, context: Context
    ) -> Tensor:
        """The mean over the three decoders. The backward one's latest pass was on the reference."""
        distances = tree_distances(parents, self.hparams.max_length)
        closeness = -distances / self.hparams.bd_syntax_temperature
        passes = [
            (self.decoder, forward),
            (self.first_decoder, forward),
            (self.backward_decoder, backward),
        ]
        return sum(
            attention_divergence(
                self.syntax_head(decoder, context), closeness, parents > 0, forcing
            )
            for decoder, forcing in passes
        ) / len(passes)


def sampled_inputs(target: Tensor, predicted: Tensor, rate: Tensor, context: Context) -> Tensor:
    """Scheduled sampling: words of target [batch, length] give way to predictions at `rate`.

    The mixture is then shifted, so that the prediction of a word is read by the slot after its own.
    """
    if context.training:
        replaced = (context.uniform(ops.shape(target)) < rate) & (target > EOS)
        target = ops.where(replaced, predicted, target)
    return shift_right(target)
