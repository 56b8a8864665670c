"""SB-NMT: synchronous bidirectional translation (Zhou, Zhang and Zong 2019).

One decoder writes two streams at once, one from each end. Rows 2i and 2i + 1 of its batch are the
left-to-right and the right-to-left stream of sentence i, each in the order of writing.
"""

import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from t2t_sbd.data.batch import Batch
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.layers import kernels
from t2t_sbd.layers.attention import KeyValues, SelfAttention
from t2t_sbd.layers.beams import partners, side_by_side
from t2t_sbd.layers.context import INFERENCE, Context
from t2t_sbd.layers.kernels import Tensor
from t2t_sbd.layers.order import HIDDEN, padding_bias, teacher_forcing, writing_order
from t2t_sbd.layers.stacks import Block, Cache, Decoded
from t2t_sbd.losses.chunked import Losses
from t2t_sbd.models.base import Inference
from t2t_sbd.models.phases import STAGE, Phase, Point
from t2t_sbd.models.r2l import Part
from t2t_sbd.models.transformer import Transformer
from t2t_sbd.registry import register_model
from t2t_sbd.settings import setting

DRAFT, DRAFT_IS_FORWARD = "draft", "draft_is_forward"
"""The features of a pair: the other stream, and 1 in each slot if that runs left to right."""

_OTHER_SHARE, _OTHER_DROPOUT = 0.1, 0.3


@dataclasses.dataclass(frozen=True)
class SbHParams(HParams):
    """The settings of `transformer_sb`."""

    sb_pretraining: float = setting(
        0.4, "The share of the run in which each stream learns alone.", least=0, below=1
    )


class TwoStreamAttention(SelfAttention):
    """H = Attend(Q, K, V) + 0.1 tanh(Attend(Q, K_other, V_other)), in each head.

    A bias [rows, 2, queries, keys] holds that of the own keys, and that of the other stream's.
    Under an ordinary bias, or where none of the other's keys can be seen, a stream is alone.
    """

    def __init__(self, hparams: HParams) -> None:
        super().__init__(hparams)
        self._other_dropout = _OTHER_DROPOUT if hparams.layer_prepostprocess_dropout else 0.0

    def mix(
        self, queries: Tensor, seen: KeyValues, bias: Tensor, context: Context
    ) -> tuple[Tensor, Tensor]:
        own, weights = super().mix(queries, seen, bias[:, :1], context)
        if bias.shape[1] == 1:
            return own, weights
        # The queries change places, since in search they are far fewer than the keys and values.
        other, _ = super().mix(partners(queries), seen, partners(bias[:, 1:]), context)
        flat = ops.reshape(partners(other), (-1, self._depth))
        other = ops.reshape(context.token_dropout(flat, self._other_dropout), ops.shape(own))
        sees_any = ops.max(bias[:, 1:], axis=3, keepdims=True) > HIDDEN / 2
        return own + context.cast(ops.where(sees_any, _OTHER_SHARE, 0.0)) * ops.tanh(other), weights


class TwoStreamBlock(Block):
    """A decoder's block whose self-attention also looks at the other stream."""

    attention_class = TwoStreamAttention


@register_model
class TransformerSb(Transformer):
    """A decoder that writes from both ends at once, each stream attending to the other."""

    hparams_class = SbHParams
    decoder_block_class = TwoStreamBlock
    two_way = True
    cost = 2.1

    def __init__(self, hparams: HParams, vocab_size: int) -> None:
        super().__init__(hparams, vocab_size)
        initializer = keras.initializers.RandomNormal(stddev=0.5)
        self.directions = self.add_weight(shape=(2, hparams.hidden_size), initializer=initializer)

    @classmethod
    def batch_features(cls, hparams: Any) -> tuple[str, ...]:
        """Return what `rewrite` adds. A pair without them trains each stream alone."""
        return (DRAFT, DRAFT_IS_FORWARD)

    def stream(self, right_to_left: bool) -> Part:
        """Return one direction without the other, which an ordinary search can use."""
        direction = slice(int(right_to_left), 1 + right_to_left)
        return Part(self, self.decoder, right_to_left, partial(self.run, directions=direction))

    def backward_model(self) -> Part:
        """Return the right-to-left stream, alone."""
        return self.stream(True)

    def phase(self, point: Point) -> Phase:
        """Train each stream alone on the references, and then beside a draft of the other."""
        weights = {"forward": 1.0, "backward": 1.0}
        if not point.stage([self.hparams.sb_pretraining]):
            return Phase(weights, preliminary=True)
        notice = "Each stream now learns beside a translation from the other end."
        return Phase(
            weights, {"sb/joined": 1.0}, rewritten="drafts", notice=notice, state={STAGE: 1}
        )

    def rewrite(self, batch: Batch, phase: Phase, inference: Inference) -> Iterator[Batch]:
        """Yield each pair twice, with a draft from either end.

        Beside the reference itself, a stream would copy its second half from the other. A draft is
        cut to the reference's length, past which the reference's stream would not see it.
        """
        for backward in (False, True):
            draft = inference.translate(self.stream(backward), batch.source, beam_size=1)
            draft = np.take_along_axis(draft, writing_order(draft, backward).numpy(), axis=1)
            width = batch.target.shape[1]
            draft = np.pad(draft, [(0, 0), (0, width)])[:, :width]
            features = {DRAFT: draft, DRAFT_IS_FORWARD: np.full_like(draft, not backward)}
            yield batch._replace(features=features)

    def objective(self, batch: Batch, phase: Phase, context: Context) -> Losses:
        """Return each stream's cross-entropy on the references. A draft is only read."""
        scales = {}
        with kernels.on_host():
            forward, joined = batch.target, None
            backward = kernels.pick(forward, writing_order(forward, right_to_left=True))
            if "sb/joined" in phase.scalars:
                draft, is_forward = batch.features[DRAFT], batch.features[DRAFT_IS_FORWARD] > 0
                joined = draft[:, :1] > 0
                drafted = {"forward": joined & is_forward, "backward": joined & ~is_forward}
                forward = ops.where(drafted["forward"], draft, forward)
                backward = ops.where(drafted["backward"], draft, backward)
                scales = {name: ops.cast(~slots, "float32") for name, slots in drafted.items()}
        both = self.read_both(batch.source, forward, backward, context, joined)
        shape = (-1, 2, ops.shape(forward)[1], self.hparams.hidden_size)
        found = []
        for index, (name, labels) in enumerate({"forward": forward, "backward": backward}.items()):
            states = ops.reshape(ops.reshape(both.states, shape)[:, index], (-1, shape[3]))
            attention = [[weights[index::2] for weights in both.attention[-1]]]
            decoded = {name: Decoded(states, both.cache, attention)}
            found.append(
                self.vocabulary_losses(decoded, labels, phase, context, scales=scales.get(name))
            )
        return found[0].join(found[1])

    def read_both(
        self,
        source: Tensor,
        forward: Tensor,
        backward: Tensor,
        context: Context,
        joined: Tensor | None,
    ) -> Decoded:
        """Run the decoder on two streams [batch, length], each in its order of writing.

        They see each other where `joined` [batch, 1] is true. None saves the work of looking.
        """
        labels = side_by_side(forward, backward)
        inputs, positions, bias = teacher_forcing(labels)
        if joined is not None:
            others = side_by_side(*(ops.where(joined, x, 0) for x in (backward, forward)))
            bias = ops.concatenate([bias, bias + padding_bias(others)], axis=1)
        return self.run(inputs, positions, bias, self.encode(source, context), context)

    def encode(self, source: Tensor, context: Context = INFERENCE) -> Any:
        """Return the cache before the first step, with two rows for each sentence."""
        return tree.map_structure(lambda x: side_by_side(x, x), super().encode(source, context))

    def step(
        self, ids: Tensor, positions: Tensor, bias: Tensor, cache: Any, context: Context = INFERENCE
    ) -> tuple[Tensor, Any]:
        """Advance both streams. The i-th hypothesis of one attends to the i-th of the other."""
        decoded = self.run(
            ids, positions, ops.concatenate([bias, partners(bias)], 1), cache, context
        )
        return self.embedding.logits(decoded.states, context), decoded.cache

    def logits(self, source: Tensor, target: Tensor, context: Context = INFERENCE) -> Tensor:
        """Return those of the forward stream alone, since a given target comes with no other."""
        return self.stream(False).logits(source, target, context)

    def read_target(self, source: Tensor, target: Tensor) -> Decoded:
        """Run the forward stream alone."""
        cache = self.stream(False).encode(source)
        return self.run(*teacher_forcing(target), cache, INFERENCE, slice(0, 1))

    def run(
        self,
        ids: Tensor,
        positions: Tensor,
        bias: Tensor,
        cache: Cache,
        context: Context,
        directions: slice = slice(0, 2),
    ) -> Decoded:
        """Run the decoder on ids [rows, queries], whose rows take the directions by turns."""
        tags = ops.convert_to_tensor(self.directions)[directions]
        x = self.embedding.target(ids, positions, context)
        x = ops.reshape(x, (-1, tags.shape[0], ops.shape(ids)[1], tags.shape[1])) + tags[:, None]
        x = ops.reshape(x, (-1, tags.shape[1]))
        return self.decoder(x, positions=positions, bias=bias, cache=cache, context=context)
