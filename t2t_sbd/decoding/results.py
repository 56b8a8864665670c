"""What a Translator gives back."""

from typing import NamedTuple


class Translation(NamedTuple):
    text: str
    score: float
    """log P, over the length penalty unless the search was greedy; summed over the parts."""
    truncated: bool = False
    """Whether the output ran into its length limit."""
    parts: int = 1
    """In how many parts an over-long source was translated."""


class PairScore(NamedTuple):
    log_prob: float
    """Of the whole target, given the source."""
    tokens: int
    """In the target, with its end token."""
    score: float
    """What search gives this translation: `log_prob` over the length penalty."""


def join_parts(parts: list[list[Translation]]) -> list[Translation]:
    """The k-th translation of a text is the k-th of each of its parts. A blank text has none."""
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
