"""Multi-head attention (Vaswani et al. 2017, Eq. 1)."""

from typing import Any, NamedTuple

from keras import ops

from t2t_sbd.hyperparameters import HParams
from t2t_sbd.layers import kernels
from t2t_sbd.layers.base import Layer
from t2t_sbd.layers.context import Context
from t2t_sbd.layers.dense import Dense
from t2t_sbd.layers.kernels import Tensor


class KeyValues(NamedTuple):
    keys: Tensor  # [batch, heads, length, depth]
    values: Tensor  # [batch, heads, length, depth]


class Attention(Layer):
    """What self- and cross-attention share.

    Queries come as [batch * queries, hidden]. In training a sentence's queries are its positions;
    in search they are its beams, which therefore share one copy of the keys and values.
    """

    def __init__(self, hparams: HParams) -> None:
        super().__init__()
        self.merge = _projection(hparams, 1)
        self._heads = hparams.num_heads
        self._depth = hparams.hidden_size // hparams.num_heads
        self._dropout = hparams.attention_dropout

    def _split_heads(self, x: Tensor, parts: int, batch: Tensor) -> list[Tensor]:
        """[batch * length, parts * hidden] -> `parts` times [batch, heads, length, depth]."""
        x = ops.reshape(x, (batch, -1, parts, self._heads, self._depth))
        return ops.unstack(ops.transpose(x, (2, 0, 3, 1, 4)), num=parts)

    def _attend(self, queries: Tensor, seen: KeyValues, bias: Tensor, context: Context) -> Tensor:
        product: Any = kernels.product if context.training else kernels.small_products
        scores = ops.cast(product(queries, seen.keys, flip_b=True), "float32")
        weights = context.attention[self] = kernels.softmax(scores * self._depth**-0.5 + bias)
        weights = context.cast(context.dropout(weights, self._dropout))
        mixed = ops.transpose(product(weights, seen.values), (0, 2, 1, 3))
        return self.merge(ops.reshape(mixed, (-1, self._heads * self._depth)), context=context)


class SelfAttention(Attention):
    def __init__(self, hparams: HParams) -> None:
        super().__init__(hparams)
        self.qkv = _projection(hparams, 3)

    def call(
        self, x: Tensor, *, bias: Tensor, past: KeyValues | None, context: Context
    ) -> tuple[Tensor, KeyValues]:
        """Attends to `past` followed by x itself, under bias [batch, 1, queries or 1, keys].

        Returns the result [batch * queries, hidden] and the keys and values, as the next `past`.
        """
        projected = self.qkv(x, context=context)
        queries, keys, values = self._split_heads(projected, 3, ops.shape(bias)[0])
        if past is not None:
            keys = ops.concatenate([past.keys, keys], axis=2)
            values = ops.concatenate([past.values, values], axis=2)
        seen = KeyValues(keys, values)
        return self._attend(queries, seen, bias, context), seen

    def empty_past(self, batch: Tensor, context: Context) -> KeyValues:
        nothing = ops.zeros((batch, self._heads, 0, self._depth), context.dtype)
        return KeyValues(nothing, nothing)


class CrossAttention(Attention):
    def __init__(self, hparams: HParams) -> None:
        super().__init__(hparams)
        self.q = _projection(hparams, 1)
        self.kv = _projection(hparams, 2)

    def project(self, states: Tensor, batch: Tensor, context: Context) -> KeyValues:
        """The keys and values of another stack's states [batch * length, hidden]."""
        return KeyValues(*self._split_heads(self.kv(states, context=context), 2, batch))

    def call(self, x: Tensor, *, seen: KeyValues, bias: Tensor, context: Context) -> Tensor:
        """[batch * queries, hidden] -> the same, under bias [batch, 1, 1, length]."""
        (queries,) = self._split_heads(self.q(x, context=context), 1, ops.shape(bias)[0])
        return self._attend(queries, seen, bias, context)


def _projection(hparams: HParams, fused: int) -> Dense:
    width = hparams.hidden_size
    return Dense(width, width, fused=fused, bias=hparams.attention_bias)
