"""The text pipeline of a model that reads a text at once and chooses what to say of it."""

import tensorflow as tf

from t2t_sbd.text import placing, sentences, spans
from t2t_sbd.text.cleaning import visible
from t2t_sbd.text.parts import has
from t2t_sbd.text.pipeline import Pipeline, Prepared, one_line, surrounded


class WholeTexts(Pipeline):
    """Only cleans a text, and cuts one that is too long for the model. It copies nothing."""

    def prepare(self, texts: tf.Tensor) -> Prepared:
        """Return texts [batch] as the model is to read them."""
        cleaned = self._clean(visible(texts))
        parts, rows = sentences.split_long(cleaned, self._count, self._max_pieces)
        nothing, zeros = tf.zeros_like(parts), tf.zeros_like(rows)
        return Prepared(
            sources=tf.strings.strip(parts),
            worded=has(parts, r"\p{L}"),
            rows=rows,
            before=nothing,
            after=nothing,
            shouted=zeros > 0,
            free_terms=zeros,
            spans=spans.Spans(nothing[:0], zeros[:0], zeros[:0], zeros[:0]),
        )

    def restore(
        self,
        prepared: Prepared,
        outputs: tf.Tensor,
        locate: placing.Locate = placing.proportionally,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the model's outputs [parts], ready to be joined, and that all are used."""
        outputs = one_line(tf.where(prepared.worded, outputs, prepared.sources))
        joinable = surrounded(outputs, prepared.rows, prepared.before, prepared.after)
        return joinable, tf.ones_like(prepared.worded)
