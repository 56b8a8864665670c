"""What a run has to work with, from which a set such as `transformer_auto` chooses its values."""

import dataclasses
import math

_OTHER_WORK = 1_200_000  # What a token costs besides its products, as so many weights.


@dataclasses.dataclass(frozen=True)
class Budget:
    """A set gets one if its function takes an argument. The default is a laptop's small corpus."""

    corpus_tokens: int = 500_000
    """The pieces of one epoch, counting the longer side of each pair."""
    vocab_size: int = 4000
    flops: float = 2.2e11
    """A rough figure of what all devices together compute a second, in training."""
    replicas: int = 1
    on_gpu: bool = False
    seconds: float = math.inf
    updates: float = math.inf
    """With `seconds`, the limits that the user gave."""
    cost: float = 1.0
    """The model's training time as a multiple of a plain one's."""
    passes: int = 1
    """How often an update computes its batch: twice under R-Drop."""

    def tokens_per_second(self, weights: int) -> float:
        """Estimate the training speed. A weight costs a token six operations, forward and back."""
        return self.flops / (6 * self.cost * self.passes * (weights + _OTHER_WORK))
