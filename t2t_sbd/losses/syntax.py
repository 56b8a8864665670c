"""Training an attention head to look at the words that are close in the dependency tree."""

from keras import ops

from t2t_sbd.layers import kernels
from t2t_sbd.layers.kernels import Tensor
from t2t_sbd.layers.order import TeacherForcing, previous, visibility_bias


def tree_distances(parents: Tensor, longest: int) -> Tensor:
    """Map the batch feature `parents` [batch, length] to path lengths [batch, length, length].

    A path climbs from each end to their lowest common ancestor. Separate trees meet one step
    above their roots. `longest` bounds the length.
    """
    slots = ops.arange(ops.shape(parents)[1])
    above = (slots == ops.expand_dims(parents - 1, 2)) | (slots == slots[:, None])
    ancestors = ops.cast(above, "float32")  # [batch, token, ancestor or itself]
    for _ in range((longest - 1).bit_length()):  # each squaring doubles the reach
        ancestors = ops.minimum(kernels.product(ancestors, ancestors), 1.0)
    depths = ops.sum(ancestors, axis=2)
    common = kernels.product(ancestors, ancestors, flip_b=True)
    return depths[:, :, None] + depths[:, None, :] - 2 * common


def by_key(pairwise: Tensor, parsed: Tensor, forcing: TeacherForcing) -> tuple[Tensor, Tensor]:
    """Move values [batch, word, word] to [batch, query, key]: a key holds the word before its own.

    Also return where they count: both are parsed words, and the query may see the key.
    """
    slots = ops.arange(ops.shape(parsed)[1])
    numbers = ops.where(parsed, slots + 1, 0)
    held = previous(numbers, forcing.positions)  # [batch, key]: 1 + the word's slot, or 0
    holds = ops.cast(ops.expand_dims(held - 1, 2) == slots, "float32")  # [batch, key, word]
    counts = parsed[:, :, None] & (held > 0)[:, None, :] & (forcing.bias[:, 0] == 0)
    return kernels.product(pairwise, holds, flip_b=True), counts


def attention_divergence(
    weights: Tensor, closeness: Tensor, parsed: Tensor, forcing: TeacherForcing
) -> Tensor:
    """Sum KL(q_t || weights_t) over words t; q_t is the softmax of closeness over what t sees.

    weights and closeness are [batch, length, length]; parsed is bool [batch, length]. A word that
    sees no other, the end token and padding add nothing.
    """
    closeness, counts = by_key(closeness, parsed, forcing)
    log_q = ops.log_softmax(closeness + visibility_bias(counts)[:, 0])
    terms = ops.exp(log_q) * (log_q - ops.log(weights + 1e-9))
    return ops.sum(ops.where(counts, terms, 0.0))
