"""The batch that data hands to a model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Batch(NamedTuple):
    """Sentence pairs as int32 ids. Each sentence ends in EOS and is padded on the right."""

    source: Any  # [batch, source length]
    target: Any  # [batch, target length]
    parents: Any  # as target: 1 + the slot of each piece's parent in its parse, or 0 if it has none

    @classmethod
    def unparsed(cls, source: Any, target: Any) -> "Batch":
        return cls(source, target, np.zeros_like(target))


def pad(sentences: Sequence[Sequence[int]]) -> np.ndarray:
    """Lists of ids -> int32 [batch, longest], filled with PAD."""
    padded = np.zeros((len(sentences), max(map(len, sentences), default=0)), np.int32)
    for row, ids in zip(padded, sentences, strict=True):
        row[: len(ids)] = ids
    return padded
