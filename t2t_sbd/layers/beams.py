"""State that each beam of a search has for itself, such as a recurrent cell's."""

from collections.abc import Callable
from typing import Any, NamedTuple

from keras import tree


class PerBeam(NamedTuple):
    """Marks a tensor in a model's cache that search keeps in step with the hypotheses.

    `encode` gives it the shape [batch, 1, ...]. `step` gets and returns [batch, beams, ...], in
    which row b belongs to the hypothesis that query b continues.
    """

    value: Any


def map_per_beam(function: Callable[[Any], Any], cache: Any) -> Any:
    """Return the cache with `function` applied to every tensor that `PerBeam` marks."""
    return tree.traverse(
        lambda x: PerBeam(function(x.value)) if isinstance(x, PerBeam) else None, cache
    )
