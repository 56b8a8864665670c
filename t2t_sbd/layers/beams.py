"""Rows of a batch that belong together: the beams of a search, and rows that come in pairs."""

from collections.abc import Callable
from typing import Any, NamedTuple

from keras import ops, tree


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


def side_by_side(first: Any, second: Any) -> Any:
    """Return [2 * rows, ...], with row i of one and of the other as rows 2i and 2i + 1."""
    rows, *rest = ops.shape(first)
    return ops.reshape(ops.stack([first, second], axis=1), (2 * rows, *rest))


def partners(x: Any) -> Any:
    """Exchange rows 2i and 2i + 1."""
    shape = ops.shape(x)
    return ops.reshape(ops.flip(ops.reshape(x, (shape[0] // 2, 2, -1)), 1), shape)
