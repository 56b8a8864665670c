"""Reading UPPER CASE and Title Case as the plain sentence.

A vocabulary spells a word in few pieces in the form in which it usually met it. That decides where
capitals belong, with no table of words.
"""

import tensorflow as tf

from t2t_sbd.text.habits import Habits
from t2t_sbd.text.parts import Parts, has, is_all, join, put, total, total_before
from t2t_sbd.text.sentences import CountPieces

_CASED_WORD = r"[\p{Lu}\p{Ll}][\p{Lu}\p{Ll}\p{M}]*"
_LONG_LOWER_WORD = r"(?:^|[^\p{L}\p{M}'’-])\p{Ll}{5}"


def is_upper(texts: tf.Tensor) -> tf.Tensor:
    """Return whether each text is in capitals. An acronym in Chinese, or "OK", does not count."""
    no_others = ~has(texts, r"[^\P{Ll}ß]|\p{Lo}")
    return no_others & has(texts, r"\p{Lu}\p{Lu}.*\p{Lu}|\p{Lu}.*\p{Lu}\p{Lu}")


def upper(texts: tf.Tensor) -> tf.Tensor:
    """Return the texts in capitals. German's ß becomes ẞ, since SS would not tell it from ss."""
    return tf.strings.upper(tf.strings.regex_replace(texts, "ß", "ẞ"), "utf-8")


def lower(texts: tf.Tensor) -> tf.Tensor:
    """Return the texts in lower case."""
    return tf.strings.lower(texts, "utf-8")


def plain_case(
    texts: tf.Tensor, shouted: tf.Tensor, count_pieces: CountPieces, habits: Habits
) -> tf.Tensor:
    """Return sentences in the case in which the training text would have had them."""
    if habits.lower_case:
        return lower(texts)
    odd = shouted | (has(texts, r"\p{Lu}.*\P{L}\p{Lu}") & ~has(texts, _LONG_LOWER_WORD))

    def recased() -> tf.Tensor:
        return tf.where(
            odd, _recase(tf.where(odd, texts, ""), shouted, count_pieces, habits), texts
        )

    return tf.cond(tf.reduce_any(odd), recased, lambda: texts)


def _recase(
    texts: tf.Tensor, shouted: tf.Tensor, count_pieces: CountPieces, habits: Habits
) -> tf.Tensor:
    parts, count = Parts.of(texts, _CASED_WORD), tf.size(texts)
    at = parts.matches
    words, rows = tf.gather(parts.values, at), tf.gather(parts.rows, at)
    small, shouted = lower(words), tf.gather(shouted, rows)
    head, tail = (
        tf.strings.substr(small, *span, unit="UTF8_CHAR") for span in [(0, 1), (1, 2**30)]
    )
    capital = upper(head) + tail
    as_small, as_capital, as_given = map(count_pieces, (small, capital, words))

    before = tf.gather(parts.values, at - 1)
    is_first = (total_before(tf.ones_like(rows), rows) == 0) & ~has(before, r"[\x01\x02\d]")
    is_first |= has(before, r"[.!?] ")
    is_suffix = is_all(before, "['’]") & ~is_first
    # Where nouns have capitals, a word that is rare in both forms is most likely one.
    is_name = (as_capital < as_small) | (
        (as_capital == as_small) & (as_small > 1) & habits.capital_nouns
    )
    chosen = tf.where((is_first | is_name | (small == "i")) & ~is_suffix, capital, small)
    is_acronym = shouted & (as_given < tf.minimum(as_small, as_capital))
    chosen = tf.where(is_acronym | (~shouted & (words != capital)), words, chosen)

    # A list of names has capitals too. Title Case shows in words that are common without them.
    inner = ~is_first & ~is_suffix
    evidence = total(inner & (words == capital) & (as_small == 1), rows, count)
    capitals, size = (total(mask, rows, count) for mask in (inner & (words != small), inner))
    most = (7 * capitals > 6 * size) if habits.capital_nouns else (2 * capitals > size)
    is_title = tf.gather(most & (2 * evidence >= capitals), rows)
    return join(
        put(parts.values, at, tf.where(shouted | is_title, chosen, words)), parts.rows, count
    )
