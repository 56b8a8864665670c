"""The Transformer, which also defines what the training loop and search ask of every model."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import keras
from keras import ops

from t2t_sbd.data.batch import Batch
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.layers import order
from t2t_sbd.layers.base import Layer
from t2t_sbd.layers.context import Context
from t2t_sbd.layers.embedding import Embedding
from t2t_sbd.layers.kernels import Tensor
from t2t_sbd.layers.stacks import Cache, Decoder, Encoder, Memory
from t2t_sbd.layers.vocabulary_loss import Distillation, VocabularyLoss
from t2t_sbd.registry import register_model


class Losses(NamedTuple):
    """Sums over a batch. The loop divides by the tokens of the whole update, once."""

    total: Tensor  # the weighted sum, to minimise
    terms: dict[str, Tensor]  # unweighted, to report


@register_model
class Transformer(Layer):
    """tensor2tensor's Transformer: one encoder and one left-to-right decoder."""

    setting_prefixes: ClassVar[tuple[str, ...]] = ()
    """Groups of hyperparameters, such as "sbd_", that this model uses and others do not."""
    translating_parts: ClassVar[tuple[str, ...]] = ("embedding/", "encoder/", "decoder/")
    right_to_left = False
    """Whether `step` writes the last word first."""

    def __init__(self, hparams: HParams, vocab_size: int) -> None:
        super().__init__()
        self.hparams = hparams
        self.vocab_size = vocab_size
        self.embedding = Embedding(hparams, vocab_size)
        self.encoder = Encoder(hparams)
        self.decoder = self._make_decoder()

    def _make_decoder(self) -> Decoder:
        return Decoder(self.hparams)

    # What the training loop asks.

    @property
    def has_warm_start(self) -> bool:
        """Whether there are first updates in which the translating decoder learns nothing."""
        return False

    def schedule(self, update: int, warm_steps: float) -> dict[str, float]:
        """The numbers that `objective` needs at an update, counted from 1.

        They are the weight of each loss term and, under names with a "/", values for TensorBoard.
        A term that is left out is not computed; each set of names is traced once.
        """
        return {"forward": 1.0}

    def training_losses(
        self, batch: Batch, schedule: Mapping[str, Tensor], context: Context
    ) -> Losses:
        """`objective`; under R-Drop, its mean over two passes with dropout masks of their own."""
        if not self.hparams.rdrop_weight:
            return self.objective(batch, schedule, context)
        context.twice = True
        twice = Batch(*(ops.concatenate([field, field]) for field in batch))
        total, terms = self.objective(twice, schedule, context)
        return Losses(total / 2, {name: value / 2 for name, value in terms.items()})

    def objective(self, batch: Batch, schedule: Mapping[str, Tensor], context: Context) -> Losses:
        (name,) = schedule
        memories = self._memories(batch.source, context)
        forcing = order.teacher_forcing(batch.target, self.right_to_left)
        states = {name: self._decode(self.decoder, forcing, memories, context)}
        return self._vocabulary_losses(states, batch.target, schedule, context)

    # What search asks.

    def encode(self, source: Tensor) -> Cache:
        """source [batch, length] -> the cache before the first step."""
        context = Context()
        return self.decoder.start(self._memories(source, context), context)

    def step(
        self, ids: Tensor, positions: Tensor, bias: Tensor, cache: Cache
    ) -> tuple[Tensor, Cache]:
        """Reads one more token for each query, and returns logits [batch * queries, vocab].

        Args:
            ids: [batch, queries], the tokens written last; PAD at position 0.
            positions: a scalar when the queries are beams; [batch, queries] when they are the
                whole of a given sentence.
            bias: [batch, 1, queries, past + queries], which keys each query descends from.
            cache: from `encode` or the step before.
        """
        context = Context()
        x = self.embedding.target(ids, positions, context)
        states, cache = self.decoder(x, bias=bias, cache=cache, context=context)
        return self.embedding.logits(states, context), cache

    def translation_weights(self) -> dict[str, keras.Variable]:
        """The weights that `encode` and `step` read, and so all that an export holds."""
        weights = self.named_weights().items()
        return {name: w for name, w in weights if name.startswith(self.translating_parts)}

    # Parts for the objectives.

    def _memories(self, source: Tensor, context: Context) -> list[Memory]:
        """What `decoder` attends to."""
        return [self._encode(source, context)]

    def _encode(self, source: Tensor, context: Context) -> Memory:
        x = self.embedding.source(source, context)
        return self.encoder(x, bias=order.padding_bias(source), context=context)

    def _decode(
        self,
        decoder: Decoder,
        forcing: order.TeacherForcing,
        memories: list[Memory],
        context: Context,
    ) -> Tensor:
        """A decoder's top states [batch * length, hidden] for a whole target."""
        x = self.embedding.target(forcing.inputs, forcing.positions, context)
        cache = decoder.start(memories, context)
        states, _ = decoder(x, bias=forcing.bias, cache=cache, context=context)
        return states

    def _vocabulary_losses(
        self,
        states: Mapping[str, Tensor],
        target: Tensor,
        weights: Mapping[str, Tensor],
        context: Context,
        distillation: Distillation | None = None,
    ) -> Losses:
        rdrop = self.hparams.rdrop_weight if context.twice else 0.0
        loss = VocabularyLoss(self.hparams.label_smoothing, context.dtype, distillation, rdrop)
        labels = ops.reshape(target, (-1,))
        return Losses(*loss(states, self.embedding.output_matrix, labels, weights))
