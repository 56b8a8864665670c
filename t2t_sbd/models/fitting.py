"""Taking a model through its phases under Keras's `fit`."""

import dataclasses
import logging
from typing import Any

import keras

from t2t_sbd.errors import UserError
from t2t_sbd.models.phases import Phase, Point

log = logging.getLogger(__name__)


class PhaseCallback(keras.callbacks.Callback):
    """Before each batch, puts the phase's numbers into variables that the traced step reads."""

    def __init__(self) -> None:
        super().__init__()
        self.phase: Phase | None = None
        self.updates = 0
        self.state: dict[str, Any] = {}
        """With `updates`, where the model stands in its schedule. Both are saved with it."""

    def on_train_begin(self, logs: Any = None) -> None:
        self._steps, self._first = self.params["steps"], self.updates

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        assert self.phase
        self.updates, self.state = self.updates + 1, dict(self.phase.state)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        point = Point(
            self.updates + 1, max_updates=self.model.hparams.max_updates, state=self.state
        )
        if self._steps:
            most = self._first + self.params["epochs"] * self._steps
            point = dataclasses.replace(point, max_updates=most, updates_per_epoch=self._steps)
        new, old = self.model.phase(point), self.phase
        if new.frozen or new.rate_factors:
            raise UserError("fit cannot freeze weights or vary their rates. Use t2t_sbd.train.")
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
