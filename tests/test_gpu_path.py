"""What a run on GPUs depends on, checked on the graphs that it would trace."""

import collections
import json
import subprocess
import sys

import pytest
import tensorflow as tf
from gpu_placement import HOST, copies_to_host
from tiny import IDS, TINY_RUN, batch_for, phase_at, random_batch, tiny_model

from benchmarks import compiled_step
from benchmarks.compiled_step import AsOnGpus
from t2t_sbd import registry
from t2t_sbd.data.batch import Batch
from t2t_sbd.data.bpe import learn_bpe
from t2t_sbd.decoding.choice import make_search
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.errors import UserError
from t2t_sbd.layers import kernels
from t2t_sbd.layers.context import Context
from t2t_sbd.models.phases import Point
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.training import driver, gradients, packing, replicas
from t2t_sbd.training.gradients import Trace
from t2t_sbd.training.rehearsal import phases_ahead
from t2t_sbd.training.update import Updater


def on_gpus(count, name="transformer_sbd", **changes):
    devices = AsOnGpus(cpu_replicas=count)
    with devices.strategy.scope():
        model = tiny_model(name, **{"xla": False} | changes)
    return Updater(model, devices)


def graphs_of(updater):
    """Returns the graphs of an update's pass and of its step."""
    batches, phase = [random_batch()] * updater.replicas.count, phase_at(updater.model)
    sums = updater.gradients(batches, (0, 1), phase)
    return updater.gradients.function(Trace.of(phase)).graph, updater.function(sums).graph


def crossings(graph):
    """Counts the tensors that a device gets from the host or from another device."""
    homes = {inner.ref(): outer.device for outer, inner in graph.captures}

    def device(op):
        return homes[op.inputs[0].ref()] if op.type == "ReadVariableOp" else op.device

    return len(
        {
            (x.ref(), op.device)
            for op in graph.get_operations()
            for x in op.inputs
            if op.device and x.op.type != "Const" and homes.get(x.ref(), device(x.op)) != op.device
        }
    )


def test_collectives_and_crossing_values_are_few_whatever_the_depth(monkeypatch):
    monkeypatch.setattr(packing, "_LEAST_PACK", 1)  # as in a model of real size
    counts, recipe = [], {"precision": "float16", "optimizer": "muon"}
    for depth in (1, 3):
        graphs = graphs_of(on_gpus(2, num_hidden_layers=depth, clip_grad_norm=1.0, **recipe))
        ops = [op for graph in graphs for op in graph.get_operations()]
        by_device = collections.Counter(op.device for op in ops if "Collective" in op.type)
        assert list(by_device.values()) == [6, 6]
        counts.append(sum(map(crossings, graphs)))
    assert counts[0] == counts[1] <= 2 * (6 + 8)  # Six are the gradients, already in place.


@pytest.mark.parametrize(
    "changes",
    [
        {"precision": "bfloat16"},
        {"precision": "float16", "position_encoding": "rotary", "optimizer": "muon"},
        {"rdrop_weight": 1.0, "weight_average": 0.1, "weight_decay": 0.1},
    ],
)
def test_nothing_is_copied_to_the_host_even_without_xla(changes, monkeypatch):
    monkeypatch.setattr(kernels, "HOST", HOST)
    for graph in graphs_of(on_gpus(1, **changes)):
        assert not copies_to_host(graph)


def test_a_step_of_search_copies_only_its_few_best_tokens_to_the_host(monkeypatch):
    monkeypatch.setattr(kernels, "HOST", HOST)
    vocabulary = learn_bpe(["a cab"], 280, 0)
    search = make_search(tiny_model(vocab=vocabulary.size), DecodeOptions(), vocabulary)
    copies = copies_to_host(
        tf.function(search, [IDS], autograph=False).get_concrete_function().graph
    )
    # The fourth is of the logits, and only in the rare step that looks at all of them again.
    assert sorted(kind.split()[0] for kind in copies.elements()) == ["Placeholder", *["TopKV2"] * 3]


def test_the_count_of_copies_sees_them():
    def copying(ids, x):
        seed = tf.bitwise.bitwise_xor(ids[0, :2], 1)
        return tf.cond(
            tf.reduce_sum(x) > 0, lambda: tf.random.stateless_uniform([], seed), lambda: x
        )

    graph = tf.function(copying, [IDS, tf.TensorSpec([])]).get_concrete_function().graph
    assert copies_to_host(graph).total() == 2


def test_a_gpu_draws_a_mask_for_every_token():
    masks = Context(seed=tf.constant([1, 2]), on_gpu=True).token_dropout(tf.ones([999, 512]), 0.2)
    assert len({row.tobytes() for row in masks.numpy()}) == 999


@pytest.mark.parametrize("name", registry.models.names())
def test_xla_is_the_default_on_a_gpu_for_every_model_that_can_use_it(name):
    updater = on_gpus(1, name, xla=None)
    assert updater.gradients.compiles == updater.model.supports_jit
    if updater.gradients.compiles:  # XLA takes the graph, which is quicker to show than to compile.
        batch, phase = batch_for(updater.model).map(tf.constant), phase_at(updater.model)
        given = (batch, tf.constant([1, 2]), tf.constant(gradients.phase_values(phase, 1)))
        compute = tf.function(updater.gradients.differentiate, jit_compile=True, autograph=False)
        assert "dot(" in compute.experimental_get_compiler_ir(Trace.of(phase), *given)(stage="hlo")


def test_a_failure_of_xla_is_told_and_survived_unless_xla_was_asked_for(monkeypatch):
    def updater(xla):
        made = on_gpus(1, "transformer", xla=xla)
        objective = made.model.objective

        def with_strings(batch, *rest):
            ids = tf.strings.to_number(tf.strings.as_string(batch.source), tf.int32)
            return objective(Batch(ids, batch.target), *rest)

        monkeypatch.setattr(made.model, "objective", with_strings)
        return lambda: made([random_batch()], (0, 1), phase_at(made.model), 0.01)

    warnings = []
    monkeypatch.setattr(gradients.log, "warning", lambda *said: warnings.append(said[0] % said[1:]))
    assert updater(None)() == updater(False)()
    assert len(warnings) == 1 and "goes on without it" in warnings[0]
    with pytest.raises(tf.errors.InvalidArgumentError):
        updater(True)()


@pytest.mark.parametrize("limit", [{"max_updates": 300_000}, {"max_seconds": 3 * 86_400}])
def test_the_phases_to_try_include_that_with_both_decoders(limit):
    model, now = tiny_model("transformer_sbd"), Point(1, updates_per_epoch=2000, **limit)
    sizes = [len(phase.weights) for phase in phases_ahead(model, now)]
    assert sizes[0] == 1 and set(sizes[3:]) == {4}


def test_a_run_finds_its_micro_batch_first_and_reads_each_loss_late(command, data_dir, monkeypatch):
    happened, function, queue = [], gradients.Gradients.function, Updater.queue

    def small_device(self, trace):
        def run(batches, *rest):
            if "forward" in trace.weights and batches[0].target.size > 300:
                happened.append("out of memory")
                raise tf.errors.ResourceExhaustedError(None, None, "OOM")
            return function(self, trace)(batches, *rest)

        return run

    def watched(self, batches, key, *rest):
        happened.append(f"queue {key[1]}")
        read = queue(self, batches, key, *rest)
        return lambda: happened.append(f"read {key[1]}") or read()

    monkeypatch.setattr(AsOnGpus, "flops", lambda *_: 1e12)
    monkeypatch.setattr(driver, "Replicas", AsOnGpus)
    monkeypatch.setattr(gradients.Gradients, "function", small_device)
    monkeypatch.setattr(Updater, "queue", watched)
    said = command(
        "trainer",
        hparams=f"transformer_cpu_sbd,{TINY_RUN},xla=False,sbd_warm_steps=4",
        **{"data_dir": data_dir, "output_dir": "run", "train_steps": 4, "check": True},
    ).err
    assert (
        ", ".join(happened) == "queue 1, read 1, queue 2, queue 3, read 2, queue 4, read 3, read 4"
    )
    assert "the backward decoder's dev loss is" in said and "B of checkpoints" in said
    happened.clear()
    said = command("trainer", output_dir="run", train_steps=5, check=True).err
    assert happened == ["out of memory", "queue 5", "read 5"] and "256 tokens" in said
    assert RunFolder("run").checkpoints.numbered()[-1].info.progress.tokens_per_pass == 256


def test_a_gpu_that_tensorflow_cannot_use_is_not_passed_over(monkeypatch, tmp_path):
    monkeypatch.setattr(replicas, "DEVICE_FILES", tmp_path)
    (tmp_path / "nvidia0").touch()
    assert not replicas.Replicas().on_gpu  # The tests hide all GPUs, as a user may.
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    with pytest.raises(UserError, match="--worker_gpu=0"):
        replicas.Replicas()
    assert not replicas.Replicas(gpus=0).on_gpu and not replicas.Replicas(cpu_replicas=1).on_gpu


def test_the_written_update_runs_without_tensorflow_and_learns(tmp_path):
    shape = {"hidden_size": 32, "filter_size": 48, "num_hidden_layers": 1, "batch_size": 64}
    hparams = registry.hparams_sets["transformer_base"]().replace(**shape)
    compiled_step.write(hparams, 100, 8, tmp_path)
    blocked = "import runpy, sys; sys.modules['tensorflow'] = None; del sys.argv[0]; "
    line = [sys.executable, "-c", blocked + "runpy.run_path(sys.argv[0], run_name='__main__')"]
    report = json.loads(subprocess.check_output([*line, tmp_path / "run.py", "3"]))
    assert report["loss"] == pytest.approx(report["expected_loss"], rel=2e-3)
    assert report["last_loss"] < report["loss"] - 0.01 and 0 < report["share_of_peak"] < 1
    # Forward and back: the projections, the output matrix, and three attentions over 8 keys.
    products = hparams.layer_weights + 100 * 32 + 3 * 2 * 8 * 32
    assert json.loads((tmp_path / "step.json").read_bytes())["flop"] == 6 * 64 * products
