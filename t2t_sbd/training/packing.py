"""Many tensors laid end to end in a few vectors.

A deep model has hundreds of weights. Taken one by one, their gradients would each need a
collective, and Python would handle thousands of tensors in every update.
"""

import math
from collections.abc import Mapping, Sequence

import tensorflow as tf

_MOST_PACKS = 6
_LEAST_PACK = 2**23  # values; below 32 MiB a collective's fixed cost shows


class Packing:
    """The layout of float32 tensors of the given shapes, in their order."""

    def __init__(self, shapes: Mapping[str, Sequence[int]]) -> None:
        self._shapes = dict(shapes)
        sizes = {name: math.prod(shape) for name, shape in shapes.items()}
        room = max(_LEAST_PACK, sum(sizes.values()) / _MOST_PACKS)
        packs: dict[int, dict[str, int]] = {}
        start = 0
        for name, size in sizes.items():
            packs.setdefault(int(start / room), {})[name] = size
            start += size
        self._packs = list(packs.values())

    def pack(self, tensors: Mapping[str, tf.Tensor]) -> list[tf.Tensor]:
        """Return the vectors."""
        return [tf.concat([tf.reshape(tensors[k], [-1]) for k in pack], 0) for pack in self._packs]

    def unpack(self, vectors: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
        """Return the tensors by name."""
        return {
            name: tf.reshape(part, self._shapes[name])
            for pack, vector in zip(self._packs, vectors, strict=True)
            for name, part in zip(pack, tf.split(vector, list(pack.values())), strict=True)
        }
