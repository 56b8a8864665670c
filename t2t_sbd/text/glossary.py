"""Terms that must have a given translation."""

from collections.abc import Mapping

import tensorflow as tf

from t2t_sbd.errors import UserError
from t2t_sbd.text.case import lower, upper
from t2t_sbd.text.parts import Parts, join, total, where
from t2t_sbd.text.patterns import UNSPACED
from t2t_sbd.text.spans import TERM_MARK

MAX_TERM_TOKENS = 24
_TOKEN = rf"(?:[^\P{{L}}{UNSPACED}]|[\p{{M}}\p{{N}}])+|[^ ]"


class Glossary(tf.Module):
    """Finds whole words, the longest term first. One with no capital matches in any case."""

    def __init__(self, sources: tf.Tensor, targets: tf.Tensor) -> None:
        """Take the terms [terms], whose sources have been cleaned as sentences will be."""
        super().__init__()
        parts = Parts.of(sources, _TOKEN)
        at, count = parts.matches, tf.size(sources)
        rows = tf.gather(parts.rows, at)
        keys = join(tf.gather(parts.values, at) + " ", rows, count).numpy()
        lengths = total(tf.ones_like(rows), rows, count).numpy()
        if lengths.max() > MAX_TERM_TOKENS:
            term = sources[lengths.argmax()].numpy().decode()
            raise UserError(f"The term {term!r:.60} has over {MAX_TERM_TOKENS} words. Shorten it.")
        self._lengths = tuple(sorted(set(lengths.tolist()) - {0}, reverse=True))
        entries = _distinct(keys.tolist(), targets.numpy().tolist())
        self.table = tf.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(list(entries), list(entries.values())), ""
        )

    def take_out(self, texts: tf.Tensor, shouted: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the texts with a mark for each term, and those terms' translations in order."""
        parts = Parts.of(texts, _TOKEN)
        at = parts.matches
        tokens, rows = tf.gather(parts.values, at) + " ", tf.gather(parts.rows, at)
        size, places = tf.size(at), tf.range(tf.size(at))
        lengths = tf.constant(self._lengths, tf.int32)

        def match(index: tf.Tensor, taken: tf.Tensor, found: tf.Tensor) -> tuple[tf.Tensor, ...]:
            """Add the terms of one length that overlap no longer one."""
            length = lengths[index]
            window = tf.minimum(places[:, None] + tf.range(length), size - 1)
            key = tf.strings.reduce_join(tf.gather(tokens, window), axis=1)
            exact = self.table.lookup(key)
            target = tf.where(exact != "", exact, self.table.lookup(lower(key)))
            fits = (places + length <= size) & (tf.gather(rows, window[:, -1]) == rows)
            hits = where((target != "") & fits & ~tf.reduce_any(tf.gather(taken, window), axis=1))
            # Of two that overlap, the first counts.
            hits = tf.boolean_mask(hits, hits - tf.concat([[-length], hits], 0)[:-1] >= length)
            covered = tf.reshape(tf.gather(window, hits), [-1])
            begins = total(tf.ones_like(hits), hits, size) > 0
            taken |= total(tf.ones_like(covered), covered, size) > 0
            return index + 1, taken, tf.where(begins, target, found)

        vector = tf.TensorShape([None])
        _, taken, found = tf.while_loop(
            lambda index, *_: index < len(self._lengths),
            match,
            (0, tf.zeros([size], tf.bool), tf.fill([size], "")),
            shape_invariants=(tf.TensorShape([]), vector, vector),
        )
        begins = found != ""
        kept = tf.where(begins, TERM_MARK, tf.where(taken, "", tf.gather(parts.values, at)))
        spaces = tf.where(taken & ~begins, "", tf.gather(parts.values, at - 1))
        found = tf.where(tf.gather(shouted, rows), upper(found), found)
        return join(spaces + kept, rows, tf.size(texts)), tf.boolean_mask(found, begins)


def _distinct(keys: list[bytes], targets: list[bytes]) -> Mapping[bytes, bytes]:
    entries: dict[bytes, bytes] = {}
    for key, target in zip(keys, targets, strict=True):
        if entries.setdefault(key, target) != target:
            raise UserError(
                f"The glossary translates {key.decode().strip()!r} both as "
                f"{entries[key].decode()!r} and as {target.decode()!r}. Keep one."
            )
    return entries
