"""The only TensorFlow ops in the layers: those that keras.ops lacks or makes slow."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

Tensor: TypeAlias = tf.Tensor


def product(a: Tensor, b: Tensor, *, flip_a: bool = False, flip_b: bool = False) -> Tensor:
    """a @ b with either transposed in its last two axes, without copying it."""
    return tf.matmul(a, b, transpose_a=flip_a, transpose_b=flip_b)


def small_products(a: Tensor, b: Tensor, *, flip_b: bool = False) -> Tensor:
    """`product` for search's attention, whose shapes are new at every step.

    oneDNN would compile a kernel for each shape, in ten times the time that it then runs. It
    leaves this op to Eigen.
    """
    return tf.raw_ops.BatchMatMulV3(x=a, y=b, Tout=a.dtype, adj_y=flip_b)


def softmax(x: Tensor) -> Tensor:
    """Over the last axis. keras.ops.softmax prints a warning when that has one element."""
    return tf.nn.softmax(x)


def add_bias(x: Tensor, bias: Tensor) -> Tensor:
    """x [tokens, width] + bias [width], as the op that TensorFlow fuses into a product."""
    return tf.nn.bias_add(x, bias)


def rows(matrix: Tensor, ids: Tensor) -> Tensor:
    """matrix[ids], without keras.ops.take's handling of negative indices."""
    return tf.gather(matrix, ids)


def pick(matrix: Tensor, columns: Tensor) -> Tensor:
    """From each row of matrix [n, width], the entries at columns [n, k]."""
    return tf.gather(matrix, columns, batch_dims=1)


def sum_by_id(values: Tensor, ids: Tensor, count: int) -> Tensor:
    """Adds each row of values [n, width] to row ids[n] of a zero matrix [count, width]."""
    return tf.math.unsorted_segment_sum(values, ids, count)


def uniform(shape: Any, seed: Tensor, site: int) -> Tensor:
    """Numbers in [0, 1) that depend on `seed` (int32 [2]) and `site` alone."""
    return tf.random.stateless_uniform(shape, tf.bitwise.bitwise_xor(seed, [0, site]))


def layer_norm(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    """Normalises each row of x [tokens, hidden], with a gradient of few passes over memory."""

    def mean(values: Tensor) -> Tensor:
        return tf.reduce_mean(values, axis=1, keepdims=True)

    @tf.custom_gradient
    def standardize(x: Tensor) -> tuple[Tensor, Any]:
        centered = x - mean(x)
        inverse_deviation = tf.math.rsqrt(mean(tf.square(centered)) + epsilon)
        y = centered * inverse_deviation
        return y, lambda dy: (dy - mean(dy) - y * mean(dy * y)) * inverse_deviation

    return tf.nn.bias_add(standardize(x) * scale, bias)


def with_gradients(value: Tensor, inputs: Sequence[Tensor], gradients: Sequence[Tensor]) -> Tensor:
    """The scalar `value`, declared to have these gradients in `inputs`."""

    @tf.custom_gradient
    def attach(*_: Tensor) -> tuple[Tensor, Any]:
        return tf.stop_gradient(value), lambda upstream: [upstream * g for g in gradients]

    return attach(*inputs)


def scan(step: Callable[[Any, Any], Any], carry: Any, xs: Any, like: Any) -> tuple[Any, Any]:
    """keras.ops.scan with one iteration alive at a time, and outputs structured as `like`."""
    count = tf.shape(tf.nest.flatten(xs)[0])[0]

    def body(index: Tensor, carry: Any, outputs: Any) -> tuple[Tensor, Any, Any]:
        carry, ys = step(carry, tf.nest.map_structure(lambda x: tf.gather(x, index), xs))
        return index + 1, carry, tf.nest.map_structure(lambda a, y: a.write(index, y), outputs, ys)

    outputs = tf.nest.map_structure(lambda x: tf.TensorArray(x.dtype, count), like)
    _, carry, outputs = tf.while_loop(
        lambda index, *_: index < count, body, (0, carry, outputs), parallel_iterations=1
    )
    return tf.nest.map_structure(
        tf.stop_gradient, (carry, tf.nest.map_structure(lambda a: a.stack(), outputs))
    )


def growing_loop(condition: Any, body: Any, *state: Any) -> Any:
    """A loop over tensors whose batch (axis 0) may shrink and whose time (axis 2) may grow."""

    def invariant(x: Tensor) -> tf.TensorShape:
        return tf.TensorShape([None if axis in (0, 2) else n for axis, n in enumerate(x.shape)])

    shapes = tf.nest.map_structure(invariant, state)
    return tf.while_loop(condition, body, state, shape_invariants=shapes)
