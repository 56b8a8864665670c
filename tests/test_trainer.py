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
from tiny import GENERATED, TINY_RUN, events, write_corpus

from t2t_sbd import Translator
from t2t_sbd.decoding.engine import Engine
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.evaluation.metrics import make_bleu
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.runs.checkpoints import Checkpoint
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.training import loop
from t2t_sbd.training.job import Job
from t2t_sbd.training.options import TrainOptions
from t2t_sbd.training.plan import Plan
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
    assert train["learning_rate"][600] == pytest.approx(1.7 * (100 * 48) ** -0.5 * (1 - 599 / 750))
    assert train["speed/target_tokens_per_sec"][600] > 0
    assert b"hidden_size = 48" in train["hparams"][0].item()
    assert "_hparams_/session_start_info" in train

    dev = {tag: dict(points) for tag, points in events(sbd_run / "eval").items()}
    assert list(dev["bleu"]) == list(dev["loss"]) == [300, 450, 600, 750]
    assert GENERATED.dev_pairs(None)[0][1].encode() in dev["samples"][750].item()
    for decoder in ("forward", "backward"):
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


@pytest.mark.parametrize(
    ("updates_per_epoch", "limits", "updates", "patience"),
    [
        (2, {}, 600, 2000),
        (200, {}, 6000, 2000),
        (50_000, {}, 20_000, 2000),
        (200, {"train_steps": 100_000}, 100_000, math.inf),
        (200, {"train_steps": 5, "eval_early_stopping_steps": 7}, 5, 7),
    ],
)
def test_lengths_suit_the_set_and_the_data(updates_per_epoch, limits, updates, patience):
    hparams = HParams(learning_rate_warmup_steps=300, max_epochs=30, max_updates=20_000)
    options = TrainOptions(local_eval_frequency=200, **limits)
    plan = Plan.make(hparams, options, updates_per_epoch)
    assert (plan.updates, plan.patience) == (updates, patience)


def test_hparams_alone_train_and_a_flat_score_stops_the_run(command):
    flags = {"local_eval_frequency": 2, "eval_early_stopping_steps": 4, "eval_steps": 1}
    outcome = command("trainer", hparams=f"{PLAIN},learning_rate_constant=0", **flags, check=True)
    assert "built-in problem" in outcome.err.splitlines()[0]
    assert "has not risen since update 2" in outcome.err
    (run,) = map(RunFolder, Path("t2t_runs").glob("transformer_cpu-translate_ende_generated-*"))
    assert run.checkpoints.numbered()[-1].info.update == 6 and 0 < len(run.dev) < 200
    said = command("trainer", output_dir=run.path, train_steps=8, check=True).err
    assert "give --eval_early_stopping_steps=0 and a larger --train_steps" in said
    command("trainer", output_dir=run.path, train_steps=8, eval_early_stopping_steps=0, check=True)
    assert run.checkpoints.numbered()[-1].info.update == 8


def test_train_minutes_and_profile(command, data_dir):
    flags = {"hparams": PLAIN, "data_dir": data_dir, "output_dir": "run", "eval_steps": 1}
    command("trainer", "--profile", **flags, train_steps=11, check=True)
    (trace,) = Path("run/plugins/profile").glob("*/*.xplane.pb")
    assert b"ResourceApplyAdam" in trace.read_bytes()
    spent = RunFolder("run").checkpoints.numbered()[-1].info.progress.seconds
    outcome = command("trainer", output_dir="run", train_minutes=(spent + 0.3) / 60, check=True)
    assert "after update 11" in outcome.err and "it has trained for" in outcome.err


@pytest.mark.parametrize(
    ("flags", "phrases"),
    [
        ({"hparams": "transformer_big_sdb"}, ["'transformer_big_sbd'"]),
        ({"hparams": "transformer_cpu,hiden_size=64"}, ["'hidden_size'"]),
        ({"hparams": "transformer_cpu,hidden_size=big"}, ["whole number"]),
        ({"hparams": "transformer_cpu,num_heads=3"}, ["multiple of num_heads"]),
        ({"hparams": "transformer_cpu,label_smoothing=nan"}, ["a number"]),
        ({"hparams": "transformer_cpu,precision=bf16"}, ["float16"]),
        ({"hparams": "transformer_cpu,learning_rate=0.1"}, ["learning_rate_constant"]),
        ({"hparams": "transformer_cpu,sbd_warm_steps=5"}, ["does not use sbd_warm_steps"]),
        ({"hparams": "transformer_cpu", "model": "transformer_sbdd"}, ["'transformer_sbd'"]),
        ({"hparams": "transformer_cpu", "hparams_set": "transformer_big"}, ["one hparams set"]),
        ({"hparams": "transformer_cpu", "train_step": 5}, ["--train_steps"]),
        ({"hparams": "transformer_cpu", "schedule": "train"}, ["--local_eval_frequency"]),
        ({"hparams": "transformer_cpu", "source": "a"}, ["--target"]),
        ({"hparams": "transformer_cpu", "worker_gpu": 2}, ["sees 0 GPUs"]),
        (
            {"hparams": "transformer_cpu", "beam_size": 5},
            ["--decode_hparams=beam_size=", "decoder"],
        ),
        ({"hparams": "transformer_cpu", "hidden_size": 5}, ["--hparams=hidden_size=VALUE."]),
        ({"hparams": "transformer_cpu", "learning_rate": 1}, ["learning_rate_constant"]),
        ({"hparams": "transformer_cpu", "epochs": 5}, ["max_epochs"]),
        ({"hparams": "transformer_cpu", "colour": 5}, ["--help lists them"]),
        ({"hparams": "transformer_cpu", "vocab_size": 10**10}, ["--vocab_size must be below"]),
        (
            {"hparams": "transformer_cpu", "data_dir": "a", "output_dir": "./a"},
            ["--data_dir=a/data"],
        ),
        ({"hparams": "transformer_cpu", "output_dir": "M\udce4rz"}, ["UTF-8", "M\\xe4rz"]),
        ({"hparams": "transformer_cpu", "data_dir": "M\udce4rz"}, ["UTF-8"]),
        ({"hparams": "transformer_cpu_twin,sbd_warm_steps=3"}, ["Drop sbd_warm_steps"]),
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


@pytest.mark.parametrize("content", ["mine", "[1]", '{"format_version": 1, "name": "other"}'])
@pytest.mark.parametrize("name", ["hparams.json", "run.json"])
def test_a_foreign_folder_is_left_alone(command, name, content):
    Path("thesis").mkdir()
    Path("thesis", name).write_text(content)
    command("trainer", hparams=PLAIN, output_dir="thesis").refused("thesis", "run")
    command("decoder", output_dir="thesis").refused("thesis", "run")
    assert [path.read_text() for path in Path("thesis").iterdir()] == [content]


def test_huge_limits_are_harmless_and_a_huge_model_is_refused(command, data_dir):
    flags = {"data_dir": "data", "train_steps": 1, "eval_steps": 1, **write_corpus(PAIRS[:20])}
    huge = "max_length=1000000000,batch_size=1000000000000"
    command("trainer", hparams=f"{PLAIN},{huge}", **flags, output_dir="run", check=True)
    outcome = command("trainer", hparams=f"{PLAIN},hidden_size=1000000", **flags, output_dir="big")
    outcome.refused("GiB to train", "hidden_size")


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
    again = Job.resolve(TrainOptions(warm_start_from="run", output_dir="again", **corpus))
    assert again.hparams.sbd_warm_steps == 0
    assert DecodeOptions.for_run(run) == DecodeOptions.for_run(RunFolder(untied_run))
    assert DecodeOptions.for_run(run).lookahead == 0


def test_a_run_that_dies_in_an_evaluation_loses_no_update(command, sbd_run, monkeypatch):
    run = RunFolder(shutil.copytree(sbd_run, "run"))
    with monkeypatch.context() as patched:
        patched.setattr(Checkpoint, "amend", lambda *_, **__: signal.default_int_handler(2, None))
        assert command("trainer", output_dir="run", train_steps=754, local_eval_frequency=2).status
    assert "after update 752" in command("trainer", output_dir="run", check=True).err
    assert [step for step, _ in events("run/eval")["bleu"]][-3:] == [750, 752, 754]
    assert run.checkpoints.average().info.averaged == [752, 754]


def test_a_signal_abandons_an_evaluation_and_the_resume_repeats_it(command, sbd_run, monkeypatch):
    run, searched = RunFolder(shutil.copytree(sbd_run, "run")), []

    def search(*_):
        signal.raise_signal(signal.SIGTERM)
        searched.append("to the end")

    with monkeypatch.context() as patched:
        patched.setattr(Engine, "search", search)
        outcome = command("trainer", output_dir="run", train_steps=754, local_eval_frequency=2)
    assert (outcome.status, searched) == (143, []) and "Saved update 752" in outcome.err
    command("trainer", output_dir="run", check=True)
    assert [step for step, _ in events("run/eval")["bleu"]][-3:] == [750, 752, 754]
    assert run.checkpoints.average().info.averaged == [752, 754]


def test_a_run_with_only_its_average_left_is_not_overwritten(command, sbd_run):
    shutil.copytree(sbd_run, "run", ignore=shutil.ignore_patterns("update-*"))
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    outcome = command("trainer", hparams=PLAIN, output_dir="run", **write_corpus(PAIRS))
    outcome.refused("can be resumed", "--warm_start_from=run")
    assert {path: path.read_bytes() for path in before} == before
