"""Which words of a pair translate each other, as far as their co-occurrence makes that plain."""

import collections
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from t2t_sbd.data.problem import Pair
from t2t_sbd.data.vocabulary import Vocabulary

Stretch = tuple[int, int]
"""The start and the end of some characters of a text."""

_COUNTED_WORDS = 3000
_LEAST_DICE = 0.3
_NEIGHBOUR_SHARE = 0.6  # A neighbour that goes this well with a word is part of its translation.
_FUNCTION_WORD_SHARE = 0.3  # A word in more sentences than this is no term.
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")
_WORD = re.compile(r"(?<![&\w])(?:[^\W\d_]|[\u0300-\u036f\u0900-\u0963\u0980-\u0eff])+")


class Link(NamedTuple):
    """Words of a source, and those of its target that translate them."""

    source: Stretch
    target: Stretch


class _Side:
    """Each sentence's words as stretches and as ranks, in which 0 stands for any rare one."""

    def __init__(self, texts: Sequence[str], vocabulary: Vocabulary) -> None:
        self.stretches = [_words(text, vocabulary) for text in texts]
        words = [
            [text[start:end].lower() for start, end in stretches]
            for text, stretches in zip(texts, self.stretches, strict=True)
        ]
        # Not a set, whose order of strings differs from process to process.
        counts = collections.Counter(word for each in words for word in dict.fromkeys(each))
        common = [(word, n) for word, n in counts.most_common(_COUNTED_WORDS - 1) if n > 2]
        ranks = {word: rank for rank, (word, _) in enumerate(common, 1)}
        self.ranks = [np.array([ranks.get(word, 0) for word in each], "int32") for each in words]
        self.counts = np.array([np.inf, *(n for _, n in common)], "float32")


def word_links(pairs: Sequence[Pair], vocabulary: Vocabulary) -> list[list[Link]]:
    """Return each pair's links, in the source's order. None overlaps another on either side.

    Two words are linked if each is the other's best by Dice's coefficient.
    """
    source, target = (_Side([pair[side] for pair in pairs], vocabulary) for side in (0, 1))
    rows, columns = len(source.counts), len(target.counts)
    cells = [
        (np.unique(ours)[:, None] * columns + np.unique(theirs)).ravel()
        for ours, theirs in zip(source.ranks, target.ranks, strict=True)
    ]
    together = np.bincount(np.concatenate(cells), minlength=rows * columns).astype("float32")
    dice = 2 * together.reshape(rows, columns) / (source.counts[:, None] + target.counts)
    is_term = source.counts <= _FUNCTION_WORD_SHARE * len(pairs)
    return [
        _links(dice[np.ix_(ours, theirs)], is_term[ours], *stretches)
        for ours, theirs, *stretches in zip(
            source.ranks, target.ranks, source.stretches, target.stretches, strict=True
        )
    ]


def _links(
    dice: np.ndarray, is_term: np.ndarray, source: list[Stretch], target: list[Stretch]
) -> list[Link]:
    if not dice.size:
        return []
    best_target, best_source = dice.argmax(axis=1).tolist(), dice.argmax(axis=0).tolist()
    scores, links = dice.tolist(), []
    for i, j in enumerate(best_target):
        best = scores[i][j]
        column = [row[j] for row in scores]
        is_clear = best >= _LEAST_DICE and column.count(best) == scores[i].count(best) == 1
        if is_clear and is_term[i] and best_source[j] == i:
            ours = [k for k in (i - 1, i + 1) if 0 <= k < len(source) and best_target[k] == j]
            theirs = [k for k in (j - 1, j + 1) if 0 <= k < len(target) and best_source[k] == i]
            ours = [i, *(k for k in ours if column[k] >= _NEIGHBOUR_SHARE * best)]
            theirs = [j, *(k for k in theirs if scores[i][k] >= _NEIGHBOUR_SHARE * best)]
            links.append(Link(_covering(source, ours), _covering(target, theirs)))
    return links


def _covering(stretches: list[Stretch], indices: list[int]) -> Stretch:
    return stretches[min(indices)][0], stretches[max(indices)][1]


def _words(text: str, vocabulary: Vocabulary) -> list[Stretch]:
    """Return the words. In a script without spaces, the vocabulary's pieces stand for them."""
    stretches = [match.span() for match in _WORD.finditer(text)]
    if not _UNSPACED.search(text):
        return stretches
    ends = vocabulary.piece_ends(text, vocabulary.encode([text])[0])
    return [
        stretch
        for start, end in stretches
        for stretch in itertools.pairwise(
            sorted({start, end, *(e for e in ends if start < e < end)})
        )
    ]
