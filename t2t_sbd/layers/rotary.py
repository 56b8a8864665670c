"""Rotary positions (Su et al. 2021): queries and keys turn by an angle that grows with position.

Their product then depends only on how far apart they are. Element i of a head is paired with
element i + depth / 2.
"""

import dataclasses

import numpy as np
from keras import ops

from t2t_sbd.layers import kernels
from t2t_sbd.layers.context import Context
from t2t_sbd.layers.kernels import Tensor

BASE = 100.0
"""The slowest pair turns once in about 2π BASE positions, which is enough for sentences."""


@dataclasses.dataclass(frozen=True)
class Rotation:
    """The factors of a fused projection [tokens, 3 * hidden] of queries, keys and values.

    They leave the values as they are. Having the projection's own shape, they need no
    broadcasting, which is slow on a CPU.
    """

    own: Tensor  # [tokens or 1, 3 * hidden]: the cosines
    partner: Tensor  # the same: the sines, with the sign that each element's partner takes
    depth: int

    @classmethod
    def at(cls, positions: Tensor, heads: int, depth: int, context: Context) -> "Rotation":
        """Return the rotation for positions [batch, queries], or for one scalar position."""
        frequencies = BASE ** -np.arange(0, 1, 2 / depth)
        # Turning by the opposite angle gives the first half of each head its minus sign.
        turning = np.tile(np.concatenate([-frequencies, frequencies]), 2 * heads)
        speeds = np.concatenate([turning, np.zeros(heads * depth)]).astype("float32")
        is_scalar = len(positions.shape) == 0
        distinct = positions[None] if is_scalar else ops.arange(ops.shape(positions)[1])
        angles = ops.cast(distinct, "float32")[:, None] * speeds
        tables = [context.cast(function(angles)) for function in (ops.cos, ops.sin)]
        if not is_scalar:
            tables = [kernels.rows(table, ops.reshape(positions, (-1,))) for table in tables]
        return cls(tables[0], tables[1], depth)

    def __call__(self, projected: Tensor) -> Tensor:
        """Turn the queries and keys of a projection [tokens, 3 * hidden] (their Eq. 34)."""
        halves = ops.reshape(projected, (-1, 2, self.depth // 2))
        partners = ops.reshape(kernels.reverse(halves, axis=1), (-1, projected.shape[1]))
        return projected * self.own + partners * self.partner
