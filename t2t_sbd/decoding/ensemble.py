"""Several models that search sees as one."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from t2t_sbd.errors import UserError
from t2t_sbd.layers.context import Context
from t2t_sbd.layers.kernels import log_probability
from t2t_sbd.models.base import Searchable


class Ensemble:
    """The mean of its members' probabilities. They must share a vocabulary."""

    def __init__(self, members: Sequence[Searchable]) -> None:
        if len({(member.right_to_left, member.two_way) for member in members}) > 1:
            raise UserError("An ensemble's models must write in one direction. Rerank instead.")
        self._members = members
        self.vocab_size = members[0].vocab_size
        self.right_to_left = members[0].right_to_left
        self.two_way = members[0].two_way

    def encode(self, source: tf.Tensor, context: Context) -> tuple[Any, ...]:
        """Return every member's cache."""
        return tuple(member.encode(source, context) for member in self._members)

    def step(
        self, ids: tf.Tensor, positions: tf.Tensor, bias: tf.Tensor, cache: Any, context: Context
    ) -> tuple[tf.Tensor, tuple[Any, ...]]:
        """Advance every member, and return the log of their mean probabilities."""
        steps = [
            member.step(ids, positions, bias, own, context)
            for member, own in zip(self._members, cache, strict=True)
        ]
        return _log_mean([logits for logits, _ in steps]), tuple(own for _, own in steps)

    def logits(self, source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        """Return the log of the members' mean probabilities, [batch, length, vocab]."""
        return _log_mean([member.logits(source, target) for member in self._members])

    def attention(self, source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        """Return the mean of the members' attention, [batch, target, source]."""
        return tf.reduce_mean([member.attention(source, target) for member in self._members], 0)


def _log_mean(logits: list[tf.Tensor]) -> tf.Tensor:
    return log_probability(tf.add_n([*map(tf.nn.softmax, logits)]) / len(logits))
