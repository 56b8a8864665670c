"""The encoder and decoder stacks."""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

from keras import ops

from t2t_sbd.hyperparameters import HParams
from t2t_sbd.layers.attention import (
    CrossAttention,
    KeyValues,
    Memory,
    Projected,
    SelfAttention,
    View,
)
from t2t_sbd.layers.base import Layer
from t2t_sbd.layers.context import Context
from t2t_sbd.layers.dense import FeedForward, LayerNorm
from t2t_sbd.layers.kernels import Tensor
from t2t_sbd.layers.rotary import Rotation

Steer = Callable[[Tensor], Tensor] | None
"""Maps a block's states [tokens, hidden] after self-attention to an addition to its queries."""


class Cache(NamedTuple):
    """All that a decoder carries from step to step. Every tensor's first axis is the batch."""

    past: tuple[KeyValues, ...]  # by block
    memories: tuple[tuple[Projected, ...], ...]  # by block, then by memory


class Decoded(NamedTuple):
    """A decoder's result."""

    states: Tensor  # [batch * queries, hidden], of the top block
    cache: Cache  # with these queries added to its past
    attention: list[list[Tensor]]
    """Weights [batch, heads, queries, keys] before dropout, by block: its own, then by memory."""


class Residual(LayerNorm):
    """The wiring around a sublayer f: x + dropout(f(norm(x))), or norm(x + dropout(f(x)))."""

    def __init__(self, hparams: HParams) -> None:
        super().__init__(hparams)
        self._pre_norm = hparams.layer_norm_position == "pre"
        self._dropout = hparams.layer_prepostprocess_dropout

    def before(self, x: Tensor) -> Tensor:
        """Return the sublayer's input."""
        return self(x) if self._pre_norm else x

    def after(self, x: Tensor, result: Tensor, context: Context) -> Tensor:
        """Add the sublayer's result to x."""
        x = x + context.token_dropout(ops.cast(result, "float32"), self._dropout)
        return x if self._pre_norm else self(x)


class Block(Layer):
    """Self-attention, then attention over each memory, then the feed-forward layer.

    Each of the three is a method that maps x [batch * queries, hidden] to the same shape, for a
    subclass to replace or a model to call alone.
    """

    attention_class: ClassVar[type[SelfAttention]] = SelfAttention
    feed_forward_class: ClassVar[type[FeedForward]] = FeedForward

    def __init__(self, hparams: HParams, memories: int) -> None:
        super().__init__()
        self.attention = self.attention_class(hparams)
        self.attention_norm = Residual(hparams)
        self.cross = [CrossAttention(hparams) for _ in range(memories)]
        self.cross_norm = [Residual(hparams) for _ in range(memories)]
        self.feed_forward = self.feed_forward_class(hparams)
        self.feed_forward_norm = Residual(hparams)

    def call(
        self,
        x: Tensor,
        *,
        view: View,
        context: Context,
        past: KeyValues | None = None,
        memories: Sequence[Projected] = (),
        steer: Steer = None,
    ) -> tuple[Tensor, KeyValues, list[Tensor]]:
        """Return the new states, the next `past`, and each attention's weights."""
        x, seen, own_weights = self.attend_to_self(x, view, context, past)
        x, weights = self.attend_to_memories(x, memories, context, steer)
        return self.transform(x, context), seen, [own_weights, *weights]

    def attend_to_self(
        self, x: Tensor, view: View, context: Context, past: KeyValues | None = None
    ) -> tuple[Tensor, KeyValues, Tensor]:
        """Return the new states, the next `past`, and the attention weights."""
        norm = self.attention_norm
        result, seen, weights = self.attention(
            norm.before(x), view=view, past=past, context=context
        )
        return norm.after(x, result, context), seen, weights

    def attend_to_memories(
        self, x: Tensor, memories: Sequence[Projected], context: Context, steer: Steer = None
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the new states, and the attention weights over each memory."""
        all_weights, addition = [], steer(x) if steer else None
        for cross, norm, memory in zip(self.cross, self.cross_norm, memories, strict=True):
            queries = norm.before(x) if addition is None else norm.before(x) + addition
            result, weights = cross(queries, memory=memory, context=context)
            x = norm.after(x, result, context)
            all_weights.append(weights)
        return x, all_weights

    def transform(self, x: Tensor, context: Context) -> Tensor:
        """Apply the feed-forward layer."""
        norm = self.feed_forward_norm
        return norm.after(x, self.feed_forward(norm.before(x), context=context), context)


class Stack(Layer):
    """Blocks of the given class, and the norm that ends a pre-norm stack."""

    def __init__(self, hparams: HParams, depth: int, memories: int, block: type[Block]) -> None:
        super().__init__()
        self.blocks = [block(hparams, memories) for _ in range(depth)]
        self.norm = LayerNorm(hparams) if hparams.layer_norm_position == "pre" else None
        self._rotary = hparams.position_encoding == "rotary"
        self._heads = hparams.num_heads
        self._depth = hparams.hidden_size // hparams.num_heads

    def view(self, positions: Tensor, bias: Tensor, context: Context) -> View:
        """Return what all blocks' self-attention needs to know of the queries."""
        if not self._rotary:
            return View(bias, None)
        return View(bias, Rotation.at(positions, self._heads, self._depth, context))

    def finish(self, x: Tensor) -> Tensor:
        """Normalise the top block's states, unless that block has done so."""
        return x if self.norm is None else self.norm(x)


class Encoder(Stack):
    """The stack that reads the source."""

    def __init__(self, hparams: HParams, block: type[Block] = Block) -> None:
        super().__init__(hparams, hparams.encoder_layers, 0, block)

    def call(self, x: Tensor, *, bias: Tensor, context: Context) -> Memory:
        """Encode x [batch * length, hidden], whose padding bias [batch, 1, 1, length] hides."""
        batch, _, _, length = ops.shape(bias)
        view = self.view(ops.zeros((batch, 1), "int32") + ops.arange(length), bias, context)
        for block in self.blocks:
            x, _, _ = block(x, view=view, context=context)
        return Memory(self.finish(x), bias)


class Decoder(Stack):
    """A decoder of either direction: the direction is all in its inputs, positions and bias."""

    def __init__(self, hparams: HParams, memories: int = 1, block: type[Block] = Block) -> None:
        super().__init__(hparams, hparams.decoder_layers, memories, block)

    def start(self, memories: Sequence[Memory], context: Context) -> Cache:
        """Project each memory, once for all steps and beams."""
        batch = ops.shape(memories[0].bias)[0]
        return Cache(
            past=tuple(block.attention.empty_past(batch, context) for block in self.blocks),
            memories=tuple(
                tuple(
                    cross.project(memory, context)
                    for cross, memory in zip(block.cross, memories, strict=True)
                )
                for block in self.blocks
            ),
        )

    def call(
        self,
        x: Tensor,
        *,
        positions: Tensor,
        bias: Tensor,
        cache: Cache,
        context: Context,
        steer: Steer = None,
    ) -> Decoded:
        """Decode x [batch * queries, hidden] under bias [batch, 1, queries, past + queries].

        `positions` is [batch, queries], or one scalar for all. `steer` is for the top block.
        """
        view, pasts, attention = self.view(positions, bias, context), [], []
        for block, past, memories in zip(self.blocks, cache.past, cache.memories, strict=True):
            earlier = None if past.keys.shape[2] == 0 else past
            own = steer if block is self.blocks[-1] else None
            x, seen, weights = block(
                x, view=view, past=earlier, memories=memories, context=context, steer=own
            )
            pasts.append(seen)
            attention.append(weights)
        return Decoded(self.finish(x), cache._replace(past=tuple(pasts)), attention)
