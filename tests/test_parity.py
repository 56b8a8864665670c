"""Our numbers against those recorded from tensor2tensor itself."""

import json

import numpy as np
import pytest
import tensorflow as tf
from tiny import IDS, NO_DROPOUT, UNTIED, as_tensors, log_softmax, read_jsonl

from t2t_sbd import Translator, registry
from t2t_sbd.data.batch import Batch, pad
from t2t_sbd.data.lines import read_lines
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.decoding.search import Search
from t2t_sbd.layers.context import Context
from t2t_sbd.layers.order import teacher_forcing
from t2t_sbd.models.base import build_model
from t2t_sbd.models.phases import Phase
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.runs.loading import get_weights, load_model, set_weights
from t2t_sbd.schedules import learning_rate
from t2t_sbd.t2t.checkpoint import OriginalCheckpoint, convert_weights
from t2t_sbd.t2t.hparams_json import convert_hparams
from t2t_sbd.training.replicas import Replicas
from t2t_sbd.training.update import Updater

RECORDED = ["checkpoint", "checkpoint_postnorm"]
SETS = ["base", "base_v1", "base_v2", "base_single_gpu", "big", "big_single_gpu", "small", "tiny"]


def logits_of(model, recorded):
    source, target = (tf.constant(recorded[name], tf.int32) for name in ("inputs", "targets"))
    logits, _ = model.step(*teacher_forcing(target), model.encode(source))
    return logits.numpy().reshape(*target.shape, -1)


def loss_of(model, recorded):
    batch = as_tensors(Batch(recorded["inputs"], recorded["targets"]))
    total = model.objective(batch, Phase({"forward": 1.0}), Context()).total
    return total / np.count_nonzero(recorded["targets"])


def placed(folder, hparams, arrays):
    """Arrays named as the original's variables, in our layout; NaN where none was recorded."""
    variables = OriginalCheckpoint(folder).variables
    full = {name: arrays.get(name, np.full(v.shape, np.nan)) for name, v in variables.items()}
    return convert_weights(full, hparams, 0)


def with_prefix(recorded, prefix):
    return {
        name.removeprefix(prefix).replace(".", "/"): recorded[name]
        for name in recorded
        if name.startswith(prefix)
    }


def assert_recorded_entries_match(ours, theirs, tolerance):
    compared = 0
    for name, expected in theirs.items():
        known = ~np.isnan(expected)
        np.testing.assert_allclose(np.asarray(ours[name])[known], expected[known], 0, tolerance)
        compared += known.any()
    assert compared == 6


def test_untied_logits_loss_and_translations(untied_run):
    translator, recorded = Translator.load(untied_run), np.load(UNTIED / "forward.npz")
    real = recorded["targets"] != 0
    logits = logits_of(translator.model, recorded)
    np.testing.assert_allclose(logits[real], recorded["logits"][real], 0, 3e-5)
    assert float(loss_of(translator.model, recorded)) == pytest.approx(recorded["loss"], abs=3e-6)
    expected = list(read_lines(UNTIED / "val.beam4.de"))
    assert translator.translate(read_lines(UNTIED / "val.en")) == expected


@pytest.mark.parametrize("name", RECORDED)
def test_logits(name, reference, reference_runs):
    recorded = np.load(reference / name / "forward.npz")
    logits = logits_of(load_model(RunFolder(reference_runs[name])), recorded)
    real = recorded["targets"] != 0
    np.testing.assert_allclose(logits[real][:, :256], recorded["logits_first256"][real], 0, 3e-5)
    np.testing.assert_allclose(logits[0][real[0]], recorded["logits_row0"], 0, 3e-5)
    partition = (logits - log_softmax(logits))[..., 0]
    np.testing.assert_allclose(partition[real], recorded["logits_logsumexp"][real], 0, 3e-5)


@pytest.mark.parametrize("name", RECORDED)
def test_loss_and_gradients(name, reference, reference_runs):
    recorded = np.load(reference / name / "forward.npz")
    model = load_model(RunFolder(reference_runs[name]))
    with tf.GradientTape() as tape:
        loss = loss_of(model, recorded)
    gradients = tape.gradient(loss, {k: w.value for k, w in model.named_weights().items()})
    gradients = {key: tf.convert_to_tensor(value).numpy() for key, value in gradients.items()}
    assert float(loss) == pytest.approx(recorded["loss"], abs=5e-6)
    expected = placed(reference / name, model.hparams, with_prefix(recorded, "grad:"))
    assert_recorded_entries_match(gradients, expected, 2e-6)

    # Every variable's norm: number the original's variables, and see where each one lands.
    norms = json.loads((reference / name / "grad_norms.json").read_text())
    variables = OriginalCheckpoint(reference / name).variables
    numbers = {key: np.full(v.shape, i) for i, (key, v) in enumerate(variables.items())}
    owner = placed(reference / name, model.hparams, numbers)
    for number, key in enumerate(variables):
        squares = sum((gradients[k][owner[k] == number] ** 2).sum() for k in gradients)
        assert squares**0.5 == pytest.approx(norms[key], rel=1e-4, abs=1e-7), key


def test_adam_steps(reference, reference_runs):
    folder, run = reference / "checkpoint", RunFolder(reference_runs["checkpoint"])
    recorded, steps = np.load(folder / "forward.npz"), np.load(folder / "adam_steps.npz")
    replicas = Replicas()
    with replicas.strategy.scope():
        hparams = run.hparams.replace(precision="float32", **NO_DROPOUT)
        model = build_model(hparams, run.vocabulary.size)
    set_weights(model, run.choose()[1])
    updater, batch = (
        Updater(model, replicas),
        Batch(recorded["inputs"], recorded["targets"]),
    )
    for done in range(3):
        update = int(steps["global_step"][done]) + 1
        rate = learning_rate(hparams, update)
        assert rate == pytest.approx(steps["learning_rate"][done], rel=1e-6)
        results = updater([batch], (0, update), Phase({"forward": 1.0}), rate)
        assert results["loss"] == pytest.approx(steps["loss"][done], abs=2e-5)
        if after := with_prefix(steps, f"after{done + 1}:"):
            # A step is 1.7e-3. Where a gradient is near epsilon, its rounding shows in the step.
            assert_recorded_entries_match(get_weights(model), placed(folder, hparams, after), 2e-5)


@pytest.mark.parametrize("name", SETS)
def test_sets_have_the_originals_values_and_rates(name, reference):
    ours = registry.hparams_sets[f"transformer_{name}"]()
    original = json.loads((reference / f"hparams/transformer_{name}.json").read_text())
    assert convert_hparams(original) == ours.replace(average_checkpoints=5)
    schedule = json.loads((reference / "schedule.json").read_text())
    rates = [learning_rate(ours, done + 1) for done in schedule["steps"]]
    expected = schedule["learning_rate"][f"transformer_{name}"]["values"]
    np.testing.assert_allclose(rates, expected, rtol=1e-6)


def test_initialisation_has_the_originals_spread(reference, reference_runs):
    folder, run = (
        reference / "checkpoint_postnorm",
        RunFolder(reference_runs["checkpoint_postnorm"]),
    )
    stats = json.loads((folder / "init_stats.json").read_text())
    deviations = {name: np.full(s["shape"], s["std"]) for name, s in stats.items()}
    expected = placed(folder, run.hparams, deviations)
    tf.keras.utils.set_random_seed(0)
    for name, weight in get_weights(build_model(run.hparams, run.vocabulary.size)).items():
        tolerance = 0.25 if weight.ndim == 1 else 0.08
        assert weight.std() == pytest.approx(expected[name].mean(), rel=tolerance), name


@pytest.mark.parametrize(
    ("file", "changes"),
    [
        ("greedy", {"beam_size": 1}),
        ("beam4", {}),
        ("beam4_extra0", {"extra_length": 0}),
        ("beam4_all_beams", {"return_beams": True}),
    ],
)
def test_search_gives_the_recorded_ids(file, changes, reference, reference_runs):
    cases = read_jsonl(reference / f"checkpoint/{file}.jsonl")
    run = RunFolder(reference_runs["checkpoint"])
    search = Search(load_model(run), DecodeOptions.for_run(run, **changes), run.vocabulary.blank)
    found = tf.function(search, [IDS], autograph=False)(pad([case["inputs"] for case in cases]))
    for case, ids, lengths, scores, ended in zip(cases, *(x.numpy() for x in found), strict=True):
        for rank, beam in enumerate(case.get("beams", [case])):
            assert [*ids[rank, : lengths[rank]], *[1] * int(ended[rank])] == beam["ids"]
            assert ended[rank] == beam["finished"]
            assert scores[rank] == pytest.approx(beam["score"], rel=1e-5, abs=5e-5)


def test_whole_validation_set(reference, reference_runs):
    translator = Translator.load(reference_runs["checkpoint"])
    sources = list(read_lines(reference / "text/val.en"))
    assert translator.translate(sources) == list(read_lines(reference / "checkpoint/val.beam4.de"))
    scores = translator.score(sources, read_lines(reference / "text/val.de"))
    metrics = json.loads((reference / "checkpoint/eval_metrics.json").read_text())
    expected = metrics["metrics-translate_ende_multi30k/targets/neg_log_perplexity"]
    mean = sum(s.log_prob for s in scores) / sum(s.tokens for s in scores)
    assert mean == pytest.approx(expected, abs=1e-4)
