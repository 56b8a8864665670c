"""From one step's logits to the few tokens worth considering."""

import tensorflow as tf

IMPOSSIBLE = float("-inf")


def best_tokens(logits: tf.Tensor, count: int) -> tuple[tf.Tensor, tf.Tensor]:
    """logits [rows, vocab] -> each row's best tokens and their log-probabilities [rows, count]."""
    best, tokens = tf.math.top_k(logits, count)
    # log Z from the likeliest token, since softmax is several times faster than log_softmax.
    likeliest = tf.gather(tf.nn.softmax(logits), tokens[:, :1], batch_dims=1)
    return tokens, best - best[:, :1] + tf.math.log(likeliest)
