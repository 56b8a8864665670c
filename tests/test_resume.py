"""Real processes, killed at seeded random moments, end where an unbroken run does."""

import json
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from tiny import GENERATED, ROOT, TINY_RUN, events, isolated, write_corpus

from t2t_sbd.runs.folder import RunFolder

UPDATES = 60
HALF_WRITTEN = ".partial-*/new"  # An empty staging folder is left for ten minutes.


def flags_for(changes="", **more):
    pairs = list(GENERATED.train_pairs(None))
    return {
        **write_corpus(pairs[:300]),
        **write_corpus(pairs[300:303], "dev"),
        "hparams": f"transformer_cpu_sbd,{TINY_RUN},batch_size=256,average_checkpoints=3,{changes}",
        "train_steps": UPDATES,
        "local_eval_frequency": 10,
        "log_step_count_steps": 1,
        "keep_checkpoint_max": 3,
        **more,
    }


def command_line(flags):
    return [sys.executable, str(ROOT / "bin/t2t-sbd-trainer")] + [
        f"--{name}={value}" for name, value in flags.items()
    ]


def start_and_wait_for(update, flags):
    process = subprocess.Popen(command_line(flags), stderr=subprocess.PIPE, text=True)
    said = []
    for line in process.stderr:
        said.append(line)
        if line.startswith("update ") and int(line.split()[1].rstrip(":")) >= update:
            return process
    raise AssertionError("".join(said))


def assert_same_run(first, second, tolerance=0.0):
    ours, theirs = (RunFolder(path).checkpoints for path in (first, second))
    assert [p.name for p in ours.folders()] == [p.name for p in theirs.folders()]
    newest = [checkpoints.numbered()[-1] for checkpoints in (ours, theirs)]
    pairs = [[c.weights() for c in newest], [ours.average().weights(), theirs.average().weights()]]
    for a, b in [*pairs, [c.optimizer() for c in newest]]:
        for name in a:
            np.testing.assert_allclose(a[name], b[name], 0, tolerance, err_msg=name)
    ours, theirs = (vars(c.info.progress) | {"seconds": 0} for c in newest)
    assert ours == theirs | {"best_loss": pytest.approx(theirs["best_loss"], rel=0, abs=tolerance)}
    for folder, tags in [("", ["loss", "sbd/lambda"]), ("eval", ["loss", "bleu"])]:
        a, b = events(Path(first, folder)), events(Path(second, folder))
        for tag in tags:
            np.testing.assert_allclose(
                np.array(a[tag], float), np.array(b[tag], float), 0, tolerance
            )


@pytest.mark.parametrize(("replicas", "precision"), [(1, "float32"), (2, "float16")])
def test_kills_and_signals_change_nothing(command, replicas, precision):
    flags = flags_for(f"precision={precision}", cpu_replicas=replicas)
    command("trainer", **flags, output_dir="unbroken", check=True)
    flags["output_dir"] = "broken"

    if replicas == 1:  # Each start takes seconds, and both cases have the harder kill below.
        with start_and_wait_for(11, flags) as process:
            time.sleep(random.Random(replicas).uniform(0, 0.3))
            process.kill()
    with start_and_wait_for(22, flags) as process:
        number = signal.SIGTERM if replicas == 1 else signal.SIGINT
        process.send_signal(number)
        said = process.stderr.read()
    assert process.returncode == 128 + number and "Saved update" in said and "Traceback" not in said
    with start_and_wait_for(0, flags) as process:  # this one dies while it writes a checkpoint
        while process.poll() is None and not list(Path("broken/checkpoints").glob(HALF_WRITTEN)):
            time.sleep(0.0005)
        process.kill()
    assert process.returncode == -signal.SIGKILL

    command("trainer", **flags, check=True)
    assert_same_run("broken", "unbroken")
    assert not list(Path("broken").rglob(HALF_WRITTEN))


def test_two_workers_equal_two_replicas_and_resume_after_one_is_killed(command):
    """TensorFlow's workers listen on every interface, so they get a network of their own."""
    flags = flags_for(train_steps=30)
    command("trainer", **flags, cpu_replicas=2, output_dir="replicas", check=True)
    line = json.dumps(command_line(flags | {"output_dir": "workers"}))
    subprocess.run([*isolated(), sys.executable, ROOT / "tests/two_workers.py", line], check=True)
    assert "after update 10" in Path("worker-1.log").read_text()
    assert_same_run("workers", "replicas", tolerance=1e-5)
    writers = {path.name.split(".")[-3] for path in Path("workers").rglob("events.*")}
    assert writers == set(Path("chiefs").read_text().split())
