"""Writes the trainer's update for one GPU as StableHLO, to be timed where only JAX is installed.

    python -m benchmarks.compiled_step --hparams=transformer_big_sbd --output_dir=DIR
    python DIR/run.py

The update is the forward pass, the backward pass and the optimizer's step, in the run's last phase,
on one batch without padding. Writing it needs no GPU.
"""

import argparse
import json
import math
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf

from benchmarks import compiled_run
from t2t_sbd.errors import UserError
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.layers.context import Context
from t2t_sbd.losses import chunked
from t2t_sbd.models.base import build_model
from t2t_sbd.models.phases import Point
from t2t_sbd.runtime import start_tensorflow
from t2t_sbd.tokens import EOS
from t2t_sbd.training.gradients import Trace, phase_values
from t2t_sbd.training.options import RecipeOptions
from t2t_sbd.training.recipe import Recipe
from t2t_sbd.training.rehearsal import phases_ahead
from t2t_sbd.training.replicas import Replicas
from t2t_sbd.training.update import Updater

_RATE = 1e-4


class AsOnGpus(Replicas):
    """CPU replicas for which the trainer traces what it would for recent GPUs."""

    on_gpu = True

    def precision(self, requested: str) -> str:
        return "bfloat16" if requested == "auto" else requested


def write(hparams: HParams, vocab_size: int, length: int, folder: Path) -> None:
    replicas = AsOnGpus(cpu_replicas=1)
    with replicas.strategy.scope():
        model = build_model(hparams.replace(xla=True), vocab_size)
    updater = Updater(model, replicas)
    phase = phases_ahead(model, Point(1, max_updates=hparams.max_updates))[-1]
    trace = Trace.of(phase)
    shape = (2, max(1, hparams.batch_size // length), length)
    ids = np.random.default_rng(0).integers(EOS + 1, vocab_size, shape, "int32")
    ids[:, :, -1] = EOS
    seed, values = np.array([1, 2], "int32"), phase_values(phase, ids[1].size)
    arguments = [*map(tf.constant, (*ids, seed, values, updater.rates(phase, _RATE)))]

    def update(source, target, seed, values, rates):
        packs = updater.gradients.differentiate(trace, model.batch(source, target), seed, values)
        return updater.reduce_and_apply(updater.gradients.packings[trace], packs, rates)["loss"]

    def loss(source, target, seed):
        context = Context(updater.dtype, seed, on_gpu=True)
        return model.training_losses(model.batch(source, target), phase, context).total * values[0]

    compiled = tf.function(update, jit_compile=True, autograph=False)
    concrete = compiled.get_concrete_function(*arguments)
    specs, written = [], changed_inputs(concrete.graph)[len(arguments) :]
    for index, handle in enumerate(concrete.captured_inputs):
        first = tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32).numpy()
        specs.append(distribution(first) | {"written": written[index]})
        tf.raw_ops.AssignVariableOp(resource=handle, value=compiled_run.draw(index, specs[-1]))
    with mock.patch.object(chunked, "CHUNK_LOGITS", 2**40):  # A loop's body is counted once.
        whole = tf.function(lambda *given: update(*given), autograph=False)
        flop = _flop(whole.get_concrete_function(*arguments).graph)
    facts = {
        "expected_loss": float(
            tf.function(loss, jit_compile=True, autograph=False)(*arguments[:3])
        ),
        "tokens": ids[1].size,
        "flop": flop,
        "dtype": updater.dtype,
        "variables": specs,
    }
    folder.mkdir(parents=True, exist_ok=True)
    program = compiled.experimental_get_compiler_ir(*arguments)(stage="stablehlo")
    (folder / "step.mlir").write_text(program)
    (folder / "step.json").write_text(json.dumps(facts))
    np.savez(folder / "arguments.npz", *(argument.numpy() for argument in arguments))
    shutil.copyfile(compiled_run.__file__, folder / "run.py")


def distribution(values: np.ndarray) -> dict[str, object]:
    """Return what `draw` needs to make values like these."""
    sample = values.ravel()[:100_000]
    return {"shape": values.shape, "mean": float(sample.mean()), "deviation": float(sample.std())}


def changed_inputs(graph: tf.Graph) -> list[bool]:
    """Return which inputs the graph changes. XLA gives their new values after its own results."""
    writers = ("Assign", "ResourceApply")
    return [any(op.type.startswith(writers) for op in x.consumers()) for x in graph.inputs]


def _flop(graph: tf.Graph) -> int:
    """Return the operations of a graph's matrix products, at two for each multiplication."""
    total = 0
    for op in graph.get_operations():
        if "MatMul" in op.type:
            flipped = op.get_attr("transpose_a" if op.type == "MatMul" else "adj_x")
            total += 2 * math.prod(op.outputs[0].shape) * op.inputs[0].shape[-2 if flipped else -1]
        elif op.type.endswith("While"):
            total += _flop(graph._get_function(op.get_attr("body").name).graph)
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hparams", required=True, help="a set's name, changes to it, or both")
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--vocab_size", type=int, default=32_768)
    parser.add_argument("--length", type=int, default=32, help="pieces on each side of a pair")
    given = parser.parse_args()
    start_tensorflow()
    try:
        hparams = Recipe.of(RecipeOptions.of(hparams=given.hparams)).resolve()
        write(hparams, given.vocab_size, given.length, given.output_dir)
    except UserError as error:
        raise SystemExit(f"Error: {error}") from None


if __name__ == "__main__":
    main()
