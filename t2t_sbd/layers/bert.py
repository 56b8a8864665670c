"""BERT (Devlin et al. 2019) on a sentence pair, over the pieces of one of our vocabularies."""

from collections.abc import Mapping, Sequence

import keras
import numpy as np
from keras import ops

from t2t_sbd.hyperparameters import HParams
from t2t_sbd.layers import kernels
from t2t_sbd.layers.base import Layer
from t2t_sbd.layers.context import Context
from t2t_sbd.layers.dense import Dense, FeedForward, LayerNorm
from t2t_sbd.layers.kernels import Tensor
from t2t_sbd.layers.order import padding_bias
from t2t_sbd.layers.stacks import Block, Encoder
from t2t_sbd.tokens import PAD


class _GeluFeedForward(FeedForward):
    def call(self, x: Tensor, *, context: Context) -> Tensor:
        inner = ops.gelu(self.expand(x, context=context), approximate=False)
        return self.contract(inner, context=context)


class _BertBlock(Block):
    feed_forward_class = _GeluFeedForward


class Bert(Layer):
    """It reads [CLS], the source and the target, each of which ends in its separator.

    `shape` has the sizes of a post-norm encoder with biases. The two `marks` are the
    embeddings of [CLS] and [MASK], whose ids follow the vocabulary's.
    """

    def __init__(self, shape: HParams, vocab_size: int, positions: int) -> None:
        super().__init__()
        width, normal = shape.hidden_size, keras.initializers.RandomNormal
        self.words, self.marks, self.positions, self.segments = (
            self.add_weight(shape=(rows, width), initializer=normal(stddev=0.02))
            for rows in (vocab_size, 2, positions, 2)
        )
        self.norm, self.encoder = LayerNorm(shape), Encoder(shape, _BertBlock)
        self.head, self.head_norm = Dense(width, width, bias=True), LayerNorm(shape)
        self.head_bias = self.add_weight(shape=(vocab_size,), initializer="zeros")
        self._first, self._mask = vocab_size, vocab_size + 1
        self._dropout = shape.layer_prepostprocess_dropout

    def call(self, source: Tensor, *, target: Tensor, masked: Tensor, context: Context) -> Tensor:
        """Return the head's states [batch * target length, hidden], with `masked` slots hidden."""
        hidden = ops.where(masked, self._mask, target)
        ids = ops.concatenate([source[:, :1] * 0 + self._first, source, hidden], axis=1)
        # Padding between the two sentences takes no position. The last serves all past the limit.
        places = ops.cumsum(ops.cast(ids != PAD, "int32"), axis=1) - 1
        start = ops.shape(source)[1] + 1
        segments = ops.cast(ops.arange(ops.shape(ids)[1]) >= start, "int32")
        words = ops.concatenate([self.words, self.marks])
        positions, kinds = map(ops.convert_to_tensor, (self.positions, self.segments))
        x = kernels.rows(words, ids) + kernels.rows(kinds, segments)
        x += kernels.rows(positions, ops.minimum(places, positions.shape[0] - 1))
        width = words.shape[1]
        x = context.token_dropout(self.norm(ops.reshape(x, (-1, width))), self._dropout)
        states = self.encoder(x, bias=padding_bias(ids), context=context).states
        states = ops.reshape(ops.reshape(states, (*ops.shape(ids), width))[:, start:], (-1, width))
        inner = ops.cast(self.head(states, context=context), "float32")
        return self.head_norm(ops.gelu(inner, approximate=False))

    @property
    def output_weights(self) -> tuple[Tensor, Tensor]:
        """The weights that `logits` reads."""
        return ops.convert_to_tensor(self.words), ops.convert_to_tensor(self.head_bias)

    @staticmethod
    def logits(states: Tensor, output_weights: Sequence[Tensor], context: Context) -> Tensor:
        """Map states [tokens, hidden] to float32 [tokens, vocab]."""
        words, bias = output_weights
        product = kernels.product(context.cast(states), context.cast(words), flip_b=True)
        return ops.cast(product, "float32") + bias

    def load(self, arrays: Mapping[str, np.ndarray], rows: Sequence[int]) -> None:
        """Take the weights of Hugging Face's BertForMaskedLM, and these rows of its embedding."""

        def dense(layer: Dense, *names: str) -> None:
            layer.kernel.assign(np.hstack([arrays[f"{name}.weight"].T for name in names]))
            assert layer.bias is not None
            layer.bias.assign(np.hstack([arrays[f"{name}.bias"] for name in names]))

        def norm(layer: LayerNorm, name: str) -> None:
            layer.scale.assign(arrays[f"{name}.LayerNorm.weight"])
            layer.bias.assign(arrays[f"{name}.LayerNorm.bias"])

        words = arrays["bert.embeddings.word_embeddings.weight"][rows]
        self.words.assign(words[:-2])
        self.marks.assign(words[-2:])
        self.positions.assign(arrays["bert.embeddings.position_embeddings.weight"])
        self.segments.assign(arrays["bert.embeddings.token_type_embeddings.weight"][:2])
        norm(self.norm, "bert.embeddings")
        for index, block in enumerate(self.encoder.blocks):
            at = f"bert.encoder.layer.{index}"
            dense(
                block.attention.qkv,
                *(f"{at}.attention.self.{x}" for x in ("query", "key", "value")),
            )
            dense(block.attention.merge, f"{at}.attention.output.dense")
            norm(block.attention_norm, f"{at}.attention.output")
            dense(block.feed_forward.expand, f"{at}.intermediate.dense")
            dense(block.feed_forward.contract, f"{at}.output.dense")
            norm(block.feed_forward_norm, f"{at}.output")
        dense(self.head, "cls.predictions.transform.dense")
        norm(self.head_norm, "cls.predictions.transform")
        self.head_bias.assign(arrays["cls.predictions.bias"][rows[:-2]])
