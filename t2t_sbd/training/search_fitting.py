"""Fitting a run's search settings to its data, under the hyperparameter `fit_search`."""

import dataclasses
import functools
import logging
import math
from typing import Any

import numpy as np

from t2t_sbd.data.batching import sample_pairs
from t2t_sbd.data.prepared import PreparedData
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.decoding.search import length_limit
from t2t_sbd.models.base import TranslationModel
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.runs.loading import set_weights
from t2t_sbd.tasks import TASKS
from t2t_sbd.training.validation import Validator

log = logging.getLogger(__name__)

_SAMPLED_PAIRS = 30_000
_SHARE_WITHIN_LIMIT = 0.999
_LEAST_EXTRA_LENGTH = 10
_FIRST_ALPHA, _ALPHA_STEP = 1.0, 0.4
_ALPHA_RANGE = (0.2, 2.2)
_WORTHWHILE_GAIN = 0.1  # A smaller gain is more likely the dev set's chance than the penalty's.


def first_search_settings(data: PreparedData) -> dict[str, Any]:
    """Return a length limit that 999 in 1,000 training pairs keep, and an `alpha` to start with."""
    return _fitted_limit(*_lengths(data)) | {"alpha": _FIRST_ALPHA}


def widened(settings: dict[str, Any], data: PreparedData) -> dict[str, Any]:
    """Return another run's search settings, with a length limit that suits this data as well."""
    source, target = _lengths(data)
    limits = length_limit(source, DecodeOptions(**settings)).numpy()
    if np.mean(target <= limits) >= _SHARE_WITHIN_LIMIT:
        return settings
    return settings | {k: max(settings[k], v) for k, v in _fitted_limit(source, target).items()}


def _lengths(data: PreparedData) -> np.ndarray:
    """Return [2, pairs]: the pieces of sampled sources, and of their targets."""
    return np.array([[*map(len, pair)] for pair in sample_pairs(data, _SAMPLED_PAIRS)]).T


def _fitted_limit(source: np.ndarray, target: np.ndarray) -> dict[str, Any]:
    """The ratio is judged on the longer half of the sources, since short ones vary in every way."""
    ratio = math.ceil(10 * np.quantile((target / source)[source >= np.median(source)], 0.99)) / 10
    extra = math.ceil(np.quantile(target - ratio * source, _SHARE_WITHIN_LIMIT))
    return {"length_ratio": min(ratio, 32.0), "extra_length": max(_LEAST_EXTRA_LENGTH, extra)}


def choose_length_penalty(run: RunFolder, model: TranslationModel, update: int) -> None:
    """Store the `alpha` that suits the run's best checkpoint on dev, which it loads into `model`.

    It climbs from the stored value for as long as the score rises.
    """
    set_weights(model, run.choose()[1])
    score = functools.cache(lambda alpha: Validator(model, run, alpha=alpha).score()[0])
    record = run.record
    alpha = record.decode_defaults["alpha"]
    for step in (_ALPHA_STEP, -_ALPHA_STEP):
        while _ALPHA_RANGE[0] <= (other := round(alpha + step, 2)) <= _ALPHA_RANGE[1]:
            if score(other) < score(alpha) + _WORTHWHILE_GAIN:
                break
            alpha = other
    metric = TASKS[record.task].metric
    log.info("Search will use alpha=%g, for a dev %s of %.2f.", alpha, metric, score(alpha))
    settings = record.decode_defaults | {"alpha": alpha}
    run.write_record(dataclasses.replace(record, decode_defaults=settings, search_fitted_at=update))
