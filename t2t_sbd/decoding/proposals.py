"""From one step's logits to the few continuations worth considering."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.layers.kernels import on_host
from t2t_sbd.tokens import PAD

IMPOSSIBLE = float("-inf")
_SPARE = 3  # continuations beyond those wanted, in case some are forbidden

Forbids = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
"""Maps rows of the logits [n] and tokens [n or 1, count] to which may not come next, [n, count]."""


class Candidates(NamedTuple):
    """Continuations of each sentence's hypotheses."""

    parents: tf.Tensor  # [batch, candidates], the hypothesis that each continues
    tokens: tf.Tensor  # [batch, candidates]
    log_probs: tf.Tensor  # [batch, candidates], of the whole hypothesis with that token


def best_continuations(
    logits: tf.Tensor, so_far: tf.Tensor, count: int, forbids: Forbids
) -> Candidates:
    """Return each sentence's best, in order, given log-probabilities `so_far` [batch, beam].

    Only a few are tested for being forbidden. If too few of those are left, which is rare, that
    sentence's whole vocabulary is.
    """
    beam, vocab = so_far.shape[1], logits.shape[1]
    wanted = min(count + _SPARE, beam * vocab)
    # Softmax is several times faster than log_softmax, and only a few logarithms are needed.
    totals, places = _best_in_blocks(tf.nn.softmax(logits), so_far, wanted)
    with on_host():
        rows = beam * tf.range(tf.shape(so_far)[0])[:, None] + places // vocab
        barred = forbids(tf.reshape(rows, [-1]), tf.reshape(places % vocab, [-1, 1]))
        barred = tf.reshape(barred, [-1, wanted])
        totals, kept = tf.math.top_k(tf.where(barred, IMPOSSIBLE, totals), count)
        places = tf.gather(places, kept, batch_dims=1)
        starved = tf.reduce_any(barred, 1) & (totals[:, -1] == IMPOSSIBLE)

        def again() -> list[tf.Tensor]:
            chosen = tf.cast(tf.where(starved), tf.int32)
            rows = tf.reshape(beam * chosen + tf.range(beam), [-1])
            scores = tf.nn.log_softmax(tf.gather(logits, rows))
            scores += tf.gather(tf.reshape(so_far, [-1, 1]), rows)
            scores = tf.where(forbids(rows, tf.range(vocab)[None]), IMPOSSIBLE, scores)
            best = tf.math.top_k(tf.reshape(scores, [-1, beam * vocab]), count)
            pairs = zip((totals, places), best, strict=True)
            return [tf.tensor_scatter_nd_update(old, chosen, new) for old, new in pairs]

        totals, places = tf.cond(tf.reduce_any(starved), again, lambda: [totals, places])
        return Candidates(places // vocab, places % vocab, totals)


def _best_in_blocks(
    probabilities: tf.Tensor, so_far: tf.Tensor, count: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the best totals [batch, count], and their places among a sentence's beam * vocab.

    They lie in the blocks with the best maxima, so tf.math.top_k need not read the others.
    """
    beam, vocab = so_far.shape[1], probabilities.shape[1]
    size = max(divisor for divisor in range(1, 49) if vocab % divisor == 0)
    size = size if beam * vocab >= 4 * count * size else 1
    blocks = tf.reshape(probabilities, [-1, beam * vocab // size, size])
    offsets = tf.gather(so_far, np.arange(beam).repeat(vocab // size), axis=1)
    _, chosen = tf.math.top_k(tf.math.log(tf.reduce_max(blocks, axis=2)) + offsets, count)
    totals = tf.math.log(tf.gather(blocks, chosen, batch_dims=1))
    totals += tf.gather(offsets, chosen, batch_dims=1)[:, :, None]
    best, places = tf.math.top_k(tf.reshape(totals, [-1, count * size]), count)
    with on_host():
        return best, tf.gather(chosen, places // size, batch_dims=1) * size + places % size


def sampled_continuations(
    logits: tf.Tensor, so_far: tf.Tensor, noise: tf.Tensor, options: DecodeOptions, forbids: Forbids
) -> Candidates:
    """Return one for each hypothesis, chosen by noise [batch, beam] in [0, 1)."""
    vocab = logits.shape[1]
    barred = forbids(tf.range(tf.size(so_far)), tf.range(vocab)[None])
    allowed = tf.where(barred, IMPOSSIBLE, logits)
    if 0 < options.sampling_keep_top_k < vocab:
        worst = tf.math.top_k(allowed, options.sampling_keep_top_k)[0][:, -1:]
        allowed = tf.where(allowed >= worst, allowed, IMPOSSIBLE)
    cumulative = tf.cumsum(tf.nn.softmax(allowed / options.sampling_temp), axis=1)
    # The first token whose cumulative share reaches a point in (0, 1] has a share of its own.
    tokens = tf.searchsorted(cumulative, (1 - tf.reshape(noise, [-1, 1])) * cumulative[:, -1:])
    return _one_each(logits, so_far, tokens[:, 0])


def sampling_noise(source: tf.Tensor, samples: int, steps: tf.Tensor, seed: int) -> tf.Tensor:
    """Return noise [batch, samples, steps] that depends on the sentence and the seed alone."""

    def draw(ids: tf.Tensor) -> tf.Tensor:
        key = tf.bitcast(tf.fingerprint(ids[ids != PAD][None])[0], tf.int64)
        return tf.transpose(tf.random.stateless_uniform([steps, samples], [key, seed]))

    return tf.map_fn(draw, source, fn_output_signature=tf.TensorSpec([samples, None]))


def force(forced: tf.Tensor, logits: tf.Tensor, so_far: tf.Tensor, free: Candidates) -> Candidates:
    """Continue a sentence's hypotheses with forced [batch] instead, where that is not PAD."""
    only = _one_each(logits, so_far, tf.repeat(forced, so_far.shape[1]))
    room = [[0, 0], [0, free.tokens.shape[1] - so_far.shape[1]]]
    padded = (
        tf.pad(x, room, constant_values=c) for x, c in zip(only, (0, PAD, IMPOSSIBLE), strict=True)
    )
    is_free = (forced == PAD)[:, None]
    return Candidates(*(tf.where(is_free, a, b) for a, b in zip(free, padded, strict=True)))


def _one_each(logits: tf.Tensor, so_far: tf.Tensor, tokens: tf.Tensor) -> Candidates:
    """Continue each hypothesis with its own of tokens [batch * beam]."""
    beam = so_far.shape[1]
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tokens, logits)
    tokens, losses = (tf.reshape(x, [-1, beam]) for x in (tokens, losses))
    return Candidates(tf.zeros_like(tokens) + tf.range(beam), tokens, so_far - losses)
