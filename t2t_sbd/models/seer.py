"""Seer forcing (Feng et al. 2021): the decoder learns from a teacher that sees both sides."""

import dataclasses

from keras import ops

from t2t_sbd.data.batch import Batch
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.layers.attention import Memory
from t2t_sbd.layers.context import Context
from t2t_sbd.layers.dense import Dense
from t2t_sbd.layers.kernels import Tensor
from t2t_sbd.layers.order import teacher_forcing
from t2t_sbd.layers.stacks import Cache, Decoded, Decoder
from t2t_sbd.losses.chunked import Losses
from t2t_sbd.losses.vocabulary import Distillation
from t2t_sbd.models.phases import Phase, Point
from t2t_sbd.models.transformer import Transformer
from t2t_sbd.registry import register_model
from t2t_sbd.settings import setting
from t2t_sbd.tokens import EOS


@dataclasses.dataclass(frozen=True)
class SeerHParams(HParams):
    """The settings of `transformer_seer`."""

    seer_distillation_weight: float = setting(
        0.5,
        "The share of the decoder's loss that comes from the seer, 1 − α in the paper.",
        least=0,
        below=1,
    )


@register_model
class TransformerSeer(Transformer):
    """A Transformer with a teacher that predicts each word from all the others.

    The seer is one stack, which reads the target once in each direction. After the top block's
    self-attention, the state that has read y<t is joined to the one that has read y>t.
    """

    hparams_class = SeerHParams
    training_only = ("seer", "seer_join")
    cost = 1.7

    def __init__(self, hparams: HParams, vocab_size: int) -> None:
        super().__init__(hparams, vocab_size)
        self.seer = Decoder(hparams, block=self.block_class)
        self.seer_join = Dense(2 * hparams.hidden_size, hparams.hidden_size)

    def phase(self, point: Point) -> Phase:
        """Weigh the terms as L = CE_seer + α CE_forward + (1 − α) KL(seer || forward)."""
        share = self.hparams.seer_distillation_weight
        return Phase({"seer": 1.0, "forward": 1 - share, "logit_kd": share})

    def objective(self, batch: Batch, phase: Phase, context: Context) -> Losses:
        """Return both cross-entropies and the distillation, whose gradient spares the seer."""
        memories = self.memories(batch.source, context)
        decoded = {
            "forward": self.decode(self.decoder, teacher_forcing(batch.target), memories, context),
            "seer": self.foresee(batch.target, memories, context),
        }
        logit_kd = Distillation(
            "logit_kd", "seer", "forward", stop_teacher_gradient=True, includes_end=True
        )
        return self.vocabulary_losses(decoded, batch.target, phase, context, logit_kd)

    def foresee(self, target: Tensor, memories: list[Memory], context: Context) -> Decoded:
        """Return the seer's states [batch * length, hidden]. State t has not read token t."""
        cache, top = self.seer.start(memories, context), self.seer.blocks[-1]
        past, own_weights = self._one_side(target, False, cache, context)
        future, _ = self._one_side(target, True, cache, context)
        # Nothing follows the end token. The backward state in its slot has read every word.
        future *= ops.cast(ops.reshape(target != EOS, (-1, 1)), "float32")
        joined = self.seer_join(ops.concatenate([past, future], axis=1), context=context)
        x, weights = top.attend_to_memories(
            ops.cast(joined, "float32"), cache.memories[-1], context
        )
        states = self.seer.finish(top.transform(x, context))
        return Decoded(states, cache, [[own_weights, *weights]])

    def _one_side(
        self, target: Tensor, right_to_left: bool, cache: Cache, context: Context
    ) -> tuple[Tensor, Tensor]:
        """Run the seer in one direction, as far as its top block's self-attention."""
        inputs, positions, bias = teacher_forcing(target, right_to_left)
        x = self.embedding.target(inputs, positions, context)
        view = self.seer.view(positions, bias, context)
        *lower, top = self.seer.blocks
        for block, memories in zip(lower, cache.memories, strict=False):
            x, _, _ = block(x, view=view, memories=memories, context=context)
        x, _, weights = top.attend_to_self(x, view, context)
        return x, weights
