"""What a Translator gives back."""

from typing import NamedTuple


class Translation(NamedTuple):
    """One translation of one text."""

    text: str
    score: float
    """log P, over the length penalty unless the search was greedy; summed over the parts."""
    truncated: bool = False
    """Whether the output ran into its length limit."""
    parts: int = 1
    """In how many sentences, or parts of over-long ones, the model translated it."""
    alignment: tuple[tuple[int, int], ...] = ()
    """Pairs of a source word's number and that of a word which translates it, counted from 0."""
    word_scores: tuple[float, ...] = ()
    """The model's probability of each word of the translation."""


class PairScore(NamedTuple):
    """How likely a model finds a given translation."""

    log_prob: float
    """The log-probability of the whole target, given the source."""
    tokens: int
    """The target's length, with its end token."""
    score: float
    """What search gives this translation: `log_prob` over the length penalty."""
