"""What must be copied and not translated: finding it, and hiding it from the model."""

from collections.abc import Set
from typing import NamedTuple

import tensorflow as tf

from t2t_sbd.text.habits import Habits
from t2t_sbd.text.parts import Parts, escaped, has, is_all, join, put, remove, total_before
from t2t_sbd.text.patterns import EMOJI, PLACEHOLDERS, TAG, UNSPACED

SPAN_MARK, TERM_MARK = PLACEHOLDERS[0], PLACEHOLDERS[1]
"""They stand for spans and for a glossary's terms, until `hide` numbers them."""

_IN_ADDRESS = rf"""[^\s\p{{Z}}<>()"“”„«»\x{{3001}}-\x{{303f}}\x{{ff00}}-\x{{ffef}}{UNSPACED}]"""
_PATH = rf"(?:{_IN_ADDRESS}|\({_IN_ADDRESS}*\))*(?:[^\P{{L}}{UNSPACED}]|[\d/=#&_~%+}}-]|\(\w*\))"
_DOMAINS = "com|org|net|edu|gov|info|io|ai|eu|de|fr|uk|ch|nl|ru|cn|jp|vn"
_ADDRESSES = [
    rf"(?i:(?:https?|s?ftp|file)://|\bwww\.){_PATH}",
    rf"(?:[^\P{{L}}{UNSPACED}]|[\d_])(?:[^\P{{L}}{UNSPACED}]|[\d_.+%-])*@[\w-]+(?:\.[\w-]+)+",
    rf"\b(?:[A-Za-z0-9-]+\.)+(?:{_DOMAINS})\b(?:/{_PATH})?",
    r"\B@\w{2,}",
]
_FORMATS = [
    r"\{\{[^{}]*\}\}|\{%[^{}]*%\}|[$%#]?\{[^{}\s]*\}",
    r"%[A-Z_][A-Z0-9_]+%|\$[A-Z_][A-Z0-9_]+",
    r"%(?:\d+\$|\(\w+\))?[-+0#]?\d*(?:\.\d+)?(?:(?:ll?|[hz])?[sdiufgexXc]\b|@)|\B%\d\b",
    r"`[^`]+`|\\[nt]",
    r"[A-Za-z0-9+/_]{40,}=*",  # a key, a checksum, or a key held down
]
CODES = "|".join([TAG, EMOJI, *_ADDRESSES, *_FORMATS])
"""What is protected whatever the model's languages are."""
_ENTITY = r"&(?:[A-Za-z]\w+|#\d+|#[xX][0-9A-Fa-f]+);"
_SCRIPTS = (
    *("Latin", "Greek", "Cyrillic", "Armenian", "Georgian", "Hebrew", "Arabic", "Ethiopic", "Han"),
    *("Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan", "Devanagari"),
    *(
        "Bengali",
        "Gurmukhi",
        "Gujarati",
        "Oriya",
        "Tamil",
        "Telugu",
        "Kannada",
        "Malayalam",
        "Sinhala",
    ),
)
_LETTERS_OF_A_KNOWN_SCRIPT = 10


class Spans(NamedTuple):
    """The protected spans of some sentences, in their order. Each field is [spans]."""

    texts: tf.Tensor
    rows: tf.Tensor
    """The sentence that each is in."""
    slots: tf.Tensor
    """Which of the placeholders the model sees for it, or -1 if it sees nothing."""
    offsets: tf.Tensor
    """Where it stands in what the model sees, in bytes."""


def span_pattern(readable: Set[str], alphabet: Set[str], habits: Habits) -> str:
    """Return the pattern of all that a model should not try to translate.

    `alphabet` holds the characters that have a piece, and `readable` also those like one of them.
    """
    letters = tf.constant(sorted(alphabet), tf.string)
    known = escaped(c for c in readable if c > "\x7f") + r"\x00-\x7f"
    scripts = "".join(
        rf"\p{{{script}}}"
        for script in _SCRIPTS
        if tf.math.count_nonzero(is_all(letters, rf"\p{{{script}}}")) >= _LETTERS_OF_A_KNOWN_SCRIPT
    )
    foreign = rf"[^\P{{L}}\p{{Common}}{scripts}{known}]"
    any_foreign = rf"[^\P{{L}}\p{{Common}}{scripts}\x00-\x7f]"
    word = rf"{any_foreign}*{foreign}(?:{any_foreign}|[\p{{M}}ー\x{{200c}}\x{{200d}}])*"
    symbol = rf"[^\P{{So}}{known}]|[^\P{{Sc}}{known}]|[^\P{{Sm}}{known}]|[^\P{{No}}{known}]"
    others = [f"{word}(?: {word})*", symbol, *[_ENTITY] * (not habits.entities)]
    return "|".join([CODES, *others])


def take_out(texts: tf.Tensor, pattern: str) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Return the texts with a mark for each span, the spans, and which texts have words besides.

    A text without words gives an empty string and no span.
    """
    parts = Parts.of(texts, pattern)
    marked = join(tf.where(parts.is_match, SPAN_MARK, parts.values), parts.rows, tf.size(texts))
    worded = has(marked, r"\p{L}")
    spans = tf.boolean_mask(parts.values, parts.is_match & tf.gather(worded, parts.rows))
    return tf.where(worded, marked, ""), spans, worded


def unmark_terms(marked: tf.Tensor, words: tf.Tensor) -> tf.Tensor:
    """Return the sentences with each term's own words in place of its mark."""
    parts = Parts.of(marked, TERM_MARK)
    return join(put(parts.values, parts.matches, words), parts.rows, tf.size(marked))


def hide(
    marked: tf.Tensor, spans: tf.Tensor, terms: tf.Tensor, slots: int
) -> tuple[tf.Tensor, Spans]:
    """Turn each sentence's first `slots` marks into placeholders, and remove the others."""
    parts, count = Parts.of(marked, f"[{SPAN_MARK}{TERM_MARK}]"), tf.size(marked)
    at = parts.matches
    rows, is_term = tf.gather(parts.rows, at), tf.gather(parts.values, at) == TERM_MARK
    texts = tf.dynamic_stitch(
        tf.dynamic_partition(tf.range(tf.size(at)), tf.cast(is_term, tf.int32), 2), [spans, terms]
    )
    numbers = total_before(tf.ones_like(rows), rows)
    numbers = tf.where(numbers < slots, numbers, -1)
    left, right = tf.gather(parts.values, at - 1), tf.gather(parts.values, at + 1)
    # What is removed leaves one space behind: neither two, nor two words glued together.
    removed = numbers < 0
    left = tf.where(removed & is_all(right, r"[ .,;:!?].*"), remove(left, " $"), left)
    glued = removed & has(left, r"[\p{Ll}\p{Lu}]$") & is_all(right, r"[\p{Ll}\p{Lu}].*")
    gap = tf.where(glued & ~is_all(texts, r"<[^<>]*[^/]>"), " ", "")
    shown = tf.where(removed, gap, tf.gather(list(PLACEHOLDERS), tf.maximum(numbers, 0)))
    values = put(put(parts.values, at - 1, left), at, shown)
    offsets = tf.gather(total_before(tf.strings.length(values), parts.rows), at)
    sources = tf.strings.regex_replace(join(values, parts.rows, count), "  +", " ")
    return remove(sources, "^ +| +$"), Spans(tf.reshape(texts, [-1]), rows, numbers, offsets)
