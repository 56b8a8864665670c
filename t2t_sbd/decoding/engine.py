"""One model with its vocabulary: search and scoring of many texts, in batches."""

import functools
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from t2t_sbd.data.batch import pad
from t2t_sbd.data.problem import Pair
from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.decoding.alignment import alignment_weights
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.decoding.results import PairScore, Translation
from t2t_sbd.decoding.scoring import token_log_probs
from t2t_sbd.decoding.two_way import make_search
from t2t_sbd.decoding.words import Reading
from t2t_sbd.errors import UserError
from t2t_sbd.models.base import Searchable
from t2t_sbd.runtime import LANES
from t2t_sbd.text.checks import tidy
from t2t_sbd.tokens import EOS

MAX_SCORED_PIECES = 2048
_LEAST_SHARED = 4
"""A few sentences are shared out among the lanes too, but not in batches smaller than this."""
_SCORED_TOKENS = 2048  # in one batch, whose logits are all in memory
_IDS = tf.TensorSpec([None, None], tf.int32)


class Engine:
    """It takes texts that are already clean and short enough. `Translator` sees to that."""

    def __init__(self, model: Searchable, vocabulary: Vocabulary, options: DecodeOptions) -> None:
        self.model = model
        self.vocabulary = vocabulary
        self.options = options
        search = make_search(model, options, vocabulary)
        self._search = tf.function(search, input_signature=[_IDS], autograph=False)
        self._continue = tf.function(search, input_signature=[_IDS] * 2, autograph=False)
        self._log_probs = tf.function(
            functools.partial(token_log_probs, model), input_signature=[_IDS] * 2, autograph=False
        )
        self._attention = tf.function(
            functools.partial(alignment_weights, model), input_signature=[_IDS] * 2, autograph=False
        )

    def search(self, texts: Sequence[str], prefixes: Sequence[str]) -> list[list[Translation]]:
        """Return each text's best translation or, under `return_beams`, all of them."""
        (sources,) = self._encode(texts)
        function, sides = self._search, [sources]
        if any(prefixes):
            function, sides = self._continue, [sources, self.vocabulary.encode(prefixes)]
            if max(map(len, sides[1])) >= self.options.max_input_size:
                raise UserError(f"A prefix has over {self.options.max_input_size - 1} pieces.")
        results = {}
        lengths = [len(ids) for ids in sources]
        most = min(self.options.batch_size, max(_LEAST_SHARED, math.ceil(len(lengths) / LANES)))
        batches = list(_batches(lengths, most, self.options.batch_tokens))
        for rows, hypotheses in _in_lanes(function, batches, *sides):
            found = [x.numpy()[:, : self.options.results] for x in hypotheses]
            for row, ids, lengths, scores, ended in zip(rows, *found, strict=True):
                texts = self.vocabulary.decode([i[:n] for i, n in zip(ids, lengths, strict=True)])
                beams = [
                    Translation(tidy(text), float(score), not end)
                    for text, score, end in zip(texts, scores, ended, strict=True)
                ]
                results[row] = beams[:1] + [beam for beam in beams[1:] if beam.score > -math.inf]
        return [results[row] for row in range(len(sources))]

    def score(self, sources: Sequence[str], targets: Sequence[str]) -> list[PairScore]:
        """Return how likely the model finds each target."""
        sides = self._encode(sources, targets)
        longest = [max(map(len, pair)) for pair in zip(*sides, strict=True)]
        if max(longest, default=0) > MAX_SCORED_PIECES:
            raise UserError(
                f"Pair {longest.index(max(longest)) + 1} has {max(longest)} pieces on a side; "
                f"at most {MAX_SCORED_PIECES} can be scored."
            )
        totals = [float(row.sum()) for row in _by_pair(self._log_probs, *sides)]
        return [
            PairScore(total, len(ids), total / self.options.length_penalty(len(ids)))
            for total, ids in zip(totals, sides[1], strict=True)
        ]

    def read(self, pairs: Sequence[Pair]) -> list[Reading]:
        """Return the model's attention and log-probabilities on pairs that it wrote itself."""
        sides = self._encode([pair[0] for pair in pairs], [pair[1] for pair in pairs])
        found = [_by_pair(function, *sides) for function in (self._attention, self._log_probs)]
        readings = []
        for source, target, attention, log_probs in zip(*sides, *found, strict=True):
            ours, theirs = (
                [self.vocabulary.piece_sizes[i] for i in x[:-1]] for x in (source, target)
            )
            rows = slice(len(theirs))
            readings.append(Reading(ours, theirs, attention[rows, : len(ours)], log_probs[rows]))
        return readings

    def _encode(self, *sides: Sequence[str]) -> list[list[list[int]]]:
        return [[[*ids, EOS] for ids in self.vocabulary.encode(texts)] for texts in sides]


def _by_pair(function: Any, *sides: Sequence[Sequence[int]]) -> list[np.ndarray]:
    """Return each pair's row, with its padding, of what a function of source and target gives."""
    lengths = [max(map(len, pair)) for pair in zip(*sides, strict=True)]
    batches = list(_batches(lengths, rows=len(lengths), tokens=_SCORED_TOKENS))
    found: dict[int, np.ndarray] = {}
    for rows, values in _in_lanes(function, batches, *sides):
        found |= dict(zip(rows, values.numpy(), strict=True))
    return [found[row] for row in range(len(lengths))]


def _batches(lengths: Sequence[int], rows: int, tokens: int) -> Iterator[list[int]]:
    """Yield indices in batches of similar length, longest first."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    start = 0
    while start < len(order):
        size = int(max(1, min(rows, tokens / lengths[order[start]])))
        yield order[start : start + size]
        start += size


def _in_lanes(function: Any, batches: list[list[int]], *sides: Sequence[Sequence[int]]) -> Any:
    """Return each batch of indices with what a tf.function gives for those rows of the sides."""

    def call(rows: list[int]) -> Any:
        return function(*(pad([side[row] for row in rows]) for side in sides))

    function.get_concrete_function()  # It is traced here, not by two lanes at once.
    lanes = ThreadPoolExecutor(LANES)
    try:
        return list(zip(batches, lanes.map(call, batches), strict=True))
    except tf.errors.ResourceExhaustedError:
        raise UserError(
            "Translation ran out of memory. Lower batch_size or, if a trainer holds the GPU, "
            "set CUDA_VISIBLE_DEVICES= to use the CPU."
        ) from None
    finally:
        lanes.shutdown(cancel_futures=True)  # An interruption waits only for the running batches.
