"""The likelihood of given tokens, from whole logits. Training's loss is in `vocabulary.py`."""

from keras import ops

from t2t_sbd.layers import kernels
from t2t_sbd.layers.kernels import Tensor
from t2t_sbd.tokens import PAD


def label_log_probs(logits: Tensor, target: Tensor) -> Tensor:
    """Map logits [batch, length, vocab] to log P of each token of the target; 0 at padding."""
    flat = ops.reshape(logits, (-1, ops.shape(logits)[2]))
    costs = kernels.cross_entropy(flat, ops.reshape(target, (-1,)))
    return ops.where(target == PAD, 0.0, -ops.reshape(costs, ops.shape(target)))
