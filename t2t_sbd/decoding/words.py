"""For post-editors: which words translate which, and how sure the model is of each.

A word is what white space separates.
"""

import bisect
import difflib
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_WINDOW = 100


class Reading(NamedTuple):
    """What a model makes of one of its own sentence pairs, piece by piece and without EOS."""

    source_sizes: Sequence[int]
    target_sizes: Sequence[int]
    """The bytes of each piece."""
    attention: np.ndarray  # [target pieces, source pieces]
    log_probs: np.ndarray  # [target pieces]


class Words(NamedTuple):
    """The fields of the same names in a `Translation`."""

    alignment: tuple[tuple[int, int], ...]
    word_scores: tuple[float, ...]


def describe(text: str, translation: str, sentences: Sequence[tuple[str, str, Reading]]) -> Words:
    """Carry the readings of a text's sentences over to the words that the user sees.

    Each of `sentences` is a source and an output as the model saw them, with their reading. A word
    that the pipeline copied has the score 1, and is aligned with its original.
    """
    seen: list[str] = []
    written: list[str] = []
    partners: list[int | None] = []
    log_probs: list[float] = []
    for source, output, reading in sentences:
        ours, theirs = (
            _word_of(source, reading.source_sizes),
            _word_of(output, reading.target_sizes),
        )
        for number in range(len(output.split())):
            rows = theirs == number
            weights = np.bincount(ours, reading.attention[rows].sum(axis=0))
            partners.append(len(seen) + int(weights.argmax()) if weights.any() else None)
            log_probs.append(float(reading.log_probs[rows].sum()))
        seen += source.split()
        written += output.split()

    given, shown = text.split(), translation.split()
    to_given = _correspondence(seen, given)
    originals = {word: number for number, word in reversed(list(enumerate(given)))}
    alignment, scores = [], []
    for number, (word, own) in enumerate(zip(shown, _correspondence(shown, written), strict=True)):
        partner = None if own is None or (found := partners[own]) is None else to_given[found]
        is_copy = word in originals and (own is None or written[own].lower() != word.lower())
        partner = originals[word] if is_copy else partner
        alignment += [] if partner is None else [(partner, number)]
        scores.append(1.0 if own is None else float(np.exp(log_probs[own])))
    return Words(tuple(sorted(alignment)), tuple(scores))


def _word_of(text: str, sizes: Sequence[int]) -> np.ndarray:
    """Return the number of the word in which each piece ends. A lone space goes with the next."""
    ends = list(itertools.accumulate(len(w.encode()) for w in re.findall(r"\s*\S+", text)))
    # The first piece begins with a space that is not in the text.
    spelt = np.cumsum(sizes) - 1
    scale = ends[-1] / max(1, spelt[-1]) if ends and len(sizes) else 0
    numbers = [bisect.bisect_left(ends, round(scale * end)) for end in spelt]
    return np.array(numbers, "int64")


def _correspondence(words: list[str], others: list[str]) -> list[int | None]:
    """Return for each word the one of `others` that it became or came from, if there is one."""
    found: list[int | None] = []
    start = 0
    while len(found) < len(words):  # In windows, since difflib takes quadratic time.
        ours = [word.lower() for word in words[len(found) :][: 2 * _WINDOW]]
        theirs = [word.lower() for word in others[start:][: 3 * _WINDOW]]
        window: list[int | None] = []
        for _, a, b, c, d in difflib.SequenceMatcher(None, ours, theirs, False).get_opcodes():
            window += [start + c + i * (d - c) // (b - a) if d > c else None for i in range(b - a)]
        found += window[:_WINDOW] if len(ours) == 2 * _WINDOW else window
        start = next((number + 1 for number in reversed(found) if number is not None), 0)
    return found
