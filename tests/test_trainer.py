"""t2t-sbd-trainer: what a run records, when it ends, and what it refuses."""

import errno
import json
import math
import shutil
import signal
from pathlib import Path

import filelock
import markdown
import numpy as np
import pytest
from tiny import FIXTURES, GENERATED, TINY_RUN, events, write_corpus

from t2t_sbd import Translator, registry
from t2t_sbd.checkpoints import Checkpoint, Checkpoints, Info
from t2t_sbd.data.lines import read_lines
from t2t_sbd.evaluation.bleu import make_bleu
from t2t_sbd.run_folder import RunFolder
from t2t_sbd.training import loop, opening
from t2t_sbd.training.plan import Plan, Progress
from t2t_sbd.training.request import Recipe, Request
from t2t_sbd.training.summaries import Summaries

PAIRS = list(GENERATED.train_pairs(None))[:200]
PLAIN = f"transformer_cpu,{TINY_RUN}"


def test_a_run_learns_and_its_dev_bleu_is_that_of_real_translations(sbd_run):
    sources, references = zip(*GENERATED.dev_pairs(None), strict=True)
    translations = Translator.load(sbd_run).translate(sources)
    bleu = make_bleu("13a").corpus_score(translations, [references]).score
    assert bleu > 60
    assert RunFolder(sbd_run).checkpoints.ranked()[0].info.dev_bleu == pytest.approx(bleu)


def test_tensorboard_has_the_documented_summaries(sbd_run):
    train = {tag: dict(points) for tag, points in events(sbd_run).items()}
    assert list(train["loss"]) == [1, *range(50, 751, 50)]
    assert train["sbd/lambda"][150] == 1 and train["sbd/lambda"][600] == 0.25
    assert 150 not in train["losses/forward"]
    terms = [train[f"losses/{n}"][600] for n in ("forward", "backward", "logit_kd", "hidden_kd")]
    assert train["loss"][600] == pytest.approx(np.dot(terms, [9, 4, 3, 3]) / 16, rel=1e-4)
    assert train["learning_rate"][600] == pytest.approx(0.8 * (599 * 48) ** -0.5)
    assert train["speed/target_tokens_per_sec"][600] > 0
    assert b"hidden_size = 48" in train["hparams"][0].item()
    assert "_hparams_/session_start_info" in train

    dev = {tag: dict(points) for tag, points in events(sbd_run / "eval").items()}
    assert list(dev["bleu"]) == list(dev["loss"]) == [300, 450, 600, 750]
    assert GENERATED.dev_pairs(None)[0][1].encode() in dev["samples"][750].item()
    for decoder in ("decoder", "backward_decoder"):
        for kind in ("self", "source"):
            assert dev[f"attention/{decoder}/{kind}"][750][2].startswith(b"\x89PNG")


def test_samples_stay_text(tmp_path):
    summaries = Summaries(tmp_path, 0, 0)
    summaries.samples(1, [("![a](http://x/y.png)", "```\r<b>bold</b>", "*c* | d")])
    summaries.close()
    ((_, text),) = events(tmp_path / "eval")["samples"]
    page = markdown.markdown(text.item().decode(), extensions=["fenced_code", "tables"])
    assert page.count("<") == 4 and "&lt;b&gt;bold" in page and "![a](http://x/y.png)" in page


def test_the_average_is_the_mean_of_the_last_usable_checkpoints(sbd_run, command):
    run = RunFolder(shutil.copytree(sbd_run, "run"))
    assert run.checkpoints.average().info.averaged == [600, 750]
    command("avg", output_dir="run", n=5).refused("has 4 checkpoints")
    assert command("avg", output_dir="run", n=4).out == "run/checkpoints/average\n"
    average, members = run.checkpoints.average(), [c.weights() for c in run.checkpoints.last(4)]
    assert average.info.averaged == [300, 450, 600, 750] and average.info.dev_bleu > 0
    for name, value in average.weights().items():
        np.testing.assert_allclose(value, np.mean([m[name] for m in members], axis=0), atol=1e-6)
    Path("run/checkpoints/update-450/weights.npz").write_bytes(b"")
    assert "leaves it out" in command("avg", output_dir="run", n=4).err
    assert run.checkpoints.average().info.averaged == [300, 600, 750]


def test_pruning_keeps_the_best_and_the_choice_follows_dev_bleu(tmp_path):
    checkpoints, arrays = Checkpoints(tmp_path), {"w": np.zeros(1)}
    for update, bleu in enumerate([5, 30, 10, 20, 15], 1):
        checkpoints.save(Info(update, dev_bleu=bleu), arrays, arrays)
        checkpoints.prune(keep=3)
    assert [c.info.update for c in checkpoints.ranked()] == [2, 4, 5, 3]
    assert sorted(p.parent.name for p in tmp_path.glob("*/optimizer.npz")) == [
        "update-4",
        "update-5",
    ]
    for bleu, best in [(29, "update-2"), (31, "average")]:
        checkpoints.save(Info(5, dev_bleu=bleu, averaged=[4, 5]), arrays)
        assert checkpoints.ranked()[0].folder.name == best


def plan_for(updates_per_epoch, changes=None, **limits):
    hparams = registry.hparams_sets["transformer_cpu_sbd"]().replace(**changes or {})
    return Plan.make(hparams, updates_per_epoch, checkpoint_steps=200, **limits)


@pytest.mark.parametrize(
    ("plan", "updates", "warm_steps", "patience"),
    [
        (plan_for(2), 600, 30, 2000),
        (plan_for(200), 6000, 600, 2000),
        (plan_for(50_000), 20_000, 2000, 2000),
        (plan_for(200, steps=100_000), 100_000, 3000, math.inf),
        (plan_for(200, steps=100_000, problem_warm_steps=1000), 100_000, 1000, math.inf),
        (plan_for(200, steps=5, patience=7), 5, 1, 7),
        (plan_for(200, {"sbd_warm_steps": 900}, steps=1000), 1000, 900, math.inf),
    ],
)
def test_lengths_suit_the_set_and_the_data(plan, updates, warm_steps, patience):
    progress = Progress(seed=0)
    plan.fix_warm_steps(progress)
    assert (plan.updates, progress.warm_steps, plan.patience) == (updates, warm_steps, patience)


@pytest.mark.parametrize(("seconds_per_update", "expected"), [(1, 60), (0.01, 150)])
def test_under_a_time_limit_w_is_fixed_once_known(seconds_per_update, expected):
    plan, progress = plan_for(10, minutes=10), Progress(seed=0)
    for progress.update in range(400):
        progress.seconds = progress.update * seconds_per_update
        plan.fix_warm_steps(progress)
        assert progress.warm_steps == (expected if progress.update >= expected else None)
    plan_for(10, minutes=1000).fix_warm_steps(progress)
    assert progress.warm_steps == expected


def test_hparams_alone_train_and_a_flat_score_stops_the_run(command):
    flags = {"local_eval_frequency": 2, "eval_early_stopping_steps": 4, "eval_steps": 1}
    outcome = command("trainer", hparams=f"{PLAIN},learning_rate_constant=0", **flags, check=True)
    assert "built-in problem" in outcome.err.splitlines()[0]
    assert "has not risen since update 2" in outcome.err
    run = RunFolder("t2t_runs/transformer_cpu-translate_ende_generated")
    assert run.checkpoints.numbered()[-1].info.update == 6 and 0 < len(run.dev) < 200


def test_train_minutes_and_profile(command, data_dir):
    flags = {"hparams": PLAIN, "data_dir": data_dir, "output_dir": "run", "eval_steps": 1}
    command("trainer", "--profile", **flags, train_steps=11, check=True)
    (trace,) = Path("run/plugins/profile").glob("*/*.xplane.pb")
    assert b"ResourceApplyAdam" in trace.read_bytes()
    spent = RunFolder("run").checkpoints.numbered()[-1].info.progress["seconds"]
    outcome = command("trainer", output_dir="run", train_minutes=(spent + 0.3) / 60, check=True)
    assert "after update 11" in outcome.err and "it has trained for" in outcome.err


@pytest.mark.parametrize(
    ("flags", "phrases"),
    [
        ({}, ["--hparams=transformer_cpu_sbd"]),
        ({"hparams": "transformer_big_sdb"}, ["'transformer_big_sbd'"]),
        ({"hparams": "transformer_cpu,hiden_size=64"}, ["'hidden_size'"]),
        ({"hparams": "transformer_cpu,hidden_size=big"}, ["whole number"]),
        ({"hparams": "transformer_cpu,num_heads=3"}, ["multiple of num_heads"]),
        ({"hparams": "transformer_cpu,label_smoothing=nan"}, ["a number"]),
        ({"hparams": "transformer_cpu,precision=bf16"}, ["float16"]),
        ({"hparams": "transformer_cpu,learning_rate=0.1"}, ["learning_rate_constant"]),
        ({"hparams": "transformer_cpu,sbd_warm_steps=5"}, ["does not use sbd_warm_steps"]),
        ({"hparams": "transformer_cpu", "model": "transformer_sdb"}, ["'transformer_sbd'"]),
        ({"hparams": "transformer_cpu", "hparams_set": "transformer_big"}, ["one hparams set"]),
        ({"hparams": "transformer_cpu", "train_step": 5}, ["--train_steps"]),
        ({"hparams": "transformer_cpu", "schedule": "train"}, ["--local_eval_frequency"]),
        ({"hparams": "transformer_cpu", "source": "a"}, ["--target"]),
        ({"hparams": "transformer_cpu", "worker_gpu": 2}, ["sees 0 GPUs"]),
    ],
)
def test_mistakes_are_refused_before_any_work(command, flags, phrases):
    command("trainer", **flags).refused(*phrases)
    assert list(Path().iterdir()) == []


def test_a_finished_run_says_so_and_changes_nothing(command, sbd_run):
    shutil.copytree(sbd_run, "run")
    before = {path: path.read_bytes() for path in Path("run/checkpoints").glob("*/*")}
    command("trainer", output_dir="run", hparams="sbd_hidden_weight=0").refused("is finished")
    assert RunFolder("run").hparams == RunFolder(sbd_run).hparams
    outcome = command("trainer", output_dir="run", check=True)
    assert "finished" in outcome.err and "larger --train_steps" in outcome.err
    assert {path: path.read_bytes() for path in Path("run/checkpoints").glob("*/*")} == before


def test_resuming_as_something_else_is_refused(command, sbd_run):
    shutil.copytree(sbd_run, "run")
    flags = {"output_dir": "run", "train_steps": 800, "data_dir": "data"}
    command("trainer", **flags, hparams="num_heads=2").refused("num_heads is 4 in the run, 2 now")
    command("trainer", **flags, model="transformer").refused("model is transformer_sbd")
    other = write_corpus([pair[::-1] for pair in GENERATED.train_pairs(None)][100:])
    outcome = command("trainer", **flags, **other, vocab_size=640)
    outcome.refused("another vocabulary (640 pieces) than this data (640 pieces)")
    command("trainer", **flags, **other).refused("training text", "--warm_start_from")
    command("trainer", **flags, problem="translate_ende_generated_rev").refused("training text")
    with filelock.FileLock("run/.lock"):
        command("trainer", **flags).refused("A trainer is at work")
    record = json.loads(Path("run/run.json").read_text()) | {"format_version": 99}
    Path("run/run.json").write_text(json.dumps(record))
    command("trainer", **flags).refused("newer")


def test_a_foreign_folder_is_left_alone(command):
    Path("thesis").mkdir()
    Path("thesis/hparams.json").write_text("mine")
    command("trainer", hparams=PLAIN, output_dir="thesis").refused("not a run folder")
    assert [path.read_text() for path in Path("thesis").iterdir()] == ["mine"]


@pytest.mark.parametrize("fault", ["full disk", "divergence"])
def test_a_fault_names_the_update_and_leaves_the_last_checkpoint(
    fault, command, sbd_run, monkeypatch
):
    shutil.copytree(sbd_run, "run")
    before = {path: path.read_bytes() for path in Path("run/checkpoints").rglob("*.*")}

    def no_space(path, **_):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    if fault == "full disk":
        monkeypatch.setattr(np, "savez", no_space)
    else:
        monkeypatch.setattr(loop, "learning_rate", lambda *_: 1e30)
    outcome = command("trainer", output_dir="run", train_steps=753)
    outcome.refused("update 753: No space" if fault == "full disk" else "not finite at update 752")
    assert {path: path.read_bytes() for path in Path("run/checkpoints").rglob("*.*")} == before


def test_a_damaged_checkpoint_falls_back_and_is_trained_again(command, sbd_run):
    run = RunFolder(shutil.copytree(sbd_run, "run"))
    path = Path("run/checkpoints/update-750/weights.npz")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    outcome = command("trainer", output_dir="run", train_steps=750, local_eval_frequency=150)
    assert "update-750 is damaged" in outcome.err and "after update 600" in outcome.err
    expected = RunFolder(sbd_run).checkpoints.numbered()[-1].weights()
    for name, value in run.checkpoints.numbered()[-1].weights().items():
        np.testing.assert_array_equal(value, expected[name])
    assert [step for step, _ in events("run/eval")["bleu"]] == [300, 450, 600, 750]


def test_fine_tuning_a_plain_model_into_sbd_freezes_it_until_w(command, untied_run):
    corpus = write_corpus(PAIRS)
    flags = {"warm_start_from": untied_run, "output_dir": "run", **corpus}
    command("trainer", **flags, hparams="hidden_size=64").refused("hidden_size is 32")
    flags |= {"model": "transformer_sbd", "hparams": "sbd_warm_steps=4,precision=float32"}
    command("trainer", **flags, train_steps=8, local_eval_frequency=2, check=True)
    run, inherited = RunFolder("run"), RunFolder(untied_run).choose()[1]
    assert run.vocabulary.pieces == RunFolder(untied_run).vocabulary.pieces
    weights = {n: run.choose(f"update-{n}")[1] for n in (2, 4, 8)}
    for name, value in inherited.items():
        np.testing.assert_array_equal(weights[4][name], value)
        assert not np.array_equal(weights[8][name], value)
    name = "backward_decoder/norm/bias"
    assert not np.array_equal(weights[2][name], weights[4][name])
    command("trainer", **flags | {"warm_start_from": "run"}).refused("did not start from")
    again = Request(Recipe(), Path("again"), None, None, warm_start_from=Path("run"))
    assert opening.choose_hparams(RunFolder("again"), again).sbd_warm_steps == 0


def test_a_run_that_dies_in_an_evaluation_loses_no_update(command, sbd_run, monkeypatch):
    run = RunFolder(shutil.copytree(sbd_run, "run"))
    with monkeypatch.context() as patched:
        patched.setattr(Checkpoint, "amend", lambda *_: signal.default_int_handler(2, None))
        assert command("trainer", output_dir="run", train_steps=754, local_eval_frequency=2).status
    assert "after update 752" in command("trainer", output_dir="run", check=True).err
    assert [step for step, _ in events("run/eval")["bleu"]][-3:] == [750, 752, 754]
    assert run.checkpoints.average().info.averaged == [752, 754]


def test_a_run_and_its_data_in_format_1_still_open(command):
    """The fixture is never regenerated. A new format adds one beside it."""
    shutil.copytree(FIXTURES / "format_1", ".", dirs_exist_ok=True)
    sources, expected = (list(read_lines(Path(name))) for name in ("run/dev.source", "dev.out"))
    assert Translator.load("run").translate(sources) == expected
    flags = {"source": "train.en", "target": "train.de", "data_dir": "data", "output_dir": "run"}
    said = command("trainer", **flags, train_steps=401, check=True).err
    assert "Preparing" not in said and "after update 400" in said
    before, after = (c.info.dev_loss for c in RunFolder("run").checkpoints.numbered()[-2:])
    assert after == pytest.approx(before, rel=0.1)
