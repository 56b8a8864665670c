"""The probability that a model gives to translations that are already known."""

import tensorflow as tf

from t2t_sbd.models.base import Searchable
from t2t_sbd.tokens import PAD


def token_log_probs(model: Searchable, source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """Return log P of each token of target [batch, length], EOS included; 0 at padding."""
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(target, model.logits(source, target))
    return tf.where(target == PAD, 0.0, -losses)
