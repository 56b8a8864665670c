"""Which part of a translation renders which part of its source, as the model's attention tells."""

from typing import Any

import tensorflow as tf

from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.models.base import Searchable
from t2t_sbd.tokens import EOS

_BATCH = 16


class Aligner:
    """Gives the text pipeline its `Locate`, in TensorFlow ops."""

    def __init__(self, model: Searchable, vocabulary: Vocabulary, tokenizer: Any) -> None:
        self._model = model
        self._sizes = vocabulary.piece_sizes
        self._tokenizer = tokenizer

    def __call__(
        self, sources: tf.Tensor, outputs: tf.Tensor, rows: tf.Tensor, places: tf.Tensor
    ) -> tf.Tensor:
        """Return for each place in a source the place in its output that attends to it most."""

        def add(found: tf.Tensor) -> list[tf.Tensor]:
            chosen = slice(tf.size(found), tf.size(found) + _BATCH)
            distinct, which = tf.unique(rows[chosen])
            source, source_ends = self._pieces(tf.gather(sources, distinct))
            target, target_ends = self._pieces(tf.gather(outputs, distinct))
            weights = tf.gather(alignment_weights(self._model, source, target), which)
            ends = tf.gather(source_ends, which)
            piece = tf.searchsorted(ends, tf.minimum(places[chosen, None], 0.9999), "right")[:, 0]
            best = tf.argmax(tf.gather(weights, piece, axis=2, batch_dims=1), 1, tf.int32)
            # The place is just inside the piece's end, since its start may be the space before it.
            end = tf.gather(tf.gather(target_ends, which), best, batch_dims=1)
            size = tf.cast(tf.strings.length(tf.gather(outputs, rows[chosen])), tf.float32)
            return [tf.concat([found, end - 0.5 / tf.maximum(size, 1.0)], 0)]

        return tf.while_loop(
            lambda found: tf.size(found) < tf.size(rows),
            add,
            [tf.zeros([0])],
            shape_invariants=[tf.TensorShape([None])],
        )[0]

    def _pieces(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return ids [batch, length] with EOS, and where each ends as a share of its text."""
        pieces = self._tokenizer.tokenize(texts)
        lengths = tf.cast(pieces.row_lengths(), tf.int32)[:, None]
        ids = tf.pad(pieces.to_tensor(), [[0, 0], [0, 1]])
        # The first piece begins with a space that is not in the text.
        ends = tf.cast(tf.cumsum(tf.gather(self._sizes, ids), axis=1) - 1, tf.float32)
        ids = tf.where(tf.range(tf.shape(ids)[1]) == lengths, EOS, ids)
        return ids, tf.where(ids > EOS, ends / tf.maximum(ends[:, -1:], 1.0), 1.0)


def alignment_weights(model: Searchable, source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """Return the model's attention [batch, target length, source length] between real pieces."""
    real = (target > EOS)[:, :, None] & (source > EOS)[:, None, :]
    return tf.where(real, model.attention(source, target), 0.0)
