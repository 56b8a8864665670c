"""From texts as people write them to the sentences that a model knows, and back."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import tensorflow as tf

from t2t_sbd.text import case, placing, sentences, spans
from t2t_sbd.text.checks import checked
from t2t_sbd.text.cleaning import Cleaner, visible
from t2t_sbd.text.glossary import Glossary
from t2t_sbd.text.habits import Habits
from t2t_sbd.text.parts import has, is_all, join, remove, total
from t2t_sbd.text.patterns import PLACEHOLDERS, SPACE, UNSPACED

_STRINGS = tf.TensorSpec([None], tf.string)
_NUMBERS = tf.TensorSpec([None], tf.int32)


class Prepared(NamedTuple):
    """Texts as sentences. Each field but the last is [sentences]. Every text has at least one."""

    sources: tf.Tensor
    """What the model is to translate."""
    worded: tf.Tensor
    """Whether a source needs the model at all. If not, its output is ignored."""
    rows: tf.Tensor
    """The text that each is from."""
    before: tf.Tensor
    after: tf.Tensor
    """With `before`, what is copied around its translation."""
    shouted: tf.Tensor
    spans: spans.Spans


PREPARED_SPEC = Prepared(
    *(_STRINGS, tf.TensorSpec([None], tf.bool), _NUMBERS, _STRINGS, _STRINGS),
    tf.TensorSpec([None], tf.bool),
    spans.Spans(_STRINGS, _NUMBERS, _NUMBERS, _NUMBERS),
)


class Pipeline(tf.Module):
    """The text processing that suits one model.

    Args:
        tokenizer: the model's, in TensorFlow ops.
        alphabet: the characters that have a piece.
        max_pieces: the most pieces of a source, with its end token.
        knows_placeholders: whether the model was taught to copy them.
    """

    def __init__(
        self,
        tokenizer: Any,
        alphabet: Set[str],
        habits: Habits,
        max_pieces: int,
        knows_placeholders: bool,
        glossary: Mapping[str, str],
    ) -> None:
        super().__init__()
        self.tokenizer = tokenizer
        self._habits = habits
        self._max_pieces = max_pieces
        self._slots = len(PLACEHOLDERS) * knows_placeholders
        self._clean = Cleaner(alphabet, habits)
        self._span_pattern = spans.span_pattern(alphabet | self._clean.mapped, alphabet, habits)
        self._count = tf.function(self._count_pieces, [_STRINGS], autograph=False).__call__
        self.glossary = None
        if glossary:
            terms, targets = (
                visible(tf.constant(list(side))) for side in (glossary, glossary.values())
            )
            terms = case.lower(self._clean(terms)) if habits.lower_case else self._clean(terms)
            self.glossary = Glossary(terms, tf.strings.regex_replace(targets, r"\r?\n", " "))

    def translate(
        self, texts: Iterable[str], model: Callable[[list[str]], Sequence[str]]
    ) -> list[str]:
        """Translate texts with any function from sentences to their translations."""
        texts = checked(texts, "texts")
        prepared = self.prepare(tf.constant(texts, tf.string))
        sources = tf.boolean_mask(prepared.sources, prepared.worded).numpy()
        found = iter(model([source.decode() for source in sources]) if len(sources) else ())
        outputs = tf.constant(
            [next(found) if w else "" for w in prepared.worded.numpy()], tf.string
        )
        translations = join(self.restore(prepared, outputs), prepared.rows, len(texts))
        return [text.decode() for text in translations.numpy()]

    def prepare(self, texts: tf.Tensor) -> Prepared:
        """Cut texts [batch] into sentences, and bring each into the form that the model knows."""
        texts = visible(texts)
        whole = tf.zeros_like(texts, tf.bool)
        if self._habits.paragraphs:
            whole = self._count(texts) < self._max_pieces
        pieces, rows = sentences.split_sentences(texts, whole)
        before, cores, after = sentences.peel(pieces)
        marked, protected, worded = spans.take_out(cores, self._span_pattern)
        before += tf.where(worded, "", cores)
        marked = self._clean(marked)
        shouted = case.is_upper(marked)
        marked = case.plain_case(marked, shouted, self._count, self._habits)
        terms = tf.constant([], tf.string)
        if self.glossary:
            marked, terms = self.glossary.take_out(marked, shouted)

        marked, origins = sentences.split_long(marked, self._count, self._max_pieces)
        is_first = origins != tf.concat([[-1], origins], 0)[:-1]
        is_last = origins != tf.concat([origins, [-1]], 0)[1:]
        sources, found = spans.hide(marked, protected, terms, self._slots)
        return Prepared(
            sources=sources,
            worded=has(sources, r"\p{L}"),
            rows=tf.gather(rows, origins),
            before=tf.where(is_first, tf.gather(before, origins), ""),
            after=tf.where(is_last, tf.gather(after, origins), ""),
            shouted=tf.gather(shouted, origins),
            spans=found,
        )

    def restore(
        self,
        prepared: Prepared,
        outputs: tf.Tensor,
        locate: placing.Locate = placing.proportionally,
    ) -> tf.Tensor:
        """Turn the model's outputs [sentences] into strings that join up to the translations."""
        sources, count = prepared.sources, tf.size(outputs)
        outputs = tf.where(prepared.worded, outputs, sources)
        outputs = tf.strings.regex_replace(outputs, r"[\n-\r\x1c-\x1f\x85\x{2028}\x{2029}]", " ")
        outputs = remove(outputs, rf"^{SPACE}+|(?:{SPACE}|\x{{fffd}})+$")
        plain, outputs = outputs, tf.where(prepared.shouted, case.upper(outputs), outputs)

        # Most sentences have nothing to put back, and are spared the work.
        busy = total(tf.ones_like(prepared.spans.rows), prepared.spans.rows, count) > 0
        busy |= has(sources, "[0-9]") | has(outputs, f"[{PLACEHOLDERS}]")

        def placed() -> tf.Tensor:
            def in_plain_case(sources: tf.Tensor, _: tf.Tensor, *where: tf.Tensor) -> tf.Tensor:
                return locate(sources, plain, *where)

            chosen = tf.where(busy, sources, ""), tf.where(busy, outputs, "")
            return tf.where(busy, placing.place(*chosen, prepared.spans, in_plain_case), outputs)

        outputs = tf.cond(tf.reduce_any(busy), placed, lambda: outputs)
        # Chinese puts no space between sentences, but its translation may need one.
        following = tf.concat([prepared.before + outputs, [""]], 0)[1:]
        goes_on = (prepared.rows == tf.concat([prepared.rows, [-1]], 0)[1:]) & (following != "")
        is_open = (prepared.after == "") & (outputs != "") & ~is_all(following, f"(?:{SPACE}|<).*")
        is_spaced = ~has(outputs, rf"[{UNSPACED}\x{{3000}}-\x{{303f}}\x{{ff00}}-\x{{ffef}}][”’]?$")
        space = tf.where(goes_on & is_open & is_spaced, " ", "")
        return prepared.before + outputs + space + prepared.after

    def _count_pieces(self, texts: tf.Tensor) -> tf.Tensor:
        return tf.cast(self.tokenizer.tokenize(texts).row_lengths(), tf.int32)
