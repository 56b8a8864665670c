"""--monolingual, on the built-in problem."""

import shutil

import pytest
from tiny import GENERATED, TINY_RUN, write_corpus, write_text

from t2t_sbd.data.batching import training_pairs
from t2t_sbd.data.prepared import PreparedData, read_split
from t2t_sbd.decoding.translator import Translator
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.training import back_translation, driver
from t2t_sbd.training.back_translation import TAG, BackTranslation

PAIRS, DEV = list(GENERATED.train_pairs(None)), list(GENERATED.dev_pairs(None))[:20]
LINES = [target for _, target in PAIRS[200:1000]]
HPARAMS = f"transformer_cpu,{TINY_RUN},learning_rate_warmup_steps=10"


@pytest.fixture
def flags():
    spoilt = ["", DEV[0][1], DEV[1][1].upper(), "sehr lang " * 1000]
    files = write_corpus(PAIRS[:200]) | write_corpus(DEV, "dev")
    return files | {"monolingual": write_text("more.de", spoilt + LINES), "hparams": HPARAMS}


def test_one_command_trains_on_the_tagged_mixture_and_survives_a_kill(command, flags, monkeypatch):
    flags |= {"output_dir": "run", "train_steps": 300}
    monkeypatch.setattr(back_translation, "_CHUNK", 300)
    save = BackTranslation._save

    def killed(self, state):
        if state.lines > 300:  # The second chunk is in the files, but not in the state.
            raise KeyboardInterrupt
        save(self, state)

    with monkeypatch.context() as patch:
        patch.setattr(BackTranslation, "_save", killed)
        assert command("trainer", **flags).status == 130
    command("trainer", output_dir="run").refused("Repeat the command")
    said = command("trainer", **flags, check=True).err
    assert "This run is finished" in said and "pairs from 804 monolingual" in said

    run = RunFolder("run")
    stages = run.path / "back-translation"
    assert RunFolder(stages / "reverse").dev == [pair[::-1] for pair in DEV] and run.dev == DEV
    reverse = Translator.load(stages / "reverse", beam_size=1, process_text=False)
    found = zip(reverse.search(LINES, words=False), LINES, strict=True)
    made = [(best.text + TAG, line) for (best,), line in found if not best.truncated]
    assert read_split(stages, "made") == made
    assert run.vocabulary.digest != reverse.vocabulary.digest
    (folder,) = stages.glob("text-*")
    learnt = [
        tuple(run.vocabulary.decode([ids[:-1] for ids in pair]))
        for pair in training_pairs(PreparedData.open(folder))
    ]
    tagged = [pair for pair in learnt if pair[0].endswith(TAG)]  # Unbalanced ones are dropped.
    assert set(tagged) <= set(made) and len(tagged) > 700
    assert set(learnt) - set(tagged) == set(PAIRS[:200])
    assert len(tagged) / len(learnt) == pytest.approx(2 / 3, abs=0.03)
    per_epoch = sum(n * c for n, c in enumerate(PreparedData.open(folder).length_counts)) / 512
    assert run.checkpoints.numbered()[-1].info.progress.block == pytest.approx(
        300 / per_epoch, abs=2
    )

    write_text("more.de", LINES[:5])
    command("trainer", output_dir="run", train_steps=301).refused("other monolingual text")
    flags["monolingual"].unlink()
    shutil.move("run", "moved")
    assert "after update 300" in command("trainer", output_dir="moved", train_steps=301).err


def test_what_cannot_be_back_translated_is_refused_before_any_training(command, flags, tmp_path):
    command("trainer", **flags, task="summarization").refused("--monolingual is for translation")
    write_text("more.de", ["", DEV[3][1]])
    command("trainer", **flags).refused("more.de has no sentence")
    flags["monolingual"].write_bytes(b"Gut.\n" * 9 + b"Gr\xfc\xdfe.\n")
    command("trainer", **flags).refused("more.de, line 10")
    assert not list(tmp_path.rglob("checkpoints"))


def test_a_warm_start_replays_its_parent_backwards_and_resumes_with_no_raw_text(
    command, flags, sbd_run, monkeypatch
):
    files = {k: flags.pop(k) for k in ("source", "target", "dev_source", "dev_target")}
    given = {"warm_start_from": sbd_run, "monolingual": write_text("few.de", LINES[:20])}
    replayed, replay = [], driver.replayed_pairs
    monkeypatch.setattr(
        driver, "replayed_pairs", lambda *a: replayed.append(replay(*a)) or replayed[-1]
    )
    said = command("trainer", **files, **given, output_dir="run", train_steps=3, check=True).err
    assert "the reverse model will help little" in said
    assert RunFolder("run/back-translation/reverse").hparams.model == "transformer"
    assert sorted(pair[::-1] for pair in replayed[0]) == sorted(replayed[1]) != []
    for file in files.values():
        file.unlink()
    assert "after update 3" in command("trainer", output_dir="run", train_steps=4, check=True).err
