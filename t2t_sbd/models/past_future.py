"""Past and Future (Zheng et al. 2018), adapted from recurrent networks to the Transformer.

Two recurrent states keep account of the source. The past, p, gains each attention context c_t, and
the future, u, starts as the whole source and loses it. Here c_t is what the top block's source
attention finds at a first look. Its second look is then steered by p and u of the step before.
"""

from typing import Any, NamedTuple

from keras import ops

from t2t_sbd.data.batch import Batch
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.layers import kernels
from t2t_sbd.layers.base import Layer
from t2t_sbd.layers.beams import PerBeam
from t2t_sbd.layers.context import INFERENCE, Context
from t2t_sbd.layers.dense import Dense
from t2t_sbd.layers.kernels import Tensor
from t2t_sbd.layers.order import TeacherForcing, teacher_forcing
from t2t_sbd.layers.stacks import Cache, Decoded
from t2t_sbd.losses.chunked import Losses
from t2t_sbd.models.phases import Phase, Point
from t2t_sbd.models.transformer import Transformer
from t2t_sbd.registry import register_model


class Cell(Layer):
    """A gated recurrent unit. With `subtracts` it is the paper's GRU-i, which takes its input away.

    With gates r and z of the state s and the input c:

        candidate = tanh(B c + r * (A s))   or   tanh(W (A s - r * (B c)) + b)
        s         = z * s + (1 - z) * candidate
    """

    def __init__(self, width: int, subtracts: bool) -> None:
        super().__init__()
        self.of_input = Dense(width, width, fused=3, bias=True)
        self.of_state = Dense(width, width, fused=3)
        self.rest = Dense(width, width, bias=True) if subtracts else None

    def call(self, state: Tensor, *, given: Tensor, context: Context) -> Tensor:
        """Map the state [rows, hidden] to the next, given `of_input` of c, [rows, 3 * hidden]."""
        own = ops.cast(self.of_state(state, context=context), "float32")
        (r_own, z_own, a), (r_given, z_given, b) = (ops.split(x, 3, axis=1) for x in (own, given))
        r, z = ops.sigmoid(r_own + r_given), ops.sigmoid(z_own + z_given)
        inner = b + r * a if self.rest is None else self.rest(a - r * b, context=context)
        return z * state + (1 - z) * ops.tanh(ops.cast(inner, "float32"))


class _Cache(NamedTuple):
    decoder: Cache
    accounts: PerBeam  # [batch, beams, 2 * hidden]: p and u side by side


class Accounted(NamedTuple):
    """The decoder's result, with p and u before and after each query, [tokens, 2 * hidden]."""

    decoded: Decoded
    before: Tensor
    after: Tensor


@register_model
class TransformerPastFuture(Transformer):
    """A Transformer that keeps account of what it has translated, and of what is left."""

    training_only = ("past_change", "future_change")
    cost = 1.8

    def __init__(self, hparams: HParams, vocab_size: int) -> None:
        super().__init__(hparams, vocab_size)
        width = hparams.hidden_size
        self.past, self.future = Cell(width, subtracts=False), Cell(width, subtracts=True)
        self.first_future = Dense(width, width, bias=True)
        self.steer = Dense(2 * width, width)
        self.past_change = Dense(2 * width, width, bias=True)
        self.future_change = Dense(2 * width, width, bias=True)

    def phase(self, point: Point) -> Phase:
        """Weigh the three cross-entropies alike."""
        return Phase({"forward": 1.0, "past": 1.0, "future": 1.0})

    def objective(self, batch: Batch, phase: Phase, context: Context) -> Losses:
        """Return the decoder's loss, and those of predicting y_t from each state's change at t."""
        cache = self.encode(batch.source, context)
        forward, *accounts = self.account(teacher_forcing(batch.target), cache, context)
        pasts, futures = zip(*(ops.split(each, 2, axis=1) for each in accounts), strict=True)
        decoded = {"forward": forward}
        changes = {"past": (self.past_change, pasts), "future": (self.future_change, futures)}
        for name, (layer, states) in changes.items():
            change = layer(ops.concatenate(list(states), axis=1), context=context)
            decoded[name] = Decoded(ops.tanh(ops.cast(change, "float32")), forward.cache, [[]])
        return self.vocabulary_losses(decoded, batch.target, phase, context)

    def encode(self, source: Tensor, context: Context = INFERENCE) -> Any:
        """Return the decoder's cache, an empty past, and a future that sums the source up."""
        memory = self.read_source(source, context)
        future = ops.tanh(ops.cast(self.first_future(memory.mean(), context=context), "float32"))
        accounts = ops.concatenate([ops.zeros_like(future), future], axis=1)
        return _Cache(self.decoder.start([memory], context), PerBeam(accounts[:, None]))

    def step(
        self, ids: Tensor, positions: Tensor, bias: Tensor, cache: Any, context: Context = INFERENCE
    ) -> tuple[Tensor, Any]:
        """Run the decoder and both cells on one more token for each query."""
        decoded, _, after = self.account(TeacherForcing(ids, positions, bias), cache, context)
        accounts = PerBeam(ops.reshape(after, (-1, ops.shape(ids)[1], after.shape[1])))
        return self.embedding.logits(decoded.states, context), _Cache(decoded.cache, accounts)

    def read_target(self, source: Tensor, target: Tensor) -> Decoded:
        """Run the decoder with its two states."""
        return self.account(teacher_forcing(target), self.encode(source), INFERENCE).decoded

    def account(self, given: TeacherForcing, cache: _Cache, context: Context) -> Accounted:
        """Decode queries that are beams, with a state each, or a sentence's tokens, in turn."""
        top, found = self.decoder.blocks[-1], []
        cells, width = (self.past, self.future), 2 * self.hparams.hidden_size
        first = ops.reshape(cache.accounts.value, (-1, width))

        def advance(accounts: Tensor, inputs: list[Tensor]) -> Tensor:
            parts = zip(cells, ops.split(accounts, 2, axis=1), inputs, strict=True)
            return ops.concatenate([cell(s, given=c, context=context) for cell, s, c in parts], 1)

        def steered(x: Tensor) -> Tensor:
            memory = cache.decoder.memories[-1][0]
            seen, _ = top.cross[0](top.cross_norm[0].before(x), memory=memory, context=context)
            inputs = [ops.cast(cell.of_input(seen, context=context), "float32") for cell in cells]
            if len(given.positions.shape) == 0:
                found.extend([first, advance(first, inputs)])
            else:
                found.extend(_unrolled(advance, first, inputs))
            return ops.cast(self.steer(found[0], context=context), "float32")

        return Accounted(
            self.advance(self.decoder, *given, cache.decoder, context, steered), *found
        )


def _unrolled(advance: Any, first: Tensor, inputs: list[Tensor]) -> list[Tensor]:
    """Return the states [batch * length, width] before and after inputs [batch * length, ...]."""
    batch, width = ops.shape(first)
    by_time = [ops.transpose(ops.reshape(x, (batch, -1, x.shape[1])), (1, 0, 2)) for x in inputs]
    _, after = kernels.scan(lambda s, x: 2 * (advance(s, x),), first, by_time, like=first)
    before = ops.concatenate([first[None], after[:-1]], axis=0)
    return [ops.reshape(ops.transpose(x, (1, 0, 2)), (-1, width)) for x in (before, after)]
