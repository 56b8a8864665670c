"""Splitting batches that are too large for the device into passes with the same gradient."""

import math
from collections.abc import Sequence

import numpy as np
import psutil

from t2t_sbd.data.batch import Batch
from t2t_sbd.hyperparameters import HParams

_MOST_CPU_ACTIVATION_BYTES = 3 * 2**30


def cpu_tokens_per_pass(hparams: HParams, at_once: int) -> int:
    """What fits a CPU, where running out of memory kills the process and so cannot be tried.

    The estimate is of the float32 values that a block keeps for the backward pass, for a model
    with two decoders.
    """
    block = 24 * hparams.hidden_size + 3 * hparams.filter_size
    per_token = 4 * block * (hparams.encoder_layers + 2 * hparams.decoder_layers)
    per_token *= 2 if hparams.rdrop_weight else 1
    budget = min(_MOST_CPU_ACTIVATION_BYTES, psutil.virtual_memory().total // 6)
    return max(1, budget // (per_token * at_once))


def split(batches: Sequence[Batch], tokens: int, lanes: int = 1) -> list[list[Batch]]:
    """Cuts one batch a replica into as many passes each, none over `tokens` unless a pair is.

    Their number is a multiple of `lanes`.
    """
    count = max(math.ceil(len(b.source) / max(1, tokens // _width(b))) for b in batches)
    count = math.ceil(count / lanes) * lanes
    if count == 1:
        return [list(batches)]
    return [list(parts) for parts in zip(*(_parts(b, count) for b in batches), strict=True)]


def _width(batch: Batch) -> int:
    return max(batch.source.shape[1], batch.target.shape[1])


def _parts(batch: Batch, count: int) -> list[Batch]:
    """Of one shape, filled up with rows of padding, which count for nothing."""
    missing = -len(batch.source) % count
    fields = [np.split(np.pad(field, [(0, missing), (0, 0)]), count) for field in batch]
    return [Batch(*part) for part in zip(*fields, strict=True)]
