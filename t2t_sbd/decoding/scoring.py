"""The probability that a model gives to translations that are already known."""

import tensorflow as tf

from t2t_sbd.losses.likelihood import label_log_probs
from t2t_sbd.models.base import Searchable


def token_log_probs(model: Searchable, source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """Return log P of each token of target [batch, length], EOS included; 0 at padding."""
    return label_log_probs(model.logits(source, target), target)
