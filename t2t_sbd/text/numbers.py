"""Finding the numbers of a source that a translation has lost or changed."""

from typing import NamedTuple

import tensorflow as tf

from t2t_sbd.text.parts import Parts, find, has, is_all, remove, total, total_before, where

NUMBER = r"[0-9]+(?:[.,:][0-9]+|[ \xa0\x{202f}'’][0-9]{3}\b)*"
_SMALL = r"[0-9]|1[0-9]|[2-9]0|100"  # A translation may spell these out.
_CONVERTED = r"(?i: ?[ap]\.?m\b.*)| ?[千万萬亿億만억].*"  # 5 pm is 17 Uhr, and 3万 is 30,000.


class Repairs(NamedTuple):
    """The numbers to put back, in their order. Each field is [numbers]."""

    texts: tf.Tensor
    rows: tf.Tensor
    offsets: tf.Tensor
    """Where each stands in its source, in bytes."""
    replaces: tf.Tensor
    """The index of the unit that the model wrote in its place, or -1."""


def repairs(sources: tf.Tensor, outputs: tf.Tensor, units: Parts) -> Repairs:
    """Compare the numbers of sources with those among `units`, the parts of the outputs."""
    parts = Parts.of(sources, NUMBER)
    at, theirs = parts.matches, where(is_all(units.values, NUMBER))
    texts, rows = tf.gather(parts.values, at), tf.gather(parts.rows, at)
    written, written_rows = tf.gather(units.values, theirs), tf.gather(units.rows, theirs)

    converted = is_all(tf.gather(parts.values, at + 1), _CONVERTED)
    converted |= tf.gather(has(outputs, "[0-9] ?[千万萬亿億만억]"), rows)
    lost = where(~_occur(texts, rows, written, written_rows) & ~converted)
    # Where a number was converted, the one that stands for it only looks invented.
    excused = tf.gather(total(converted, rows, tf.size(sources)) > 0, written_rows)
    invented = where(~_occur(written, written_rows, texts, rows) & ~excused)

    # A small number may be missing because it is spelt out, so the large ones are paired first.
    is_small = is_all(tf.gather(texts, lost), _SMALL)
    lost_rows = tf.gather(rows, lost)
    large = tf.gather(total(~is_small, lost_rows, tf.size(sources)), lost_rows)
    ranks = tf.where(
        is_small, large + total_before(is_small, lost_rows), total_before(~is_small, lost_rows)
    )
    invented_rows = tf.gather(written_rows, invented)
    invented_ranks = total_before(tf.ones_like(invented), invented_rows)
    partners = find(_keys(lost_rows, ranks), _keys(invented_rows, invented_ranks))
    replaces = tf.gather(tf.concat([[-1], tf.gather(theirs, invented)], 0), partners + 1)

    needed = where((replaces >= 0) | ~is_small)
    offsets = tf.gather(total_before(tf.strings.length(parts.values), parts.rows), at)
    fields = (tf.gather(field, tf.gather(lost, needed)) for field in (texts, rows, offsets))
    return Repairs(*fields, tf.gather(replaces, needed))  # type: ignore[call-arg]


def _occur(numbers: tf.Tensor, rows: tf.Tensor, others: tf.Tensor, at: tf.Tensor) -> tf.Tensor:
    """Return whether each number's digits are among its sentence's others, whole or in groups.

    So 1,500.5 is 1.500,5, and 12/05/2020 is 5.12.2020.
    """
    theirs = Parts.of(others, "[0-9]+")
    known = tf.concat([_digits(others, at), _digits(theirs.values, tf.gather(at, theirs.rows))], 0)
    groups = Parts.of(numbers, "[0-9]+")
    absent = find(_digits(groups.values, tf.gather(rows, groups.rows)), known) < 0
    all_groups = total(absent & groups.is_match, groups.rows, tf.size(numbers)) == 0
    return all_groups | (find(_digits(numbers, rows), known) >= 0)


def _digits(numbers: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    digits = tf.strings.regex_replace(remove(numbers, "[^0-9]"), "^0([1-9])$", r"\1")
    return tf.strings.as_string(rows) + " " + digits


def _keys(rows: tf.Tensor, ranks: tf.Tensor) -> tf.Tensor:
    return tf.cast(rows, tf.int64) * 2**31 + tf.cast(ranks, tf.int64)
