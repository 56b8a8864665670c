"""Trying each phase of a run before its first update, so that it does not fail a day later."""

import dataclasses
import logging
import statistics
import time

from t2t_sbd.data.batch import Batch
from t2t_sbd.models.base import TranslationModel
from t2t_sbd.models.phases import Phase, Point
from t2t_sbd.training.gradients import Trace
from t2t_sbd.training.update import Updater

log = logging.getLogger(__name__)

_POINTS = 20
_FAR = 10**9


def phases_ahead(model: TranslationModel, now: Point) -> list[Phase]:
    """Return the phases at evenly spaced points from now to the run's end."""
    updates, seconds = (min(limit, _FAR) for limit in (now.max_updates, now.max_seconds))
    phases = [model.phase(now)]
    for share in (step / _POINTS for step in range(1, _POINTS)):
        # Under a limit in time alone, nothing says how many updates there will be.
        update = now.update + round(share * (updates - now.update))
        later = now.seconds + share * (seconds - now.seconds)
        point = dataclasses.replace(now, update=update, seconds=later, state=phases[-1].state)
        phases.append(model.phase(point))
    return phases


def rehearse(updater: Updater, batches: list[Batch], now: Point) -> float:
    """Find a micro-batch that fits in every phase, and return an update's mean time in seconds.

    No weight changes. A phase's first pass compiles, so its second is timed.
    """
    log.info("Trying the longest pairs in each phase of the run, for memory and speed.")
    phases, seconds = phases_ahead(updater.model, now), {}
    for trace, phase in {Trace.of(phase): phase for phase in phases}.items():
        for _ in range(2):
            started = time.monotonic()
            last = updater.gradients(batches, (0, 0), phase).packs[-1]
            for vector in updater.replicas.strategy.experimental_local_results(last):
                float(vector[-1])  # This waits for the device.
            del last, vector
            seconds[trace] = time.monotonic() - started
    return statistics.fmean(seconds[Trace.of(phase)] for phase in phases)
