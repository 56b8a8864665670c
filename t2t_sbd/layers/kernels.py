"""The only TensorFlow ops in the layers: those that keras.ops lacks or makes slow."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
from keras import tree
from tensorflow.python.eager import record

from t2t_sbd.layers.beams import PerBeam

Tensor: TypeAlias = tf.Tensor

HOST = "/device:CPU:0"


def on_host() -> Any:
    """Return a context for arithmetic on ids, which are on the host.

    Of the int32 ops, a GPU runs some and leaves others to the host, so a chain of them would copy
    to and fro. XLA ignores this.
    """
    return tf.device(HOST)


def product(a: Tensor, b: Tensor, *, flip_a: bool = False, flip_b: bool = False) -> Tensor:
    """Return a @ b, with either transposed in its last two axes, without copying it."""
    return tf.matmul(a, b, transpose_a=flip_a, transpose_b=flip_b)


def small_products(a: Tensor, b: Tensor, *, flip_b: bool = False) -> Tensor:
    """Return `product` of a [batch, heads, beams, n] for a step of search, one beam at a time.

    The shapes are new at every step. oneDNN would compile a kernel for each, in ten times the time
    that it then runs, but leaves this op to Eigen. Eigen would copy a long b into a layout of its
    own, in several times what the product takes, but does not for a single row.
    """
    a, b = tf.expand_dims(a, 3), tf.expand_dims(b, 2)
    return tf.squeeze(tf.raw_ops.BatchMatMulV3(x=a, y=b, Tout=a.dtype, adj_y=flip_b), 3)


def small_softmax(x: Tensor) -> Tensor:
    """Return `softmax` for a step of search, without oneDNN.

    Its kernels for all those shapes would also push the dense layers' out of its cache.
    """
    return tf.exp(tf.nn.log_softmax(x))


def reorder(x: Tensor, order: np.ndarray, width: int) -> Tensor:
    """Read x as [batch, order's range, width], and return [batch, *order.shape, width].

    It is a transposition for which oneDNN compiles no kernel.
    """
    return tf.gather(tf.reshape(x, (-1, order.size, width)), order, axis=1)


def here() -> Callable[[], AbstractContextManager[Any]]:
    """Return a context in which the body of a later loop can put ops here, to run only once."""
    return nullcontext if tf.executing_eagerly() else tf.compat.v1.get_default_graph().as_default


def softmax(x: Tensor) -> Tensor:
    """Normalise the last axis. keras.ops.softmax prints a warning when that has one element."""
    return tf.nn.softmax(x)


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Map logits [tokens, vocab] and labels [tokens] to -log P of each label, 85 at the most."""
    return -log_probability(pick(softmax(tf.cast(logits, tf.float32)), labels[:, None])[:, 0])


def log_probability(x: Tensor) -> Tensor:
    """Return the logarithm of what softmax gave, -85 at the least. log_softmax is slower."""
    return tf.math.log(tf.maximum(x, 1e-37))


def add_bias(x: Tensor, bias: Tensor) -> Tensor:
    """Add bias [width] to x [tokens, width], with the op that TensorFlow fuses into a product."""
    return tf.nn.bias_add(x, bias)


def rows(matrix: Tensor, ids: Tensor) -> Tensor:
    """Return matrix[ids], without keras.ops.take's handling of negative indices."""
    return tf.gather(matrix, ids)


def reverse(x: Tensor, axis: int) -> Tensor:
    """Reverse one axis, with the kernel that copies whole rows."""
    return tf.reverse(x, [axis])


def pick(matrix: Tensor, columns: Tensor) -> Tensor:
    """Return from each row of matrix [n, width] the entries at columns [n, k]."""
    return tf.gather(matrix, columns, batch_dims=1)


def sum_by_id(values: Tensor, ids: Tensor, count: int) -> Tensor:
    """Add each row of values [n, width] to row ids[n] of a zero matrix [count, width]."""
    return tf.math.unsorted_segment_sum(values, ids, count)


def site_seeds(seed: Tensor, first: int, count: int) -> Tensor:
    """Return the seeds [count, 2] of numbered sites, which depend on `seed` (int32 [2]) alone."""
    with on_host():  # That is where a GPU's random ops take them.
        return tf.bitwise.bitwise_xor(seed, [[0, first + site] for site in range(count)])


def uniform(shape: Any, seed: Tensor) -> Tensor:
    """Return numbers in [0, 1) that depend on `seed` (int32 [2]) alone."""
    return tf.random.stateless_uniform(shape, seed)


def layer_norm(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    """Normalise each row of x [tokens, hidden], with a gradient that reads memory few times."""

    def mean(values: Tensor) -> Tensor:
        return tf.reduce_mean(values, axis=1, keepdims=True)

    def gradient(dy: Tensor) -> list[Tensor]:
        return [(dy - mean(dy) - y * mean(dy * y)) * inverse_deviation]

    with record.stop_recording():
        centered = x - mean(x)
        inverse_deviation = tf.math.rsqrt(mean(tf.square(centered)) + epsilon)
        y = centered * inverse_deviation
    # tf.custom_gradient does the same, and also keeps the graph and its weights alive for ever.
    record.record_operation("Standardize", [y], [x], gradient)
    return tf.nn.bias_add(y * scale, bias)


def with_gradients(value: Tensor, inputs: Sequence[Tensor], gradients: Sequence[Tensor]) -> Tensor:
    """Return the scalar `value`, declared to have these gradients in `inputs`."""
    linear = tf.add_n(
        [tf.reduce_sum(x * tf.stop_gradient(g)) for x, g in zip(inputs, gradients, strict=True)]
    )
    return tf.stop_gradient(value) + (linear - tf.stop_gradient(linear))


def scan(step: Callable[[Any, Any], Any], carry: Any, xs: Any, like: Any) -> tuple[Any, Any]:
    """Run keras.ops.scan with one iteration alive at a time, and outputs structured as `like`."""
    count = tf.shape(tf.nest.flatten(xs)[0])[0]

    # The gradient of an array's reads is not a whole tensor of zeros for each.
    inputs = tf.nest.map_structure(lambda x: tf.TensorArray(x.dtype, count).unstack(x), xs)

    def body(index: Tensor, carry: Any, outputs: Any) -> tuple[Tensor, Any, Any]:
        carry, ys = step(carry, tf.nest.map_structure(lambda a: a.read(index), inputs))
        return index + 1, carry, tf.nest.map_structure(lambda a, y: a.write(index, y), outputs, ys)

    outputs = tf.nest.map_structure(lambda x: tf.TensorArray(x.dtype, count), like)
    _, carry, outputs = tf.while_loop(
        lambda index, *_: index < count,
        body,
        (0, carry, outputs),
        parallel_iterations=1,
        # XLA needs it for a gradient. Without XLA, testing it would make a GPU wait for the host.
        maximum_iterations=count if tf.__internal__.get_enclosing_xla_context() else None,
    )
    return carry, tf.nest.map_structure(lambda a: a.stack(), outputs)


def growing_loop(condition: Any, body: Any, *state: Any) -> Any:
    """Run a loop over tensors whose batch (axis 0) may shrink and whose time (axis 2) may grow."""

    def invariant(x: Any) -> Any:
        if isinstance(x, PerBeam):
            return PerBeam(tf.TensorSpec([None, *x.value.shape[1:]], x.value.dtype))
        if tf.is_tensor(x):
            return tf.TensorSpec(
                [None if i in (0, 2) else n for i, n in enumerate(x.shape)], x.dtype
            )
        return None

    shapes = tf.nest.map_structure(lambda spec: spec.shape, tree.traverse(invariant, state))
    return tf.while_loop(condition, body, state, shape_invariants=shapes)
