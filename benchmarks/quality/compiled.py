"""Runs that are trained on a GPU where only JAX is installed, by the trainer's own programs.

`write` leaves in a folder all that `replay.py` needs. `adopt` makes a checkpoint of what that
returns, and evaluates it as at the end of any run. The folder holds:

<run>.json      its variables, the shapes of its batches, and the programs of each phase
<run>.npz       for each update its phase, its loss weights and its learning rates
<corpus>.npz    the pairs as ids
<program>.xz    StableHLO for one shape, and the variables that it reads and writes
"""

import contextlib
import functools
import hashlib
import itertools
import json
import lzma
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.compiled_step import AsOnGpus, changed_inputs, distribution
from benchmarks.quality import replay
from t2t_sbd.data.batch import pad
from t2t_sbd.data.batching import Buckets, encoded, training_pairs
from t2t_sbd.layers.kernels import Tensor, cross_entropy
from t2t_sbd.models.phases import Phase
from t2t_sbd.runs.loading import get_weights, set_weights
from t2t_sbd.tokens import PAD
from t2t_sbd.training.driver import assemble
from t2t_sbd.training.gradients import Trace, phase_values
from t2t_sbd.training.job import Job
from t2t_sbd.training.options import TrainOptions
from t2t_sbd.training.recorder import Recorder

_DEV_ROWS = 128
_IDS = tf.TensorSpec([None, None], tf.int32)


class Compiled:
    """The run that the trainer would make with these flags."""

    def __init__(self, flags: dict[str, Any]) -> None:
        self._job = job = Job.resolve(TrainOptions.of(**flags))
        self._data = job.prepare_data()
        self._loop = assemble(job, self._data, AsOnGpus(cpu_replicas=1), 0.0)
        self._updater, self._model = self._loop.updater, self._loop.updater.model
        hparams = job.hparams
        extra = hparams.copy_examples or hparams.optimizer_multistep_accumulate_steps > 1
        if extra or job.start.is_automatic or job.options.train_steps is None:
            raise SystemExit(
                "A compiled run needs a fixed set, train_steps, copy_examples=0, and one batch "
                "an update."
            )

    def write(self, folder: Path, parent: str = "") -> None:
        """`parent` names the run whose last weights this one starts from."""
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(replay.__file__, folder / "replay.py")
        name, hparams, loop = self._job.run.path.name, self._job.hparams, self._loop
        loop.progress.inherited = bool(parent)
        phases, rates = zip(*self._updates(), strict=True)
        traces = list(dict.fromkeys(map(Trace.of, phases)))
        if any(phase.rewritten for phase in phases) or (parent and len(traces) > 1):
            raise SystemExit(f"The stages of {name} cannot be compiled beforehand.")
        values = [phase_values(phase, 1) for phase in phases]
        most = max(map(len, values))
        np.savez_compressed(
            folder / f"{name}.npz",
            phases=[traces.index(Trace.of(phase)) for phase in phases],
            values=[np.pad(each, (0, most - len(each))) for each in values],
            rates=list(map(self._updater.rates, phases, rates)),
            evaluated=[
                not phase.cannot_translate
                and (update % loop.plan.checkpoint_steps == 0 or update == len(phases))
                for update, phase in enumerate(phases, 1)
            ],
        )
        corpus, longer, dev_shape = self._write_corpus(folder)
        shapes = _shapes(longer, hparams.batch_size)
        run = {
            "seed": loop.progress.seed,
            "parent": parent,
            "corpus": corpus,
            "batch_size": hparams.batch_size,
            "shapes": shapes,
            "phases": [self._write_phase(folder, trace, shapes) for trace in traces],
            "dev_loss": self._write_program(folder, _jit(_IDS, _IDS)(self._dev_loss), dev_shape),
            "translating": list(self._model.translation_weights()),
            "variables": {k: distribution(v.numpy()) for k, v in self._named.items()},
        }
        (folder / f"{name}.json").write_text(json.dumps(run))

    def adopt(self, result: Path) -> None:
        """End the run with the result's weights. A teacher's are not among them, and become 0."""
        job, loop, arrays = self._job, self._loop, dict(np.load(result))
        list(self._updates())
        weights = get_weights(self._model).items()
        set_weights(self._model, {k: arrays.get(k, 0 * v).astype(v.dtype) for k, v in weights})
        self._updater.optimizer.start_averages()
        with job.claimed():
            job.write(self._data)
            loop.recorder = Recorder(job.run, self._updater, 0, 0, 1, {})
            with contextlib.closing(loop.recorder.summaries) as summaries:
                for update, loss in arrays["curve"][:-1]:  # The loop measures the last again.
                    summaries.scalars(int(update), {"loss": loss}, dev=True)
                loop.run()

    def _updates(self) -> Iterator[tuple[Phase, float]]:
        """Move the run's progress to its end, and yield each update's phase and rate."""
        loop, progress = self._loop, self._loop.progress
        while progress.update < loop.plan.updates:
            phase = self._model.phase(loop.plan.point(progress))
            yield phase, loop.rate(phase)
            progress.update, progress.model_state = progress.update + 1, dict(phase.state)

    def _write_corpus(self, folder: Path) -> tuple[str, np.ndarray, Sequence[int]]:
        """Return its name, each pair's longer side, and the shape of a batch of the dev set."""
        data, longest = self._data, self._job.hparams.max_length
        name = f"corpus-{_digest([data.folder.name, longest])}"
        if not (folder / f"{name}.npz").exists():
            pairs = [pair for pair in training_pairs(data) if max(map(len, pair)) <= longest]
            sides = list(zip(*pairs, strict=True))
            dev = pad([side for pair in encoded(data.dev, data.vocabulary) for side in pair])
            dev = np.pad(dev, [(0, -len(dev) % (2 * _DEV_ROWS)), (0, -dev.shape[1] % 8)])
            narrow = np.min_scalar_type(data.vocabulary.size)
            np.savez_compressed(
                folder / f"{name}.npz",
                lengths=[list(map(len, side)) for side in sides],
                ids_0=np.concatenate(sides[0]).astype(narrow),
                ids_1=np.concatenate(sides[1]).astype(narrow),
                dev=dev.reshape(-1, _DEV_ROWS, 2, dev.shape[1]).swapaxes(1, 2),
            )
        with np.load(folder / f"{name}.npz") as corpus:
            return name, corpus["lengths"].max(0), corpus["dev"].shape[2:]

    def _write_phase(self, folder: Path, trace: Trace, shapes: list[list[int]]) -> dict[str, Any]:
        updater, count = self._updater, 1 + len(trace.weights) + len(trace.scalars)

        @_jit(_IDS, _IDS, tf.TensorSpec([2], tf.int32), tf.TensorSpec([count]))
        def differentiate(source: Tensor, target: Tensor, seed: Tensor, values: Tensor) -> Any:
            batch = self._model.batch(source, target)
            return updater.gradients.differentiate(trace, batch, seed, values)

        packs = [tf.TensorSpec(x.shape) for x in differentiate.get_concrete_function().outputs]

        @_jit(packs, tf.TensorSpec(updater.rates(Phase({}), 0.0).shape))
        def step(sums: list[Tensor], rates: Tensor) -> Tensor:
            return updater.reduce_and_apply(updater.gradients.packings[trace], sums, rates)["loss"]

        return {
            "values": count,
            "passes": [self._write_program(folder, differentiate, x, trace) for x in shapes],
            "step": self._write_program(folder, step, (), trace),
        }

    def _dev_loss(self, source: Tensor, target: Tensor) -> Tensor:
        logits, labels = self._model.logits(source, target), tf.reshape(target, [-1])
        losses = cross_entropy(tf.reshape(logits, [-1, self._model.vocab_size]), labels)
        return tf.reduce_sum(tf.where(labels != PAD, losses, 0.0))

    def _write_program(
        self, folder: Path, function: Any, shape: Sequence[int], trace: Trace | None = None
    ) -> str:
        """`shape` is that of the ids. Runs that differ only in seed or rate share programs."""
        settings = self._job.hparams.values().items()
        fixed = {k: v for k, v in settings if not k.startswith(("learning_rate", "checkpoint"))}
        name = _digest([fixed, self._model.vocab_size, shape, trace])
        if not (folder / f"{name}.xz").exists():
            given = tf.nest.map_structure(
                lambda spec: tf.zeros(shape if spec == _IDS else spec.shape, spec.dtype),
                function.input_signature,
            )
            concrete = function.get_concrete_function()
            names = {id(variable.handle): key for key, variable in self._named.items()}
            reads = [names[id(handle)] for handle in concrete.captured_inputs]
            changed = changed_inputs(concrete.graph)[-len(reads) :]
            program = {
                "text": function.experimental_get_compiler_ir(*given)(stage="stablehlo"),
                "reads": reads,
                "writes": list(itertools.compress(reads, changed)),
            }
            packed = lzma.compress(json.dumps(program).encode(), preset=2)
            (folder / f"{name}.xz").write_bytes(packed)
        return name

    @functools.cached_property
    def _named(self) -> dict[str, tf.Variable]:
        weights = {name: weight.value for name, weight in self._model.named_weights().items()}
        return weights | self._updater.optimizer.variables()


def _jit(*signature: Any) -> Any:
    return tf.function(input_signature=signature, jit_compile=True, autograph=False)


def _shapes(longer: np.ndarray, tokens: int) -> list[list[int]]:
    """Return a few [rows, width], to which every batch that a CPU would take can be padded."""
    widths = Buckets(tokens, int(longer.max()), 8, few=True).widths()
    rows: dict[int, int] = {}
    lengths, start = np.sort(longer)[::-1], 0
    while start < len(lengths):
        width, count = int(widths[lengths[start]]), max(1, tokens // int(lengths[start]))
        rows[width], start = max(rows.get(width, 0), -(-count // 8) * 8), start + count
    return [[rows[width], width] for width in sorted(rows)]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
