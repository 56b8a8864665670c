"""Losses over the vocabulary whose logits exist for only one chunk of tokens at a time.

The logits [tokens, vocab] of a real batch take a gigabyte, and autodiff keeps several of them.
Here each chunk is differentiated as soon as it is computed, and only its gradients are kept.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf
from keras import ops, tree

from t2t_sbd.layers import kernels
from t2t_sbd.layers.kernels import Tensor

CHUNK_LOGITS = 2**25
"""The most logits alive at once on a CPU, over all decoders."""
_GPU_FACTOR = 8  # Each chunk reads and writes the whole output matrix's gradient, so few are best.


class Losses(NamedTuple):
    """Sums over a batch. The loop divides them by the tokens of the whole update, once."""

    total: Tensor
    """The weighted sum, to minimise."""
    terms: Mapping[str, Tensor]
    """Each term without its weight, to report."""
    attention: Mapping[str, Tensor] = {}
    """Weights [batch, heads, queries, keys] by name, for TensorBoard to picture."""

    def plus(self, name: str, term: Tensor, weight: Any) -> "Losses":
        """Return these losses with one more term."""
        return self._replace(total=self.total + weight * term, terms={**self.terms, name: term})

    def join(self, other: "Losses") -> "Losses":
        """Return these losses together with those of other names."""
        terms, attention = {**self.terms, **other.terms}, {**self.attention, **other.attention}
        return Losses(self.total + other.total, terms, attention)


class ChunkResult(NamedTuple):
    """One chunk's terms, and the gradients of their weighted total."""

    sums: dict[str, Tensor]
    input_gradients: Any
    shared_gradients: Any


def chunked_loss(
    terms: Callable[[Any, Any, Any], Mapping[str, Tensor]],
    inputs: Any,
    constants: Any,
    shared: Any,
    weights: Mapping[str, Any],
    logits_per_token: int,
    on_gpu: bool = False,
) -> Losses:
    """Sum any per-token terms in bounded memory, and let autodiff differentiate them.

    Args:
        terms: maps a chunk of `inputs`, the same chunk of `constants`, and `shared` to each term's
            value for each token, [rows]. A weight that it reads must come through `shared`.
        inputs: a float32 tensor [tokens, ...] that gets a gradient, such as a decoder's states,
            or a tuple or dict of those.
        constants: the same for tensors that get none, such as labels and per-token weights.
        shared: the same for weights that all tokens use, such as output matrices.
        weights: a scalar for each term.
        logits_per_token: the width of all the logits that `terms` makes for one token.
        on_gpu: the context's, which allows larger chunks.
    """
    shared = tree.map_structure(ops.convert_to_tensor, shared)
    fixed = tree.map_structure(ops.stop_gradient, shared)

    def differentiate(inputs: Any, others: Any) -> ChunkResult:
        constants, is_token = others
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch([inputs, fixed])
            values = terms(inputs, constants, fixed)
            sums = {name: ops.sum(ops.where(is_token, values[name], 0.0)) for name in weights}
            total = sum(weights[name] * value for name, value in sums.items())
        gradients = tape.gradient(total, (inputs, fixed), unconnected_gradients="zero")
        return ChunkResult(sums, *tf.nest.map_structure(tf.convert_to_tensor, gradients))

    is_token = ops.ones(ops.shape(tree.flatten(inputs)[0])[:1], "bool")
    others = (constants, is_token)
    return sum_over_chunks(differentiate, inputs, others, shared, weights, logits_per_token, on_gpu)


def sum_over_chunks(
    chunk: Callable[[Any, Any], ChunkResult],
    inputs: Any,
    constants: Any,
    shared: Any,
    weights: Mapping[str, Any],
    logits_per_token: int,
    on_gpu: bool = False,
    rest: Any = None,
) -> Losses:
    """Add up a function that gives its own gradients. The arguments are those of `chunked_loss`.

    `rest` is a part of the gradient of `shared` that no chunk gives.
    Chunks have a multiple of eight rows, and the last is filled up with zeros.
    """
    tokens = ops.shape(tree.flatten(inputs)[0])[0]
    most_rows = max(8, CHUNK_LOGITS * (_GPU_FACTOR if on_gpu else 1) // logits_per_token)
    chunks = (tokens + most_rows - 1) // most_rows
    rows = (tokens + 8 * chunks - 1) // (8 * chunks) * 8

    def cut(x: Tensor) -> Tensor:
        """Map [tokens, ...] to [chunks, rows, ...]."""
        padding = [[0, chunks * rows - tokens]] + [[0, 0]] * (len(x.shape) - 1)
        return ops.reshape(ops.pad(ops.stop_gradient(x), padding), (chunks, rows, *x.shape[1:]))

    def uncut(pieces: Tensor, like: Tensor) -> Tensor:
        return ops.reshape(pieces, (-1, *like.shape[1:]))[:tokens]

    def add_chunk(totals: Any, piece: Any) -> tuple[Any, Any]:
        result = chunk(*piece)
        new = (result.sums, result.shared_gradients)
        return tree.map_structure(ops.add, totals, new), result.input_gradients

    rest = tree.map_structure(ops.zeros_like, shared) if rest is None else rest
    first = ({name: ops.zeros(()) for name in weights}, tree.map_structure(ops.stop_gradient, rest))
    pieces = tree.map_structure(cut, (inputs, constants))
    scanned = kernels.scan(add_chunk, first, pieces, like=pieces[0])
    (sums, shared_gradients), gradients = tree.map_structure(ops.stop_gradient, scanned)
    gradients = tree.flatten([shared_gradients, tree.map_structure(uncut, gradients, inputs)])
    total = sum(weights[name] * value for name, value in sums.items())
    return Losses(kernels.with_gradients(total, tree.flatten([shared, inputs]), gradients), sums)
