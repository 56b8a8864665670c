"""Strings cut into parts, as flat vectors. They trace and run much faster than ragged tensors."""

from collections.abc import Iterable
from typing import NamedTuple

import tensorflow as tf


class Parts(NamedTuple):
    """Each string's parts in order. Matches alternate with what lies around them, even if empty."""

    values: tf.Tensor  # string [parts]
    rows: tf.Tensor  # int32 [parts], the string that each is from
    is_match: tf.Tensor  # bool [parts]

    @classmethod
    def of(cls, texts: tf.Tensor, pattern: str) -> "Parts":
        """Cut valid UTF-8 around each match. The byte FF, which it never holds, marks the cuts."""
        marked = tf.strings.regex_replace(texts, pattern, b"\xff\\0\xff")
        indices, values, _ = tf.raw_ops.StringSplitV2(input=marked, sep=b"\xff")
        rows, places = tf.unstack(tf.cast(indices, tf.int32), num=2, axis=1)
        return cls(values, rows, places % 2 == 1)

    @property
    def matches(self) -> tf.Tensor:
        """The indices of the matches. Each has a part before it and one after it in its string."""
        return where(self.is_match)


def where(mask: tf.Tensor) -> tf.Tensor:
    """Return the int32 indices at which a vector is true."""
    return tf.cast(tf.reshape(tf.where(mask), [-1]), tf.int32)


def put(vector: tf.Tensor, indices: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Return a vector with other values at these indices."""
    return tf.dynamic_stitch([tf.range(tf.size(vector)), indices], [vector, values])


def join(values: tf.Tensor, rows: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Return `count` strings, each made of the values of its row, in their order."""
    # The kernel refuses to join nothing, so it is given one empty row more.
    values, rows = tf.concat([values, [""]], 0), tf.concat([rows, [count]], 0)
    return tf.ensure_shape(tf.strings.unsorted_segment_join(values, rows, count + 1), [None])[:-1]


def total(values: tf.Tensor, rows: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Return the int32 sum of each row's numbers or truths."""
    return tf.math.unsorted_segment_sum(tf.cast(values, tf.int32), rows, count)


def total_before(values: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Return for each entry the sum of those before it in its row. Rows must be in order."""
    sums = tf.cumsum(tf.cast(values, tf.int32), exclusive=True)
    return sums - tf.gather(sums, tf.searchsorted(rows, rows))


def find(wanted: tf.Tensor, among: tf.Tensor) -> tf.Tensor:
    """Return for each wanted value the index of its first occurrence in `among`, or -1."""
    size = tf.size(among)
    distinct, ids = tf.unique(tf.concat([among, wanted], 0))
    first = tf.math.unsorted_segment_min(tf.range(tf.size(ids)), ids, tf.size(distinct))
    found = tf.gather(first, ids[size:])
    return tf.where(found < size, found, -1)


def is_all(texts: tf.Tensor, pattern: str) -> tf.Tensor:
    """Return whether each string as a whole matches."""
    return tf.strings.regex_full_match(texts, f"(?s:{pattern})")


def has(texts: tf.Tensor, pattern: str) -> tf.Tensor:
    """Return whether each string holds a match."""
    return is_all(texts, f".*(?:{pattern}).*")


def remove(texts: tf.Tensor, pattern: str) -> tf.Tensor:
    """Return the strings without their matches."""
    return tf.strings.regex_replace(texts, pattern, "")


def escaped(characters: Iterable[str]) -> str:
    """Return characters as they must stand between the brackets of a pattern."""
    return "".join(rf"\x{{{ord(character):x}}}" for character in sorted(characters))
