"""The order in which a decoder writes a target, and the inputs and masks that follow from it.

Both directions keep the target y1..yn, EOS in its natural slots, so slot t of either decoder
predicts the same label. They differ in each slot's position, its turn in the writing:

    slot (label)        y1   y2   y3   EOS  pad
    forward position     0    1    2    3    4
    backward position    2    1    0    3    4

A slot's input is the label of the position before its own, and it sees the slots whose position
is not after its own. Over y1..yn the backward mask is thus the forward one mirrored.
Padding comes last in both orders, so nothing real sees it.
"""

from typing import NamedTuple

from keras import ops

from t2t_sbd.layers import kernels
from t2t_sbd.layers.kernels import Tensor
from t2t_sbd.tokens import PAD

HIDDEN = -1e9
"""The bias on a key that must not be seen."""


class TeacherForcing(NamedTuple):
    """What a decoder needs to predict a whole target at once."""

    inputs: Tensor  # int32 [batch, length]; PAD where nothing was written yet
    positions: Tensor  # int32 [batch, length]
    bias: Tensor  # [batch, 1, length, length]


def visibility_bias(visible: Tensor) -> Tensor:
    """Map bool [batch, queries, keys] to a bias [batch, 1, queries, keys]."""
    return ops.expand_dims(ops.where(visible, 0.0, HIDDEN), 1)


def padding_bias(ids: Tensor) -> Tensor:
    """Map ids [batch, length] to the bias [batch, 1, 1, length] that hides their padding."""
    return visibility_bias(ops.expand_dims(ids != PAD, 1))


def writing_order(target: Tensor, right_to_left: bool) -> Tensor:
    """Return the position [batch, length] of each slot of target [batch, length].

    It is its own inverse: it is also the slot of each position.
    """
    slots = ops.zeros_like(target) + ops.arange(ops.shape(target)[1], dtype="int32")
    if not right_to_left:
        return slots
    words = ops.sum(ops.cast(target != PAD, "int32"), axis=1, keepdims=True) - 1
    return ops.where(slots < words, words - 1 - slots, slots)


def shift_right(ids: Tensor) -> Tensor:
    """Move ids [batch, length] one slot on: what slot t predicts, slot t+1 reads."""
    return ops.pad(ids[:, :-1], [[0, 0], [1, 0]], constant_values=PAD)


def previous(ids: Tensor, positions: Tensor) -> Tensor:
    """Return for each slot of ids [batch, length] what was written just before it."""
    written = ops.take_along_axis(ids, positions, axis=1)
    return ops.take_along_axis(shift_right(written), positions, axis=1)


def teacher_forcing(target: Tensor, right_to_left: bool = False) -> TeacherForcing:
    """Return the inputs, positions and bias for target [batch, length]."""
    with kernels.on_host():
        positions = writing_order(target, right_to_left)
        inputs = previous(target, positions) if right_to_left else shift_right(target)
    visible = ops.expand_dims(positions, 1) <= ops.expand_dims(positions, 2)
    return TeacherForcing(inputs, positions, visibility_bias(visible))
