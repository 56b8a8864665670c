"""Which run, and which hyperparameters, a command stands for."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest
from tiny import GENERATED, TINY_RUN, write_corpus

from t2t_sbd import UserError, registry
from t2t_sbd.models.sbd import SbdHParams, TransformerSbd
from t2t_sbd.settings import setting
from t2t_sbd.training.job import Job
from t2t_sbd.training.options import TrainOptions
from t2t_sbd.training.starts import Fresh, Resumed

SBD = f"transformer_cpu_sbd,{TINY_RUN}"


@pytest.fixture
def job():
    corpus = write_corpus(GENERATED.train_pairs(None)[:40])
    return lambda **keywords: Job.resolve(TrainOptions.of(**corpus, **keywords))


def begin(job):
    """Leaves what a first checkpoint would, without the training."""
    job.write(job.prepare_data())
    (job.run.checkpoints.folder / "update-1").mkdir(parents=True)
    return job.run.path


def test_a_named_set_is_not_ignored_because_the_stored_run_began_from_it(job):
    baseline = begin(job(hparams=SBD, model="transformer", output_dir="baseline"))
    tuned = job(hparams="transformer_cpu_sbd", warm_start_from=baseline, output_dir="tuned")
    assert (tuned.hparams.model, tuned.hparams.hidden_size) == ("transformer_sbd", 48)
    with pytest.raises(UserError, match="model is transformer in the run"):
        job(hparams=SBD, output_dir=baseline)
    with pytest.raises(UserError, match="another architecture"):
        job(hparams="transformer_big", warm_start_from=baseline, output_dir="tuned")


def test_the_default_folder_tells_an_ablation_from_the_full_model(job):
    commands = [
        {"hparams": "transformer_cpu_sbd,sbd_hidden_weight=0"},
        {"hparams": "transformer_cpu_sbd"},
        {"hparams": "transformer_cpu_sbd,sbd_logit_weight=0"},
        {"hparams": "transformer_cpu_sbd", "warm_start_from": "parent"},
    ]
    begin(job(hparams="transformer_cpu", output_dir="parent"))
    folders = []
    for keywords in commands:
        assert not isinstance(job(**keywords).start, Resumed)
        folders.append(begin(job(**keywords)))
    assert [job(**keywords).run.path for keywords in commands] == folders
    assert folders[0].name == "transformer_cpu_sbd-train.en-train.de-sbd_hidden_weight=0"


def test_a_command_resumes_its_run_after_a_release_has_changed_the_set(job, monkeypatch):
    command = {"hparams": "transformer_cpu,label_smoothing=0.2"}
    first = job(**command)
    begin(first)
    later = first.hparams.replace(hidden_size=64, batch_size=99)
    monkeypatch.setitem(registry.hparams_sets._entries, "transformer_cpu", lambda: later)
    again = job(**command)
    assert (again.run.path, again.hparams, again.start.changes) == (
        first.run.path,
        first.hparams,
        [],
    )
    assert job(**command, output_dir="new").hparams.hidden_size == 64
    assert job(**command, warm_start_from=first.run.path).hparams.hidden_size == 128


def test_a_run_from_a_plug_in_asks_for_it(command, sbd_run):
    shutil.copytree(sbd_run, "run")
    stored = json.loads(Path("run/hparams.json").read_text())
    Path("run/hparams.json").write_text(json.dumps(stored | {"model": "transformer_theirs"}))
    for name in ("trainer", "decoder", "exporter", "avg"):
        command(name, output_dir="run").refused("'transformer_theirs'", "--t2t_usr_dir")
    again = command("trainer", output_dir="run", hparams=SBD, model="transformer_theirs")
    again.refused("--t2t_usr_dir")
    command("trainer", problem="translate_ende_mine").refused("Did you mean", "--t2t_usr_dir")


def test_a_folder_that_another_trainer_used_meanwhile_is_not_overwritten(job):
    waiting = job(hparams="transformer_cpu", output_dir="run")
    assert type(waiting.start) is Fresh
    begin(job(hparams="transformer_cpu", output_dir="run"))
    with pytest.raises(UserError, match="Another trainer"), waiting.claimed():
        pass


def test_no_later_default_reaches_a_model_that_the_command_put_in(job, monkeypatch):
    command = {"hparams": "transformer_cpu", "model": "transformer_sbd", "output_dir": "run"}
    begin(job(**command))

    @dataclasses.dataclass(frozen=True)
    class Later(SbdHParams):
        sbd_temperature: float = setting(2.0, "")

    monkeypatch.setattr(TransformerSbd, "hparams_class", Later)
    assert job(**command).hparams.sbd_temperature == 1
    assert job(**command | {"output_dir": "new"}).hparams.sbd_temperature == 2


def test_a_sets_name_that_was_only_inherited_does_not_stand_for_the_runs_values(job):
    begin(job(hparams="transformer_cpu_sbd", model="transformer", output_dir="baseline"))
    begin(job(warm_start_from="baseline", output_dir="tuned"))
    with pytest.raises(UserError, match="model is transformer in the run"):
        job(hparams="transformer_cpu_sbd", warm_start_from="baseline", output_dir="tuned")
