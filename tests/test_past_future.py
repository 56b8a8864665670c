"""Past and Future: its two recurrences and their losses, against NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from tiny import as_tensors, phase_at, random_batch, smoothed_losses, tiny_model, with_token_changed

from t2t_sbd.layers.context import INFERENCE
from t2t_sbd.layers.order import teacher_forcing


def dense(layer, x):
    return x @ layer.kernel.numpy() + (0 if layer.bias is None else layer.bias.numpy())


def cell(layer, state, context, subtracts):
    own = np.split(dense(layer.of_state, state), 3, axis=1)
    given = np.split(dense(layer.of_input, context), 3, axis=1)
    r, z = (1 / (1 + np.exp(-own[i] - given[i])) for i in (0, 1))
    inner = dense(layer.rest, own[2] - r * given[2]) if subtracts else given[2] + r * own[2]
    return z * state + (1 - z) * np.tanh(inner)


def test_both_recurrences_and_their_losses_equal_numpy(monkeypatch):
    model, batch = tiny_model("transformer_past_future"), random_batch()
    looks, cross = [], model.decoder.blocks[-1].cross[0]
    attend = cross._attend
    monkeypatch.setattr(cross, "_attend", lambda *given: looks.append(attend(*given)) or looks[-1])
    terms = model.objective(as_tensors(batch), phase_at(model), INFERENCE).terms
    contexts = looks[0][0].numpy().reshape(*batch.target.shape, -1)

    real = (batch.source > 0)[:, :, None]
    states = model.read_source(tf.constant(batch.source), INFERENCE).states.numpy()
    summary = (states.reshape(*batch.source.shape, -1) * real).sum(axis=1) / real.sum(axis=1)
    starts = {"past": 0 * summary, "future": np.tanh(dense(model.first_future, summary))}
    for name, state in starts.items():
        changes = []
        for context in contexts.transpose(1, 0, 2):
            before, state = state, cell(getattr(model, name), state, context, name == "future")
            changes.append(
                np.tanh(dense(getattr(model, f"{name}_change"), np.hstack([before, state])))
            )
        logits = np.stack(changes, axis=1) @ model.embedding.output_matrix.numpy().T
        assert float(terms[name]) == pytest.approx(
            smoothed_losses(logits, batch.target).sum(), 1e-5
        )


def test_neither_state_sees_the_word_that_its_change_predicts():
    model, batch = tiny_model("transformer_past_future", num_hidden_layers=2), random_batch()

    def accounts(target):
        forcing, cache = (
            teacher_forcing(tf.constant(target)),
            model.encode(tf.constant(batch.source)),
        )
        return model.account(forcing, cache, INFERENCE).after.numpy().reshape(*target.shape, -1)[1]

    for slot in range(6):
        moved = accounts(batch.target) != accounts(with_token_changed(batch.target, 1, slot))
        np.testing.assert_array_equal(moved.any(axis=1), np.arange(7) > slot)
