"""The probability that a model gives to translations that are already known."""

import tensorflow as tf

from t2t_sbd.layers.kernels import cross_entropy
from t2t_sbd.models.base import Searchable
from t2t_sbd.tokens import PAD


def token_log_probs(model: Searchable, source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """Return log P of each token of target [batch, length], EOS included; 0 at padding."""
    logits = model.logits(source, target)
    losses = cross_entropy(tf.reshape(logits, [-1, model.vocab_size]), tf.reshape(target, [-1]))
    return tf.where(target == PAD, 0.0, -tf.reshape(losses, tf.shape(target)))
