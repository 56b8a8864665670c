"""What users stored with a release still opens. The fixtures are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from tiny import FIXTURES

from t2t_sbd import Translator, UserError
from t2t_sbd.data.lines import read_lines
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.training.job import Job
from t2t_sbd.training.options import TrainOptions

FORMAT_1 = FIXTURES / "format_1"
EXPECTED = json.loads((FORMAT_1 / "more_runs/expected.json").read_bytes())
SOURCES, TARGETS = (list(read_lines(FORMAT_1 / f"train.{side}"))[:3] for side in ("en", "de"))


@pytest.fixture
def stored():
    shutil.copytree(FORMAT_1, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("more_runs"))
    shutil.copytree(FORMAT_1 / "more_runs", ".", dirs_exist_ok=True)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_run_translates_and_scores_as_it_did(name):
    translator = Translator.load(FORMAT_1 / "more_runs" / name, process_text=False)
    assert translator.translate(SOURCES) == EXPECTED[name]["translations"]
    log_probs = [score.log_prob for score in translator.score(SOURCES, TARGETS)]
    assert log_probs == pytest.approx(EXPECTED[name]["log_probs"], rel=1e-5)


@pytest.mark.parametrize("name", [name for name in EXPECTED if "command" in EXPECTED[name]])
def test_a_run_resumes_under_its_command_and_ends_where_it_would_have(name, stored, command):
    said = command("trainer", *EXPECTED[name]["command"], check=True).err
    assert "after update 50" in said and "Preparing" not in said and "Changed" not in said
    last = RunFolder(name).checkpoints.numbered()[-1].info
    assert last.dev_loss == pytest.approx(EXPECTED[name]["dev_loss_at_end"], rel=1e-4)


def test_the_first_fixture_opens_and_resumes(stored, command):
    sources, expected = (list(read_lines(Path(name))) for name in ("run/dev.source", "dev.out"))
    assert Translator.load("run", process_text=False).translate(sources) == expected
    flags = {"source": "train.en", "target": "train.de", "data_dir": "data", "output_dir": "run"}
    said = command("trainer", **flags, train_steps=401, check=True).err
    assert "Preparing" not in said and "after update 400" in said
    before, after = (c.info.dev_loss for c in RunFolder("run").checkpoints.numbered()[-2:])
    assert after == pytest.approx(before, rel=0.1)


def test_the_released_fine_tuning_command_builds_on_a_stored_run(stored, command):
    flags = {"source": "train.en", "target": "train.de", "output_dir": "new", "train_steps": 2}
    rate = "--hparams=learning_rate_constant=0.2"
    command("trainer", rate, warm_start_from="transformer", **flags, check=True)
    parent, tuned = RunFolder("transformer"), RunFolder("new")
    assert tuned.hparams == parent.hparams.replace(learning_rate_constant=0.2, replay=4.0)
    assert tuned.record.decode_defaults == parent.record.decode_defaults
    np.testing.assert_equal(tuned.choose("update-0")[1], parent.choose()[1])


def test_no_live_default_reaches_a_stored_run(monkeypatch):
    """A setting that is added without an entry in format_1.json fails here."""
    runs = [RunFolder(path.parent) for path in FORMAT_1.rglob("run.json")]
    given = []
    monkeypatch.setattr(HParams, "of", classmethod(lambda cls, **v: given.append((cls, v))))
    for run in runs:
        _ = run.hparams
        assert run.record.decode_defaults.keys() == DecodeOptions().remembered().keys()
    assert len(given) == 8
    for cls, values in given:
        assert values.keys() == cls.declared().keys()


def test_a_default_folder_is_found_though_its_name_lacks_the_changes(stored):
    Path("t2t_runs").mkdir()
    folder = Path("abd").rename("t2t_runs/transformer_cpu_abd-train.en-train.de")
    hparams = EXPECTED["abd"]["command"][0].removeprefix("--hparams=")
    options = TrainOptions(hparams=hparams, source="train.en", target="train.de")
    assert Job.resolve(options).run.path == folder
    with pytest.raises(UserError, match="other settings"):
        Job.resolve(options.replace(hparams="transformer_cpu_abd"))
