"""t2t_sbd.train and Run, models under Keras's own training, and plug-ins."""

import gc
import os
import random
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
import pytest
from tiny import GENERATED, NO_DROPOUT, TINY_RUN, random_batch, tiny_model, write_corpus

import t2t_sbd
from t2t_sbd import UserError, registry
from t2t_sbd.export.saved_model import SavedTranslator
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.runs.loading import get_weights
from t2t_sbd.runtime import muted
from t2t_sbd.training import driver

PAIRS = GENERATED.train_pairs(None)[:60]
SOURCES = [source for source, _ in PAIRS[:3]]
TINY = {"hparams": f"transformer_cpu,{TINY_RUN}", "train_steps": 4}

PLUG_IN = """
import dataclasses
import pathlib

import keras

from t2t_sbd.hyperparameters import HParams
from t2t_sbd.layers.stacks import Block
from t2t_sbd.models.transformer import Transformer
from t2t_sbd.registry import register_model
from t2t_sbd.settings import setting


@dataclasses.dataclass(frozen=True)
class MineHParams(HParams):
    mine_weight: float = setting(0.5, "")
    mine_file: pathlib.Path | None = setting(None, "")
    mine_layers: tuple[int, ...] = setting((1, 2), "")


class MyBlock(Block):
    def __init__(self, hparams, memories):
        super().__init__(hparams, memories)
        layers = [keras.layers.Dense(3, "tanh"), keras.layers.Dense(hparams.hidden_size)]
        self.extra = {"adapter": keras.Sequential(layers)}
        self._norm = keras.layers.LayerNormalization()
        self.weight = hparams.mine_weight

    def transform(self, x, context):
        return super().transform(x, context) + self.weight * self.extra["adapter"](self._norm(x))


@register_model
class TransformerMine(Transformer):
    hparams_class = MineHParams
    block_class = MyBlock
"""


@pytest.fixture
def plug_in(monkeypatch):
    monkeypatch.setattr(registry.models, "_entries", dict(registry.models._entries))
    Path("mine").mkdir()
    Path("mine/__init__.py").write_text(PLUG_IN)
    return "mine"


def test_pairs_in_memory_off_the_main_thread_give_the_commands_run(command):
    command("trainer", **TINY, **write_corpus(PAIRS), output_dir="files", check=True)
    state = random.getstate(), np.random.get_state()[1].tolist()
    with ThreadPoolExecutor() as pool:
        run = pool.submit(t2t_sbd.train, **TINY, corpus=iter(PAIRS), output_dir="memory").result()
    assert (random.getstate(), np.random.get_state()[1].tolist()) == state
    np.testing.assert_equal(get_weights(run.model()), RunFolder("files").choose()[1])

    before = run.translate(SOURCES, extra_length=2)
    t2t_sbd.train(output_dir="memory", train_steps=np.int64(150))
    after = run.translate(SOURCES, extra_length=2)
    assert before != after == t2t_sbd.Translator.load("memory", extra_length=2).translate(SOURCES)
    exported = SavedTranslator(run.export("export", extra_length=2)).search(SOURCES)
    assert [best.text for (best,) in exported] == after


@pytest.mark.parametrize(
    ("keywords", "phrase"),
    [
        ({"train_step": 5}, "train_steps"),
        ({"train_steps": "5"}, "whole number"),
        ({"train_steps": True}, "whole number"),
        ({"source": [("A dog.", "Ein Hund.")]}, "must be a path"),
        ({"corpus": ["ab", ("c", "d")]}, r"corpus\[0\] must be two strings"),
        ({"corpus": [("a", "b"), ("c", None)]}, r"corpus\[1\] must be two strings"),
        ({"corpus": [{"en": "a", "de": "b"}]}, r"corpus\[0\] must be two strings"),
        ({"corpus": 5}, "corpus"),
    ],
)
def test_a_mistake_raises_user_error_before_any_work(keywords, phrase):
    with pytest.raises(UserError, match=phrase):
        t2t_sbd.train(**TINY | keywords)
    assert list(Path().iterdir()) == []


def test_neither_training_nor_translating_keeps_its_model_alive(monkeypatch):
    weights, build = [], driver.build_model

    def watched(*arguments):
        model = build(*arguments)
        weights.append(weakref.ref(model.embedding.output_matrix.value.values[0].handle))
        return model

    monkeypatch.setattr(driver, "build_model", watched)
    translator = t2t_sbd.train(**TINY, corpus=PAIRS).translator(extra_length=1)
    translator.translate(SOURCES)
    weights.append(weakref.ref(translator.model.embedding.output_matrix.value.handle))
    del translator
    gc.collect()
    assert [weight() for weight in weights] == [None, None]


def test_python_sets_tensorflow_up_as_the_commands_do(plug_in):
    script = (
        "import t2t_sbd.registry as r, pathlib; r.import_user_directory(pathlib.Path('mine'))\n"
        "import keras, tensorflow as tf; tf.constant(1) + 1\n"
        "print(keras.backend.backend(), tf.config.experimental.tensor_float_32_execution_enabled())"
    )
    env = {k: v for k, v in os.environ.items() if not k.startswith("TF_")} | {
        "KERAS_BACKEND": "jax"
    }
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("tensorflow False\n", "")


def test_a_plug_in_has_a_setting_and_keras_layers_that_train_save_and_export(plug_in, command):
    flags = write_corpus(PAIRS) | {"t2t_usr_dir": plug_in, "output_dir": "run", "train_steps": 4}
    flags |= {
        "hparams": f"transformer_cpu,{TINY_RUN},mine_weight=2,mine_file=a",
        "local_eval_frequency": 2,
    }
    command("trainer", **flags).refused("does not use mine_weight", "--model=transformer_mine")
    command("trainer", **flags, model="transformer_mine", check=True)
    run = t2t_sbd.Run("run")
    assert (run.hparams.mine_weight, run.hparams.mine_file) == (2, Path("a"))
    assert run.hparams.mine_layers == (1, 2)
    early, late = (get_weights(run.model(f"update-{n}")) for n in (2, 4))
    added = [name for name in late if "/extra/adapter/" in name or "/_norm/" in name]
    assert len(added) == 2 * 6 and len(late) == len(run.model().weights)
    assert not any(np.array_equal(early[name], late[name]) for name in added)

    command("avg", output_dir="run", t2t_usr_dir=plug_in, check=True)
    exported = SavedTranslator(run.export(extra_length=2)).search(SOURCES)
    assert [best.text for (best,) in exported] == run.translate(SOURCES, extra_length=2)
    with pytest.raises(UserError, match="no place for"):
        run.export(format="ctranslate2")
    run.model("update-4").save("mine.keras")
    np.testing.assert_equal(get_weights(keras.saving.load_model("mine.keras")), late)


def test_a_notebook_cell_can_run_twice_but_cannot_take_a_built_in_name(plug_in):
    cells = [{"__name__": "__main__"} for _ in range(2)]
    for cell in cells:
        exec(PLUG_IN, cell)
    assert registry.models["transformer_mine"] is cells[1]["TransformerMine"]
    with pytest.raises(UserError, match="Two models are named 'transformer_sbd'"):
        exec(PLUG_IN.replace("TransformerMine", "TransformerSbd"), cells[0])


def test_fit_with_a_compiled_loss_learns_and_drops_out():
    model, (source, target, _) = tiny_model(), random_batch()
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=0)
    model.compile(keras.optimizers.Adam(0.01), loss)
    first, second = (model((source, target), training=True) for _ in range(2))
    assert not np.allclose(first, second)
    model.fit((source, target), target, epochs=60, verbose=0)
    assert (model.predict((source, target), verbose=0).argmax(2) == target)[target > 0].all()


def test_fit_with_no_loss_takes_a_model_through_its_phases():
    model = tiny_model("transformer_sbd", sbd_warm_steps=5, **NO_DROPOUT)
    pairs, initial = random_batch()[:2], get_weights(model)
    model.compile(keras.optimizers.Adam(0.02))
    with pytest.warns(UserWarning, match="Gradients do not exist"):
        model.fit(pairs, epochs=5, verbose=0)
    for name, value in get_weights(model).items():
        untouched = name.startswith(("decoder/", "hidden_map/"))
        assert np.array_equal(value, initial[name]) == untouched, name
    before = model.evaluate(pairs, verbose=0)
    model.fit(pairs, epochs=40, verbose=0)
    assert model.evaluate(pairs, verbose=0) < 0.3 < 2 < before
    assert not np.array_equal(get_weights(model)["hidden_map/kernel"], initial["hidden_map/kernel"])


def test_fit_goes_on_where_a_run_or_a_saved_model_stood_in_its_phases(sbd_run):
    t2t_sbd.Run(sbd_run).model("average").save("sbd.keras")
    model = keras.saving.load_model("sbd.keras")
    model.compile("adam")
    model.fit(random_batch()[:2], verbose=0)
    assert float(model._fitting.phase.scalars["sbd/lambda"]) == pytest.approx(150 / 751)
    assert model.get_config()["phase_state"] == {"warm_steps": 150}


def test_fit_refuses_a_phase_that_it_cannot_follow():
    model = tiny_model("transformer_sbd", sbd_warm_steps=1, sbd_wake_steps=5)
    model.continue_from(1, {})
    model.compile("adam")
    with pytest.raises(UserError, match="cannot freeze"):
        model.fit(random_batch()[:2], verbose=0)


def test_two_threads_that_mute_native_logs_leave_standard_error_as_it_was():
    before, inside = os.fstat(2), threading.Event()

    def mute(seconds):
        with muted():
            inside.set()
            time.sleep(seconds)

    with ThreadPoolExecutor() as pool:
        pool.submit(mute, 0.05)
        inside.wait()
        pool.submit(mute, 0.1)
    assert os.path.samestat(os.fstat(2), before)
