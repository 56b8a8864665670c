"""The two ways from texts to a selector and back: through the text pipeline, or as they are."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from t2t_sbd.data.problem import Pair
from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.decoding.alignment import Aligner
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.decoding.results import Translation
from t2t_sbd.decoding.selectors import Selector
from t2t_sbd.decoding.tracing import traced
from t2t_sbd.models.base import Searchable
from t2t_sbd.text.checks import split_to_fit
from t2t_sbd.text.pipeline import PREPARED_SPEC, Pipeline

_STRINGS = tf.TensorSpec([None], tf.string)


class Routed(NamedTuple):
    """One translation of a text."""

    translation: Translation
    sentences: list[Pair]
    """The sources that the model saw for it, each with what the model wrote."""

    @classmethod
    def of(cls, text: str, parts: Sequence[tuple[str, Translation]]) -> "Routed":
        """Make it from the finished text and from each source's translation."""
        score = sum((part.score for _, part in parts), 0.0)
        truncated = any(part.truncated for _, part in parts)
        sentences = [(source, part.text) for source, part in parts]
        return cls(Translation(text, score, truncated, max(1, len(parts))), sentences)


class Raw:
    """Sends each text whole, unless it is too long for the model."""

    def __init__(self, selector: Selector, vocabulary: Vocabulary, options: DecodeOptions) -> None:
        self._selector = selector
        self._vocabulary = vocabulary
        self._limit = options.max_input_size

    def __call__(self, texts: Sequence[str], prefixes: Sequence[str]) -> list[list[Routed]]:
        """Return each text's translations. The k-th is made of the k-th of each of its parts."""
        parts = [self._parts(text) for text in self.spaced(texts)]
        sources = list(itertools.chain.from_iterable(parts))
        starts = [
            "" if index else start
            for text, start in zip(parts, prefixes, strict=True)
            for index in range(len(text))
        ]
        found = iter(self._selector.search(sources, starts) if sources else ())
        return [
            [
                Routed.of(" ".join(t.text for t in kth if t.text), [*zip(text, kth, strict=True)])
                for kth in [*zip(*(next(found) for _ in text), strict=False)] or [()]
            ]
            for text in parts
        ]

    def spaced(self, texts: Sequence[str]) -> list[str]:
        """Return the texts with a plain space for each kind that has no piece."""
        plain = dict.fromkeys(map(ord, self._vocabulary.unknown_whitespace), " ")
        return [text.translate(plain) for text in texts]

    def _parts(self, text: str) -> list[str]:
        def fits(part: str) -> bool:
            return len(self._vocabulary.encode([part])[0]) < self._limit

        return [] if not text else [text] if fits(text) else split_to_fit(text, fits)


class Processed:
    """Runs the two halves of the pipeline, as the SavedModel does, with a selector between them."""

    def __init__(
        self, selector: Selector, pipeline: Pipeline, model: Searchable, vocabulary: Vocabulary
    ) -> None:
        self._selector = selector
        self._pipeline = pipeline
        aligner = Aligner(model, vocabulary, pipeline.tokenizer)
        self._prepare = traced(pipeline.prepare, _STRINGS)
        self._restore = traced(
            lambda prepared, outputs: pipeline.restore(prepared, outputs, aligner),
            PREPARED_SPEC,
            _STRINGS,
        )

    def __call__(self, texts: Sequence[str]) -> list[list[Routed]]:
        """Return each text's translations. The k-th is made of each sentence's k-th."""
        prepared = self._prepare()(tf.constant(texts, tf.string))
        sources = [source.decode() for source in prepared.sources.numpy()]
        worded = prepared.worded.numpy().nonzero()[0].tolist()
        beams = self._selector.search([sources[i] for i in worded], [""] * len(worded))
        found = dict(zip(worded, beams, strict=True))
        rows = prepared.rows.numpy().tolist()
        members = [
            list(group) for _, group in itertools.groupby(range(len(rows)), rows.__getitem__)
        ]
        counts = [min((len(found[i]) for i in own if i in found), default=1) for own in members]
        results: list[list[Routed]] = [[] for _ in texts]
        for rank in range(max(counts)):
            kth = {index: beams[min(rank, len(beams) - 1)] for index, beams in found.items()}
            outputs = [kth[index].text if index in kth else "" for index in range(len(rows))]
            strings = tf.constant(outputs, tf.string)
            restored, used = (each.numpy() for each in self._restore()(prepared, strings))
            kth = {index: beam for index, beam in kth.items() if used[index]}
            for result, own, count in zip(results, members, counts, strict=True):
                if rank < count:
                    text = b"".join(restored[own]).decode()
                    result.append(Routed.of(text, [(sources[i], kth[i]) for i in own if i in kth]))
        return results
