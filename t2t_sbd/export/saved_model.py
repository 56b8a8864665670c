"""The text-in, text-out SavedModel: tokeniser, search and detokeniser in one graph."""

import sys
import time
from pathlib import Path
from typing import Any

import tensorflow as tf

from t2t_sbd import atomic
from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.decoding.search import Search
from t2t_sbd.decoding.text import LINE_BREAKS
from t2t_sbd.errors import UserError
from t2t_sbd.models.transformer import Transformer
from t2t_sbd.tokens import EOS

_BYTES_PER_PIECE = 64
"""A text is cut to this many bytes for each piece allowed before anything else reads it."""


class TextServable(tf.Module):
    """Holds only the weights that translation reads."""

    def __init__(self, model: Transformer, vocabulary: Vocabulary, options: DecodeOptions) -> None:
        super().__init__()
        self.weights = {name: w.value for name, w in model.translation_weights().items()}
        self.tokenizer = vocabulary.in_graph()
        self._search = Search(model, options, vocabulary.blank)
        self._options = options

    def translate(self, text: tf.Tensor) -> dict[str, tf.Tensor]:
        """strings [batch] -> translation, score and truncated, each [batch]."""
        most_bytes = _BYTES_PER_PIECE * self._options.max_input_size
        cut = tf.strings.length(text) > most_bytes
        text = _strip(_valid_utf8(tf.strings.substr(text, 0, most_bytes)))
        ids = self.tokenizer.tokenize(text)
        cut |= ids.row_lengths() >= self._options.max_input_size
        ids = ids[:, : self._options.max_input_size - 1]
        output, score, ended = self.search(ids, tf.strings.length(text) > 0)
        translation = _valid_utf8(self.tokenizer.detokenize(output))
        translation = _strip(tf.strings.regex_replace(translation, _any_of(LINE_BREAKS), " "))
        return {"translation": translation, "score": score, "truncated": cut | ~ended}

    def search(self, ids: tf.RaggedTensor, wanted: tf.Tensor) -> tuple[Any, tf.Tensor, tf.Tensor]:
        """Searches the wanted rows in batches of similar length, so that memory is bounded.

        Returns ragged ids without EOS, scores, and whether each ended; other rows are empty.
        """
        size, lengths = self._options.batch_size, ids.row_lengths()
        order = tf.where(wanted)[:, 0]
        order = tf.gather(order, tf.argsort(tf.gather(lengths, order), direction="DESCENDING"))
        source = tf.concat([ids, tf.fill([ids.nrows(), 1], EOS)], axis=1)
        width = tf.cast(tf.reduce_max(tf.concat([lengths, [0]], 0)), tf.int32)
        width += 1 + self._options.extra_length

        def one_batch(start: tf.Tensor, results: list[tf.Tensor]) -> Any:
            rows = order[start : start + size]
            best = [x[:, 0] for x in self._search(tf.gather(source, rows).to_tensor())]
            best[0] = tf.pad(best[0], [[0, 0], [0, width - tf.shape(best[0])[1]]])
            return start + size, [
                tf.tensor_scatter_nd_update(result, rows[:, None], new)
                for result, new in zip(results, best, strict=True)
            ]

        count = tf.size(wanted)
        empty = [
            tf.zeros([count, width], tf.int32),
            tf.zeros([count], tf.int32),
            tf.zeros([count]),
            tf.ones([count], tf.bool),
        ]
        _, (output, lengths, score, ended) = tf.while_loop(
            lambda start, _: start < tf.size(order), one_batch, (0, empty), parallel_iterations=2
        )
        return tf.RaggedTensor.from_tensor(output, tf.cast(lengths, tf.int64)), score, ended


def export_saved_model(
    model: Transformer, vocabulary: Vocabulary, options: DecodeOptions, export_dir: Path
) -> Path:
    """Writes the next version under `export_dir`. A server that watches never sees half of it."""
    if options.return_beams or options.write_beam_scores:
        raise UserError("An export gives one translation and its score. Drop the keys for beams.")
    servable = TextServable(model, vocabulary, options)
    text = tf.TensorSpec([None], tf.string, name="text")
    signature = tf.function(servable.translate, [text], autograph=False)
    versions = [int(path.name) for path in export_dir.glob("*") if path.name.isdecimal()]
    folder = export_dir / str(max([int(time.time()), *(version + 1 for version in versions)]))
    with atomic.publishing(folder) as draft:
        tf.saved_model.save(
            servable,
            str(draft),
            {"serving_default": signature},
            tf.saved_model.SaveOptions(experimental_custom_gradients=False),
        )
    return folder


def _valid_utf8(text: tf.Tensor) -> tf.Tensor:
    return tf.strings.unicode_transcode(text, "UTF-8", "UTF-8", errors="replace")


def _strip(text: tf.Tensor) -> tf.Tensor:
    """As Python's str.strip, which the decoder uses; a leading byte-order mark goes too."""
    space = _any_of("".join(filter(str.isspace, map(chr, range(sys.maxunicode + 1)))))
    return tf.strings.regex_replace(text, rf"^\x{{feff}}?{space}*|{space}+$", "")


def _any_of(characters: str) -> str:
    return "[" + "".join(rf"\x{{{ord(character):x}}}" for character in characters) + "]"
