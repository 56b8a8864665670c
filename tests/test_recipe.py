"""Our own recipe: rotary positions, transformer_auto, the end of a run, and its search settings."""

import dataclasses
import json
import math
import re

import numpy as np
import pytest
import tensorflow as tf
from tiny import GENERATED, ROOT, events, write_corpus

import t2t_sbd
from t2t_sbd import registry
from t2t_sbd.budget import Budget
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.layers.context import INFERENCE
from t2t_sbd.layers.rotary import Rotation
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.runs.format import Progress
from t2t_sbd.schedules import learning_rate, peak_rate
from t2t_sbd.training import search_fitting
from t2t_sbd.training.options import RecipeOptions, TrainOptions
from t2t_sbd.training.plan import Plan
from t2t_sbd.training.recipe import Recipe

PAIRS = GENERATED.train_pairs(None)[:400]
AUTO = registry.hparams_sets["transformer_auto"]
WMT = Budget(corpus_tokens=140_000_000, vocab_size=32_000, flops=8e14, replicas=8, on_gpu=True)


def test_rotation_is_multiplication_by_a_complex_phase():
    x = np.random.default_rng(0).normal(size=(2 * 5, 3, 2, 2, 4))  # parts, heads, halves, pairs
    positions = np.array([[0, 1, 2, 3, 4], [2, 1, 0, 3, 4]])
    phases = np.exp(1j * positions.reshape(-1, 1, 1, 1) * 100 ** -(np.arange(4) / 4))
    turned = (x[:, :2, :, 0] + 1j * x[:, :2, :, 1]) * phases
    expected = np.concatenate([np.stack([turned.real, turned.imag], axis=3), x[:, 2:]], axis=1)
    flat = tf.constant(x.reshape(10, -1), tf.float32)
    found = Rotation.at(tf.constant(positions), 2, 8, INFERENCE)(flat)
    np.testing.assert_allclose(found, expected.reshape(10, -1), atol=1e-5)
    np.testing.assert_allclose(
        Rotation.at(tf.constant(3), 2, 8, INFERENCE)(flat)[3], found[3], 1e-6
    )


def test_more_time_or_text_never_gives_a_smaller_model_and_every_choice_is_sound():
    tokens, minutes = np.geomspace(100, 1e9, 15), [0.001, 1, 10, 100, 1e3, 1e5]
    chosen = [[AUTO(Budget(int(n), seconds=60 * m)) for m in minutes] for n in tokens]
    sizes = np.array([[hparams.layer_weights for hparams in row] for row in chosen])
    assert (np.diff(sizes, axis=0) >= 0).all() and (np.diff(sizes, axis=1) >= 0).all()
    assert len(np.unique(sizes)) > 4
    for hparams in np.ravel(chosen):
        assert 1e-4 < learning_rate(hparams, hparams.learning_rate_warmup_steps + 1) < 0.04
    dropouts = [row[3].layer_prepostprocess_dropout for row in chosen]
    assert dropouts[0] == 0.3 and dropouts[-1] == 0  # from a corpus of many epochs to one of none


@pytest.mark.parametrize("corpus_tokens", [500_000, 3_000_000, 140_000_000])
@pytest.mark.parametrize(
    "limits", [{}, {"updates": 1000}, {"updates": 50_000}, {"updates": 5000, "seconds": 3600}]
)
def test_the_model_suits_the_run_that_is_really_made(corpus_tokens, limits):
    budget = Budget(corpus_tokens, vocab_size=32_000, **limits)
    chosen = AUTO(budget)
    speed = budget.tokens_per_second(chosen.layer_weights + 32_000 * chosen.hidden_size)
    options = TrainOptions(train_steps=limits.get("updates"))
    updates = Plan.make(chosen, options, corpus_tokens / chosen.batch_size).updates
    tokens = min(updates * chosen.batch_size, budget.seconds * speed)
    assert tokens >= 2 * chosen.layer_weights
    assert (chosen.layer_prepostprocess_dropout > 0) == (tokens > 5.5 * corpus_tokens)
    assert limits or tokens / speed < 3.01 * 3600


@pytest.mark.parametrize("seconds", [1, 600, 1e6])
def test_a_given_limit_is_not_stored_as_the_length_of_a_later_warm_start(seconds):
    chosen = AUTO(Budget(corpus_tokens=15_000, seconds=seconds))
    assert chosen.max_epochs == AUTO(Budget()).max_epochs == 40


@pytest.mark.parametrize("model", ["transformer_sb", "transformer_rt", "transformer_bd"])
def test_the_default_set_is_sized_for_a_dearer_model(model):
    recipe, cost = Recipe.of(RecipeOptions(model=model)), registry.models[model].cost
    chosen = recipe.set_values(Budget(3_000_000, seconds=600))
    assert chosen == AUTO(Budget(3_000_000, flops=Budget.flops / cost, seconds=600)).replace()
    assert chosen.layer_weights < AUTO(Budget(3_000_000, seconds=600)).layer_weights


def test_the_automatic_sbd_set_is_sized_for_its_teacher():
    budgets = [Budget(3_000_000, seconds=seconds) for seconds in np.geomspace(60, 10_000, 12)]
    chosen = [(registry.hparams_sets["transformer_auto_sbd"](b), AUTO(b)) for b in budgets]
    assert {sbd.model for sbd, _ in chosen} == {"transformer_sbd"}
    assert {np.sign(sbd.layer_weights - plain.layer_weights) for sbd, plain in chosen} == {-1, 0}


def test_the_rate_falls_to_zero_at_the_last_minute():
    hparams = AUTO()
    plan = Plan.make(hparams, TrainOptions(train_minutes=2), 50)
    points = [plan.point(Progress(seed=0, update=999, seconds=s)) for s in (0, 90, 120)]
    rates = [learning_rate(hparams, point.update, point.fraction_done) for point in points]
    assert rates == pytest.approx([peak_rate(hparams), peak_rate(hparams) / 4, 0])


def test_a_large_corpus_on_gpus_gets_the_published_recipe():
    big, chosen = registry.hparams_sets["transformer_big_sbd"](), AUTO(WMT)
    changed = {phrase.split()[0] for phrase in big.differences(chosen, architecture=False)}
    assert changed == {"batch_size", "max_epochs", "fit_search", "copy_examples"}
    assert chosen.hidden_size == 1024
    assert AUTO(dataclasses.replace(WMT, seconds=600)).hidden_size < 1024


def test_with_no_settings_a_run_chooses_ends_by_itself_and_can_go_on(command):
    flags = write_corpus(PAIRS) | {"output_dir": "run", "hparams": "hidden_size=32,filter_size=64"}
    said = command("trainer", **flags, log_step_count_steps=1, check=True).err
    assert "transformer_auto chose 2+2 layers of width 32" in said and "minutes" in said
    run = RunFolder("run")
    first, rates = run.checkpoints.ranked()[0].info, dict(events("run")["learning_rate"])
    assert first.dev_bleu > 30 and rates[first.update] < max(rates.values()) / 50
    assert "finished" in command("trainer", **flags, check=True).err

    hparams = run.hparams
    command("trainer", **flags, train_steps=first.update + 150, check=True)
    assert run.hparams == hparams and run.checkpoints.last(1)[0].info.dev_loss < first.dev_loss

    search = t2t_sbd.Run("run").translator().options
    source, target = (
        np.array([len(i) + 1 for i in run.vocabulary.encode(s)]) for s in zip(*PAIRS, strict=True)
    )
    limits = np.ceil(search.length_ratio * source) + search.extra_length
    assert (target <= limits).all() and (limits < 3 * target + 10).all()


def test_the_expected_epochs_allow_for_the_second_pass_of_r_drop(command):
    def epochs(weight):
        hparams = f"transformer_cpu,hidden_size=16,filter_size=16,rdrop_weight={weight}"
        flags = write_corpus(PAIRS[:60]) | {"output_dir": f"run{weight}", "hparams": hparams}
        said = command("trainer", **flags, train_minutes=0.005, check=True).err
        return float(re.search(r"Expect roughly (\S+) epochs", said)[1])

    assert epochs(0) / epochs(1) == pytest.approx(2, rel=0.02)


def test_the_default_set_is_sized_for_r_drop():
    budgets = [Budget(3_000_000, seconds=seconds) for seconds in np.geomspace(60, 10_000, 12)]
    for budget in budgets:
        chosen = AUTO(dataclasses.replace(budget, passes=2))
        slower = AUTO(dataclasses.replace(budget, flops=budget.flops / 2))
        dropout = max(0.1, slower.layer_prepostprocess_dropout)
        assert chosen == slower.replace(layer_prepostprocess_dropout=dropout)


@pytest.mark.parametrize(("weight", "dropout"), [(0, 0), (3, 0.1)])
def test_a_short_run_of_the_default_set_has_dropout_only_for_r_drop(weight, dropout):
    hparams = f"hidden_size=16,filter_size=16,fit_search=False,rdrop_weight={weight}"
    run = t2t_sbd.train(hparams=hparams, corpus=PAIRS[:30], train_steps=1)
    assert run.hparams.layer_prepostprocess_dropout == dropout


def test_the_documented_fine_tuning_rate_is_still_a_gentle_one():
    for name in ("transformer_cpu", "transformer_cpu_long", "transformer_auto"):
        hparams = registry.hparams_sets[name]()
        peak = hparams.learning_rate_warmup_steps + 1
        tuned = learning_rate(hparams.replace(learning_rate_constant=0.2), peak)
        assert 0.05 < tuned / learning_rate(hparams, peak) < 0.3


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ({0.6: 29, 1.0: 30, 1.4: 31, 1.8: 31.05}, 1.4),
        ({0.2: 30, 0.6: 31, 1.0: 30, 1.4: 20}, 0.6),
        ({0.6: 30.05, 1.0: 30, 1.4: 30.05}, 1.0),
    ],
)
def test_the_length_penalty_climbs_on_dev_while_that_pays(scores, expected, monkeypatch):
    class Scripted:
        def __init__(self, model, run, alpha):
            self.score = lambda: (scores[alpha], [])

    monkeypatch.setattr(search_fitting, "Validator", Scripted)
    run = t2t_sbd.train(hparams="hidden_size=16,filter_size=16", corpus=PAIRS[:30], train_steps=1)
    assert run.translator().options.alpha == expected


@pytest.mark.parametrize(("given", "end"), [(None, math.inf), (500, 4250)])
def test_default_patience_outlasts_a_lucky_dev_bleu(given, end):
    """On the recorded curve of Transformer-Tiny, whose dev loss went on falling."""
    records = json.loads((ROOT / "benchmarks/quality/records.json").read_bytes())
    options = TrainOptions(local_eval_frequency=50, eval_early_stopping_steps=given)
    plan, progress, ends = Plan.make(HParams(), options, 50), Progress(seed=0), []
    for progress.update, bleu, loss in records["anchor-transformer-tiny-seed-1"]["curve"]:
        progress.note_scores(bleu, loss)
        ends += [progress.update] * bool(plan.end(progress, progress.update))
    assert min(ends, default=math.inf) == end
