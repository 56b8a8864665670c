"""Beam search from both ends at once (Zhou, Zhang and Zong 2019)."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from t2t_sbd.decoding.constraints import Constraints
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.decoding.proposals import IMPOSSIBLE
from t2t_sbd.decoding.search import Hypotheses, Rows, Search
from t2t_sbd.errors import UserError
from t2t_sbd.layers.beams import partners, side_by_side
from t2t_sbd.layers.order import HIDDEN
from t2t_sbd.models.base import Searchable


class TwoWaySearch(Search):
    """Each sentence has two rows, one for each direction, with half of the beam in each.

    Each half keeps its own best continuations. They end together, and their finished hypotheses
    share one pool. An odd beam is rounded up. A single sample is the forward one.
    """

    def __init__(
        self,
        model: Searchable,
        options: DecodeOptions,
        blank: Sequence[bool],
        constraints: Constraints | None = None,
    ) -> None:
        super().__init__(model, options, blank, constraints)
        self._pooled, self._beam = self._beam, -(-self._beam // 2)

    def __call__(self, source: tf.Tensor, prefix: tf.Tensor | None = None) -> Hypotheses:
        if prefix is not None:
            raise UserError("This model may write a translation's start last, so takes no prefix.")
        both = super().__call__(source)
        pool = Hypotheses(*(tf.concat([x[::2], x[1::2]], axis=1) for x in both))
        if self._sampling:  # To drop the least likely would bias them.
            pool = Hypotheses(*(x[:, : self._pooled] for x in pool))
        # One that was cut at the limit stands in only if none has ended.
        counts = pool.ended | ~tf.reduce_any(pool.ended, axis=1, keepdims=True)
        if not self._sampling:
            counts &= ~_found_better(pool)
        pool = pool._replace(scores=tf.where(counts, pool.scores, IMPOSSIBLE))
        _, best = tf.math.top_k(pool.scores, self._pooled)
        return Hypotheses(*(tf.gather(x, best, batch_dims=1) for x in pool))

    def _start(self, source: tf.Tensor, prefix: tf.Tensor | None, cache: Any) -> Rows:
        return super()._start(side_by_side(source, source), prefix, cache)

    def _backward(self, batch: tf.Tensor) -> tf.Tensor:
        return tf.range(batch) % 2 == 1

    def _new_keys(self, log_probs: tf.Tensor) -> tf.Tensor:
        """Hide them too from the partner of a hypothesis that has ended."""
        return (
            super()._new_keys(log_probs) + tf.where(log_probs > IMPOSSIBLE, 0.0, HIDDEN)[:, :, None]
        )

    def _hopeless(self, best_live: tf.Tensor, to_beat: tf.Tensor) -> tf.Tensor:
        if not self._options.return_beams:
            to_beat = tf.maximum(to_beat, partners(to_beat))
        hopeless = best_live <= to_beat
        return hopeless & partners(hopeless)


def _found_better(pool: Hypotheses) -> tf.Tensor:
    """Return which hypotheses [batch, pool] the other direction has too, with a better score."""
    same = tf.reduce_all(pool.ids[:, :, None] == pool.ids[:, None], axis=3)
    same &= pool.lengths[:, :, None] == pool.lengths[:, None]
    return tf.reduce_any(same & (pool.scores[:, :, None] < pool.scores[:, None]), axis=2)
