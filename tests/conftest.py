import collections
import contextlib
import gc
import importlib
import io
import os
import types
from pathlib import Path
from typing import NamedTuple

import filelock
import pytest

from t2t_sbd.runtime import start_tensorflow

os.environ["CUDA_VISIBLE_DEVICES"] = ""
start_tensorflow()
gc.freeze()
gc.set_threshold(100_000, 50)  # Tracing makes many objects, which would be scanned again and again.

import tensorflow as tf  # noqa: E402
from tiny import TINY_RUN, UNTIED, UNTIED_VOCABULARY  # noqa: E402

# Two CPU devices for the replica tests; they can only be made before the first op.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def refused(self, *phrases):
        """Asserts a failure whose last line names each phrase."""
        assert self.status == 1, self
        last = self.err.splitlines()[-1]
        assert last.startswith("Error: ") and "Traceback" not in self.err, self.err
        for phrase in phrases:
            assert str(phrase) in last


def run_command(name, *arguments, check=False, **flags):
    """Runs a command in this process. A keyword is a flag."""
    arguments = [*map(str, arguments), *(f"--{key}={value}" for key, value in flags.items())]
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = importlib.import_module(f"t2t_sbd.cli.{name}").main(arguments)
    outcome = Outcome(status, out.buffer.getvalue().decode(), err.getvalue())
    assert not check or status == 0, outcome.err
    return outcome


@pytest.fixture(scope="session")
def command():
    return run_command


@pytest.fixture
def five_slow_minutes(monkeypatch):
    """Trains for five minutes, in which an update takes a second and a rewriting all that it may.

    Returns the updates of each stage.
    """
    clock, updates = [0.0], collections.Counter()

    def queue(self, batches, key, phase, rate):
        clock[0] += 1
        updates[phase.rewritten] += 1
        return lambda: {"loss": 1.0}

    def write(self, phase, update, seconds_left):
        clock[0] += 0.3 * seconds_left

    def train(**flags):
        flags |= {"train_minutes": 5, "local_eval_frequency": 1000, "eval_steps": 1}
        run_command("trainer", **flags, output_dir="run", check=True)
        assert clock[0] == pytest.approx(300, abs=1)
        return list(updates.values())

    replacements = {
        "loop.time": types.SimpleNamespace(monotonic=lambda: clock[0]),
        "update.Updater.queue": queue,
        "rewriting.Rewriting.write": write,
        "rewriting.Rewriting.open": lambda self, name: self._data,
    }
    for name, replacement in replacements.items():
        monkeypatch.setattr(f"t2t_sbd.training.{name}", replacement)
    return train


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared():
    """Recorded outputs and research corpora that may not be redistributed."""
    folder = Path(os.environ.get("T2T_SBD_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "t2t_reference").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no reference data in {folder}")
    return folder


@pytest.fixture(scope="session")
def reference(shared):
    return shared / "t2t_reference"


@pytest.fixture(scope="session")
def made_once(tmp_path_factory, worker_id):
    """Runs a command in the first test process to ask, and returns the folder that it fills."""
    base = tmp_path_factory.getbasetemp()
    base = base if worker_id == "master" else base.parent

    def make(name, command, flag, **flags):
        with filelock.FileLock(base / f"{name}.lock"):
            if not (base / name).exists():
                run_command(command, **{flag: base / name}, **flags, check=True)
        return base / name

    return make


@pytest.fixture(scope="session")
def data_dir(made_once):
    """Holds the built-in problem, prepared."""
    return made_once("data", "datagen", "data_dir", problem="translate_ende_generated")


@pytest.fixture(scope="session")
def sbd_run(made_once, data_dir):
    """A small SBD model that has learnt much of the built-in problem. Do not change it."""
    return made_once(
        *("sbd", "trainer", "output_dir"),
        hparams=f"transformer_cpu_sbd,{TINY_RUN},sbd_warm_steps=150,average_checkpoints=2",
        data_dir=data_dir,
        train_steps=750,
        local_eval_frequency=150,
        log_step_count_steps=50,
    )


@pytest.fixture(scope="session")
def untied_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "untied"
    flags = {"t2t_dir": UNTIED, "vocab_file": UNTIED_VOCABULARY, "output_dir": folder}
    run_command("importer", **flags, check=True)
    return folder


@pytest.fixture(scope="session")
def reference_runs(tmp_path_factory, reference):
    """The recorded pre-norm and post-norm models, imported."""
    vocabulary = reference / "subwords/vocab.translate_ende_multi30k.4096.subwords"
    runs = {n: tmp_path_factory.mktemp("runs") / n for n in ("checkpoint", "checkpoint_postnorm")}
    for name, folder in runs.items():
        flags = {"t2t_dir": reference / name, "vocab_file": vocabulary, "output_dir": folder}
        run_command("importer", **flags, check=True)
    return runs
