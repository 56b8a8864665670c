"""What one forward pass shares among its layers: precision, randomness and attention records."""

import itertools
from typing import Any

from keras import ops

from t2t_sbd.layers import kernels
from t2t_sbd.layers.kernels import Tensor

_MASK_ROWS = 256


class Context:
    """Made anew for each pass. The default is inference: float32 and no dropout.

    Args:
        dtype: of matrix products. Weights, residual sums and norms stay in float32.
        seed: int32 [2]; turns dropout on. Masks depend on nothing else, so a caller that derives
            it from the update and the replica resumes exactly and differs across replicas.
    """

    def __init__(self, dtype: str = "float32", seed: Tensor | None = None) -> None:
        self.dtype = dtype
        self.attention: dict[Any, Tensor] = {}
        """Each attention layer's latest weights [batch, heads, queries, keys], before dropout."""
        self.twice = False
        """Whether the batch's second half repeats its first, for R-Drop to compare them."""
        self._seed = seed
        self._sites = itertools.count()
        self._mask_tables: dict[tuple[float, int], Tensor] = {}

    @property
    def training(self) -> bool:
        return self._seed is not None

    def cast(self, x: Tensor) -> Tensor:
        return ops.cast(x, self.dtype)

    def uniform(self, shape: Any) -> Tensor:
        """Fresh float32 numbers in [0, 1)."""
        return kernels.uniform(shape, self._seed, next(self._sites))

    def dropout(self, x: Tensor, rate: float) -> Tensor:
        """Dropout with a random number for each element of x."""
        if not (self.training and rate):
            return x
        return x * self._mask(ops.shape(x), rate, x.dtype)

    def token_dropout(self, x: Tensor, rate: float) -> Tensor:
        """Dropout of x [tokens, width], each token taking one of this pass's 256 random masks.

        A token's mask has the same distribution as under `dropout`. Drawing a number for every
        element of every layer would take a sixth of a CPU update.
        """
        if not (self.training and rate):
            return x
        tokens, width = ops.shape(x)
        if (rate, width) not in self._mask_tables:
            self._mask_tables[rate, width] = self._mask((_MASK_ROWS, width), rate, x.dtype)
        choice = ops.cast(self.uniform((tokens,)) * _MASK_ROWS, "int32")
        return x * ops.cast(kernels.rows(self._mask_tables[rate, width], choice), x.dtype)

    def _mask(self, shape: Any, rate: float, dtype: Any) -> Tensor:
        return ops.cast(ops.cast(self.uniform(shape) >= rate, "float32") / (1 - rate), dtype)
