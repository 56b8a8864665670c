"""Putting protected spans and lost numbers into translations, each exactly once."""

from collections.abc import Callable

import tensorflow as tf

from t2t_sbd.text.numbers import NUMBER, repairs
from t2t_sbd.text.parts import (
    Parts,
    find,
    has,
    is_all,
    join,
    put,
    remove,
    total,
    total_before,
    where,
)
from t2t_sbd.text.patterns import PLACEHOLDERS, TAG, UNSPACED, WORD
from t2t_sbd.text.spans import Spans

Locate = Callable[[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]
"""Maps sources, outputs, and some rows with a place in their source, to the place in their output
that translates it. A place is a share of the string's bytes."""

_BEFORE, _INSTEAD, _AFTER = range(
    3
)  # A span's key is 3 times the index of a unit, plus one of these.
_UNIT = rf"[{PLACEHOLDERS}]|{NUMBER}|(?:{WORD})(?:['’-](?:{WORD}))*"


def proportionally(
    sources: tf.Tensor, outputs: tf.Tensor, rows: tf.Tensor, places: tf.Tensor
) -> tf.Tensor:
    """Locate without a model, as if the translation kept the source's order."""
    return places


def place(sources: tf.Tensor, outputs: tf.Tensor, spans: Spans, locate: Locate) -> tf.Tensor:
    """Return the outputs with their spans and numbers.

    A span takes the place of its placeholder, and a number that of a wrong one. Failing that, it
    goes beside the word that translates its neighbour in the source.
    """
    units = Parts.of(outputs, _UNIT)
    is_placeholder = is_all(units.values, f"[{PLACEHOLDERS}]")
    names = tf.gather(["none", *PLACEHOLDERS], spans.slots + 1)
    own = find(
        tf.strings.as_string(spans.rows) + " " + names,
        tf.where(is_placeholder, tf.strings.as_string(units.rows) + " " + units.values, ""),
    )
    numbers = repairs(sources, outputs, units)
    texts, rows, offsets, replaces = (
        tf.concat(pair, 0) for pair in zip((*spans[:2], spans.offsets, own), numbers, strict=True)
    )
    lost = where(replaces < 0)
    homeless = tf.gather(texts, lost), tf.gather(rows, lost), tf.gather(offsets, lost)
    beside, spaced = _beside(sources, outputs, units, *homeless, locate)
    keys = put(3 * replaces + _INSTEAD, lost, beside)
    tags = where(is_all(texts, TAG))
    keys = put(keys, tags, _nested(*(tf.gather(x, tags) for x in (keys, texts, rows))))

    replaced = total(tf.ones_like(replaces), replaces, tf.size(units.values)) > 0
    kept = tf.where(is_placeholder | replaced, "", units.values)
    order = tf.argsort(tf.concat([3 * tf.range(tf.size(kept)) + _INSTEAD, keys], 0), stable=True)
    values = tf.gather(tf.concat([kept, put(texts, lost, spaced)], 0), order)
    # A placeholder that should not have been written leaves its space behind, as \x01 here.
    stray = tf.gather(
        tf.concat([is_placeholder & ~replaced, tf.zeros_like(keys, tf.bool)], 0), order
    )
    all_rows = tf.gather(tf.concat([units.rows, rows], 0), order)
    joined = join(tf.where(stray, "\x01", values), all_rows, tf.size(outputs))
    return remove(
        tf.strings.regex_replace(joined, r"(?: \x01+)+([ .,;:!?]|$)", r"\1"), r"\x01|^ +| +$"
    )


def _beside(
    sources: tf.Tensor,
    outputs: tf.Tensor,
    units: Parts,
    texts: tf.Tensor,
    rows: tf.Tensor,
    offsets: tf.Tensor,
    locate: Locate,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the keys of spans that have no place yet, and their texts with the space they need."""
    source = tf.gather(sources, rows)
    size = tf.strings.length(source)
    offsets = tf.minimum(offsets, size)
    head, tail = (tf.strings.substr(source, *x) for x in [(0 * size, offsets), (offsets, size)])
    is_tag = is_all(texts, TAG)
    opens, closes = _opens(texts), is_all(texts, "</.*")
    at_start = ~has(head, r"[\p{L}\p{N}]") & ~closes
    at_end = ~has(tail, r"\p{L}") & ~at_start & ~is_tag
    leads = opens | at_start

    # An opening tag goes with the word after it, and all else with the word before.
    neighbour = tf.where(
        leads,
        offsets + tf.strings.length(tail) - tf.strings.length(remove(tail, r"^[^\p{L}\p{N}]+")) + 1,
        tf.strings.length(remove(head, r"[^\p{L}\p{N}]+$")) - 1,
    )
    places = tf.cast(neighbour, tf.float32) / tf.cast(tf.maximum(size, 1), tf.float32)
    places = locate(sources, outputs, rows, tf.clip_by_value(places, 0.0, 1.0))
    places = tf.where(at_start, 0.0, tf.where(at_end, 1.0, places))

    # Only a word or a number can be a neighbour. An output with none has its first part instead.
    lengths, count = tf.strings.length(units.values), tf.size(outputs)
    first = tf.searchsorted(units.rows, tf.range(count))
    has_words = total(units.is_match, units.rows, count) > 0
    anchors = where(units.is_match | ~tf.gather(has_words, units.rows))
    ends = tf.cumsum(lengths)
    wanted = tf.gather(ends - lengths, tf.gather(first, rows)) + tf.cast(
        places * tf.cast(tf.gather(tf.strings.length(outputs), rows), tf.float32), tf.int32
    )
    anchor_rows = tf.gather(units.rows, anchors)
    lowest, highest = (tf.searchsorted(anchor_rows, rows, side) for side in ("left", "right"))
    nearest = tf.searchsorted(tf.gather(ends, anchors), wanted, "right")
    unit = tf.gather(anchors, tf.clip_by_value(nearest, lowest, highest - 1))

    word = tf.gather(units.values, unit)
    leads |= ~tf.gather(units.is_match, unit)
    touches = opens | closes | has(word, f"[{UNSPACED}]") | ~tf.gather(units.is_match, unit)
    space = tf.where(touches, "", " ")
    return 3 * unit + tf.where(leads, _BEFORE, _AFTER), tf.where(
        leads, texts + space, space + texts
    )


def _opens(texts: tf.Tensor) -> tf.Tensor:
    return is_all(texts, r"<\w(?:[^<>]*[^/<>])?>")


def _nested(keys: tf.Tensor, tags: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Return the tags' keys. Where they would not nest as in the source, they keep its order."""
    steps = tf.cast(_opens(tags), tf.int32) - tf.cast(is_all(tags, "</.*"), tf.int32)
    indices = tf.range(tf.size(keys))

    def structure(order: tf.Tensor) -> tf.Tensor:
        """Return each tag's depth and, for a closing one, the tag before it at that depth."""
        moves = tf.gather(steps, order)
        depths = total_before(moves, rows) + tf.maximum(moves, 0)
        groups = tf.cast(rows, tf.int64) * 2**32 + tf.cast(2 * depths + 1 - abs(moves), tf.int64)
        by_depth = tf.gather(order, tf.argsort(tf.cast(groups, tf.float64), stable=True))
        before = put(indices, by_depth, tf.concat([[-1], by_depth], 0)[:-1])
        return tf.stack([put(indices, order, depths), tf.where(steps < 0, before, -1)])

    order = tf.argsort(keys, stable=True)
    differs = tf.reduce_any(structure(order) != structure(indices), axis=0)
    broken = total(differs, rows, tf.reduce_max(tf.concat([rows, [0]], 0)) + 1) > 0
    return tf.where(tf.gather(broken, rows), tf.gather(keys, order), keys)
