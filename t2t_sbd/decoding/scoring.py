"""The probability that a model gives to translations that are already known."""

import tensorflow as tf

from t2t_sbd.decoding.search import Searchable
from t2t_sbd.layers.order import teacher_forcing
from t2t_sbd.tokens import PAD


def token_log_probs(model: Searchable, source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """log P of each token of target [batch, length], EOS included; 0 at padding."""
    forcing = teacher_forcing(target, model.right_to_left)
    logits, _ = model.step(forcing.inputs, forcing.positions, forcing.bias, model.encode(source))
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.reshape(target, [-1]), logits)
    return tf.where(target == PAD, 0.0, -tf.reshape(losses, tf.shape(target)))
