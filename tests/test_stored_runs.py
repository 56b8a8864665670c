"""What users stored with a release still opens. The fixtures are never regenerated."""

import json
import shutil
from pathlib import Path

import pytest
from tiny import FIXTURES

from t2t_sbd import Translator
from t2t_sbd.data.lines import read_lines
from t2t_sbd.run_folder import RunFolder

FORMAT_1 = FIXTURES / "format_1"
EXPECTED = json.loads((FORMAT_1 / "more_runs/expected.json").read_bytes())
SOURCES, TARGETS = (list(read_lines(FORMAT_1 / f"train.{side}"))[:3] for side in ("en", "de"))


@pytest.fixture
def stored():
    shutil.copytree(FORMAT_1, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("more_runs"))
    shutil.copytree(FORMAT_1 / "more_runs", ".", dirs_exist_ok=True)
    record = Path("tuned/run.json")
    record.write_text(record.read_text().replace("/srv/example", str(Path.cwd())))


@pytest.mark.parametrize("name", EXPECTED)
def test_a_run_translates_and_scores_as_it_did(name):
    translator = Translator.load(FORMAT_1 / "more_runs" / name)
    assert translator.translate(SOURCES) == EXPECTED[name]["translations"]
    log_probs = [score.log_prob for score in translator.score(SOURCES, TARGETS)]
    assert log_probs == pytest.approx(EXPECTED[name]["log_probs"], rel=1e-5)


@pytest.mark.parametrize("name", [name for name in EXPECTED if "command" in EXPECTED[name]])
def test_a_run_resumes_under_its_command_and_ends_where_it_would_have(name, stored, command):
    said = command("trainer", *EXPECTED[name]["command"], check=True).err
    assert "after update 50" in said and "Preparing" not in said and "Changed" not in said
    last = RunFolder(name).checkpoints.numbered()[-1].info
    assert last.dev_loss == pytest.approx(EXPECTED[name]["dev_loss_at_end"], rel=1e-4)
