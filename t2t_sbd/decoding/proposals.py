"""From one step's logits to the few tokens worth considering."""

from collections.abc import Callable

import tensorflow as tf

from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.tokens import EOS, PAD

IMPOSSIBLE = float("-inf")


Forbids = Callable[[tf.Tensor], tf.Tensor] | None
"""Maps tokens [rows or 1, count] to whether each may not come next, [rows, count]."""


def best_tokens(
    logits: tf.Tensor, count: int, forbids: Forbids = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """Map logits [rows, vocab] to the best tokens and their log-probabilities [rows, count]."""
    best, tokens = _top_k(logits, count)
    # log Z from the likeliest token, since softmax is several times faster than log_softmax.
    likeliest = tf.gather(tf.nn.softmax(logits), tokens[:, :1], batch_dims=1)
    log_partition = best[:, :1] - tf.math.log(likeliest)
    if forbids:
        # A row goes on with those that are left. Only if that is fewer than two, which is rare, is
        # the whole vocabulary looked at.
        best = tf.where(forbids(tokens), IMPOSSIBLE, best)
        starved = tf.reduce_sum(tf.cast(best > IMPOSSIBLE, tf.int32), 1, keepdims=True) < 2

        def again() -> list[tf.Tensor]:
            allowed = tf.where(forbids(tf.range(logits.shape[1])[None]), IMPOSSIBLE, logits)
            pairs = zip(_top_k(allowed, count), (best, tokens), strict=True)
            return [tf.where(starved, new, old) for new, old in pairs]

        found = tf.cond(tf.reduce_any(starved), again, lambda: [best, tokens])
        best, tokens = (tf.ensure_shape(x, [None, count]) for x in found)
    return tokens, best - log_partition


def sampled_tokens(
    logits: tf.Tensor,
    noise: tf.Tensor,
    may_end: tf.Tensor,
    options: DecodeOptions,
    forbids: Forbids,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return a token a row and its log-probability [rows, 1], chosen by noise [rows] in [0, 1)."""
    vocab = logits.shape[1]
    allowed = tf.where(may_end[:, None] | (tf.range(vocab) != EOS), logits, IMPOSSIBLE)
    if forbids:
        allowed = tf.where(forbids(tf.range(vocab)[None]), IMPOSSIBLE, allowed)
    if 0 < options.sampling_keep_top_k < vocab:
        worst = _top_k(allowed, options.sampling_keep_top_k)[0][:, -1:]
        allowed = tf.where(allowed >= worst, allowed, IMPOSSIBLE)
    cumulative = tf.cumsum(tf.nn.softmax(allowed / options.sampling_temp), axis=1)
    # The first token whose cumulative share reaches a point in (0, 1] has a share of its own.
    tokens = tf.searchsorted(cumulative, (1 - noise[:, None]) * cumulative[:, -1:])
    return tokens, _log_prob(logits, tokens[:, 0])[:, None]


def sampling_noise(source: tf.Tensor, samples: int, steps: tf.Tensor, seed: int) -> tf.Tensor:
    """Return noise [batch, samples, steps] that depends on the sentence and the seed alone."""

    def draw(ids: tf.Tensor) -> tf.Tensor:
        key = tf.bitcast(tf.fingerprint(ids[ids != PAD][None])[0], tf.int64)
        return tf.transpose(tf.random.stateless_uniform([steps, samples], [key, seed]))

    return tf.map_fn(draw, source, fn_output_signature=tf.TensorSpec([samples, None]))


def force(
    forced: tf.Tensor, logits: tf.Tensor, tokens: tf.Tensor, log_probs: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Replace a row's proposals [rows, count] by forced [rows], where that is not PAD."""
    only = tf.where(tf.range(tokens.shape[1]) == 0, _log_prob(logits, forced)[:, None], IMPOSSIBLE)
    free = (forced == PAD)[:, None]
    return tf.where(free, tokens, forced[:, None]), tf.where(free, log_probs, only)


def _log_prob(logits: tf.Tensor, tokens: tf.Tensor) -> tf.Tensor:
    return -tf.nn.sparse_softmax_cross_entropy_with_logits(tokens, logits)


def _top_k(logits: tf.Tensor, count: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Do tf.math.top_k in a third of its time: the best lie in the blocks with the best maxima."""
    vocab = logits.shape[1]
    size = max(divisor for divisor in range(1, 65) if vocab % divisor == 0)
    if size < 8 or vocab < 4 * count * size:
        return tf.math.top_k(logits, count)
    blocks = tf.reshape(logits, [-1, vocab // size, size])
    _, chosen = tf.math.top_k(tf.reduce_max(blocks, axis=2), count)
    contenders = tf.reshape(tf.gather(blocks, chosen, batch_dims=1), [-1, count * size])
    best, places = tf.math.top_k(contenders, count)
    return best, tf.gather(chosen, places // size, batch_dims=1) * size + places % size
