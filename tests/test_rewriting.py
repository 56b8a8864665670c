"""Runs whose later stages train on the model's own translations."""

import math
import shutil

import numpy as np
import pytest
from tiny import GENERATED, TINY_RUN, events, write_corpus

import t2t_sbd
from t2t_sbd.data.batching import training_batches
from t2t_sbd.data.prepared import PreparedData
from t2t_sbd.models.phases import Phase
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.runs.format import Progress
from t2t_sbd.training.plan import Plan
from t2t_sbd.training.report import Report
from t2t_sbd.training.rewriting import Rewriting
from t2t_sbd.training.update import Updater

PAIRS, DEV = list(GENERATED.train_pairs(None))[:500], list(GENERATED.dev_pairs(None))[:30]


def flags(name):
    hparams = f"transformer_cpu_{name},{TINY_RUN},learning_rate_warmup_steps=20"
    return write_corpus(PAIRS) | write_corpus(DEV, "dev") | {"hparams": hparams}


def test_rt_takes_its_turns_and_learns(command):
    said = command("trainer", **flags("rt"), output_dir="run", train_steps=200, check=True).err
    assert "Turn 1 of 2: the backward" in said and "Turn 2 of 2: the forward" in said
    assert [path.name for path in RunFolder("run").path.glob("rewritten/*")] == ["turn-2"]
    bleu = dict(events("run/eval")["bleu"])
    assert list(bleu) == [120, 160, 200] and bleu[200] > 40
    assert events("run")["losses/kl_to_other"][-1][1] != 0

    files = write_corpus(PAIRS[:100], "new") | write_corpus(DEV, "dev")
    said = command("trainer", **files, warm_start_from="run", output_dir="tuned", train_steps=10)
    assert "Turn 1 of 2" in said.err
    assert list(dict(events("tuned/eval")["bleu"])) == [0, 6, 8, 10]


@pytest.mark.parametrize(
    ("name", "stages", "seconds"),
    [
        ("rt", "rt_turns=4,rt_pretraining=0.2", [60 * 0.7**turn for turn in range(5)]),
        ("sb", "sb_pretraining=0.4", [120, 180 * 0.7]),
    ],
)
def test_slow_rewritings_leave_every_stage_its_share_of_the_minutes(
    five_slow_minutes, name, stages, seconds
):
    given = flags(name)
    given["hparams"] += f",{stages}"
    assert five_slow_minutes(**given) == pytest.approx(seconds, abs=1.5)


def test_the_time_left_follows_the_pace_since_the_last_rewriting(monkeypatch):
    progress, lines = Progress(1), []
    monkeypatch.setattr("t2t_sbd.training.report.log.info", lines.append)
    report = Report(Plan(100, math.inf, math.inf, True, 10, 1.0), progress)
    progress.origin, progress.update, progress.seconds = (50, 9000.0, 0.5), 75, 9025.0
    report.updated(tokens=1, seconds=1.0)
    report.log()
    assert lines[-1].endswith("ETA 00:25")


def test_sb_resumes_exactly_from_within_the_rewriting_and_after_it(command, monkeypatch):
    given = flags("sb") | {"train_steps": 200, "local_eval_frequency": 190}
    command("trainer", **given, output_dir="whole", check=True)
    sources, references = zip(*DEV, strict=True)
    assert sum(map(str.__eq__, t2t_sbd.Run("whole").translate(sources), references)) >= 5

    def killed_at(owner, name, when):
        function = getattr(owner, name)

        def dying(*arguments):
            if when(*arguments):
                raise KeyboardInterrupt
            return function(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(owner, name, dying)
            assert command("trainer", **given, output_dir="broken").status == 130

    killed_at(Rewriting, "_batches", lambda *_: True)
    killed_at(Updater, "queue", lambda _, __, key, *rest: key[1] == 195)
    assert "Rewriting" not in command("trainer", output_dir="broken", check=True).err
    last = (RunFolder(name).checkpoints.numbered()[-1].weights() for name in ("whole", "broken"))
    np.testing.assert_equal(*last)
    lists = t2t_sbd.Run("whole").translator(return_beams=True).search(sources, words=False)
    assert all(len({beam.text for beam in beams}) == len(beams) > 1 for beams in lists)
    with pytest.raises(t2t_sbd.UserError, match="no prefix"):
        t2t_sbd.Run("whole").translator().translate(sources[:1], ["Der"])


def test_rt_resumes_exactly_from_within_each_turn(command, monkeypatch):
    given = flags("rt") | {"train_steps": 100, "local_eval_frequency": 35, "eval_steps": 1}
    command("trainer", **given, output_dir="whole", check=True)
    queue, deaths = Updater.queue, {75, 90}

    def dying(self, batches, key, *rest):
        if key[1] in deaths:
            deaths.remove(key[1])
            raise KeyboardInterrupt
        return queue(self, batches, key, *rest)

    monkeypatch.setattr(Updater, "queue", dying)
    statuses = [command("trainer", **given, output_dir="broken").status for _ in range(3)]
    assert statuses == [130, 130, 0]
    last = (RunFolder(name).checkpoints.numbered()[-1].weights() for name in ("whole", "broken"))
    np.testing.assert_equal(*last)


def test_rewriting_that_runs_out_of_time_keeps_the_other_pairs_as_they_are(sbd_run, data_dir):
    class Doubling:
        hparams = None

        def batch_features(self, hparams):
            return ("mark",)

        def rewrite(self, batch, phase, inference):
            return [batch, batch._replace(features={"mark": batch.target})]

    shutil.copytree(sbd_run, "run")
    data = PreparedData.open(next(data_dir.glob("translate_*")))
    rewriting = Rewriting(RunFolder("run"), data, Doubling(), "float32")
    pairs = sum(data.length_counts)
    marked = []
    for seconds in (math.inf, 0):
        rewriting.write(Phase({}, rewritten="twice"), 0, seconds)
        batches = list(training_batches(rewriting.open("twice"), ["mark"]))
        is_marked = np.concatenate([(b.features["mark"] == b.target).all(axis=1) for b in batches])
        assert (~is_marked).sum() == pairs
        marked.append(is_marked.sum())
    assert marked[0] == pairs > 2 * marked[1] > 0
