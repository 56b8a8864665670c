"""Terms that must have a given translation."""

from collections.abc import Mapping
from typing import NamedTuple

import tensorflow as tf

from t2t_sbd.errors import UserError
from t2t_sbd.text.case import lower, upper
from t2t_sbd.text.parts import Parts, find, join, total, total_before, where
from t2t_sbd.text.patterns import UNSPACED
from t2t_sbd.text.placing import Locate
from t2t_sbd.text.spans import TERM_MARK

MAX_TERM_TOKENS = 24
_TOKEN = rf"(?:[^\P{{L}}{UNSPACED}]|[\p{{M}}\p{{N}}])+|[^ ]"


class Terms(NamedTuple):
    """The terms found in some texts, in their order. Each field is [terms]."""

    words: tf.Tensor
    """As the text has them."""
    targets: tf.Tensor
    rows: tf.Tensor
    starts: tf.Tensor
    """Where each begins in its text, in bytes."""


class Glossary(tf.Module):
    """Finds source terms in sentences, and tells whether translations have their targets."""

    def __init__(self, sources: tf.Tensor, targets: tf.Tensor) -> None:
        """Take the terms [terms], whose sources have been cleaned as sentences will be."""
        super().__init__()
        self.sources = _Finder(sources, targets)
        if len((longest := self.sources.longest).split()) > MAX_TERM_TOKENS:
            raise UserError(
                f"The term {longest!r:.60} has over {MAX_TERM_TOKENS} words. Shorten it."
            )
        self.targets = _Finder(lower(targets), tf.fill(tf.shape(targets), "found"))

    def take_out(self, texts: tf.Tensor, shouted: tf.Tensor) -> tuple[tf.Tensor, Terms]:
        """Return the texts with a mark for each term, and those terms."""
        marked, terms = self.sources(texts)
        loud = tf.gather(shouted, terms.rows)
        return marked, terms._replace(targets=tf.where(loud, upper(terms.targets), terms.targets))

    def agree(self, forced: tf.Tensor, free: tf.Tensor, least: tf.Tensor) -> tf.Tensor:
        """Return which `free` translations have the same targets in order as the `forced` ones.

        Each must have `least` of them, or more. All are [sentences].
        """
        count = tf.size(forced)
        _, found = self.targets(tf.concat([forced, free], 0))
        lists = join(found.words + "\n", found.rows, 2 * count)
        enough = total(tf.ones_like(found.rows), found.rows, 2 * count)[count:] >= least
        return enough & (lists[:count] == lists[count:])

    def count_rendered(self, sources: tf.Tensor, outputs: tf.Tensor, locate: Locate) -> tf.Tensor:
        """Return how many of each source's terms the model has translated by their targets."""
        terms, found = self.sources(sources)[1], self.targets(outputs)[1]
        ours, theirs = (tf.gather(tf.strings.length(x), terms.rows) for x in (sources, outputs))
        places = locate(
            sources, outputs, terms.rows, tf.cast((terms.starts + 1) / ours, tf.float32)
        )
        # Places are counted through all the outputs, so that one search finds each one's target.
        origins = tf.cumsum(tf.strings.length(outputs), exclusive=True)
        wanted = tf.cast(places * tf.cast(theirs, tf.float32), tf.int32)
        wanted += tf.gather(origins, terms.rows)
        starts = tf.concat([[-1], tf.gather(origins, found.rows) + found.starts], 0)
        nearest = tf.searchsorted(starts, wanted, "right") - 1
        words = tf.gather(tf.concat([[""], found.words], 0), nearest)
        inside = wanted < tf.gather(starts, nearest) + tf.strings.length(words)
        is_first = find(nearest, nearest) == tf.range(tf.size(nearest))
        return total(inside & is_first & (words == terms.targets), terms.rows, tf.size(sources))


class _Finder(tf.Module):
    """Finds whole words, the longest term first. One with no capital matches in any case."""

    def __init__(self, terms: tf.Tensor, values: tf.Tensor) -> None:
        super().__init__()
        parts = Parts.of(terms, _TOKEN)
        at, count = parts.matches, tf.size(terms)
        rows = tf.gather(parts.rows, at)
        keys = join(tf.gather(parts.values, at) + " ", rows, count).numpy()
        lengths = total(tf.ones_like(rows), rows, count).numpy()
        self.longest = keys[lengths.argmax()].decode()
        self._lengths = tuple(n for n in range(MAX_TERM_TOKENS, 0, -1) if n in lengths)
        entries = _distinct(keys.tolist(), values.numpy().tolist())
        self.table = tf.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(list(entries), list(entries.values())), ""
        )

    def __call__(self, texts: tf.Tensor) -> tuple[tf.Tensor, Terms]:
        parts = Parts.of(texts, _TOKEN)
        at = parts.matches
        tokens, rows = tf.gather(parts.values, at) + " ", tf.gather(parts.rows, at)
        size, places = tf.size(at), tf.range(tf.size(at))
        lengths = tf.constant([*self._lengths, 1], tf.int32)  # Never empty, which would not trace.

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
        words, spaces = tf.gather(parts.values, at), tf.gather(parts.values, at - 1)
        kept = tf.where(begins, spaces + TERM_MARK, tf.where(taken, "", spaces + words))
        removed = tf.where(begins, words, tf.where(taken, spaces + words, ""))
        firsts, numbers = where(begins), tf.cumsum(tf.cast(begins, tf.int32))
        originals = join(removed, numbers, tf.size(firsts) + 1)[1:]
        starts = tf.gather(total_before(tf.strings.length(parts.values), parts.rows), at)
        terms = Terms(originals, *(tf.gather(field, firsts) for field in (found, rows, starts)))
        return join(kept, rows, tf.size(texts)), terms


def _distinct(keys: list[bytes], targets: list[bytes]) -> Mapping[bytes, bytes]:
    entries: dict[bytes, bytes] = {}
    for key, target in zip(keys, targets, strict=True):
        if entries.setdefault(key, target) != target:
            raise UserError(
                f"The glossary translates {key.decode().strip()!r} both as "
                f"{entries[key].decode()!r} and as {target.decode()!r}. Keep one."
            )
    return entries
