"""The paired bootstrap (Koehn 2004), over seeds as well as sentences (Sellam et al. 2022)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sacrebleu.metrics import BLEU

_ORDERS = 4
_RESAMPLES = 2000


class Gain(NamedTuple):
    mean: float
    low: float
    high: float
    """With `low`, the central 95% of the resampled gains."""
    p: float
    """Two-sided."""


def sentence_counts(lines: Sequence[str], references: Sequence[str], bleu: BLEU) -> np.ndarray:
    """[sentences, 10]: matching n-grams and all n-grams by order, its length, the reference's."""
    scores = (bleu.corpus_score([a], [[b]]) for a, b in zip(lines, references, strict=True))
    return np.array([[*s.counts, *s.totals, s.sys_len, s.ref_len] for s in scores], "int16")


def bleu_of(counts: np.ndarray) -> float:
    """Of counts [10] that have been summed over sentences."""
    *ngrams, length, reference_length = (int(count) for count in counts)
    matches, totals = ngrams[:_ORDERS], ngrams[_ORDERS:]
    return BLEU.compute_bleu(matches, totals, length, reference_length, "exp").score


def paired_gain(system: Sequence[np.ndarray], baseline: Sequence[np.ndarray]) -> Gain:
    """The difference of mean BLEU between two lists of `sentence_counts`, one entry a seed.

    Both sides get the same sample of sentences, and each its own sample of its seeds. With one
    seed a side, the interval knows nothing of the luck of training.
    """
    rng, sentences = np.random.default_rng(0), len(system[0])
    drawn = rng.multinomial(sentences, np.full(sentences, 1 / sentences), _RESAMPLES)

    def resampled(seeds: Sequence[np.ndarray]) -> np.ndarray:
        scores = np.array([[bleu_of(row) for row in drawn @ counts] for counts in seeds])
        chosen = rng.integers(len(seeds), size=scores.shape)
        return np.take_along_axis(scores, chosen, axis=0).mean(axis=0)

    def mean(seeds: Sequence[np.ndarray]) -> float:
        return float(np.mean([bleu_of(counts.sum(axis=0)) for counts in seeds]))

    gains = resampled(system) - resampled(baseline)
    tail = (1 + min((gains <= 0).sum(), (gains >= 0).sum())) / (1 + _RESAMPLES)
    low, high = np.percentile(gains, [2.5, 97.5])
    return Gain(mean(system) - mean(baseline), float(low), float(high), min(1.0, 2 * tail))
