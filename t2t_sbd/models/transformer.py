"""The Transformer (Vaswani et al. 2017), and the parts from which the other models are made."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from keras import ops

from t2t_sbd.data.batch import Batch
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.layers.attention import Memory
from t2t_sbd.layers.context import INFERENCE, Context
from t2t_sbd.layers.embedding import Embedding
from t2t_sbd.layers.kernels import Tensor
from t2t_sbd.layers.order import TeacherForcing, padding_bias, teacher_forcing
from t2t_sbd.layers.stacks import Block, Cache, Decoded, Decoder, Encoder, Steer
from t2t_sbd.losses.chunked import Losses
from t2t_sbd.losses.vocabulary import Distillation, VocabularyLoss
from t2t_sbd.models.base import TranslationModel
from t2t_sbd.models.phases import Phase
from t2t_sbd.registry import register_model


@register_model
class Transformer(TranslationModel):
    """tensor2tensor's Transformer: one encoder and one left-to-right decoder."""

    block_class: ClassVar[type[Block]] = Block
    """The class of the encoder's and the decoder's blocks."""
    decoder_block_class: ClassVar[type[Block] | None] = None
    """The decoder's, if it is another."""
    memory_count: ClassVar[int] = 1
    """How many stacks' states `memories` gives the decoder."""

    def __init__(self, hparams: HParams, vocab_size: int) -> None:
        super().__init__(hparams, vocab_size)
        self.embedding = Embedding(hparams, vocab_size)
        self.encoder = Encoder(hparams, self.block_class)
        block = self.decoder_block_class or self.block_class
        self.decoder = Decoder(hparams, self.memory_count, block)

    def objective(self, batch: Batch, phase: Phase, context: Context) -> Losses:
        """Return the decoder's label-smoothed cross-entropy."""
        memories = self.memories(batch.source, context)
        forcing = teacher_forcing(batch.target, self.right_to_left)
        name = "backward" if self.right_to_left else "forward"
        decoded = {name: self.decode(self.decoder, forcing, memories, context)}
        return self.vocabulary_losses(decoded, batch.target, phase, context)

    def encode(self, source: Tensor, context: Context = INFERENCE) -> Any:
        """Return the decoder's cache before the first step."""
        return self.decoder.start(self.memories(source, context), context)

    def step(
        self, ids: Tensor, positions: Tensor, bias: Tensor, cache: Any, context: Context = INFERENCE
    ) -> tuple[Tensor, Any]:
        """Run the decoder on one more token for each query."""
        decoded = self.advance(self.decoder, ids, positions, bias, cache, context)
        return self.embedding.logits(decoded.states, context), decoded.cache

    def attention(self, source: Tensor, target: Tensor) -> Tensor:
        """Return the decoder's attention to the source, as the mean over its heads."""
        return ops.mean(self.read_target(source, target).attention[-1][1], axis=1)

    def read_target(self, source: Tensor, target: Tensor) -> Decoded:
        """Run the decoder on a given translation, as at inference."""
        forcing = teacher_forcing(target, self.right_to_left)
        return self.decode(self.decoder, forcing, self.memories(source, INFERENCE), INFERENCE)

    def memories(self, source: Tensor, context: Context) -> list[Memory]:
        """Return what `decoder` attends to. The encoder's states come first."""
        return [self.read_source(source, context)]

    def read_source(self, source: Tensor, context: Context) -> Memory:
        """Run the encoder on source [batch, length]."""
        x = self.embedding.source(source, context)
        return self.encoder(x, bias=padding_bias(source), context=context)

    def advance(
        self,
        decoder: Decoder,
        ids: Tensor,
        positions: Tensor,
        bias: Tensor,
        cache: Cache,
        context: Context,
        steer: Steer = None,
    ) -> Decoded:
        """Run any of the model's decoders on the arguments of `step`."""
        x = self.embedding.target(ids, positions, context)
        return decoder(x, positions=positions, bias=bias, cache=cache, context=context, steer=steer)

    def decode(
        self,
        decoder: Decoder,
        forcing: TeacherForcing,
        memories: Sequence[Memory],
        context: Context,
    ) -> Decoded:
        """Run any of the model's decoders on a whole target."""
        return self.advance(decoder, *forcing, decoder.start(memories, context), context)

    def vocabulary_losses(
        self,
        decoded: Mapping[str, Decoded],
        target: Tensor,
        phase: Phase,
        context: Context,
        distillation: Distillation | None = None,
        scales: Tensor | None = None,
    ) -> Losses:
        """Return each decoder's cross-entropy by its name, with any R-Drop and distillation.

        `scales`, in the target's shape, holds a constant factor of each token's cross-entropies.
        """
        rdrop = self.hparams.rdrop_weight if context.twice else 0.0
        smoothing = self.hparams.label_smoothing
        loss = VocabularyLoss(smoothing, context.dtype, distillation, rdrop, context.on_gpu)
        states = {name: each.states for name, each in decoded.items()}
        labels, scales = (x if x is None else ops.reshape(x, (-1,)) for x in (target, scales))
        losses = loss(states, self.embedding.output_matrix, labels, phase.weights, scales)
        kinds = ["self", "source", *(f"memory_{n}" for n in range(1, self.memory_count))]
        attention = {
            f"{name}/{kind}": weights
            for name, each in decoded.items()
            for kind, weights in zip(kinds, each.attention[-1], strict=False)
        }
        return losses._replace(attention=attention)
