"""What holds for every registered model."""

import dataclasses
import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
import tiny
from tiny import (
    NO_DROPOUT,
    VOCAB,
    as_tensors,
    batch_for,
    phase_at,
    random_batch,
    rows_of,
    sentences,
    unpacked,
)

from t2t_sbd import registry
from t2t_sbd.data.batch import PARENTS, Batch, pad
from t2t_sbd.data.bpe import learn_bpe
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.decoding.scoring import token_log_probs
from t2t_sbd.decoding.search import Search
from t2t_sbd.decoding.translator import Translator
from t2t_sbd.decoding.two_way import TwoWaySearch
from t2t_sbd.export.saved_model import SavedTranslator, export_saved_model
from t2t_sbd.export.servables import TextServable
from t2t_sbd.layers.context import Context
from t2t_sbd.layers.order import writing_order
from t2t_sbd.models.phases import Phase
from t2t_sbd.runs.loading import get_weights, set_weights
from t2t_sbd.tokens import EOS
from t2t_sbd.training.replicas import Replicas
from t2t_sbd.training.update import Updater

pytestmark = pytest.mark.parametrize("name", registry.models.names())

SOURCES = sentences([4, 1, 7, 3, 2], seed=5)


def tiny_model(name, *arguments, **changes):
    """Rotary positions ask more of a model than a signal does, which the parity tests cover."""
    return tiny.tiny_model(name, *arguments, **{"position_encoding": "rotary"} | changes)


def losses_of(model, batch):
    terms = model.objective(as_tensors(batch), phase_at(model), Context()).terms
    return {name: float(value) for name, value in terms.items()}


@functools.cache
def searcher(name):
    model = tiny_model(name, num_hidden_layers=2)
    # A likelier end, so that hypotheses finish at many lengths.
    matrix = model.embedding.output_matrix
    bias = model.decoder.norm.bias.numpy()
    matrix.assign(matrix.numpy() + np.outer(np.arange(VOCAB) == EOS, 2 * bias / (bias @ bias)))
    options = DecodeOptions(beam_size=3, extra_length=4, min_length=2, return_beams=True)
    signature = [tf.TensorSpec([None, None], tf.int32)]
    search = (TwoWaySearch if model.two_way else Search)(model, options, [False] * VOCAB)
    return model, tf.function(search, signature, autograph=False)


def test_every_weight_has_a_name_and_learns(name):
    model = tiny_model(name)
    named = model.named_weights()
    assert {id(weight) for weight in named.values()} == {id(weight) for weight in model.weights}
    with tf.GradientTape() as tape:
        batch, phases = as_tensors(batch_for(model)), [phase_at(model, stage=n) for n in (0, 1)]
        total = sum(model.objective(batch, phase, Context()).total for phase in phases)
    for key, gradient in tape.gradient(total, {k: w.value for k, w in named.items()}).items():
        assert gradient is not None and np.abs(tf.convert_to_tensor(gradient)).max() > 0, key


def test_weights_carry_everything(name):
    first, second = tiny_model(name), tiny_model(name, seed=1)
    batch = batch_for(first)
    assert losses_of(first, batch) != losses_of(second, batch)
    set_weights(second, get_weights(first))
    assert losses_of(first, batch) == losses_of(second, batch)


def test_padding_changes_nothing(name):
    model = tiny_model(name)
    batch = batch_for(model)
    expected = losses_of(model, batch)
    padded = batch.map(lambda field: np.pad(field, [(0, 2), (0, 3)]))
    assert losses_of(model, padded) == pytest.approx(expected, rel=1e-5)
    alone = [losses_of(model, rows_of(batch, [row])) for row in range(4)]
    assert {k: sum(one[k] for one in alone) for k in expected} == pytest.approx(expected, rel=1e-5)


def test_no_position_sees_its_label_or_a_later_one(name):
    model, batch = tiny_model(name), rows_of(random_batch(), [1])

    def logits(target):
        return model((batch.source, target))[0]

    turn = writing_order(tf.constant(batch.target), model.right_to_left).numpy()[0]
    for slot in range(6):
        changed = batch.target.copy()
        changed[0, slot] = 2 + (changed[0, slot] - 1) % (VOCAB - 2)
        moved = (logits(changed) != logits(batch.target)).numpy().any(axis=1)
        np.testing.assert_array_equal(moved, turn > turn[slot])


def test_cached_search_scores_equal_uncached_scoring(name):
    model, search = searcher(name)
    if model.two_way:  # A joint score depends on the other stream, as test_sb.py checks.
        model = model.backward_model()
        alone = Search(model, search.python_function._options, [False] * VOCAB)
        search = tf.function(alone, search.input_signature, autograph=False)
    found = [x.numpy() for x in search(pad(SOURCES))]
    rows, beams = np.nonzero(found[3])
    targets = [[*found[0][r, b, : found[1][r, b]], EOS] for r, b in zip(rows, beams, strict=True)]
    keep = [i for i, target in enumerate(targets) if 0 not in target]
    assert len(keep) >= 4
    source, target = pad([SOURCES[rows[i]] for i in keep]), pad([targets[i] for i in keep])
    log_probs = token_log_probs(model, tf.constant(source), tf.constant(target)).numpy().sum(axis=1)
    penalty = ((5 + (target != 0).sum(axis=1)) / 6) ** 0.6
    np.testing.assert_allclose(log_probs / penalty, found[2][rows, beams][keep], atol=2e-5)


def test_search_in_bfloat16_stays_near_float32(name):
    model, search = searcher(name)
    options = search.python_function._options.replace(precision="bfloat16")
    narrow = type(search.python_function)(model, options, [False] * VOCAB)
    found = tf.function(narrow, search.input_signature, autograph=False)(pad(SOURCES))
    errors = np.abs(found.scores - search(pad(SOURCES)).scores)[:, 0]
    assert 0 < np.median(errors) < 0.1


def test_batched_search_equals_searching_alone(name):
    _, search = searcher(name)
    together = search(pad(SOURCES))
    for row, source in enumerate(SOURCES):
        alone = search(pad([source]))
        np.testing.assert_array_equal(alone.lengths[0], together.lengths[row])
        np.testing.assert_array_equal(alone.ids[0], together.ids[row, :, : alone.ids.shape[2]])
        np.testing.assert_allclose(alone.scores[0], together.scores[row], atol=1e-5)


def test_replicas_accumulation_and_micro_batches_give_the_gradient_of_one_batch(name):
    batch = batch_for(tiny_model(name))
    unequal = [rows_of(batch, [0]), rows_of(batch, [1, 2, 3])]

    def prepare(count):
        replicas = Replicas(cpu_replicas=count)
        with replicas.strategy.scope():
            model = tiny_model(name, **NO_DROPOUT)
        updater = Updater(model, replicas)

        phase = phase_at(model)

        def gradients(batches, term, micro_batch_tokens=1000):
            updater.gradients.micro_batch_tokens = micro_batch_tokens
            weights = {key: float(key == term) for key in phase.weights}
            scalars = dict.fromkeys(phase.scalars, 0.0)
            sums = updater.gradients(batches, (0, 1), Phase(weights, scalars))
            return unpacked(sums, replicas)

        return list(phase.weights), gradients

    (terms, one), (_, two) = prepare(1), prepare(2)
    for term in terms:
        expected = one([batch], term)
        assert abs(expected["loss"]) > 1e-3
        for found in (two(unequal, term), one(unequal, term), two(unequal, term, 10)):
            tf.nest.map_structure(
                functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=2e-6), found, expected
            )


def test_rdrop_adds_a_divergence_that_only_dropout_causes(name):
    def losses(**changes):
        model = tiny_model(name, **changes)
        phase = phase_at(model)
        phase = dataclasses.replace(phase, scalars=dict.fromkeys(phase.scalars, 0.0))
        batch, context = as_tensors(batch_for(model)), Context(seed=tf.constant([1, 2]))
        found = model.training_losses(batch, phase, context)
        return float(found.total), {k: float(v) for k, v in found.terms.items()}, phase.weights

    total, terms, weights = losses(**NO_DROPOUT)
    same_total, same_terms, _ = losses(rdrop_weight=5.0, **NO_DROPOUT)
    decoders = {term for term in terms if f"{term}_rdrop" in same_terms}
    assert {"forward", "backward"} & set(terms) <= decoders
    agreeing = terms | {f"{decoder}_rdrop": 0 for decoder in decoders}
    assert same_total == pytest.approx(total, rel=1e-5)
    assert same_terms == pytest.approx(agreeing, rel=1e-5, abs=1e-5)

    total, noisy, _ = losses(rdrop_weight=5.0)
    assert all(noisy[f"{decoder}_rdrop"] > 0.1 for decoder in decoders)
    added = sum(weights[decoder] * 2.5 * noisy[f"{decoder}_rdrop"] for decoder in decoders)
    assert total == pytest.approx(added + sum(weights[k] * noisy[k] for k in terms), rel=1e-5)


def test_export_equals_the_translator_and_holds_only_what_translates(name, tmp_path):
    texts = ["a cab", "", "bad {0} cab dab", "  dab "]
    vocabulary = learn_bpe(texts, 280, 0)
    model, options = tiny_model(name, vocabulary.size), DecodeOptions(extra_length=3)
    folder = export_saved_model(TextServable(model, vocabulary, options), tmp_path)
    expected = Translator(model, vocabulary, options).search(texts, words=False)
    for (ours,), (theirs,) in zip(SavedTranslator(folder).search(texts), expected, strict=True):
        assert ours == theirs._replace(score=pytest.approx(theirs.score, abs=1e-4))
    stored = tf.train.list_variables(str(folder / "variables/variables"))
    needed = model.translation_weights().values()
    assert sum(np.prod(s) for _, s in stored if s) == sum(np.prod(w.shape) for w in needed)


def test_it_is_a_keras_model_that_saves_and_loads(name):
    model, batch = tiny_model(name), random_batch()
    logits = model((batch.source, batch.target))
    assert isinstance(model, keras.Model) and logits.shape == (*batch.target.shape, VOCAB)
    printed = []
    model.summary(print_fn=lambda text, **_: printed.append(text))
    assert f"{sum(w.numpy().size for w in model.named_weights().values()):,}" in "".join(printed)
    model.save("model.keras")
    loaded = keras.saving.load_model("model.keras")
    assert type(loaded) is type(model) and loaded.hparams == model.hparams
    np.testing.assert_equal(get_weights(loaded), get_weights(model))
    np.testing.assert_array_equal(loaded((batch.source, batch.target)), logits)


def test_it_learns_to_copy(name):
    """Only the source can tell these targets, so every part that translates has to learn."""
    replicas, rng = Replicas(), np.random.default_rng(0)
    with replicas.strategy.scope():
        # One rotary layer is slow to tell where a word stands, which is all that counts here.
        shape = {"hidden_size": 32, "filter_size": 32, "position_encoding": "sinusoidal"}
        model = tiny_model(name, vocab=8, **shape, **NO_DROPOUT)
    updater = Updater(model, replicas)

    def copies():
        ids = np.pad(rng.integers(2, 8, (32, 3)), [(0, 0), (0, 1)], constant_values=EOS)
        tree = np.tile([1, 1, 2, 0], (32, 1))
        features = {name: tree * (name == PARENTS) for name in model.batch_features(model.hparams)}
        return Batch(ids, ids, features).map(np.int32)

    for update in range(1, 201):
        updater([copies()], (0, update), phase_at(model, update + 10), 0.01 * (1 - update / 200))
    unseen = copies()
    guesses = np.argmax(model((unseen.source, unseen.target)), axis=2)
    assert np.mean(guesses == unseen.target) > 0.9  # Guessing gives 0.38.
