"""Checkpoints: which are kept, and that damage or a fault never costs more than one."""

import errno
import json
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from tiny import FIXTURES

from t2t_sbd.runs.checkpoints import Checkpoint, Checkpoints, UnreadableCheckpoint
from t2t_sbd.runs.format import Info, Progress

ARRAYS = {"w": np.arange(6000, dtype="float32").reshape(20, 300), "b": np.ones(3, "float32")}


def test_pruning_keeps_the_best_and_the_choice_follows_dev_bleu(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    for update, bleu in enumerate([5, 30, 10, 20, 15], 1):
        checkpoints.save(Info(update, dev_bleu=bleu), ARRAYS, ARRAYS)
        checkpoints.prune(keep=3)
    assert [c.info.update for c in checkpoints.ranked()] == [2, 4, 5, 3]
    assert {p.parent.name for p in tmp_path.glob("*/optimizer.npz")} == {"update-4", "update-5"}
    for bleu, best in [(29, "update-2"), (31, "average")]:
        checkpoints.save(Info(5, dev_bleu=bleu, averaged=[4, 5]), ARRAYS)
        assert checkpoints.ranked()[0].folder.name == best


@pytest.mark.parametrize("call", ["fsync", "rename"])
def test_a_fault_at_any_moment_of_a_save_leaves_the_old_or_the_new(call, tmp_path, monkeypatch):
    checkpoints, real, left = Checkpoints(tmp_path), getattr(os, call), [0]
    checkpoints.save(Info(0, averaged=[0]), ARRAYS)

    def failing(*arguments):
        left[0] -= 1
        if left[0] == 0:
            raise OSError(errno.EIO, "Input/output error")
        return real(*arguments)

    monkeypatch.setattr(os, call, failing)
    for moment in range(1, 7 if call == "fsync" else 3):
        left[0] = moment
        with pytest.raises(OSError, match="Input/output"):
            checkpoints.save(Info(moment, averaged=[moment]), ARRAYS)
        np.testing.assert_equal(checkpoints.average().weights(), ARRAYS)


@pytest.mark.parametrize(
    ("version", "file"), [(2, "weights.npz"), (2, "info.json"), (1, "weights.npz")]
)
def test_a_flipped_bit_is_noticed_or_harmless(version, file, tmp_path):
    sound = Checkpoints(tmp_path).save(Info(7, dev_bleu=3.5, progress=Progress(1, 7)), ARRAYS)
    if version == 1:
        shutil.copy(FIXTURES / "format_1/run/checkpoints/update-400/info.json", sound.folder)
        sound = Checkpoint.open(sound.folder)
    path = sound.folder / file
    content, noticed = path.read_bytes(), 0
    ends = [*range(8 * 200), *range(8 * (len(content) - 330), 8 * len(content))]  # the headers
    for bit in ends if version == 1 else random.Random(0).sample(ends, 500):
        flipped = bytearray(content)
        flipped[bit // 8] ^= 1 << bit % 8
        path.write_bytes(flipped)
        try:
            found = Checkpoint.open(sound.folder)
            np.testing.assert_equal(found.weights(), ARRAYS, err_msg=str(bit))
            assert found == sound
        except UnreadableCheckpoint:
            noticed += 1
    assert noticed > 400


def test_a_field_of_a_later_release_is_ignored(tmp_path):
    sound = Checkpoints(tmp_path).save(Info(7, progress=Progress(1, 7)), ARRAYS)
    path = sound.folder / "info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"dev_chrf": 50}))
    assert Checkpoint.open(sound.folder) == sound


def test_one_that_the_trainer_prunes_meanwhile_is_not_called_damaged(command, sbd_run, monkeypatch):
    shutil.copytree(sbd_run, "run")
    last = Checkpoints.last

    def pruning(self, count):
        members = last(self, count)
        shutil.rmtree(members[0].folder)
        return members

    monkeypatch.setattr(Checkpoints, "last", pruning)
    said = command("avg", output_dir="run", n=3, check=True).err
    assert "pruned by the trainer" in said and "damaged" not in said
    assert Checkpoints(Path("run/checkpoints")).average().info.averaged == [600, 750]
