"""The two-stage decoder: its draft, its scheduled sampling and its syntax loss."""

import numpy as np
import pytest
import tensorflow as tf
from tiny import (
    GENERATED,
    TINY_RUN,
    as_tensors,
    batch_for,
    phase_at,
    random_batch,
    tiny_model,
    write_corpus,
    write_text,
)

from t2t_sbd import Translator
from t2t_sbd.data.batch import PARENTS
from t2t_sbd.layers.context import Context
from t2t_sbd.layers.order import teacher_forcing
from t2t_sbd.losses.syntax import attention_divergence, tree_distances
from t2t_sbd.models.bd import sampled_inputs
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.tokens import EOS


def training():
    return Context(seed=tf.constant([1, 2]))


def path_lengths(parents):
    """Floyd and Warshall's, over the words of one row."""
    count = np.count_nonzero(parents)
    lengths = np.where(np.eye(count), 0, np.inf)
    for child, parent in enumerate(parents[:count] - 1):
        lengths[child, parent] = lengths[parent, child] = float(child != parent)
    for via in range(count):
        lengths = np.minimum(lengths, lengths[:, via, None] + lengths[via])
    return lengths


@pytest.mark.parametrize("name", ["transformer_abd", "transformer_bd"])
def test_the_states_that_stage_2_reads_do_not_depend_on_the_reference(name, monkeypatch):
    model, read = tiny_model(name), []
    start = model.decoder.start
    monkeypatch.setattr(model.decoder, "start", lambda m, c: read.append(m[1]) or start(m, c))
    batch, other = batch_for(model), batch_for(model, target_lengths=(7, 1, 2, 2), seed=9)
    for given in (batch, other._replace(source=batch.source), other):
        model.objective(as_tensors(given), phase_at(model, 10**6), training())
    np.testing.assert_array_equal(read[0].states, read[1].states)
    assert not np.array_equal(read[0].states, read[2].states)


def test_the_draft_is_the_backward_decoders_greedy_output():
    model, source = tiny_model("transformer_abd", vocab=6, seed=4), random_batch().source % 4 + 2
    source = tf.constant(np.where(random_batch().source > 0, source, 0))
    context = Context()
    encoded = model.read_source(source, context)
    draft = model.draft(source, encoded)
    states = model.decode(model.backward_decoder, teacher_forcing(draft), [encoded], context).states
    best = np.maximum(
        EOS, np.argmax(model.embedding.logits(states, context), 1).reshape(draft.shape)
    )
    for ids, expected, row in zip(draft.numpy(), best, source.numpy(), strict=True):
        length = np.count_nonzero(ids)
        assert ids[:length].tolist() == expected[:length].tolist() and EOS not in ids[: length - 1]
        assert ids[length - 1] == EOS or length == 2 * np.count_nonzero(row)


def test_a_sampled_token_lands_in_the_slot_after_its_own():
    target, predicted = tf.constant([[5, 6, 7, EOS, 0]] * 2000), tf.constant([[15, 16, 17, 18, 19]])
    assert sampled_inputs(target, predicted, 1.0, training())[0].numpy().tolist() == [
        0,
        15,
        16,
        17,
        EOS,
    ]
    assert sampled_inputs(target, predicted, 1.0, Context())[0].numpy().tolist() == [
        0,
        5,
        6,
        7,
        EOS,
    ]
    mixed = sampled_inputs(target, predicted, 0.3, training()).numpy()[:, 1:4]
    assert (mixed > 10).mean() == pytest.approx(0.3, abs=0.02)
    model = tiny_model("transformer_bd", bd_sampling_steps=100)
    assert [phase_at(model, n).scalars["bd/sampling_rate"] for n in (50, 100, 900)] == [
        0.25,
        0.5,
        0.5,
    ]


def test_tree_distances():
    parents = random_batch([1] * 20, range(1, 21), parsed=True).features[PARENTS]
    parents[-1, :20] = [*range(2, 21), 20]  # a chain, the deepest tree
    for row, distances in zip(
        parents, tree_distances(tf.constant(parents), 21).numpy(), strict=True
    ):
        count = np.count_nonzero(row)
        np.testing.assert_array_equal(distances[:count, :count], path_lengths(row))


@pytest.mark.parametrize("right_to_left", [False, True])
def test_the_syntax_loss_equals_numpy(right_to_left):
    batch = random_batch(parsed=True)
    weights = np.random.default_rng(0).dirichlet(np.ones(7), (4, 7)).astype("float32")
    expected = 0.0
    for parents, attention in zip(batch.features[PARENTS], weights, strict=True):
        lengths = path_lengths(parents)
        for word in range(len(lengths)):
            seen = np.arange(word + 1, len(lengths)) if right_to_left else np.arange(word)
            q = np.exp(-lengths[word, seen] / 2)
            q /= q.sum() or 1
            # A word is the input of the slot that is written next.
            expected += (q * np.log(q / attention[word, seen + (-1 if right_to_left else 1)])).sum()
    target, parents = tf.constant(batch.target), tf.constant(batch.features[PARENTS])
    closeness, forcing = -tree_distances(parents, 7) / 2, teacher_forcing(target, right_to_left)
    found = attention_divergence(tf.constant(weights), closeness, parents > 0, forcing)
    assert float(found) == pytest.approx(expected, rel=1e-5)


def chain(sentence):
    words = sentence.split()
    rows = [f"{i}\t{word}\t_\t_\t_\t_\t{i - 1}\tdep\t_\t_\n" for i, word in enumerate(words, 1)]
    return "".join(rows)


@pytest.mark.parametrize("name", ["bd_de", "twin"])  # +BD+DE has every part of ABD-NMT.
def test_each_set_trains_resumes_exactly_and_translates_without_parses(command, name):
    pairs = GENERATED.train_pairs(None)[:60]
    flags = write_corpus(pairs) | {"hparams": f"transformer_cpu_{name},{TINY_RUN},batch_size=128"}
    if name == "bd_de":
        command("trainer", **flags).refused("--target_parses")
        flags["hparams"] += ",bd_sampling_steps=2"
    write_text("train.de.conllu", [chain(target) for _, target in pairs])
    flags |= {"output_dir": "run", "train_steps": 4, "local_eval_frequency": 2}
    command("trainer", **flags, check=True)
    checkpoints = RunFolder("run").checkpoints
    unbroken = checkpoints.numbered()[-1].weights()
    (checkpoints.folder / "update-4/info.json").unlink()
    assert "after update 2" in command("trainer", **flags, check=True).err
    for key, value in checkpoints.numbered()[-1].weights().items():
        np.testing.assert_array_equal(value, unbroken[key])
    flags["source"].with_name("train.de.conllu").unlink()
    ((best,),) = Translator.load("run", extra_length=2).search([pairs[0][0]])
    assert -np.inf < best.score < 0
