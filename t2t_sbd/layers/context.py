"""How one forward pass computes: its precision and its randomness."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
from keras import ops

from t2t_sbd.layers import kernels
from t2t_sbd.layers.kernels import Tensor

_MASK_ROWS = 256
_SITES = 256  # whose seeds are made at once


class Searching(NamedTuple):
    """What lets a layer run faster in the steps of a search. It changes no result."""

    beams: int
    """The queries of each sentence."""
    beforehand: Callable[[], Any]
    """`kernels.here()` as it was before the first step."""
    matrices: dict[tuple[int, bool], Tensor]
    """Those that were made there."""


@dataclasses.dataclass(frozen=True, eq=False)
class Context:
    """Training makes one for each forward pass. The default is inference, in float32."""

    dtype: str = "float32"
    """The type of matrix products. Weights, residual sums and norms stay in float32."""
    seed: Tensor | None = None
    """int32 [2], which turns dropout on. Masks depend on nothing else, so a caller that derives it
    from the update and the replica resumes exactly and differs across replicas."""
    twice: bool = False
    """Whether the batch's second half repeats its first, for R-Drop to compare them."""
    on_gpu: bool = False
    """Whether memory traffic and launches cost more than random numbers and large arrays do."""
    weights_dtype: str | None = None
    """Another type for the products with weights alone, whose results are then of `dtype`."""
    search: Searching | None = None
    """Only the steps of a search have it."""
    _draws: Iterator[int] = dataclasses.field(default_factory=itertools.count)
    _seeds: dict[int, Tensor] = dataclasses.field(default_factory=dict)
    _mask_tables: dict[tuple[float, int], Tensor] = dataclasses.field(default_factory=dict)

    @property
    def training(self) -> bool:
        """Whether dropout is on."""
        return self.seed is not None

    def cast(self, x: Tensor) -> Tensor:
        """Return x in the type of matrix products."""
        return ops.cast(x, self.dtype)

    def project(self, x: Tensor, matrix: Any, *, flip: bool = False) -> Tensor:
        """Return x @ matrix, or x @ matrix^T. A search casts and transposes each weight once."""
        dtype = self.weights_dtype or self.dtype
        if self.search and isinstance(matrix, keras.Variable) and (flip or dtype != matrix.dtype):
            key, ready = (id(matrix), flip), self.search.matrices
            if key not in ready:
                with self.search.beforehand():
                    matrix = ops.cast(matrix, dtype)
                    ready[key] = ops.transpose(matrix) if flip else matrix
            matrix, flip = ready[key], False
        return self.cast(kernels.product(ops.cast(x, dtype), ops.cast(matrix, dtype), flip_b=flip))

    def uniform(self, shape: Any) -> Tensor:
        """Return fresh float32 numbers in [0, 1)."""
        block, site = divmod(next(self._draws), _SITES)
        if block not in self._seeds:
            self._seeds[block] = kernels.site_seeds(self.seed, block * _SITES, _SITES)
        return kernels.uniform(shape, self._seeds[block][site])

    def dropout(self, x: Tensor, rate: float) -> Tensor:
        """Apply dropout with a random number for each element of x."""
        if not (self.training and rate):
            return x
        return x * self._mask(ops.shape(x), rate, x.dtype)

    def token_dropout(self, x: Tensor, rate: float) -> Tensor:
        """Apply dropout to x [tokens, width]. On a CPU each token takes one of 256 random masks.

        A token's mask has the same distribution as under `dropout`. Drawing a number for every
        element of every layer would take a sixth of a CPU update.
        """
        if self.on_gpu or not (self.training and rate):
            return self.dropout(x, rate)
        tokens, width = ops.shape(x)
        if (rate, width) not in self._mask_tables:
            self._mask_tables[rate, width] = self._mask((_MASK_ROWS, width), rate, x.dtype)
        choice = ops.cast(self.uniform((tokens,)) * _MASK_ROWS, "int32")
        return x * ops.cast(kernels.rows(self._mask_tables[rate, width], choice), x.dtype)

    def _mask(self, shape: Any, rate: float, dtype: Any) -> Tensor:
        return ops.cast(ops.cast(self.uniform(shape) >= rate, "float32") / (1 - rate), dtype)


INFERENCE = Context()
