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
from t2t_sbd.decoding.choice import make_search
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.decoding.results import PairScore, Translation
from t2t_sbd.decoding.scoring import token_log_probs
from t2t_sbd.decoding.tracing import traced
from t2t_sbd.decoding.words import Reading
from t2t_sbd.errors import UserError
from t2t_sbd.models.base import Searchable
from t2t_sbd.runtime import LANES
from t2t_sbd.text.checks import tidy
from t2t_sbd.tokens import EOS

MAX_SCORED_PIECES = 2048
_SCORED_TOKENS = 2048  # in one batch, whose logits are all in memory
_IDS = tf.TensorSpec([None, None], tf.int32)


class Engine:
    """It takes texts that are already clean and short enough. `Translator` sees to that."""

    def __init__(self, model: Searchable, vocabulary: Vocabulary, options: DecodeOptions) -> None:
        self.model = model
        self.vocabulary = vocabulary
        self.options = options
        search = make_search(model, options, vocabulary)
        self._search = traced(search, _IDS)
        self._continue = traced(search, _IDS, _IDS)
        self._log_probs = traced(functools.partial(token_log_probs, model), _IDS, _IDS)
        self._attention = traced(functools.partial(alignment_weights, model), _IDS, _IDS)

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
        batches = list(_batches(lengths, self.options.batch_size, self.options.batch_tokens))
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
    """Yield indices in batches of similar length, longest first, and at least one for each lane."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    # The first lane gets fewer pieces than the others, since it takes the most steps.
    shares = sum(lengths) * np.arange(1, LANES) / LANES - max(lengths, default=0)
    start = 0
    for end in [*np.searchsorted(np.cumsum([lengths[i] for i in order]), shares) + 1, len(order)]:
        while start < min(end, len(order)):
            size = int(max(1, min(rows, end - start, tokens / lengths[order[start]])))
            yield order[start : start + size]
            start += size


def _in_lanes(function: Any, batches: list[list[int]], *sides: Sequence[Sequence[int]]) -> Any:
    """Return each batch of indices with what a `traced` function gives for those rows."""
    graph = function()

    def call(rows: list[int]) -> Any:
        return graph(*(tf.constant(pad([side[row] for row in rows])) for side in sides))

    lanes = ThreadPoolExecutor(LANES)
    try:
        found = lanes.map(call, batches) if len(batches) > 1 else map(call, batches)
        return list(zip(batches, found, strict=True))
    except tf.errors.ResourceExhaustedError:
        raise UserError(
            "Translation ran out of memory. Lower batch_size or, if a trainer holds the GPU, "
            "set CUDA_VISIBLE_DEVICES= to use the CPU."
        ) from None
    finally:
        lanes.shutdown(cancel_futures=True)  # An interruption waits only for the running batches.
