"""SBD-NMT's decoders and loss terms, against NumPy and plain autodiff."""

import dataclasses
import types

import numpy as np
import pytest
import tensorflow as tf
from tiny import VOCAB, as_tensors, log_softmax, phase_at, random_batch, tiny_model

from t2t_sbd.data.batch import pad
from t2t_sbd.layers.context import Context
from t2t_sbd.layers.order import teacher_forcing
from t2t_sbd.models.phases import Phase, Point
from t2t_sbd.tokens import EOS

TERMS = ("forward", "backward", "logit_kd", "hidden_kd")


def states_of(model, decoder, source, target, right_to_left):
    context = Context()
    memory = model.read_source(tf.constant(source), context)
    forcing = teacher_forcing(tf.constant(target), right_to_left)
    return (
        model.decode(decoder, forcing, [memory], context).states.numpy().reshape(*target.shape, -1)
    )


def test_backward_mask_is_the_mirror_image():
    target = tf.constant([[5, 6, 7, 8, EOS]])
    forward, backward = (teacher_forcing(target, flag).bias[0, 0, :4, :4] for flag in (False, True))
    np.testing.assert_array_equal(forward == 0, np.tril(np.ones((4, 4))))
    np.testing.assert_array_equal(backward == 0, np.triu(np.ones((4, 4))))


@pytest.mark.parametrize(
    "changes", [{}, {"layer_norm_position": "post"}, {"position_encoding": "rotary"}]
)
def test_backward_decoder_is_an_ordinary_one_on_the_reversed_target(changes):
    model = tiny_model("transformer_sbd", num_hidden_layers=2, **changes)
    batch = random_batch(target_lengths=(3, 6, 0, 1))
    masked = states_of(model, model.backward_decoder, batch.source, batch.target, True)
    for row, (source, target) in enumerate(zip(batch.source, batch.target, strict=True)):
        words = target[target > EOS].tolist()
        alone = pad([source[source != 0]]), pad([[*words[::-1], EOS]])
        (plain,) = states_of(model, model.backward_decoder, *alone, False)
        np.testing.assert_allclose(masked[row, : len(words)], plain[:-1][::-1], atol=1e-5)
        np.testing.assert_allclose(masked[row, len(words)], plain[-1], atol=1e-5)


@pytest.mark.parametrize("right_to_left", [False, True])
def test_a_position_sees_exactly_the_words_on_its_own_side(right_to_left):
    model, batch = tiny_model("transformer_sbd", num_hidden_layers=2), random_batch()
    decoder = model.backward_decoder if right_to_left else model.decoder
    before = states_of(model, decoder, batch.source, batch.target, right_to_left)[1, :6]
    for changed in range(6):
        target = batch.target.copy()
        target[1, changed] = 2 + (target[1, changed] - 1) % (VOCAB - 2)
        after = states_of(model, decoder, batch.source, target, right_to_left)[1, :6]
        sees = np.arange(6) < changed if right_to_left else np.arange(6) > changed
        np.testing.assert_array_equal((before != after).any(axis=1), sees)


def test_each_term_and_their_total_equal_numpy():
    model = tiny_model("transformer_sbd", sbd_logit_weight=0.7, sbd_hidden_weight=1.3)
    batch = random_batch()
    forward = states_of(model, model.decoder, *batch[:2], False).astype("float64")
    backward = states_of(model, model.backward_decoder, *batch[:2], True).astype("float64")
    matrix = model.embedding.output_matrix.numpy()
    log_f, log_b = log_softmax(forward @ matrix.T), log_softmax(backward @ matrix.T)
    q = np.where(np.eye(VOCAB)[batch.target] == 1, 0.9, 0.1 / (VOCAB - 1))
    real, words = batch.target != 0, batch.target > EOS
    expected = {
        "forward": (q * (np.log(q) - log_f))[real].sum(),
        "backward": (q * (np.log(q) - log_b))[real].sum(),
        "logit_kd": (np.exp(log_b) * (log_b - log_f))[words].sum(),
        "hidden_kd": ((forward @ model.hidden_map.kernel.numpy() - backward) ** 2)[words]
        .mean(axis=1)
        .sum(),
    }
    losses = model.objective(as_tensors(batch), phase_at(model, 40), Context())
    assert {k: float(v) for k, v in losses.terms.items()} == pytest.approx(expected, rel=1e-5)
    distillation = 0.7 * expected["logit_kd"] + 1.3 * expected["hidden_kd"]
    total = 0.75**2 * expected["forward"] + 0.25 * expected["backward"] + 0.1875 * distillation
    assert float(losses.total) == pytest.approx(total, rel=1e-5)


@pytest.mark.parametrize(
    ("changes", "update", "expected"),
    [
        ({}, 10, {"backward": 1, "sbd/lambda": 1}),
        ({}, 20, dict(zip(TERMS, [0.25, 0.5, 0.25, 0.25], strict=True)) | {"sbd/lambda": 0.5}),
        (
            {"sbd_lambda_floor": 0.5},
            1000,
            dict(zip(TERMS, [0.25, 0.5, 0.25, 0.25], strict=True)) | {"sbd/lambda": 0.5},
        ),
        ({"sbd_annealing": False}, 1, dict.fromkeys(TERMS, 1)),
        (
            {"sbd_annealing": False, "sbd_logit_weight": 0, "sbd_hidden_weight": 0},
            1,
            {"forward": 1, "backward": 1},
        ),
        (
            {"sbd_hidden_weight": 0},
            20,
            {"forward": 0.25, "backward": 0.5, "logit_kd": 0.25, "sbd/lambda": 0.5},
        ),
        (
            {"sbd_logit_weight": 0},
            20,
            {"forward": 0.25, "backward": 0.5, "hidden_kd": 0.25, "sbd/lambda": 0.5},
        ),
    ],
)
def test_rows_of_table_5(changes, update, expected):
    model = tiny_model("transformer_sbd", **changes)
    phase = phase_at(model, update)
    assert {**phase.weights, **phase.scalars} == expected
    losses = model.objective(as_tensors(random_batch()), phase, Context())
    assert set(losses.terms) == set(expected) - {"sbd/lambda"}


@pytest.mark.parametrize("stop", [True, False])
@pytest.mark.parametrize("term", ["logit_kd", "hidden_kd"])
def test_distillation_reaches_the_teacher_only_if_asked(term, stop):
    model = tiny_model("transformer_sbd", sbd_stop_teacher_gradient=stop)
    phase = Phase({"forward": 0.0, "backward": 0.0, term: 1.0})
    with tf.GradientTape() as tape:
        total = model.objective(as_tensors(random_batch()), phase, Context()).total
    scales = [decoder.norm.scale.value for decoder in (model.decoder, model.backward_decoder)]
    student, teacher = (np.abs(g).max() for g in tape.gradient(total, scales))
    assert student > 0
    assert (teacher == 0) == stop


@pytest.mark.parametrize(
    ("changes", "run", "w"),
    [
        ({}, {"max_updates": 600, "updates_per_epoch": 2}, 30),
        ({}, {"max_updates": 6000, "updates_per_epoch": 200}, 600),
        ({}, {"max_updates": 100_000, "updates_per_epoch": 200}, 3000),
        ({}, {"max_updates": 100_000, "problem": types.SimpleNamespace(sbd_warm_steps=999)}, 999),
        ({}, {"max_updates": 5, "updates_per_epoch": 200}, 1),
        ({"sbd_warm_steps": 900}, {"max_updates": 1000, "updates_per_epoch": 200}, 900),
    ],
)
def test_the_teacher_learns_alone_for_a_time_that_suits_the_run(changes, run, w):
    model = tiny_model("transformer_sbd", **changes)
    state = model.phase(Point(1, **run)).state
    last, first = (model.phase(Point(update, **run, state=state)) for update in (w, w + 1))
    assert list(last.weights) == ["backward"] and "sbd_warm_steps" in last.cannot_translate
    assert "forward" in first.weights and not first.cannot_translate


@pytest.mark.parametrize(("seconds_per_update", "expected"), [(1, 60), (0.01, 150)])
def test_under_a_time_limit_w_is_fixed_once_known(seconds_per_update, expected):
    model, state = tiny_model("transformer_sbd"), {}
    for done in range(400):
        limit = 600 if done < 300 else 60_000
        point = Point(done + 1, done * seconds_per_update, max_seconds=limit, state=state)
        state = model.phase(dataclasses.replace(point, updates_per_epoch=10)).state
        assert state["warm_steps"] == (expected if done >= expected else None)
