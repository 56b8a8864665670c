"""From texts as people write them to the sentences that a model knows, and back."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import tensorflow as tf

from t2t_sbd.text import case, placing, sentences, spans
from t2t_sbd.text.checks import checked
from t2t_sbd.text.cleaning import Cleaner, visible
from t2t_sbd.text.glossary import Glossary
from t2t_sbd.text.habits import Habits
from t2t_sbd.text.parts import has, is_all, join, put, remove, total, where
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
    free_terms: tf.Tensor
    """If it is the sentence before once more, with its terms left to the model: how many."""
    spans: spans.Spans


PREPARED_SPEC = Prepared(
    *(_STRINGS, tf.TensorSpec([None], tf.bool), _NUMBERS, _STRINGS, _STRINGS),
    *(tf.TensorSpec([None], tf.bool), _NUMBERS),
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
        translations = join(self.restore(prepared, outputs)[0], prepared.rows, len(texts))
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
        words = targets = tf.constant([], tf.string)
        if self.glossary:
            marked, (words, targets, *_) = self.glossary.take_out(marked, shouted)

        marked, origins = sentences.split_long(marked, self._count, self._max_pieces)
        is_first = origins != tf.concat([[-1], origins], 0)[:-1]
        is_last = origins != tf.concat([origins, [-1]], 0)[1:]
        sources, found = spans.hide(marked, protected, targets, self._slots)
        prepared = Prepared(
            sources=sources,
            worded=has(sources, r"\p{L}"),
            rows=tf.gather(rows, origins),
            before=tf.where(is_first, tf.gather(before, origins), ""),
            after=tf.where(is_last, tf.gather(after, origins), ""),
            shouted=tf.gather(shouted, origins),
            free_terms=tf.zeros_like(origins),
            spans=found,
        )
        return self._with_free(prepared, marked, protected, words) if self.glossary else prepared

    def _with_free(
        self, prepared: Prepared, marked: tf.Tensor, protected: tf.Tensor, words: tf.Tensor
    ) -> Prepared:
        """Follow each sentence that has terms with a copy in which the model reads their words.

        If it finds their targets by itself, it also gets the grammar around them right.
        """
        unmarked = spans.unmark_terms(marked, words)
        sources, found = spans.hide(unmarked, protected, words[:0], self._slots)
        terms = tf.strings.length(remove(marked, f"[^{spans.TERM_MARK}]"))
        copied = (terms > 0) & prepared.worded & (self._count(sources) < self._max_pieces)
        sizes = 1 + tf.cast(copied, tf.int32)
        origins, firsts = (
            tf.repeat(tf.range(tf.size(sizes)), sizes),
            tf.cumsum(sizes, exclusive=True),
        )
        is_copy = tf.range(tf.size(origins)) != tf.gather(firsts, origins)

        found = tf.nest.map_structure(
            lambda field: tf.boolean_mask(field, tf.gather(copied, found.rows)), found
        )
        both = tf.nest.map_structure(
            lambda *fields: tf.concat(fields, 0),
            prepared.spans._replace(rows=tf.gather(firsts, prepared.spans.rows)),
            found._replace(rows=tf.gather(firsts, found.rows) + 1),
        )
        order = tf.argsort(both.rows, stable=True)
        twice = Prepared._make(
            [
                *(tf.gather(field, origins) for field in prepared[:-1]),
                spans.Spans(*(tf.gather(field, order) for field in both)),
            ]
        )
        return twice._replace(
            sources=tf.where(is_copy, tf.gather(sources, origins), twice.sources),
            free_terms=tf.where(is_copy, tf.gather(terms, origins), 0),
        )

    def restore(
        self,
        prepared: Prepared,
        outputs: tf.Tensor,
        locate: placing.Locate = placing.proportionally,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Turn the model's outputs [sentences] into strings that join up to the translations.

        Also return which of them are used. Of a sentence and its copy, the other's is empty.
        """
        sources, count = prepared.sources, tf.size(outputs)
        outputs = one_line(tf.where(prepared.worded, outputs, sources))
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
        used = tf.ones_like(prepared.worded)
        if self.glossary:
            free = where(prepared.free_terms > 0)
            terms = tf.gather(prepared.free_terms, free)
            # A target may be there for another word. Either of two checks shows that it is not.
            agree = self.glossary.agree(
                tf.gather(outputs, free - 1), tf.gather(outputs, free), terms
            )
            pairs = tf.gather(sources, free), tf.gather(plain, free)
            agree |= self.glossary.count_rendered(*pairs, locate) >= terms
            used = put(put(used, free, agree), free - 1, ~agree)
        kept = where(used)
        fields = (outputs, prepared.rows, prepared.before, prepared.after)
        joinable = surrounded(*(tf.gather(field, kept) for field in fields))
        return put(tf.zeros_like(outputs), kept, joinable), used

    def _count_pieces(self, texts: tf.Tensor) -> tf.Tensor:
        return tf.cast(self.tokenizer.tokenize(texts).row_lengths(), tf.int32)


def one_line(outputs: tf.Tensor) -> tf.Tensor:
    """Return what a model wrote without line breaks, outer spaces or half a last character."""
    outputs = tf.strings.regex_replace(outputs, r"[\n-\r\x1c-\x1f\x85\x{2028}\x{2029}]", " ")
    return remove(outputs, rf"^{SPACE}+|(?:{SPACE}|\x{{fffd}})+$")


def surrounded(
    outputs: tf.Tensor, rows: tf.Tensor, before: tf.Tensor, after: tf.Tensor
) -> tf.Tensor:
    """Add what stood around each sentence, and the space that Chinese does not put between two."""
    following = tf.concat([before + outputs, [""]], 0)[1:]
    goes_on = (rows == tf.concat([rows, [-1]], 0)[1:]) & (following != "")
    is_open = (after == "") & (outputs != "") & ~is_all(following, f"(?:{SPACE}|<).*")
    is_spaced = ~has(outputs, rf"[{UNSPACED}\x{{3000}}-\x{{303f}}\x{{ff00}}-\x{{ffef}}][”’]?$")
    return before + outputs + tf.where(goes_on & is_open & is_spaced, " ", "") + after
