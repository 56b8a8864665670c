"""ABD-NMT (Zhang et al. 2018), adapted from recurrent networks to the Transformer."""

from typing import Any, NamedTuple

from keras import ops, tree

from t2t_sbd.data.batch import Batch
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.layers import kernels
from t2t_sbd.layers.attention import Memory
from t2t_sbd.layers.context import Context, Searching
from t2t_sbd.layers.kernels import Tensor
from t2t_sbd.layers.order import padding_bias, teacher_forcing
from t2t_sbd.layers.stacks import Cache, Decoder
from t2t_sbd.losses.chunked import Losses
from t2t_sbd.models.phases import Phase, Point
from t2t_sbd.models.r2l import Part
from t2t_sbd.models.transformer import Transformer
from t2t_sbd.registry import register_model
from t2t_sbd.tokens import EOS, PAD


class _Rows(NamedTuple):
    """The sentences that are still in the draft's loop."""

    index: Tensor  # [rows], each one's place in the batch
    last: Tensor  # [rows, 1]
    writing: Tensor  # bool [rows]
    limit: Tensor  # [rows]
    cache: Cache


@register_model
class TransformerAbd(Transformer):
    """A backward decoder writes a draft, and the forward decoder attends to its states.

    The draft is the backward decoder's own greedy output, in training as in translation. States
    forced with the reference would have read the very words that the forward decoder must predict.
    """

    memory_count = 2
    cost = 2.6

    def __init__(self, hparams: HParams, vocab_size: int) -> None:
        super().__init__(hparams, vocab_size)
        self.backward_decoder = Decoder(hparams, block=self.block_class)
        self.supports_jit = False  # XLA cannot compile the draft, which grows in a loop.

    def backward_model(self) -> Part:
        """Return the decoder that writes the draft."""
        return Part.backward(self, self.backward_decoder)

    def phase(self, point: Point) -> Phase:
        """Weigh both decoders alike."""
        return Phase({"forward": 0.5, "backward": 0.5})

    def objective(self, batch: Batch, phase: Phase, context: Context) -> Losses:
        """Return both cross-entropies. The backward one is of the reference, not the draft."""
        memories = self.memories(batch.source, context)
        backward = teacher_forcing(batch.target, right_to_left=True)
        decoded = {
            "forward": self.decode(self.decoder, teacher_forcing(batch.target), memories, context),
            "backward": self.decode(self.backward_decoder, backward, memories[:1], context),
        }
        return self.vocabulary_losses(decoded, batch.target, phase, context)

    def memories(self, source: Tensor, context: Context) -> list[Memory]:
        """Return the encoder's states and the draft's, which are decoded again for a gradient."""
        encoded = self.read_source(source, context)
        draft = self.draft(source, Memory(ops.stop_gradient(encoded.states), encoded.bias))
        decoded = self.decode(self.backward_decoder, teacher_forcing(draft), [encoded], context)
        return [encoded, Memory(decoded.states, padding_bias(draft))]

    def draft(self, source: Tensor, encoded: Memory) -> Tensor:
        """Return greedy ids [batch, length] in writing order, up to twice the source's length.

        This is not `Search`, which keeps scores and beams that every update would pay for. Most
        drafts end long before the longest, so the batch shrinks. It does so only by halves,
        because oneDNN compiles a kernel for each shape.
        """
        context, batch = Context(search=Searching(1, kernels.here(), {})), ops.shape(source)[0]

        def write(step: Tensor, ids: Tensor, rows: _Rows) -> Any:
            bias = ops.zeros((ops.shape(rows.last)[0], 1, 1, 1))  # One query sees all its past.
            states, cache, _ = self.advance(
                self.backward_decoder, rows.last, step, bias, rows.cache, context
            )
            best = self.likeliest(states, context)
            last = ops.where(rows.writing, best, PAD)[:, None]
            writing = rows.writing & (best != EOS) & (step + 1 < rows.limit)
            ids = ops.concatenate([ids, kernels.sum_by_id(last, rows.index, batch)[:, None]], 2)
            return step + 1, ids, rows._replace(last=last, writing=writing, cache=cache)

        def halve(step: Tensor, ids: Tensor, rows: _Rows) -> Any:
            half = ops.shape(rows.index)[0] // 2
            step, ids, rows = kernels.growing_loop(
                lambda _, __, rows: ops.count_nonzero(rows.writing) > half, write, step, ids, rows
            )
            kept = ops.argsort(ops.cast(~rows.writing, "int32"))[:half]
            return step, ids, tree.map_structure(lambda x: kernels.rows(x, kept), rows)

        rows = _Rows(
            index=ops.arange(batch, dtype="int32"),
            last=ops.zeros((batch, 1), "int32"),
            writing=ops.ones((batch,), "bool"),
            limit=2 * ops.count_nonzero(source, axis=1),
            cache=self.backward_decoder.start([encoded], context),
        )
        _, ids, _ = kernels.growing_loop(
            lambda _, __, rows: ops.any(rows.writing),
            halve,
            ops.zeros((), "int32"),
            ops.zeros((batch, 1, 0), "int32"),
            rows,
        )
        return ids[:, 0]

    def likeliest(self, states: Tensor, context: Context) -> Tensor:
        """Map states [tokens, hidden] to ids [tokens]. PAD, which is no token, counts as EOS."""
        logits = self.embedding.logits(ops.stop_gradient(states), context)
        return ops.maximum(ops.argmax(logits, axis=1), EOS)
