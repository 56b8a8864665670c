"""Muon (Jordan et al. 2024): each projection matrix moves along its orthogonalised momentum."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from t2t_sbd.training.rules import UpdateRule, Weight

_ADAM_RMS = 0.2  # A step is scaled to about the size of Adam's, so that both share a rate.

# Each row (a, b, c) maps a singular value s to a s + b s^3 + c s^5. Each is the best such
# approximation of 1 on what the row before leaves (Amsel et al. 2025), with 2% of room for
# rounding. Together they take [0.01, 1] to [0.7, 1.3], in three steps where Jordan et al. use five.
_NEWTON_SCHULZ = ((7.869, -21.6582, 15.0808), (3.5922, -2.5877, 0.4897), (2.6674, -1.9189, 0.42))


class Muon:
    """Updates the given projections, and hands every other weight to another rule.

    Args:
        projections: for each such weight, how many matrices it holds side by side.
        dtype: the type in which to orthogonalise.
    """

    def __init__(
        self, projections: Mapping[str, int], momentum: float, dtype: str, others: UpdateRule
    ) -> None:
        self._projections = projections
        self._momentum = momentum
        self._dtype = dtype
        self._others = others

    def slots(self, name: str) -> Sequence[str]:
        """Return the momentum, or the other rule's slots."""
        return ("momentum",) if name in self._projections else self._others.slots(name)

    def step(self, weights: Sequence[Weight], taken: tf.Tensor | float) -> None:
        """Orthogonalise all matrices of one shape together, in batched products."""
        if others := [weight for weight in weights if weight.name not in self._projections]:
            self._others.step(others, taken)
        groups: dict[tuple[int, int], list[Weight]] = {}
        for weight in weights:
            if fused := self._projections.get(weight.name):
                rows, columns = weight.variable.shape
                groups.setdefault((rows, columns // fused), []).append(weight)
        for shape, members in groups.items():
            directions = [part for weight in members for part in self._nesterov(weight, taken)]
            steps = iter(tf.unstack(orthogonalize(tf.stack(directions), self._dtype)))
            for weight in members:
                step = tf.concat([next(steps) for _ in range(self._projections[weight.name])], 1)
                rate = weight.rate * (_ADAM_RMS * max(shape) ** 0.5)
                tf.raw_ops.ResourceApplyGradientDescent(
                    var=weight.variable.handle, alpha=rate, delta=step
                )

    def _nesterov(self, weight: Weight, taken: tf.Tensor | float) -> list[tf.Tensor]:
        """Update a weight's momentum, and return the direction of each of its matrices."""
        slot = weight.slots["momentum"]
        momentum = (taken * self._momentum + (1 - taken)) * slot + weight.gradient
        slot.assign(momentum)
        direction = weight.gradient + self._momentum * momentum
        return tf.split(direction, self._projections[weight.name], axis=1)


def orthogonalize(matrices: tf.Tensor, dtype: str) -> tf.Tensor:
    """Return float32 matrices [count, rows, columns] with their singular values moved near 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = tf.cast(matrices / _norms(matrices), dtype)
    for index, (a, b, c) in enumerate(_NEWTON_SCHULZ):
        gram = tf.matmul(x, x, transpose_a=tall, transpose_b=not tall)  # of the shorter side
        scale = 1.0
        if index == 0:  # The Gram matrix's norm bounds the largest singular value more tightly.
            bound = tf.cast(_norms(tf.cast(gram, tf.float32)), dtype)
            gram, scale = gram / bound, tf.math.rsqrt(bound)
        polynomial = b * gram + c * tf.matmul(gram, gram) + a * tf.eye(gram.shape[1], dtype=dtype)
        polynomial *= scale
        x = tf.matmul(x, polynomial) if tall else tf.matmul(polynomial, x)
    return tf.cast(x, tf.float32)


def _norms(matrices: tf.Tensor) -> tf.Tensor:
    """Return Frobenius norms [count, 1, 1], which are not 0 even if a matrix is."""
    return tf.sqrt(tf.reduce_sum(tf.square(matrices), axis=[1, 2], keepdims=True) + 1e-30)
