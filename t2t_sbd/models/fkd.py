"""Future-aware knowledge distillation, after Zhang, Xiong, Su and Luo (2019).

Only the paper's abstract was to hand, so the equations are our own reading of it:

    r_t = the state of a right-to-left language model that has read y>t
    u_t = tanh(W [top block's state before source attention ; mean encoder state] + c)
    that block's source attention is queried with its usual input + U u_t
    L   = CE_forward + CE_language_model + β mean((u_t - r_t)²), with no gradient into r_t
"""

import dataclasses
from typing import Any, NamedTuple

from keras import ops

from t2t_sbd.data.batch import Batch
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.layers.attention import Memory
from t2t_sbd.layers.context import INFERENCE, Context
from t2t_sbd.layers.dense import Dense
from t2t_sbd.layers.kernels import Tensor
from t2t_sbd.layers.order import TeacherForcing, teacher_forcing
from t2t_sbd.layers.stacks import Block, Cache, Decoded, Stack
from t2t_sbd.losses.chunked import Losses
from t2t_sbd.models.phases import Phase, Point
from t2t_sbd.models.transformer import Transformer
from t2t_sbd.registry import register_model
from t2t_sbd.settings import setting
from t2t_sbd.tokens import EOS


@dataclasses.dataclass(frozen=True)
class FkdHParams(HParams):
    """The settings of `transformer_fkd`."""

    fkd_weight: float = setting(1.0, "β: the pull of the bridge toward the teacher.", least=0)


class _Cache(NamedTuple):
    decoder: Cache
    summary: Tensor  # [batch, hidden], the mean encoder state


@register_model
class TransformerFkd(Transformer):
    """A bridge guesses what a backward language model knows, and steers the source attention."""

    hparams_class = FkdHParams
    training_only = ("language_model",)
    cost = 1.5

    def __init__(self, hparams: HParams, vocab_size: int) -> None:
        super().__init__(hparams, vocab_size)
        width = hparams.hidden_size
        self.language_model = Stack(hparams, hparams.decoder_layers, 0, Block)
        self.bridge = Dense(2 * width, width, bias=True)
        self.steer = Dense(width, width)

    def phase(self, point: Point) -> Phase:
        """Let all three learn together."""
        return Phase({"forward": 1.0, "language_model": 1.0, "bridge": self.hparams.fkd_weight})

    def objective(self, batch: Batch, phase: Phase, context: Context) -> Losses:
        """Return both cross-entropies, and the bridge's distance from the teacher over y1..yn."""
        cache = self.encode(batch.source, context)
        forward, guess = self.foresee(teacher_forcing(batch.target), cache, context)
        teacher = self.read_backward(batch.target, context)
        decoded = {"forward": forward, "language_model": teacher}
        losses = self.vocabulary_losses(decoded, batch.target, phase, context)
        words = ops.cast(ops.reshape(batch.target > EOS, (-1, 1)), "float32")
        squares = words * ops.square(guess - ops.stop_gradient(teacher.states))
        return losses.plus("bridge", ops.sum(squares) / guess.shape[1], phase.weights["bridge"])

    def encode(self, source: Tensor, context: Context = INFERENCE) -> Any:
        """Return the decoder's cache, with the source's summary."""
        memory: Memory = self.read_source(source, context)
        return _Cache(self.decoder.start([memory], context), memory.mean())

    def step(
        self, ids: Tensor, positions: Tensor, bias: Tensor, cache: Any, context: Context = INFERENCE
    ) -> tuple[Tensor, Any]:
        """Run the decoder and its bridge on one more token for each query."""
        decoded, _ = self.foresee(TeacherForcing(ids, positions, bias), cache, context)
        return self.embedding.logits(decoded.states, context), cache._replace(decoder=decoded.cache)

    def read_target(self, source: Tensor, target: Tensor) -> Decoded:
        """Run the decoder with its bridge."""
        return self.foresee(teacher_forcing(target), self.encode(source), INFERENCE)[0]

    def foresee(
        self, given: TeacherForcing, cache: _Cache, context: Context
    ) -> tuple[Decoded, Tensor]:
        """Return the decoder's result, and the bridge's vectors u [batch * queries, hidden]."""
        top, guesses = self.decoder.blocks[-1], []
        summary = ops.zeros((1, ops.shape(given.inputs)[1], 1)) + cache.summary[:, None]

        def steered(x: Tensor) -> Tensor:
            seen = [top.cross_norm[0].before(x), ops.reshape(summary, (-1, x.shape[1]))]
            guesses.append(ops.tanh(self.bridge(ops.concatenate(seen, axis=1), context=context)))
            return ops.cast(self.steer(guesses[0], context=context), "float32")

        decoded = self.advance(self.decoder, *given, cache.decoder, context, steered)
        return decoded, ops.cast(guesses[0], "float32")

    def read_backward(self, target: Tensor, context: Context) -> Decoded:
        """Return the language model's states r [batch * length, hidden]. It sees no source."""
        inputs, positions, bias = teacher_forcing(target, right_to_left=True)
        x = self.embedding.target(inputs, positions, context)
        view = self.language_model.view(positions, bias, context)
        for block in self.language_model.blocks:
            x, _, weights = block(x, view=view, context=context)
        return Decoded(self.language_model.finish(x), Cache((), ()), [weights])
