"""Target-bidirectional agreement: its turns, its pairs, and its gradient against plain autodiff."""

import math

import numpy as np
import pytest
import tensorflow as tf
from tiny import VOCAB, as_tensors, batch_for, log_softmax, phase_at, smoothed_losses, tiny_model

from t2t_sbd.data.batch import Batch, pad
from t2t_sbd.layers.context import INFERENCE, Context
from t2t_sbd.models.phases import Point
from t2t_sbd.runs.format import Progress
from t2t_sbd.training.plan import Plan


def test_the_turns_end_with_the_forward_model_and_none_is_skipped_or_repeated():
    model, state, seen = tiny_model("transformer_rt", rt_turns=3), {}, []
    for update in (1, 60, 62, 99, 100, 100, 2):
        phase = model.phase(Point(update, max_updates=100, state=state))
        state = phase.state
        seen.append(f"{'+'.join(phase.weights)} {phase.rewritten}".strip())
    both, last = ["forward+backward"] * 2, ["forward turn-3"] * 3
    assert seen == [*both, "forward turn-1", "backward turn-2", *last]


@pytest.mark.parametrize(("stage", "name"), [(1, "backward"), (2, "forward")])
def test_a_turn_weighs_each_kind_of_target_as_the_two_kls_ask(stage, name):
    model = tiny_model("transformer_rt", rt_weight=0.5)
    batch = batch_for(model, source_lengths=[3] * 9, target_lengths=[2, 4, 3] * 3)
    learner = model if name == "forward" else model.backward
    real = batch.target > 0
    logits = learner(batch[:2]).numpy()
    log_p = (
        np.take_along_axis(log_softmax(logits), batch.target[..., None], 2)[..., 0] * real
    ).sum(1)
    gap = np.array([0, 0.2, 0.4, 0, 5, -0.7, 0, 1, -3])  # log Q - log P
    batch.features["cost"][:] = np.round(-1000 * (log_p + gap))[:, None]
    weights = np.array([1, 0.5, 0.5 * 0.4, 1, 0.5, 0.5 * -0.7, 1, 0.5, 0.5 * -1])

    variables = {k: w.value for k, w in model.named_weights().items()}
    q = np.where(np.eye(VOCAB)[batch.target] == 1, 0.9, 0.1 / (VOCAB - 1))
    with tf.GradientTape(persistent=True) as tape:
        losses = model.objective(as_tensors(batch), phase_at(model, stage=stage), INFERENCE)
        scales = np.float32(q * (weights[:, None] * real)[..., None])
        plain = -tf.reduce_sum(scales * tf.nn.log_softmax(learner(batch[:2])))
    expected = {"kl_from_other": 6.2, "kl_to_other": 3.3}
    expected[name] = weights @ smoothed_losses(logits, batch.target).sum(axis=1)
    assert {k: float(v) for k, v in losses.terms.items()} == pytest.approx(expected, abs=0.02)
    ours, theirs = (tape.gradient(total, variables) for total in (losses.total, plain))
    for key, gradient in ours.items():
        assert (gradient is None) == (key.startswith("backward/") != (name == "backward"))
        if gradient is not None:
            np.testing.assert_allclose(
                *map(tf.convert_to_tensor, (gradient, theirs[key])), atol=5e-3
            )


def test_dropout_does_not_enter_the_gap_between_the_two_models():
    model = tiny_model("transformer_rt", layer_prepostprocess_dropout=0.5)
    batch, phase = as_tensors(batch_for(model)), phase_at(model, stage=2)
    dropped, whole = (
        model.objective(batch, phase, context).terms
        for context in (Context(seed=tf.constant([1, 2])), INFERENCE)
    )
    assert dropped["kl_to_other"] == whole["kl_to_other"] and dropped["forward"] != whole["forward"]


def test_rewriting_keeps_the_translations_near_the_reference_with_the_frozen_models_score():
    model, ids = tiny_model("transformer_rt"), pad([[2, 3, 4, 5, 6, 1], [7, 8, 9, 1]])

    class Scripted:
        def translate(self, part, source, beam_size):
            near = [2, 3, 4, 5, 10 + part.right_to_left, 1]
            return pad([near, [12, 13, 1]])

        def log_prob(self, part, source, target):
            return np.full(2, -1.5 if part.right_to_left else -9.0)

    first, *made = model.rewrite(Batch(ids, ids), phase_at(model, stage=2), Scripted())
    assert first.target is ids
    found = [
        (b.target[:, 4].tolist(), b.features["kind"][0, 0], b.features["cost"][0, 0]) for b in made
    ]
    assert found == [([11], 1, 1500), ([10], 2, 1500)]


def test_early_stopping_waits_for_the_last_turn():
    model, plan = tiny_model("transformer_rt"), Plan(1000, math.inf, 100, True, 10, 1.0)
    assert [phase_at(model, stage=n).preliminary for n in range(3)] == [True, True, False]
    progress = Progress(1, 850, best_update=300, preliminary_updates=800)
    assert not plan.end(progress, 850) and "has not risen" in plan.end(progress, 900).reason
