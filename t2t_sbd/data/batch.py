"""The batch that data hands to a model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

PARENTS = "parents"
"""The feature that holds 1 + the slot of each piece's parent in its parse, or 0 if it has none."""


class Batch(NamedTuple):
    """Sentence pairs as int32 ids. Each sentence ends in EOS and is padded on the right."""

    source: Any  # [batch, source length]
    target: Any  # [batch, target length]
    features: Mapping[str, Any] = {}
    """More that is known of each target token, by name, in the target's shape and type."""

    def map(self, function: Callable[[Any], Any]) -> "Batch":
        """Return a batch in which `function` has been applied to every array."""
        features = {name: function(values) for name, values in self.features.items()}
        return Batch(function(self.source), function(self.target), features)


def pad(sentences: Sequence[Sequence[int]]) -> np.ndarray:
    """Turn lists of ids into int32 [batch, longest], filled with PAD."""
    padded = np.zeros((len(sentences), max(map(len, sentences), default=0)), np.int32)
    for row, ids in zip(padded, sentences, strict=True):
        row[: len(ids)] = ids
    return padded
