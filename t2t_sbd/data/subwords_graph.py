"""`SubwordVocabulary` in ops that a stock TensorFlow Serving has."""

import sys

import tensorflow as tf
import tensorflow_text

from t2t_sbd.data.subword_rules import ESCAPE, UNDECODABLE, letter_ranges


class GraphSubwords(tf.Module):
    """The tokenizer of a .subwords vocabulary, given its pieces and the id of each."""

    def __init__(self, pieces: list[str], piece_ids: dict[str, int]) -> None:
        super().__init__()
        self._pieces = tuple(pieces)
        ranges = "".join(rf"\x{{{first:x}}}-\x{{{last:x}}}" for first, last in letter_ranges())
        self._letter = f"[{ranges}]"
        ids = tf.constant(list(piece_ids.values()), tf.int64)
        self.table = tf.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(list(piece_ids), ids), default_value=-1
        )
        # WordPiece with no marker on later pieces is the same longest-first match.
        self.wordpiece = tensorflow_text.WordpieceTokenizer(
            self.table,
            suffix_indicator="",
            max_bytes_per_word=2**30,
            max_chars_per_token=max(map(len, pieces)),
            token_out_type=tf.int32,
        )

    def tokenize(self, text: tf.Tensor) -> tf.RaggedTensor:
        """Map strings [batch] to ids [batch, None]."""
        runs = _split_keeping(text, f"{self._letter}+")
        place = tf.ragged.range(runs.row_lengths())
        inner = (place > 0) & (place < runs.row_lengths()[:, None] - 1)
        tokens = tf.ragged.boolean_mask(runs, ~(inner & (runs == " ")))
        pieces = self.wordpiece.tokenize(self._escape(tokens.values))
        return tokens.with_values(pieces).merge_dims(1, 2)

    def detokenize(self, ids: tf.RaggedTensor) -> tf.Tensor:
        """Map ids [batch, None] to strings [batch]."""
        ids = tf.ragged.boolean_mask(ids, (ids >= 0) & (ids < len(self._pieces)))
        escaped = tf.strings.reduce_join(tf.gather(tf.constant(self._pieces), ids), axis=1)
        tokens = tf.strings.split(escaped, "_")
        tokens = tf.ragged.boolean_mask(tokens, tokens != "")
        parts = _split_keeping(tokens.values, ESCAPE)
        texts = tf.strings.reduce_join(parts.with_values(_unescape(parts.values)), axis=1)
        word = tf.strings.regex_full_match(texts, f"(?s){self._letter}.*")
        follows = tf.ragged.range(tokens.row_lengths()).values > 0
        spaced = word & follows & tf.concat([[False], word], 0)[:-1]
        return tf.strings.reduce_join(tokens.with_values(tf.where(spaced, " ", "") + texts), axis=1)

    def _escape(self, tokens: tf.Tensor) -> tf.Tensor:
        codes = tf.strings.unicode_decode(tokens, "UTF-8")
        characters = tf.strings.unicode_encode(codes.values[:, None], "UTF-8")
        spelt = "\\" + tf.strings.as_string(codes.values) + ";"
        escaped = tf.where(self.table.lookup(characters) >= 0, characters, spelt)
        escaped = tf.where(characters == "\\", "\\\\", tf.where(characters == "_", "\\u", escaped))
        return tf.strings.reduce_join(codes.with_values(escaped), axis=1) + "_"


def _split_keeping(text: tf.Tensor, pattern: str) -> tf.RaggedTensor:
    """Split each string into its matches and what lies between them.

    TF-Text's regex_split would lose all after a NUL. The byte FF, never in UTF-8, marks cuts.
    """
    marked = tf.strings.regex_replace(text, pattern, b"\xff\\0\xff")
    parts = tf.strings.split(marked, b"\xff")
    return tf.ragged.boolean_mask(parts, parts != "")


def _unescape(parts: tf.Tensor) -> tf.Tensor:
    numeric = tf.strings.regex_full_match(parts, r"\\[0-9]+;")
    short = tf.strings.regex_full_match(parts, r"\\0*[0-9]{1,7};")
    digits = tf.strings.regex_replace(parts, r"^\\0*([0-9]+);$", r"\1")
    code = tf.strings.to_number(tf.where(short, digits, "-1"), tf.int32)
    valid = (code >= 0) & (code <= sys.maxunicode) & ((code < 0xD800) | (code > 0xDFFF))
    named = tf.strings.unicode_encode(tf.where(valid, code, ord(UNDECODABLE))[:, None], "UTF-8")
    plain = tf.where(parts == "\\u", "_", tf.where(parts == "\\\\", "\\", parts))
    return tf.where(numeric, named, plain)
