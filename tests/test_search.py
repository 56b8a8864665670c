"""Search against enumeration, and the decoding tools."""

import collections
import itertools

import numpy as np
import pytest
import tensorflow as tf
from tiny import GENERATED, IDS, TINY_RUN, log_softmax, sentences, tiny_model, write_text

from t2t_sbd import Translator, UserError
from t2t_sbd.data.batch import pad
from t2t_sbd.decoding.ensemble import Ensemble
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.decoding.proposals import best_continuations
from t2t_sbd.decoding.pruning import prune
from t2t_sbd.decoding.search import Search
from t2t_sbd.evaluation.metrics import make_bleu
from t2t_sbd.layers.beams import PerBeam
from t2t_sbd.layers.order import teacher_forcing
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.tokens import EOS

SMALL = 4
SOURCES = sentences([1, 2, 2], seed=3, vocab=SMALL)
TEXTS, REFERENCES = zip(*GENERATED.test_pairs(None)[:30], strict=True)


def search(model, sources, *prefix, blank=(), **changes):
    found = Search(model, DecodeOptions(**changes), [i in blank for i in range(model.vocab_size)])
    found = tf.function(found, [IDS] * (1 + len(prefix)), autograph=False)
    found = found(*map(pad, (sources, *prefix)))
    return [
        [(tuple(i[:n]), s) for i, n, s, _ in zip(*row, strict=True) if s > -np.inf]
        for row in zip(*(x.numpy() for x in found), strict=True)
    ]


def next_log_probs(model, source, targets):
    """With no cache and no search: [targets, length, vocab]."""
    target = tf.constant(pad(targets))
    return log_softmax(model.logits(tf.constant([source] * len(targets)), target))


class Recurrent:
    """A model whose only memory is a state for each beam."""

    vocab_size, right_to_left, two_way = SMALL, False, False

    def __init__(self):
        rng = np.random.default_rng(0)
        self.inputs, self.mix, self.out = (
            rng.normal(size=shape).astype("float32") for shape in [(SMALL, 5), (5, 5), (5, SMALL)]
        )

    def encode(self, source, context=None):
        real = tf.cast(source > 0, tf.float32)[:, :, None]
        return {"state": PerBeam(tf.reduce_sum(tf.gather(self.inputs, source) * real, 1, True))}

    def step(self, ids, positions, bias, cache, context=None):
        assert cache["state"].value.shape[2] == 5
        state = tf.tanh(cache["state"].value @ self.mix + tf.gather(self.inputs, ids))
        return tf.reshape(state @ self.out, [-1, SMALL]), {"state": PerBeam(state)}

    def logits(self, source, target):
        cache, steps = self.encode(source), []
        for ids in tf.unstack(teacher_forcing(target).inputs, axis=1):
            logits, cache = self.step(ids[:, None], None, None, cache)
            steps.append(logits)
        return tf.stack(steps, axis=1)


def enumerate_all(model, source, most_words):
    """The log-probability of every translation."""
    words = [i for i in range(SMALL) if i != EOS]
    every = [ids for n in range(most_words + 1) for ids in itertools.product(words, repeat=n)]
    table = next_log_probs(model, source, [[*ids, EOS] for ids in every])
    return {
        ids: table[row, range(len(ids) + 1), [*ids, EOS]].sum() for row, ids in enumerate(every)
    }


@pytest.mark.parametrize(
    ("alpha", "min_length", "prefix"), [(0.0, 0, ()), (0.6, 2, ()), (3.0, 1, ()), (1.0, 0, (3,))]
)
def test_a_wide_beam_equals_exhaustive_search(alpha, min_length, prefix):
    model = Recurrent() if min_length == 2 else tiny_model(vocab=SMALL, seed=int(10 * alpha))
    changes = {"beam_size": 243, "alpha": alpha, "min_length": min_length, "extra_length": 2}
    given = [[prefix] * 3] if prefix else []
    n_best = search(model, SOURCES, *given, blank=[0], return_beams=True, **changes)
    best = search(model, SOURCES, *given, blank=[0], lookahead=0, **changes)
    for source, found, (first, *_) in zip(SOURCES, n_best, best, strict=True):
        scores = {
            ids: value / ((6 + len(ids)) / 6) ** alpha
            for ids, value in enumerate_all(model, source, len(source) + 1 + len(prefix)).items()
            if np.count_nonzero(ids) >= min_length and ids[: len(prefix)] == prefix
        }
        assert dict(found) == pytest.approx(scores, abs=1e-5)
        assert found[0][0] == first[0] == max(scores, key=scores.get)


@pytest.mark.parametrize("vocab", [23, 4121, 8000, 8009])
def test_the_best_continuations_equal_a_sort_of_those_allowed(vocab):
    rng = np.random.default_rng(vocab)
    logits = rng.normal(0, 3, (5 * 4, vocab)).astype("float32")
    so_far = rng.normal(-5, 1, (5, 4)).astype("float32")
    logits[0, 10:20] += 20  # all of the best in one block
    so_far[1, 1:] = -np.inf
    barred = rng.random(logits.shape) < 0.1
    barred[8:12] = logits[8:12] > 0  # so many that it must look again
    logits[12:16, 3], barred[12:16, 3] = 200, True  # beside this all others round to 0

    def forbids(rows, tokens):
        return tf.gather(barred.ravel(), rows[:, None] * vocab + tokens)

    found = best_continuations(tf.constant(logits), tf.constant(so_far), 8, forbids)
    totals = np.where(barred, -np.inf, log_softmax(logits) + so_far.reshape(-1, 1)).reshape(5, -1)
    np.testing.assert_array_equal(found.parents * vocab + found.tokens, np.argsort(-totals)[:, :8])
    np.testing.assert_allclose(found.log_probs, -np.sort(-totals)[:, :8], atol=1e-4)


def test_samples_follow_the_model_and_the_seed_but_not_the_batch():
    model = tiny_model(vocab=SMALL)
    changes = {"sampling_temp": 1.0, "beam_size": 256, "return_beams": True, "min_length": 0}
    changes |= {"extra_length": 60, "alpha": 0.0}
    drawn = [search(model, SOURCES[:1], seed=seed, **changes)[0] for seed in range(3)]
    assert drawn[0] != drawn[1]
    in_batch = search(model, SOURCES[::-1], **changes)[-1]
    assert sorted(ids for ids, _ in in_batch) == sorted(ids for ids, _ in drawn[0])
    counts = collections.Counter(ids for samples in drawn for ids, _ in samples)
    for ids, log_prob in enumerate_all(model, SOURCES[0], 2).items():
        expected = 768 * np.exp(log_prob)
        assert abs(counts[ids] - expected) < 4 * expected**0.5 + 1


@pytest.mark.parametrize("changes", [{"sampling_temp": 1e-4}, {"sampling_keep_top_k": 1}])
def test_sharp_sampling_is_greedy(changes):
    model, sources = tiny_model(), sentences([3, 5], seed=1)
    sampled = search(model, sources, extra_length=3, **{"sampling_temp": 1.0} | changes)
    greedy = search(model, sources, extra_length=3, beam_size=1)
    assert [row[0][0] for row in sampled] == [row[0][0] for row in greedy]


@pytest.mark.parametrize(
    ("rule", "kept"),
    [
        ({"prune_relative": 0.6}, [0, 1]),
        ({"prune_absolute": 2.5}, [0, 1, 2, 3]),
        ({"prune_local": 0.2}, [0, 2, 4]),
        ({"prune_per_parent": 2}, [0, 1, 2, 4]),
    ],
)
def test_each_pruning_rule(rule, kept):
    totals, last = np.log([[0.4, 0.3, 0.2, 0.05, 0.01]]), np.log([[0.1, 0.1, 0.9, 0.1, 0.5]])
    given = (
        tf.constant(totals, "float32"),
        tf.constant(last, "float32"),
        tf.constant([[0, 0, 1, 0, 2]]),
    )
    assert np.flatnonzero(np.isfinite(prune(*given, DecodeOptions(**rule)))).tolist() == kept


def test_pruning_all_but_the_best_is_greedy():
    model, sources = tiny_model(), sentences([3, 5], seed=1)
    pruned = search(model, sources, extra_length=3, prune_absolute=1e-6)
    greedy = search(model, sources, extra_length=3, beam_size=1)
    assert [[ids for ids, _ in row] for row in pruned] == [[row[0][0]] for row in greedy]


def test_an_ensemble_is_the_mean_of_probabilities():
    members = [
        tiny_model(vocab=SMALL),
        tiny_model("transformer_abd", SMALL, seed=1, hidden_size=8),
        Recurrent(),
    ]
    changes = {"alpha": 0.0, "return_beams": True, "extra_length": 3}
    for ids, score in search(Ensemble(members), SOURCES[:1], **changes)[0]:
        target = [*ids, EOS]
        mean = np.mean([np.exp(next_log_probs(m, SOURCES[0], [target])[0]) for m in members], 0)
        assert score == pytest.approx(np.log(mean[range(len(target)), target]).sum(), abs=1e-5)
    with pytest.raises(UserError, match="one direction"):
        Ensemble([members[0], tiny_model("transformer_r2l")])


def test_real_input_never_gives_an_empty_translation(sbd_run, untied_run):
    translator = Translator.load(sbd_run)
    matrix, norm = translator.model.embedding.output_matrix, translator.model.decoder.norm
    norm.bias.assign(norm.bias + 40 * matrix[EOS])  # now it wants to end at once
    assert all(translator.translate(TEXTS))
    free = Translator(translator.model, translator.vocabulary, DecodeOptions(min_length=0))
    assert not any(free.translate(TEXTS))
    assert DecodeOptions.for_run(RunFolder(untied_run)).min_length == 0


def test_prefixes_and_ensembles_on_the_command_line(command, sbd_run, untied_run):
    flags = {"output_dir": sbd_run, "decode_from_file": write_text("in", TEXTS[:2])}
    plain = Translator.load(sbd_run).translate(TEXTS[:2])
    write_text("starts", ["Wir lachen, weil der Vogel", ""])
    forced = command("decoder", **flags, prefix_file="starts", ensemble=sbd_run, check=True)
    first, second = forced.out.splitlines()
    assert first.startswith("Wir lachen, weil der Vogel ") and first != plain[0]
    assert second == plain[1]
    command("decoder", **flags, prefix_file=write_text("one", ["x"])).refused("has 1 lines")
    command("decoder", **flags, ensemble=untied_run).refused("differ in vocabulary")
    command("decoder", **flags, rerank_with=untied_run).refused("no right-to-left decoder")


def test_reranking_with_a_runs_own_backward_decoder(sbd_run):
    forward = Translator.load(sbd_run, return_beams=True)
    model = forward.model.backward_model()
    judges = [forward, Translator(model, forward.vocabulary, forward.options)]
    assert make_bleu("13a").corpus_score(judges[1].translate(TEXTS), [REFERENCES]).score > 30
    reranked = Translator.load(sbd_run, rerank_with=sbd_run).search(TEXTS)
    for text, (best,) in zip(TEXTS, reranked, strict=True):
        merged = list({beam.text for judge in judges for beam in judge.search([text])[0]})
        joint = np.sum(
            [[s.score for s in j.score([text] * len(merged), merged)] for j in judges], 0
        )
        assert (best.text, best.score) == (
            merged[joint.argmax()],
            pytest.approx(joint.max(), abs=1e-4),
        )


def test_a_right_to_left_run_translates_and_reranks(command, sbd_run, data_dir):
    flags = {"hparams": f"transformer_cpu_r2l,{TINY_RUN}", "data_dir": data_dir, "eval_steps": 1}
    command("trainer", **flags, output_dir="r2l", train_steps=500, check=True)
    for translator in (Translator.load("r2l"), Translator.load(sbd_run, rerank_with="r2l")):
        assert make_bleu("13a").corpus_score(translator.translate(TEXTS), [REFERENCES]).score > 50
    with pytest.raises(UserError, match="no prefix"):
        translator.translate(TEXTS[:1], ["Der"])
