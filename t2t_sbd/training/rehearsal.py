"""Trying a run's dearest update before its first, so that it does not fail a day later."""

import dataclasses
import logging
import time

from t2t_sbd.data.batch import Batch
from t2t_sbd.models.base import TranslationModel
from t2t_sbd.models.phases import Phase, Point
from t2t_sbd.training.update import Updater

log = logging.getLogger(__name__)

_POINTS = 20
_FAR = 10**9


def dearest_phase(model: TranslationModel, now: Point) -> Phase:
    """Return the phase with the most loss terms and the fewest frozen weights that lies ahead."""
    updates, seconds = (min(limit, _FAR) for limit in (now.max_updates, now.max_seconds))
    phases = [model.phase(now)]
    for share in (step / _POINTS for step in range(1, _POINTS + 1)):
        # Under a limit in time alone, nothing says how many updates there will be.
        update = now.update + round(share * (updates - now.update))
        later = now.seconds + share * (seconds - now.seconds)
        point = dataclasses.replace(now, update=update, seconds=later, state=phases[-1].state)
        phases.append(model.phase(point))
    return max(phases, key=lambda phase: (len(phase.weights), -len(phase.frozen)))


def rehearse(updater: Updater, batches: list[Batch], now: Point) -> float:
    """Find the micro-batch that fits the memory, and return the seconds that the gradients take.

    No weight changes. The first pass compiles, so the second is timed.
    """
    log.info("Trying the longest pairs in the dearest phase, for memory and speed.")
    phase = dearest_phase(updater.model, now)
    for _ in range(2):
        started = time.monotonic()
        last = updater.gradients(batches, (0, 0), phase).packs[-1]
        for vector in updater.replicas.strategy.experimental_local_results(last):
            float(vector[-1])  # This waits for the device.
        del last
    return time.monotonic() - started
