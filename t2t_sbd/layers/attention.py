"""Multi-head attention (Vaswani et al. 2017, Eq. 1)."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from t2t_sbd.hyperparameters import HParams
from t2t_sbd.layers import kernels
from t2t_sbd.layers.base import Layer
from t2t_sbd.layers.context import Context
from t2t_sbd.layers.dense import Dense
from t2t_sbd.layers.kernels import Tensor
from t2t_sbd.layers.rotary import Rotation


class KeyValues(NamedTuple):
    """What queries attend to."""

    keys: Tensor  # [batch, heads, length, depth]
    values: Tensor  # [batch, heads, length, depth]


@dataclasses.dataclass(frozen=True)
class View:
    """How a stack's queries see one another."""

    bias: Tensor  # [batch, 1, queries or 1, keys]
    rotation: Rotation | None


class Memory(NamedTuple):
    """A stack's output, for a decoder to attend to."""

    states: Tensor  # [batch * length, hidden]
    bias: Tensor  # [batch, 1, 1, length]

    def mean(self) -> Tensor:
        """Return each sentence's mean state, [batch, hidden]."""
        shares = kernels.softmax(self.bias[:, 0])
        batch, _, length = ops.shape(shares)
        return kernels.product(
            shares, ops.reshape(self.states, (batch, length, self.states.shape[1]))
        )[:, 0]


class Projected(NamedTuple):
    """A memory as one cross-attention reads it."""

    seen: KeyValues
    bias: Tensor  # [batch, 1, 1, length]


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

    def _split_queries(self, x: Tensor, parts: int, bias: Tensor, context: Context) -> list[Tensor]:
        """Return `_split_heads` of x [batch * queries, parts * hidden]."""
        if not context.search:
            return self._split_heads(x, parts, ops.shape(bias)[0])
        order = _places(context.search.beams, parts * self._heads).T
        x = kernels.reorder(x, order, self._depth)
        return ops.split(x, parts, axis=1) if parts > 1 else [x]

    def _join_heads(self, x: Tensor, context: Context) -> Tensor:
        """[batch, heads, queries, depth] -> [batch * queries, hidden]."""
        if context.search:
            x = kernels.reorder(x, _places(self._heads, context.search.beams).T, self._depth)
        else:
            x = ops.transpose(x, (0, 2, 1, 3))
        return ops.reshape(x, (-1, self._heads * self._depth))

    def mix(
        self, queries: Tensor, seen: KeyValues, bias: Tensor, context: Context
    ) -> tuple[Tensor, Tensor]:
        """Return each head's result [batch, heads, queries, depth], and the attention weights."""
        small = context.search and not context.on_gpu
        product: Any = kernels.small_products if small else kernels.product
        softmax = kernels.small_softmax if small else kernels.softmax
        scores = ops.cast(product(queries, seen.keys, flip_b=True), "float32")
        weights = softmax(scores * self._depth**-0.5 + bias)
        return product(context.cast(context.dropout(weights, self._dropout)), seen.values), weights

    def _attend(
        self, queries: Tensor, seen: KeyValues, bias: Tensor, context: Context
    ) -> tuple[Tensor, Tensor]:
        mixed, weights = self.mix(queries, seen, bias, context)
        return self.merge(self._join_heads(mixed, context), context=context), weights


class SelfAttention(Attention):
    """Attention of a stack's states over themselves."""

    def __init__(self, hparams: HParams) -> None:
        super().__init__(hparams)
        self.qkv = _projection(hparams, 3)

    def call(
        self, x: Tensor, *, view: View, past: KeyValues | None, context: Context
    ) -> tuple[Tensor, KeyValues, Tensor]:
        """Attend from x [batch * queries, hidden] to `past`, followed by x itself.

        Return the result in the shape of x, the next `past`, and the attention weights.
        """
        projected = self.qkv(x, context=context)
        if view.rotation:
            projected = view.rotation(projected)
        queries, keys, values = self._split_queries(projected, 3, view.bias, context)
        if past is not None:
            keys = ops.concatenate([past.keys, keys], axis=2)
            values = ops.concatenate([past.values, values], axis=2)
        seen = KeyValues(keys, values)
        result, weights = self._attend(queries, seen, view.bias, context)
        return result, seen, weights

    def empty_past(self, batch: Tensor, context: Context) -> KeyValues:
        """Return the `past` of the first step."""
        nothing = ops.zeros((batch, self._heads, 0, self._depth), context.dtype)
        return KeyValues(nothing, nothing)


class CrossAttention(Attention):
    """Attention over another stack's states."""

    def __init__(self, hparams: HParams) -> None:
        super().__init__(hparams)
        self.q = _projection(hparams, 1)
        self.kv = _projection(hparams, 2)

    def project(self, memory: Memory, context: Context) -> Projected:
        """Return the memory's keys and values."""
        projected, batch = self.kv(memory.states, context=context), ops.shape(memory.bias)[0]
        return Projected(KeyValues(*self._split_heads(projected, 2, batch)), memory.bias)

    def call(self, x: Tensor, *, memory: Projected, context: Context) -> tuple[Tensor, Tensor]:
        """Return the result for x [batch * queries, hidden] in its shape, and the weights."""
        (queries,) = self._split_queries(self.q(x, context=context), 1, memory.bias, context)
        return self._attend(queries, memory.seen, memory.bias, context)


def _places(rows: int, columns: int) -> np.ndarray:
    return np.arange(rows * columns, dtype="int32").reshape(rows, columns)


def _projection(hparams: HParams, fused: int) -> Dense:
    width = hparams.hidden_size
    return Dense(width, width, fused=fused, bias=hparams.attention_bias)
