"""ABD-NMT (Zhang et al. 2018), adapted from recurrent networks to the Transformer."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from keras import ops, tree

from t2t_sbd.data.batch import Batch
from t2t_sbd.errors import UserError
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.layers import kernels
from t2t_sbd.layers.context import Context
from t2t_sbd.layers.kernels import Tensor
from t2t_sbd.layers.order import padding_bias, teacher_forcing
from t2t_sbd.layers.stacks import Cache, Decoder, Memory
from t2t_sbd.models.transformer import Losses, Transformer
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

    translating_parts: ClassVar[tuple[str, ...]] = (
        *Transformer.translating_parts,
        "backward_decoder/",
    )

    def __init__(self, hparams: HParams, vocab_size: int) -> None:
        if hparams.xla:
            raise UserError(f"XLA cannot compile the growing draft of {hparams.model}. Drop xla.")
        super().__init__(hparams, vocab_size)
        self.backward_decoder = Decoder(hparams)

    def _make_decoder(self) -> Decoder:
        return Decoder(self.hparams, memories=2)

    def schedule(self, update: int, warm_steps: float) -> dict[str, float]:
        return {"forward": 0.5, "backward": 0.5}

    def objective(self, batch: Batch, schedule: Mapping[str, Tensor], context: Context) -> Losses:
        memories = self._memories(batch.source, context)
        backward = teacher_forcing(batch.target, right_to_left=True)
        states = {
            "forward": self._decode(self.decoder, teacher_forcing(batch.target), memories, context),
            "backward": self._decode(self.backward_decoder, backward, memories[:1], context),
        }
        return self._vocabulary_losses(states, batch.target, schedule, context)

    def _memories(self, source: Tensor, context: Context) -> list[Memory]:
        """The encoder's states and the draft's. A parallel pass gives those a gradient."""
        encoded = self._encode(source, context)
        draft = self._draft(source, Memory(ops.stop_gradient(encoded.states), encoded.bias))
        states = self._decode(self.backward_decoder, teacher_forcing(draft), [encoded], context)
        return [encoded, Memory(states, padding_bias(draft))]

    def _draft(self, source: Tensor, encoded: Memory) -> Tensor:
        """ids [batch, length] in writing order, up to EOS or twice the source's length.

        Most drafts end long before the longest, so the batch is halved whenever half have ended.
        Halves, unlike any number of rows, leave oneDNN few shapes to compile kernels for.
        """
        context, batch = Context(), ops.shape(source)[0]

        def write(step: Tensor, ids: Tensor, rows: _Rows) -> Any:
            x = self.embedding.target(rows.last, step, context)
            bias = ops.zeros((ops.shape(x)[0], 1, 1, 1))  # one query, which may see all its past
            states, cache = self.backward_decoder(x, bias=bias, cache=rows.cache, context=context)
            best = self._likeliest(states, context)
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

    def _likeliest(self, states: Tensor, context: Context) -> Tensor:
        """states [tokens, hidden] -> ids [tokens]. PAD, which is no token, counts as EOS."""
        logits = self.embedding.logits(ops.stop_gradient(states), context)
        return ops.maximum(ops.argmax(logits, axis=1), EOS)
