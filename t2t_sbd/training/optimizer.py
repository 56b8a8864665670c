"""Adam with clipping and loss scaling, applied to the gradient that all replicas have summed.

Keras's optimizer clips each replica before the sum and, in float16, writes NaN into the weights
when only one replica overflows. It also takes a dozen ops for what one TensorFlow kernel does.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from t2t_sbd.checkpoints import Arrays
from t2t_sbd.hyperparameters import HParams

_FIRST_LOSS_SCALE = 2.0**15
_UPDATES_TO_DOUBLE = 2000


class Optimizer:
    """Make it in the strategy's scope, and call `apply` across replicas, not inside one."""

    def __init__(self, variables: Mapping[str, tf.Variable], hparams: HParams, dtype: str) -> None:
        self._variables = variables
        self._hparams = hparams
        self.scales_loss = dtype == "float16"
        self._state = {
            f"{moment}/{name}": _variable(tf.zeros(variable.shape))
            for name, variable in variables.items()
            for moment in ("mean", "square")
        }
        # Counted for each weight: a decoder that starts late gets its own bias correction.
        self._state["steps"] = _variable(tf.zeros(len(variables)))
        self._state["loss_scale"] = _variable(_FIRST_LOSS_SCALE)
        self._state["good_updates"] = _variable(0.0)

    @property
    def loss_scale(self) -> Any:
        return tf.convert_to_tensor(self._state["loss_scale"]) if self.scales_loss else 1.0

    def get_state(self) -> Arrays:
        return {name: variable.numpy() for name, variable in self._state.items()}

    def set_state(self, arrays: Arrays) -> None:
        for name, variable in self._state.items():
            variable.assign(arrays[name])

    def apply(self, gradients: Mapping[str, Any], learning_rate: tf.Tensor) -> tf.Tensor:
        """Takes one step, and returns the gradient's norm.

        In float16, a norm that is not finite skips the step on every replica. That is done by
        arithmetic, since a branch would make a GPU wait for the host.
        """
        hparams, strategy = self._hparams, tf.distribute.get_strategy()
        local = [strategy.experimental_local_results(g)[0] for g in gradients.values()]
        norm = tf.linalg.global_norm(local) / self.loss_scale
        taken = tf.cast(tf.math.is_finite(norm), tf.float32) if self.scales_loss else 1.0
        factor = None
        if self.scales_loss or hparams.clip_grad_norm:
            limit = hparams.clip_grad_norm
            factor = tf.math.multiply_no_nan(
                limit / tf.maximum(norm, limit) if limit else 1.0, taken
            )
            factor /= self.loss_scale

        stepping = np.array([name in gradients for name in self._variables], "float32")
        steps = self._state["steps"] + taken * stepping
        betas = (hparams.optimizer_adam_beta1, hparams.optimizer_adam_beta2)
        rates = taken * learning_rate * self._wakefulness(steps)
        columns = (*(beta ** tf.maximum(steps, 1) for beta in betas), rates)
        by_weight = zip(*map(tf.unstack, columns), strict=True)
        decays = [taken * beta + (1 - taken) for beta in betas]
        constants = (*decays, hparams.optimizer_adam_epsilon)
        for (name, variable), own in zip(self._variables.items(), by_weight, strict=True):
            if name in gradients:
                moments = (self._state[f"mean/{name}"], self._state[f"square/{name}"])
                arguments = (*moments, gradients[name], factor, (*own, *constants))
                strategy.extended.update(variable, _adam, arguments, group=False)
        self._state["steps"].assign(steps)
        if self.scales_loss:
            self._adapt_loss_scale(taken)
        return norm

    def _wakefulness(self, steps: tf.Tensor) -> tf.Tensor:
        """Each weight's share of the learning rate: one that started late has its own warm-up."""
        ramp = tf.minimum(1.0, steps / max(1, self._hparams.sbd_wake_steps))
        return tf.where(steps < tf.reduce_max(steps), ramp, 1.0)

    def _adapt_loss_scale(self, taken: tf.Tensor) -> None:
        """Halves the scale after an overflow, and doubles it after many updates with none."""
        good = (self._state["good_updates"] + 1) * taken
        grows = tf.cast(good >= _UPDATES_TO_DOUBLE, tf.float32)
        self._state["loss_scale"].assign(self.loss_scale * (0.5 + 0.5 * taken + grows))
        self._state["good_updates"].assign(good * (1 - grows))


def _variable(value: Any) -> tf.Variable:
    return tf.Variable(value, trainable=False)


def _adam(variable: Any, mean: Any, square: Any, gradient: Any, factor: Any, scalars: Any) -> None:
    """rate * sqrt(1 - β2^t) / (1 - β1^t) * m / (sqrt(v) + ε), on one replica's copy."""
    if factor is not None:
        gradient = tf.math.multiply_no_nan(gradient, factor)
    names = ("beta1_power", "beta2_power", "lr", "beta1", "beta2", "epsilon")
    tf.raw_ops.ResourceApplyAdam(
        var=variable.handle,
        m=mean.handle,
        v=square.handle,
        grad=gradient,
        **dict(zip(names, scalars, strict=True)),
    )
