"""What an export computes: text to text, or tensor2tensor's ids to ids."""

from typing import Any

import tensorflow as tf
import tensorflow_text

from t2t_sbd.data.subwords import SubwordVocabulary
from t2t_sbd.data.vocabulary import SPACES, Vocabulary
from t2t_sbd.decoding.alignment import Aligner
from t2t_sbd.decoding.choice import make_search
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.decoding.processing import Processing
from t2t_sbd.decoding.search import Hypotheses, length_limit
from t2t_sbd.errors import UserError
from t2t_sbd.models.base import TranslationModel
from t2t_sbd.runtime import LANES, muted
from t2t_sbd.text.checks import LINE_BREAKS, MAX_LINE_BYTES
from t2t_sbd.text.parts import escaped, join, total
from t2t_sbd.text.pipeline import Pipeline
from t2t_sbd.tokens import EOS, PAD

BYTES_PER_PIECE = 64
"""Under `process_text=False`, a text is first cut to this many bytes for each piece allowed."""

_WARM_UP_TEXT = "This sentence warms the model up."


class Servable(tf.Module):
    """Takes a vector of strings named INPUT. It holds only the weights that translation reads."""

    INPUT: str

    def __init__(
        self, model: TranslationModel, vocabulary: Vocabulary, options: DecodeOptions
    ) -> None:
        super().__init__()
        self.weights = {name: w.value for name, w in model.translation_weights().items()}
        self._search = make_search(model, options, vocabulary)
        self._options = options
        self._vocabulary = vocabulary
        if options.mbr:
            raise UserError("An export takes the best hypothesis by its score. Drop mbr.")

    def serve(self, strings: tf.Tensor) -> dict[str, tf.Tensor]:
        """Map a request [batch] to the outputs of the signature."""
        raise NotImplementedError

    def warm_up_input(self) -> bytes:
        """Return one input with which a server can warm the model up."""
        raise NotImplementedError

    def _search_rows(self, ids: tf.RaggedTensor, wanted: tf.Tensor) -> tuple[Hypotheses, tf.Tensor]:
        """Search the wanted rows of ids [batch, None], and leave the others empty.

        They go in batches of similar length, so that memory does not grow with the request.
        Also return which rows were cut to `max_input_size`.
        """
        options = self._options
        cut = ids.row_lengths() >= options.max_input_size
        source = tf.concat(
            [ids[:, : options.max_input_size - 1], tf.fill([ids.nrows(), 1], EOS)], 1
        )
        lengths = tf.cast(source.row_lengths(), tf.int32)
        order = tf.where(wanted)[:, 0]
        order = tf.gather(order, tf.argsort(tf.gather(lengths, order), direction="DESCENDING"))
        width = length_limit(tf.reduce_max(tf.concat([lengths, [0]], 0)), options)
        beams = options.results

        def nothing(rows: tf.Tensor) -> Hypotheses:
            shape = [tf.size(rows), beams]
            return Hypotheses(
                ids=tf.zeros([*shape, width], tf.int32),
                lengths=tf.zeros(shape, tf.int32),
                scores=tf.zeros(shape),
                ended=tf.ones(shape, tf.bool),
            )

        @tf.function(input_signature=[tf.TensorSpec([None], tf.int64)], autograph=False)
        def lane(own: tf.Tensor) -> Hypotheses:
            def one_batch(start: tf.Tensor, results: Hypotheses) -> Any:
                size = options.batch_tokens // lengths[own[start]]
                rows = own[start : start + tf.clip_by_value(size, 1, options.batch_size)]
                found = self._search(tf.gather(source, rows).to_tensor())
                places, kept = start + tf.range(tf.size(rows)), (x[:, :beams] for x in found)
                return start + tf.size(rows), results.updated(places, Hypotheses(*kept))

            return tf.while_loop(lambda n, _: n < tf.size(own), one_batch, (0, nothing(own)))[1]

        results = nothing(wanted)
        for own in (order[first::LANES] for first in range(LANES)):  # They run side by side.
            results = results.updated(own, lane(own))
        return results, cut


class TextServable(Servable):
    """Maps text [batch] to translation, score and truncated, each [batch]."""

    INPUT = "text"

    def __init__(
        self,
        model: TranslationModel,
        vocabulary: Vocabulary,
        options: DecodeOptions,
        processing: Processing | None = None,
    ) -> None:
        if options.return_beams:
            raise UserError("A text export gives one translation of each text. Drop return_beams.")
        super().__init__(model, vocabulary, options)
        self.pipeline = (processing or Processing()).pipeline(vocabulary, options)
        with muted():  # SentencePiece has a log of its own.
            self.tokenizer = self.pipeline.tokenizer if self.pipeline else vocabulary.in_graph()
        self._aligner = Aligner(model, vocabulary, self.tokenizer)

    def serve(self, strings: tf.Tensor) -> dict[str, tf.Tensor]:
        columns = self._processed(strings, self.pipeline) if self.pipeline else self._raw(strings)
        return dict(zip(("translation", "score", "truncated"), columns, strict=True))

    def _processed(self, strings: tf.Tensor, pipeline: Pipeline) -> tuple[tf.Tensor, ...]:
        """Translate as the decoder does, which leaves a text that is over its limit blank."""
        too_long = tf.strings.length(strings) > MAX_LINE_BYTES
        prepared = pipeline.prepare(tf.where(too_long, "", strings))
        outputs, scores, cut = self._translate(prepared.sources, prepared.worded)
        restored, used = pipeline.restore(prepared, outputs, self._aligner)
        rows, count = prepared.rows, tf.size(strings)
        score = tf.math.unsorted_segment_sum(tf.where(used, scores, 0.0), rows, count)
        return join(restored, rows, count), score, too_long | (total(cut & used, rows, count) > 0)

    def _raw(self, strings: tf.Tensor) -> tuple[tf.Tensor, ...]:
        most_bytes = BYTES_PER_PIECE * self._options.max_input_size
        text = _strip(_valid_utf8(tf.strings.substr(strings, 0, most_bytes)))
        text = tensorflow_text.normalize_utf8(text, "NFC")
        text = tf.strings.regex_replace(text, _any_of(self._vocabulary.unknown_whitespace), " ")
        outputs, scores, cut = self._translate(text, tf.strings.length(text) > 0)
        return outputs, scores, cut | (tf.strings.length(strings) > most_bytes)

    def _translate(self, texts: tf.Tensor, wanted: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Return the model's outputs, their scores, and which were cut on either side."""
        found, cut = self._search_rows(self.tokenizer.tokenize(texts), wanted)
        ids = tf.RaggedTensor.from_tensor(found.ids[:, 0], tf.cast(found.lengths[:, 0], tf.int64))
        outputs = _valid_utf8(self.tokenizer.detokenize(ids))
        outputs = _strip(tf.strings.regex_replace(outputs, _any_of(LINE_BREAKS), " "))
        return outputs, found.scores[:, 0], cut | ~found.ended[:, 0]

    def warm_up_input(self) -> bytes:
        return _WARM_UP_TEXT.encode()


class OriginalServable(Servable):
    """Maps serialised Examples of ids to outputs and scores, as t2t-exporter's models do."""

    INPUT = "input"

    def __init__(
        self, model: TranslationModel, vocabulary: Vocabulary, options: DecodeOptions
    ) -> None:
        if not isinstance(vocabulary, SubwordVocabulary):
            raise UserError(
                "tensor2tensor's clients tokenise with a .subwords file, and this run has a "
                "SentencePiece vocabulary. Drop --signature."
            )
        super().__init__(model, vocabulary, options)

    def serve(self, strings: tf.Tensor) -> dict[str, tf.Tensor]:
        features = {
            "inputs": tf.io.RaggedFeature(tf.int64),
            "batch_prediction_key": tf.io.FixedLenFeature([1], tf.int64, default_value=0),
        }
        parsed = tf.io.parse_example(strings, features)
        ids = parsed["inputs"]
        known = (ids >= 0) & (ids < self._vocabulary.size)
        words = tf.cast(tf.ragged.boolean_mask(ids, known & (ids != PAD) & (ids != EOS)), tf.int32)
        found, cut = self._search_rows(words, tf.ones_like(strings, tf.bool))
        width = tf.reduce_max(tf.concat([tf.reshape(found.lengths, [-1]), [0]], 0)) + 1
        ends = tf.one_hot(tf.where(found.ended, found.lengths, -1), width, EOS, 0)
        outputs = tf.pad(found.ids, [[0, 0], [0, 0], [0, 1]])[:, :, :width] + ends
        beams = slice(None) if self._options.return_beams else 0
        return {
            "outputs": tf.cast(
                outputs[:, beams], "int32" if self._options.beam_size > 1 else "int64"
            ),
            "scores": found.scores[:, beams],
            "batch_prediction_key": tf.cast(parsed["batch_prediction_key"], tf.int32),
            "truncated": cut | ~tf.reduce_all(known, axis=1) | ~found.ended[:, 0],
        }

    def warm_up_input(self) -> bytes:
        example = tf.train.Example()
        (ids,) = self._vocabulary.encode([_WARM_UP_TEXT])
        example.features.feature["inputs"].int64_list.value.extend([*ids, EOS])
        return example.SerializeToString()


def _valid_utf8(text: tf.Tensor) -> tf.Tensor:
    return tf.strings.unicode_transcode(text, "UTF-8", "UTF-8", errors="replace")


def _strip(text: tf.Tensor) -> tf.Tensor:
    """Strip as Python does for the decoder, and remove a leading byte-order mark."""
    space = _any_of(SPACES)
    return tf.strings.regex_replace(text, rf"^\x{{feff}}?{space}*|{space}+$", "")


def _any_of(characters: str) -> str:
    return f"[{escaped(characters)}]"
