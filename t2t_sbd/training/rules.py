"""Update rules: how a clipped, unscaled gradient becomes a step, on one device."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import tensorflow as tf

from t2t_sbd.hyperparameters import HParams


class Weight(NamedTuple):
    """One weight in one update, as it lies on one device."""

    name: str
    variable: tf.Variable
    gradient: tf.Tensor
    slots: Mapping[str, tf.Variable]
    rate: tf.Tensor
    """Its learning rate, which is 0 if the update is skipped."""
    steps: tf.Tensor
    """How often it has been updated, this time included. One that starts late has fewer."""


class UpdateRule(Protocol):
    """What `Optimizer` wraps."""

    def slots(self, name: str) -> Sequence[str]:
        """Return the names of the states that this weight needs, each zeros of its shape."""

    def step(self, weights: Sequence[Weight], taken: tf.Tensor | float) -> None:
        """Update the weights and their slots. If `taken` is 0 and not 1, nothing may change."""


class Adam:
    """Kingma and Ba (2015), with epsilon where tensor2tensor has it."""

    def __init__(self, hparams: HParams) -> None:
        self._betas = (hparams.optimizer_adam_beta1, hparams.optimizer_adam_beta2)
        self._epsilon = hparams.optimizer_adam_epsilon

    def slots(self, name: str) -> Sequence[str]:
        """Return the two moments."""
        return ("mean", "square")

    def step(self, weights: Sequence[Weight], taken: tf.Tensor | float) -> None:
        """Subtract rate * sqrt(1 - β2^t) / (1 - β1^t) * m / (sqrt(v) + ε), one kernel a weight."""
        steps = tf.maximum(tf.stack([weight.steps for weight in weights]), 1)
        powers = [tf.unstack(beta**steps) for beta in self._betas]
        beta1, beta2 = (taken * beta + (1 - taken) for beta in self._betas)
        for weight, beta1_power, beta2_power in zip(weights, *powers, strict=True):
            tf.raw_ops.ResourceApplyAdam(
                var=weight.variable.handle,
                m=weight.slots["mean"].handle,
                v=weight.slots["square"].handle,
                beta1_power=beta1_power,
                beta2_power=beta2_power,
                lr=weight.rate,
                beta1=beta1,
                beta2=beta2,
                epsilon=self._epsilon,
                grad=weight.gradient,
            )
