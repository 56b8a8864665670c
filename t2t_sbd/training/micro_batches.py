"""Splitting batches that are too large for the device into micro-batches with the same gradient."""

import math
import operator
from collections.abc import Sequence

import numpy as np

from t2t_sbd.data.batch import Batch


def split(batches: Sequence[Batch], tokens: int, lanes: int = 1) -> list[list[Batch]]:
    """Cut one batch a replica into equally many parts, none over `tokens` unless a pair is.

    Their number is a multiple of `lanes`. Each entry of the result has one for every replica.
    """
    count = max(math.ceil(len(b.source) / max(1, tokens // _width(b))) for b in batches)
    count = math.ceil(count / lanes) * lanes
    if count == 1:
        return [list(batches)]
    return [list(parts) for parts in zip(*(_parts(b, count) for b in batches), strict=True)]


def _width(batch: Batch) -> int:
    return max(batch.source.shape[1], batch.target.shape[1])


def _parts(batch: Batch, count: int) -> list[Batch]:
    """Return parts of one shape, filled up with rows of padding, which count for nothing."""
    missing = -len(batch.source) % count
    parts = batch.map(lambda field: np.split(np.pad(field, [(0, missing), (0, 0)]), count))
    return [parts.map(operator.itemgetter(index)) for index in range(count)]
