"""The four beam-pruning rules of Freitag and Al-Onaizan (2017)."""

import math

import tensorflow as tf

from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.decoding.proposals import IMPOSSIBLE


def prune(
    log_probs: tf.Tensor, last: tf.Tensor, parents: tf.Tensor, options: DecodeOptions
) -> tf.Tensor:
    """Make the candidates that a rule drops impossible. The best always stays.

    All are [batch, candidates], best first: each one's log-probability, that of its last token,
    and the beam that it continues. The ratios are of probabilities.
    """
    best = log_probs[:, :1]
    dropped = tf.zeros_like(log_probs, tf.bool)
    if options.prune_relative:
        dropped |= log_probs <= best + math.log(options.prune_relative)
    if options.prune_absolute:
        dropped |= log_probs <= best - options.prune_absolute
    if options.prune_local:
        best_last = tf.reduce_max(tf.where(log_probs > IMPOSSIBLE, last, IMPOSSIBLE), 1, True)
        dropped |= last <= best_last + math.log(options.prune_local)
    rank = tf.range(log_probs.shape[1])
    if options.prune_per_parent:
        better_siblings = (parents[:, :, None] == parents[:, None, :]) & (rank < rank[:, None])
        dropped |= tf.math.count_nonzero(better_siblings, axis=2) >= options.prune_per_parent
    return tf.where(dropped & (rank > 0), IMPOSSIBLE, log_probs)
