"""Taking a model through its phases under Keras's `fit`."""

import dataclasses
import logging
from typing import Any

import keras

from t2t_sbd.models.phases import Phase, Point

log = logging.getLogger(__name__)


class PhaseCallback(keras.callbacks.Callback):
    """Before each batch, puts the phase's numbers into variables that the traced step reads."""

    def __init__(self) -> None:
        super().__init__()
        self.phase: Phase | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        self._steps = self.params["steps"]
        self._first = int(self.model.optimizer.iterations.numpy())

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        point = Point(
            update=int(self.model.optimizer.iterations.numpy()) + 1,
            max_updates=self.model.hparams.max_updates,
            state=self.phase.state if self.phase else {},
        )
        if self._steps:
            most = self._first + self.params["epochs"] * self._steps
            point = dataclasses.replace(point, max_updates=most, updates_per_epoch=self._steps)
        new, old = self.model.phase(point), self.phase
        if new.notice and new.notice != (old and old.notice):
            log.warning(new.notice)
        if old is None or [[*old.weights], [*old.scalars]] != [[*new.weights], [*new.scalars]]:
            weights, scalars = (
                {k: keras.Variable(0.0) for k in d} for d in (new.weights, new.scalars)
            )
            old = Phase(weights, scalars)
            self.model.make_train_function(force=True)
        for variables, values in [(old.weights, new.weights), (old.scalars, new.scalars)]:
            for name, value in values.items():
                variables[name].assign(value)
        self.phase = dataclasses.replace(new, weights=old.weights, scalars=old.scalars)
