"""Signs that a corpus and its dev set are not what the user meant."""

import collections
import math
from collections.abc import Iterable, Iterator, Sequence

from t2t_sbd.data.problem import Pair

_JUDGED_PAIRS = 1000
_JUDGED_CHARACTERS = 200
_CLEAR_LEAD = 0.1  # nats for each three characters; two samples of one language differ by less


class DevOverlap:
    """Counts what the training pairs that it is shown have in common with a dev set."""

    def __init__(self, dev: Sequence[Pair]) -> None:
        self.pairs = 0
        """How many of them are dev pairs, letter for letter."""
        self._dev = set(dev)
        self._sources = collections.Counter(folded(source) for source, _ in dev)
        self._seen: set[str] = set()
        self._seen_in_pairs: set[str] = set()

    def add(self, pair: Pair) -> None:
        """Look at one training pair."""
        if self._dev and (source := folded(pair[0])) in self._sources:
            self._seen.add(source)
            if pair in self._dev:
                self.pairs += 1
                self._seen_in_pairs.add(source)

    def warnings(self) -> Iterator[str]:
        """Yield a sentence for each kind of overlap."""
        if self.pairs:
            yield f"{self.pairs} training pairs also occur in dev, and flatter it."
        if near := sum(self._sources[source] for source in self._seen - self._seen_in_pairs):
            yield (
                f"{near} dev sources occur in training, with another case, spacing or "
                f"translation. Dev has {self._sources.total()} pairs; remove these from one set."
            )


def side_warnings(train: Sequence[Pair], dev: Sequence[Pair]) -> Iterator[str]:
    """Yield a sentence for sides that are copies of each other, and for a swapped dev set."""
    train, dev = (pairs[:: 1 + len(pairs) // _JUDGED_PAIRS] for pairs in (train, dev))
    for name, pairs in (("training", train), ("dev", dev)):
        if 2 * sum(source == target for source, target in pairs) > len(pairs):
            yield f"Most {name} pairs have the same text on both sides. Is the target a copy?"
    if dev and _is_swapped(train, dev):
        yield (
            "The dev set looks swapped: its sources resemble the training targets, and its targets "
            "the sources. Exchange its two sides, or dev scores will choose a poor checkpoint."
        )


def _is_swapped(train: Sequence[Pair], dev: Sequence[Pair]) -> bool:
    """Return whether, by their runs of three characters, both dev sides fit the other better."""
    counts = [_trigrams(pair[side] for pair in train) for side in (0, 1)]
    kinds = len(counts[0].keys() | counts[1].keys())
    totals = [count.total() + kinds for count in counts]
    for own, other in ((0, 1), (1, 0)):
        found = _trigrams(pair[own] for pair in dev)
        lead = sum(
            n
            * math.log((counts[other][g] + 1) * totals[own] / (counts[own][g] + 1) / totals[other])
            for g, n in found.items()
            if g in counts[own] or g in counts[other]
        )
        if lead <= _CLEAR_LEAD * found.total():
            return False
    return True


def _trigrams(texts: Iterable[str]) -> collections.Counter[str]:
    """Single characters count too, since in Chinese few runs of three recur."""
    found: collections.Counter[str] = collections.Counter()
    for text in (f" {each[:_JUDGED_CHARACTERS].casefold()} " for each in texts):
        found.update(text[start : start + 3] for start in range(len(text) - 2))
        found.update(character for character in text if not character.isascii())
    return found


def folded(text: str) -> str:
    """Return what is left of a text without its case and spacing."""
    return "".join(text.casefold().split())
