"""FKD: what its teacher and its bridge see, and its loss against NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from tiny import as_tensors, phase_at, random_batch, smoothed_losses, tiny_model, with_token_changed

from t2t_sbd.layers.context import INFERENCE
from t2t_sbd.layers.order import teacher_forcing
from t2t_sbd.models.phases import Phase


def teacher_and_bridge(model, source, target):
    teacher = model.read_backward(tf.constant(target), INFERENCE).states
    cache = model.encode(tf.constant(source))
    _, bridge = model.foresee(teacher_forcing(tf.constant(target)), cache, INFERENCE)
    return [x.numpy().reshape(*target.shape, -1) for x in (teacher, bridge)]


def test_the_teacher_sees_only_later_words_and_the_bridge_only_earlier_ones():
    model, batch = tiny_model("transformer_fkd", num_hidden_layers=2), random_batch()
    before = teacher_and_bridge(model, *batch[:2])
    for slot in range(6):
        after = teacher_and_bridge(model, batch.source, with_token_changed(batch.target, 1, slot))
        teacher, bridge = ((a != b)[1, :6].any(axis=1) for a, b in zip(before, after, strict=True))
        np.testing.assert_array_equal([teacher, bridge], [np.arange(6) < slot, np.arange(6) > slot])


def test_each_term_equals_numpy_and_the_bridge_does_not_move_the_teacher():
    model, batch = tiny_model("transformer_fkd", fkd_weight=0.5), random_batch()
    teacher, bridge = teacher_and_bridge(model, *batch[:2])
    logits = teacher @ model.embedding.output_matrix.numpy().T
    expected = {
        "forward": smoothed_losses(model(batch[:2]), batch.target).sum(),
        "language_model": smoothed_losses(logits, batch.target).sum(),
        "bridge": ((bridge - teacher) ** 2).mean(axis=2)[batch.target > 1].sum(),
    }
    losses = model.objective(as_tensors(batch), phase_at(model), INFERENCE)
    assert {k: float(v) for k, v in losses.terms.items()} == pytest.approx(expected, rel=1e-5)
    assert float(losses.total) == pytest.approx(sum(expected.values()) - expected["bridge"] / 2)

    only_bridge = Phase({"forward": 0.0, "language_model": 0.0, "bridge": 1.0})
    with tf.GradientTape() as tape:
        total = model.objective(as_tensors(batch), only_bridge, INFERENCE).total
    watched = [model.language_model.norm.scale.value, model.bridge.kernel.value]
    assert [bool(np.any(g)) for g in tape.gradient(total, watched)] == [False, True]
