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
    """In how many parts an over-long source was translated."""


class PairScore(NamedTuple):
    """How likely a model finds a given translation."""

    log_prob: float
    """The log-probability of the whole target, given the source."""
    tokens: int
    """The target's length, with its end token."""
    score: float
    """What search gives this translation: `log_prob` over the length penalty."""


def join_parts(parts: list[list[Translation]]) -> list[Translation]:
    """Join the k-th translations of a text's parts, for each k. A blank text has no parts."""
    if not parts:
        return [Translation("", 0.0)]
    return [
        Translation(
            " ".join(part.text for part in kth if part.text),
            sum(part.score for part in kth),
            any(part.truncated for part in kth),
            len(parts),
        )
        for kth in zip(*parts, strict=False)
    ]
