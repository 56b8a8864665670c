"""Several models that search sees as one."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from t2t_sbd.decoding.search import Searchable
from t2t_sbd.errors import UserError


class Ensemble:
    """The mean of its members' probabilities. They must share a vocabulary."""

    def __init__(self, members: Sequence[Searchable]) -> None:
        if len({member.right_to_left for member in members}) > 1:
            raise UserError("An ensemble's models must write in one direction. Rerank instead.")
        self._members = members
        self.vocab_size = members[0].vocab_size
        self.right_to_left = members[0].right_to_left

    def encode(self, source: tf.Tensor) -> tuple[Any, ...]:
        return tuple(member.encode(source) for member in self._members)

    def step(
        self, ids: tf.Tensor, positions: tf.Tensor, bias: tf.Tensor, cache: tuple[Any, ...]
    ) -> tuple[tf.Tensor, tuple[Any, ...]]:
        steps = [
            member.step(ids, positions, bias, own)
            for member, own in zip(self._members, cache, strict=True)
        ]
        log_probs = tf.stack([tf.nn.log_softmax(logits) for logits, _ in steps])
        mean = tf.reduce_logsumexp(log_probs, axis=0) - math.log(len(steps))
        return mean, tuple(own for _, own in steps)
