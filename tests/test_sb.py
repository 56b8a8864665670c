"""SB-NMT: its attention against NumPy, what its streams see, and its joint search."""

import numpy as np
import pytest
import tensorflow as tf
from tiny import (
    IDS,
    VOCAB,
    as_tensors,
    batch_for,
    log_softmax,
    phase_at,
    random_batch,
    sentences,
    smoothed_losses,
    tiny_model,
    with_token_changed,
)

from t2t_sbd.data.batch import Batch, pad
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.decoding.two_way import TwoWaySearch
from t2t_sbd.layers.attention import KeyValues
from t2t_sbd.layers.context import INFERENCE
from t2t_sbd.tokens import EOS


def joint_logits(model, *ids):
    """Of a source and two streams: [batch, stream, length, vocab]."""
    states = model.read_both(
        *map(tf.constant, ids), INFERENCE, tf.constant([[True]])
    ).states.numpy()
    return (
        states.reshape(len(ids[0]), 2, ids[1].shape[1], -1)
        @ model.embedding.output_matrix.numpy().T
    )


def test_a_head_adds_a_tenth_of_the_tanh_of_its_attention_to_the_other_stream():
    q, k, v = np.random.default_rng(0).normal(size=(3, 4, 2, 5, 8)).astype("float32")
    bias = np.tile(np.triu(np.full((5, 5), -1e9, "float32"), 1), (4, 2, 1, 1))
    bias[3, 1] = -1e9  # This stream is alone.

    def attend(rows):
        return np.exp(log_softmax(q @ k[rows].swapaxes(2, 3) / 8**0.5 + bias[:, :1])) @ v[rows]

    other = np.tanh(attend([1, 0, 3, 2])) * np.reshape([0.1, 0.1, 0.1, 0], (4, 1, 1, 1))
    attention = tiny_model("transformer_sb").decoder.blocks[0].attention
    found, _ = attention.mix(q, KeyValues(k, v), tf.constant(bias), INFERENCE)
    np.testing.assert_allclose(found, attend([0, 1, 2, 3]) + other, atol=1e-5)


def test_each_stream_sees_of_both_only_what_was_written_before():
    model, batch = tiny_model("transformer_sb", num_hidden_layers=2), random_batch()
    streams = [batch.target, random_batch(seed=5).target]
    before = joint_logits(model, batch.source, *streams)
    for side in (0, 1):
        for slot in range(6):
            changed = [
                with_token_changed(s, 1, slot) if i == side else s for i, s in enumerate(streams)
            ]
            moved = (joint_logits(model, batch.source, *changed) != before).any(axis=3)
            np.testing.assert_array_equal(moved[1], [np.arange(7) > slot] * 2)
            assert not moved[[0, 2, 3]].any()


def test_each_stream_learns_the_reference_beside_a_draft_or_alone():
    model = tiny_model("transformer_sb")
    batch = batch_for(model)
    turned = pad([[*ids[ids > EOS][::-1], EOS] for ids in batch.target])
    draft, odd = batch.features["draft"], np.arange(4)[:, None] % 2 == 1
    streams = np.where(odd, draft, batch.target), np.where(odd, turned, draft)
    joint = smoothed_losses(joint_logits(model, batch.source, *streams), np.stack(streams, 1))
    joint *= np.stack([~odd, odd], 1)
    alone = [part.logits(*as_tensors(batch)[:2]) for part in (model, model.backward_model())]
    alone = [smoothed_losses(logits, batch.target).sum() for logits in alone]
    for stage, expected in enumerate([alone, joint.sum(axis=(0, 2))]):
        terms = model.objective(as_tensors(batch), phase_at(model, stage=stage), INFERENCE).terms
        np.testing.assert_allclose([terms["forward"], terms["backward"]], expected, 1e-5)
    terms = model.objective(model.batch(*batch[:2]), phase_at(model), INFERENCE).terms  # no drafts
    np.testing.assert_allclose([terms["forward"], terms["backward"]], alone, 1e-5)


def test_drafts_are_stored_in_their_order_of_writing_and_within_the_references_length():
    model, ids = tiny_model("transformer_sb"), pad([[2, 3, 4, 1], [5, 1]])

    class Scripted:
        def translate(self, part, source, beam_size):
            return pad([[6, 7, 1], [8, 9, 10, 11, 12, 1]])

    made = list(model.rewrite(Batch(ids, ids), phase_at(model), Scripted()))
    assert [batch.features["draft_is_forward"][0, 0] for batch in made] == [1, 0]
    assert made[0].features["draft"].tolist() == [[6, 7, 1, 0], [8, 9, 10, 11]]
    assert made[1].features["draft"].tolist() == [[7, 6, 1, 0], [12, 11, 10, 9]]


def test_the_joint_search_equals_a_plain_one_without_a_cache():
    """With one layer, a key depends only on its own token, so earlier partners do not matter."""
    model, sources, alpha = tiny_model("transformer_sb", seed=2), sentences([3, 1, 4, 2], 1), 1.0
    matrix, bias = model.embedding.output_matrix, model.decoder.norm.bias.numpy()
    matrix.assign(matrix.numpy() + np.outer(np.arange(VOCAB) == EOS, 2 * bias / (bias @ bias)))
    options = DecodeOptions(alpha=alpha, extra_length=3, lookahead=0, min_length=2)
    search = TwoWaySearch(model, options, [False] * VOCAB)
    found = tf.function(search, [IDS], autograph=False)(pad(sources))
    winners = set()
    for row, source in enumerate(sources):
        live, ended = [[(0.0, [])], [(0.0, [])]], []
        for step in range(len(source) + 3):
            streams = [pad([[*ids, EOS] for _, ids in half]) for half in live]
            table = log_softmax(joint_logits(model, pad([source] * len(live[0])), *streams))[
                :, :, -1
            ]
            for side, half in enumerate(live):
                every = [
                    (total + table[i, side, token], [*ids, token])
                    for i, (total, ids) in enumerate(half)
                    for token in range(VOCAB)
                    if token != EOS or step >= 2
                ]
                best = sorted(every, reverse=True)[:4]
                live[side] = [each for each in best if each[1][-1] != EOS][:2]
                for total, (*ids, last) in best:
                    score = total / ((6 + step) / 6) ** alpha
                    ended += [(score, ids[::-1] if side else ids, side)] * (last == EOS)
        score, ids, side = max(ended)
        winners.add(side)
        assert found.ids[row, 0, : found.lengths[row, 0]].numpy().tolist() == ids
        assert float(found.scores[row, 0]) == pytest.approx(score, abs=1e-4)
    assert winners == {0, 1}


def test_rewriting_traces_one_search_for_each_direction():
    model = tiny_model("transformer_sb")
    assert len({model.stream(backward) for backward in (False, True, False, True)}) == 2
