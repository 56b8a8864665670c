"""The fused loss and its hand-derived gradient, against plain autodiff."""

import numpy as np
import pytest
import tensorflow as tf
from tiny import VOCAB

from t2t_sbd.losses import chunked
from t2t_sbd.losses.vocabulary import Distillation, VocabularyLoss
from t2t_sbd.tokens import EOS


def divergence(teacher, student):
    teacher, student = tf.nn.log_softmax(teacher), tf.nn.log_softmax(student)
    return tf.reduce_sum(tf.exp(teacher) * (teacher - student), axis=1)


def by_autodiff(loss, states, matrix, labels, weights):
    logits = {k: tf.matmul(h, matrix, transpose_b=True) for k, h in states.items()}
    q = tf.one_hot(labels, VOCAB, 1 - loss.smoothing, loss.smoothing / (VOCAB - 1))
    sums = {
        k: tf.reduce_sum((tf.math.xlogy(q, q) - q * tf.nn.log_softmax(z))[labels > 0])
        for k, z in logits.items()
    }
    first = 0 if loss.distillation.includes_end else EOS
    term, t = loss.distillation, loss.distillation.temperature
    teacher = tf.stop_gradient(logits["b"]) if term.stop_teacher_gradient else logits["b"]
    sums["kl"] = t**2 * tf.reduce_sum(divergence(teacher / t, logits["f"] / t)[labels > first])
    total = sum(weights[name] * value for name, value in sums.items())
    for name, z in logits.items() if loss.rdrop else ():
        one, two = tf.split(z, 2)
        both = (divergence(one, two) + divergence(two, one))[tf.split(labels, 2)[0] > 0]
        sums[f"{name}_rdrop"] = tf.reduce_sum(both)
        total += weights[name] * loss.rdrop / 2 * sums[f"{name}_rdrop"]  # R-Drop's Eq. 3
    return total, sums


@pytest.mark.parametrize(
    ("dtype", "tolerance", "smoothing", "stop", "temperature", "rdrop", "chunk_rows"),
    [
        ("float32", 1e-5, 0.1, True, 1, 0, 1000),
        ("float32", 1e-5, 0.1, False, 1, 0, 16),
        ("float32", 1e-5, 0.0, True, 2, 0, 8),
        ("float32", 1e-5, 0.1, False, 0.5, 5, 8),
        ("bfloat16", 3e-2, 0.1, False, 1, 0, 16),
        ("bfloat16", 3e-2, 0.1, False, 1, 5, 16),
        ("float16", 4e-3, 0.1, True, 1, 0, 16),
        ("float16", 4e-3, 0.1, True, 2, 5, 16),
    ],
)
def test_fused_loss_equals_autodiff(
    dtype, tolerance, smoothing, stop, temperature, rdrop, chunk_rows, monkeypatch
):
    monkeypatch.setattr(chunked, "CHUNK_LOGITS", chunk_rows * 2 * VOCAB)
    rng = np.random.default_rng(chunk_rows)
    states = {name: tf.constant(rng.normal(size=(38, 8)), tf.float32) for name in "fb"}
    matrix = tf.constant(rng.normal(0, 0.5, (VOCAB, 8)), tf.float32)
    labels = tf.constant([0, 1, 0, 1, *rng.integers(0, VOCAB, 15)] * 2, tf.int32)
    weights = {"f": 0.6, "b": 0.3, "kl": 0.8}
    fused = VocabularyLoss(
        smoothing, dtype, Distillation("kl", "b", "f", stop, temperature, chunk_rows == 8), rdrop
    )
    results = []
    for loss in (fused, lambda *given: by_autodiff(fused, *given)):
        with tf.GradientTape() as tape:
            tape.watch([states, matrix])
            total, sums, *_ = loss(states, matrix, labels, weights)
            scaled = 3 * total
        results.append(tf.nest.flatten([total, sums, tape.gradient(scaled, [states, matrix])]))
    for ours, expected in zip(*results, strict=True):
        np.testing.assert_allclose(ours, expected, 0, tolerance * np.abs(expected).max())


@pytest.mark.parametrize("chunk_rows", [8, 1000])
def test_any_chunked_loss_equals_computing_it_at_once(chunk_rows, monkeypatch):
    """It has what the fused loss cannot: two matrices, a bias, a weight for each token, a root."""
    monkeypatch.setattr(chunked, "CHUNK_LOGITS", chunk_rows * VOCAB)
    rng = np.random.default_rng(0)

    def normal(*shape):
        return tf.constant(rng.normal(size=shape), tf.float32)

    inputs = {"student": normal(38, 8), "teacher": normal(38, 5)}
    shared = (normal(8, VOCAB), normal(5, VOCAB), normal(VOCAB))
    constants = (tf.constant(rng.integers(0, VOCAB, 38), tf.int32), normal(38))
    weights = {"weighted": 0.3, "distance": 2.0}

    def terms(inputs, constants, shared):
        student, teacher = inputs["student"] @ shared[0] + shared[2], inputs["teacher"] @ shared[1]
        entropy = tf.nn.sparse_softmax_cross_entropy_with_logits(constants[0], student)
        distance = tf.norm(tf.nn.softmax(student) - tf.nn.softmax(teacher), axis=1)
        return {"weighted": constants[1] * entropy, "distance": distance}

    def at_once():
        sums = {k: tf.reduce_sum(v) for k, v in terms(inputs, constants, shared).items()}
        return sum(weights[name] * value for name, value in sums.items()), sums

    def differentiate(loss):
        with tf.GradientTape() as tape:
            tape.watch([inputs, shared])
            total, sums, *_ = loss()
        return tf.nest.flatten([total, sums, tape.gradient(total, [inputs, shared])])

    def in_chunks():
        return chunked.chunked_loss(terms, inputs, constants, shared, weights, VOCAB)

    traced = tf.function(differentiate, autograph=False)
    for ours, expected in zip(traced(in_chunks), differentiate(at_once), strict=True):
        np.testing.assert_allclose(ours, expected, 0, 1e-5 * np.abs(expected).max())
