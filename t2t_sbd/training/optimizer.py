"""Clipping, loss scaling, weight decay and averaging, around an update rule.

All of it acts on the gradient that the replicas have summed. Keras's optimizer clips each replica
before the sum and, in float16, writes NaN into the weights when only one replica overflows. It also
takes a dozen ops for what one TensorFlow kernel does.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from t2t_sbd.errors import UserError
from t2t_sbd.runs.format import Arrays
from t2t_sbd.training.rules import UpdateRule, Weight

_FIRST_LOSS_SCALE = 2.0**15
_UPDATES_TO_DOUBLE = 2000


class Optimizer:
    """Make it in the strategy's scope, and call `apply` across replicas, not inside one."""

    def __init__(
        self,
        variables: Mapping[str, tf.Variable],
        rule: UpdateRule,
        *,
        clip_norm: float = 0.0,
        weight_decay: float = 0.0,
        average: float = 0.0,
        scales_loss: bool = False,
    ) -> None:
        self.scales_loss = scales_loss
        self._variables = dict(variables)
        self._rule = rule
        self._clip_norm = clip_norm
        self._weight_decay = weight_decay
        self._average = average
        self._steps = _variable(tf.zeros(len(variables)))
        self._state = {
            f"{slot}/{name}": _variable(tf.zeros(variable.shape))
            for name, variable in variables.items()
            for slot in rule.slots(name)
        }
        self._averages = {k: _variable(v) for k, v in variables.items()} if average else {}
        self._state["loss_scale"] = _variable(_FIRST_LOSS_SCALE)
        self._state["good_updates"] = _variable(0.0)

    @property
    def loss_scale(self) -> Any:
        """The factor by which the loss must be multiplied before it is differentiated."""
        return tf.convert_to_tensor(self._state["loss_scale"]) if self.scales_loss else 1.0

    @property
    def size(self) -> int:
        """How many values `get_state` returns."""
        return sum(variable.shape.num_elements() for variable in self.variables().values())

    def variables(self) -> dict[str, tf.Variable]:
        """Return the optimizer's own variables, by name."""
        averages = {f"average/{name}": average for name, average in self._averages.items()}
        return self._state | averages | {"steps": self._steps}

    @contextlib.contextmanager
    def averaged(self) -> Iterator[None]:
        """Let the variables hold their moving averages for a while, if those are kept."""
        own = {name: self._variables[name].numpy() for name in self._averages}
        try:
            for name, average in self._averages.items():
                self._variables[name].assign(average.numpy())
            yield
        finally:
            for name, value in own.items():
                self._variables[name].assign(value)

    def start_averages(self) -> None:
        """Set the moving averages to the variables, after those have been loaded."""
        for name, average in self._averages.items():
            average.assign(self._variables[name].numpy())

    def get_state(self) -> Arrays:
        """Return all state by name, with the variables if a checkpoint holds their averages."""
        steps = zip(self._variables, self._steps.numpy(), strict=True)
        state = {name: variable.numpy() for name, variable in self._state.items()}
        state |= {f"unaveraged/{name}": self._variables[name].numpy() for name in self._averages}
        return state | {f"steps/{name}": count for name, count in steps}

    def set_state(self, arrays: Arrays) -> None:
        """Restore what `get_state` returned, once the variables hold that checkpoint's weights."""
        steps = [f"steps/{name}" for name in self._variables]
        if missing := {*self._state, *steps} - arrays.keys():
            raise UserError(
                f"The checkpoint has no {min(missing)}, so it is of another optimizer. To change "
                "that, start a new run with --warm_start_from."
            )
        for name, variable in self._state.items():
            variable.assign(arrays[name])
        self._steps.assign([arrays[name] for name in steps])
        self.start_averages()
        for name, variable in self._variables.items():
            if f"unaveraged/{name}" in arrays:
                variable.assign(arrays[f"unaveraged/{name}"])

    def apply(
        self, sums: Any, rates: tf.Tensor, unpack: Callable[[Any], Mapping[str, tf.Tensor]] = dict
    ) -> dict[str, tf.Tensor]:
        """Take one step. `rates` has one for every variable.

        `unpack` turns `sums` into tensors by name. Those that are no variable's gradient are
        returned, with `gradient_norm`. Each device does all of it on its own copies, so that no
        scalar crosses devices.
        """

        def locally(own_steps: tf.Variable, own_sums: Any, own: Any) -> dict[str, tf.Tensor]:
            others = dict(unpack(own_sums))
            gradients = {name: others.pop(name) for name in self._variables if name in others}
            state, variables, averages = own
            norm = self._apply_locally(own_steps, state, variables, averages, gradients, rates)
            return others | {"gradient_norm": norm}

        extended = tf.distribute.get_strategy().extended
        arguments = (sums, (self._state, self._variables, self._averages))
        results = extended.update(self._steps, locally, arguments, group=False)
        return {name: by_device[0] for name, by_device in results.items()}

    def _apply_locally(
        self,
        all_steps: tf.Variable,
        state: Mapping[str, tf.Variable],
        variables: Mapping[str, tf.Variable],
        averages: Mapping[str, tf.Variable],
        gradients: Mapping[str, tf.Tensor],
        rates: tf.Tensor,
    ) -> tf.Tensor:
        """Skip an overflow by arithmetic, since a branch would make a GPU wait for the host."""
        scale = tf.convert_to_tensor(state["loss_scale"]) if self.scales_loss else 1.0
        norm = tf.linalg.global_norm(list(gradients.values())) / scale
        taken = tf.cast(tf.math.is_finite(norm), tf.float32) if self.scales_loss else 1.0
        if self.scales_loss or self._clip_norm:
            clip = self._clip_norm / tf.maximum(norm, self._clip_norm) if self._clip_norm else 1.0
            factor = tf.math.multiply_no_nan(clip, taken) / scale
            gradients = {name: tf.math.multiply_no_nan(g, factor) for name, g in gradients.items()}

        stepping = np.array([name in gradients for name in self._variables], "float32")
        steps = all_steps + taken * stepping
        weights = [
            Weight(name, variables[name], gradients[name], self._slots(name, state), rate, count)
            for name, rate, count in zip(
                self._variables, tf.unstack(taken * rates), tf.unstack(steps), strict=True
            )
            if name in gradients
        ]
        for weight in weights if self._weight_decay else ():
            if weight.variable.shape.rank > 1:  # It is decoupled (Loshchilov and Hutter 2019).
                weight.variable.assign(weight.variable * (1 - self._weight_decay * weight.rate))
        self._rule.step(weights, taken)
        for weight in weights if self._average else ():
            share = taken / tf.maximum(1.0, self._average * weight.steps)
            average = averages[weight.name]
            tf.raw_ops.ResourceApplyGradientDescent(
                var=average.handle, alpha=share, delta=average - weight.variable
            )
        all_steps.assign(steps)
        if self.scales_loss:
            _adapt_loss_scale(state["loss_scale"], state["good_updates"], taken)
        return norm

    def _slots(self, name: str, state: Mapping[str, tf.Variable]) -> dict[str, tf.Variable]:
        return {slot: state[f"{slot}/{name}"] for slot in self._rule.slots(name)}


def _adapt_loss_scale(scale: tf.Variable, good_updates: tf.Variable, taken: tf.Tensor) -> None:
    """Halve the scale after an overflow, and double it after many updates with none."""
    good = (good_updates + 1) * taken
    grows = tf.cast(good >= _UPDATES_TO_DOUBLE, tf.float32)
    scale.assign(scale * (0.5 + 0.5 * taken + grows))
    good_updates.assign(good * (1 - grows))


def _variable(value: Any) -> tf.Variable:
    return tf.Variable(value, trainable=False)
