"""The encoder and decoder stacks."""

from collections.abc import Sequence
from typing import NamedTuple

from keras import ops

from t2t_sbd.hyperparameters import HParams
from t2t_sbd.layers.attention import CrossAttention, KeyValues, SelfAttention
from t2t_sbd.layers.base import Layer
from t2t_sbd.layers.context import Context
from t2t_sbd.layers.dense import FeedForward, LayerNorm
from t2t_sbd.layers.kernels import Tensor


class Memory(NamedTuple):
    """A stack's output, for a decoder to attend to."""

    states: Tensor  # [batch * length, hidden]
    bias: Tensor  # [batch, 1, 1, length]


class Cache(NamedTuple):
    """All that a decoder carries from step to step. Every tensor's first axis is the batch."""

    past: tuple[KeyValues, ...]  # by block
    memories: tuple[tuple[KeyValues, ...], ...]  # by block, then by memory
    memory_biases: tuple[Tensor, ...]  # by memory


class Residual(LayerNorm):
    """The wiring around a sublayer f: x + dropout(f(norm(x))), or norm(x + dropout(f(x)))."""

    def __init__(self, hparams: HParams) -> None:
        super().__init__(hparams)
        self._pre_norm = hparams.layer_norm_position == "pre"
        self._dropout = hparams.layer_prepostprocess_dropout

    def before(self, x: Tensor) -> Tensor:
        return self(x) if self._pre_norm else x

    def after(self, x: Tensor, result: Tensor, context: Context) -> Tensor:
        x = x + context.token_dropout(ops.cast(result, "float32"), self._dropout)
        return x if self._pre_norm else self(x)


class Block(Layer):
    """Self-attention, then attention over each memory, then the feed-forward block."""

    def __init__(self, hparams: HParams, memories: int) -> None:
        super().__init__()
        self.attention = SelfAttention(hparams)
        self.attention_norm = Residual(hparams)
        self.cross = [CrossAttention(hparams) for _ in range(memories)]
        self.cross_norm = [Residual(hparams) for _ in range(memories)]
        self.feed_forward = FeedForward(hparams)
        self.feed_forward_norm = Residual(hparams)

    def call(
        self,
        x: Tensor,
        *,
        bias: Tensor,
        context: Context,
        past: KeyValues | None = None,
        memories: Sequence[tuple[KeyValues, Tensor]] = (),
    ) -> tuple[Tensor, KeyValues]:
        norm = self.attention_norm
        result, seen = self.attention(norm.before(x), bias=bias, past=past, context=context)
        x = norm.after(x, result, context)
        for cross, norm, (memory, mask) in zip(self.cross, self.cross_norm, memories, strict=True):
            result = cross(norm.before(x), seen=memory, bias=mask, context=context)
            x = norm.after(x, result, context)
        norm = self.feed_forward_norm
        return norm.after(x, self.feed_forward(norm.before(x), context=context), context), seen


class Stack(Layer):
    """Blocks, and the norm that ends a pre-norm stack."""

    def __init__(self, hparams: HParams, depth: int, memories: int) -> None:
        super().__init__()
        self.blocks = [Block(hparams, memories) for _ in range(depth)]
        self.norm = LayerNorm(hparams) if hparams.layer_norm_position == "pre" else None

    def _finish(self, x: Tensor) -> Tensor:
        return x if self.norm is None else self.norm(x)


class Encoder(Stack):
    def __init__(self, hparams: HParams) -> None:
        super().__init__(hparams, hparams.encoder_layers, memories=0)

    def call(self, x: Tensor, *, bias: Tensor, context: Context) -> Memory:
        """Encodes x [batch * length, hidden], whose padding bias [batch, 1, 1, length] hides."""
        for block in self.blocks:
            x, _ = block(x, bias=bias, context=context)
        return Memory(self._finish(x), bias)


class Decoder(Stack):
    """A decoder of either direction: the direction is all in its inputs and its bias."""

    def __init__(self, hparams: HParams, memories: int = 1) -> None:
        super().__init__(hparams, hparams.decoder_layers, memories)

    def start(self, memories: Sequence[Memory], context: Context) -> Cache:
        """Projects each memory, once for all steps and beams."""
        batch = ops.shape(memories[0].bias)[0]
        return Cache(
            past=tuple(block.attention.empty_past(batch, context) for block in self.blocks),
            memories=tuple(
                tuple(
                    cross.project(memory.states, batch, context)
                    for cross, memory in zip(block.cross, memories, strict=True)
                )
                for block in self.blocks
            ),
            memory_biases=tuple(memory.bias for memory in memories),
        )

    def call(
        self, x: Tensor, *, bias: Tensor, cache: Cache, context: Context
    ) -> tuple[Tensor, Cache]:
        """Decodes x [batch * queries, hidden] under bias [batch, 1, queries, past + queries].

        Returns the top states [batch * queries, hidden] and the cache with x added to its past.
        """
        pasts = []
        for block, past, projected in zip(self.blocks, cache.past, cache.memories, strict=True):
            x, seen = block(
                x,
                bias=bias,
                past=None if past.keys.shape[2] == 0 else past,
                memories=list(zip(projected, cache.memory_biases, strict=True)),
                context=context,
            )
            pasts.append(seen)
        return self._finish(x), cache._replace(past=tuple(pasts))
