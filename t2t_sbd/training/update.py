"""One update: each replica's gradients, their sum over the replicas, and a step on each."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from t2t_sbd.data.batch import Batch
from t2t_sbd.models.base import TranslationModel
from t2t_sbd.models.phases import Phase
from t2t_sbd.training.gradients import Gradients, Sums
from t2t_sbd.training.muon import Muon
from t2t_sbd.training.optimizer import Optimizer
from t2t_sbd.training.packing import Packing
from t2t_sbd.training.replicas import Replicas
from t2t_sbd.training.rules import Adam, UpdateRule

Results = dict[str, float]
"""`loss` and each term as `losses/<name>`, all per token, and `gradient_norm`."""


class Updater:
    """Holds a model's optimizer, and the functions that make its updates."""

    def __init__(self, model: TranslationModel, replicas: Replicas) -> None:
        hparams = model.hparams
        self.model = model
        self.replicas = replicas
        self.dtype = replicas.precision(hparams.precision)
        self._variables = {k: w.value for k, w in model.named_weights().items() if w.trainable}
        with replicas.strategy.scope():
            self.optimizer = Optimizer(
                self._variables,
                _update_rule(model, self.dtype),
                weight_decay=hparams.weight_decay,
                average=hparams.weight_average,
                clip_norm=hparams.clip_grad_norm,
                scales_loss=self.dtype == "float16",
            )
        self.gradients = Gradients(model, self._variables, self.optimizer, replicas)
        self._functions: dict[Packing, Any] = {}

    def __call__(
        self, batches: Sequence[Batch], key: tuple[int, int], phase: Phase, learning_rate: float
    ) -> Results:
        """Make an update, and wait for it."""
        return self.queue(batches, key, phase, learning_rate)()

    def queue(
        self, batches: Sequence[Batch], key: tuple[int, int], phase: Phase, learning_rate: float
    ) -> Callable[[], Results]:
        """Hand the devices an update, and return the function that waits for its results.

        The first three arguments are those of `Gradients`.
        """
        sums, rates = self.gradients(batches, key, phase), self.rates(phase, learning_rate)
        results = self.function(sums)(sums.packs, tf.constant(rates))
        return lambda: {name: float(value) for name, value in results.items()}

    def rates(self, phase: Phase, learning_rate: float) -> np.ndarray:
        """Return each trainable weight's learning rate."""
        factors = phase.rate_factors.items()
        shares = [
            math.prod(f for k, f in factors if name.startswith(k)) for name in self._variables
        ]
        return learning_rate * np.array(shares, "float32")

    def function(self, sums: Sums) -> Any:
        """Return `reduce_and_apply` for packs like these, traced."""
        if sums.packing not in self._functions:
            apply = functools.partial(self.reduce_and_apply, sums.packing)
            given = (sums.packs, tf.TensorSpec([len(self._variables)]))
            traced = tf.function(apply, autograph=False).get_concrete_function(*given)
            self._functions[sums.packing] = traced
        return self._functions[sums.packing]

    def reduce_and_apply(
        self, packing: Packing, packs: list[Any], rates: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """Add up the replicas' packs and take a step. Only the first replica reports."""
        with self.replicas.strategy.scope():
            return self.optimizer.apply(self.replicas.all_reduce(packs), rates, packing.unpack)


def _update_rule(model: TranslationModel, dtype: str) -> UpdateRule:
    hparams = model.hparams
    if hparams.optimizer == "adam":
        return Adam(hparams)
    # float16 is too narrow for the products of small numbers that Muon makes.
    wide = "float32" if dtype == "float16" else dtype
    return Muon(model.projections(), hparams.optimizer_muon_momentum, wide, Adam(hparams))
