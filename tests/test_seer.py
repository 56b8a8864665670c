"""Seer forcing: what its teacher sees, and its loss against NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from tiny import VOCAB, as_tensors, log_softmax, phase_at, random_batch, tiny_model

from t2t_sbd.layers.context import INFERENCE
from t2t_sbd.models.phases import Phase


def seer_states(model, source, target):
    memories = model.memories(tf.constant(source), INFERENCE)
    states = model.foresee(tf.constant(target), memories, INFERENCE).states
    return states.numpy().reshape(*target.shape, -1)


@pytest.mark.parametrize("layers", [1, 3])
def test_the_seer_sees_every_word_but_the_one_that_it_predicts(layers):
    model, batch = tiny_model("transformer_seer", num_hidden_layers=layers), random_batch()
    before = seer_states(model, batch.source, batch.target)[1]
    for changed in range(6):
        target = batch.target.copy()
        target[1, changed] = 2 + (target[1, changed] - 1) % (VOCAB - 2)
        after = seer_states(model, batch.source, target)[1]
        np.testing.assert_array_equal((before != after).any(axis=1), np.arange(7) != changed)


def test_each_term_and_their_total_equal_numpy():
    model, batch = tiny_model("transformer_seer", seer_distillation_weight=0.75), random_batch()
    log_f = log_softmax(model(batch[:2]))
    log_s = log_softmax(seer_states(model, *batch[:2]) @ model.embedding.output_matrix.numpy().T)
    q = np.where(np.eye(VOCAB)[batch.target] == 1, 0.9, 0.1 / (VOCAB - 1))
    real = batch.target != 0
    expected = {
        "forward": (q * (np.log(q) - log_f))[real].sum(),
        "seer": (q * (np.log(q) - log_s))[real].sum(),
        "logit_kd": (np.exp(log_s) * (log_s - log_f))[real].sum(),
    }
    losses = model.objective(as_tensors(batch), phase_at(model), INFERENCE)
    assert {k: float(v) for k, v in losses.terms.items()} == pytest.approx(expected, rel=1e-5)
    total = expected["seer"] + 0.25 * expected["forward"] + 0.75 * expected["logit_kd"]
    assert float(losses.total) == pytest.approx(total, rel=1e-5)


def test_distillation_does_not_reach_the_seer():
    model, phase = tiny_model("transformer_seer"), Phase({"seer": 0, "forward": 0, "logit_kd": 1})
    with tf.GradientTape() as tape:
        total = model.objective(as_tensors(random_batch()), phase, INFERENCE).total
    scales = [stack.norm.scale.value for stack in (model.decoder, model.seer)]
    student, teacher = (np.abs(g).max() for g in tape.gradient(total, scales))
    assert student > 0 == teacher
