"""What an update of each method costs, against what its multiplications imply.

python -m benchmarks.methods --multi30k=FOLDER [MODEL ...]
"""

import argparse
import math
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_callbacks

from benchmarks import workload
from t2t_sbd.data.batch import Batch
from t2t_sbd.data.batching import BatchStream, Buckets, Position
from t2t_sbd.data.prepared import PreparedData
from t2t_sbd.layers.context import Context
from t2t_sbd.models.base import TranslationModel, build_model
from t2t_sbd.models.phases import STAGE, Phase, Point
from t2t_sbd.runtime import start_tensorflow
from t2t_sbd.training.options import RecipeOptions
from t2t_sbd.training.recipe import Recipe
from t2t_sbd.training.replicas import Replicas
from t2t_sbd.training.update import Updater

_BATCHES, _ROUNDS = 4, 3
_STAGES = {  # By model: a name for each stage that is timed, and its number in the phase's state.
    "transformer_sb": {"streams apart": 0, "streams joined": 1},
    "transformer_rt": {"both models": 0, "a turn": 2},
    "transformer_fkd": {"": 0},
    "transformer_past_future": {"": 0},
    "transformer_cmlm": {"the student": 1},
}


class System:
    """A model with its optimizer, and the batches that it is timed on."""

    def __init__(self, recipe: str, vocab_size: int, batches: Sequence[Batch]) -> None:
        hparams, replicas = Recipe.of(RecipeOptions((recipe,))).resolve(), Replicas()
        with replicas.strategy.scope():
            self.model = build_model(hparams, vocab_size)
        self._updater = Updater(self.model, replicas)
        names = self.model.batch_features(hparams)
        # An update's work does not depend on the values of its features.
        self._batches = [b._replace(features=dict.fromkeys(names, 0 * b.target)) for b in batches]

    def phase(self, stage: int) -> Phase:
        return self.model.phase(Point(1, state={STAGE: stage}))

    def seconds(self, stage: int) -> float:
        start = time.perf_counter()
        for update, batch in enumerate(self._batches):
            self._updater([batch], (1, update), self.phase(stage), 1e-4)
        return time.perf_counter() - start

    def multiplications(self, stage: int) -> int:
        return _multiplications(self.model, self._batches[0], self.phase(stage))


def _multiplications(model: TranslationModel, batch: Batch, phase: Phase) -> int:
    """Count those of every matrix product that one pass runs, forward and backward."""
    counts = []

    def count(kind: str, inputs: Any, attrs: Any, outputs: Any, *_: Any, **__: Any) -> None:
        if "MatMul" in tf.compat.as_str(kind):
            settings = dict(zip(attrs[::2], attrs[1::2], strict=True))
            flipped = settings.get("transpose_a") or settings.get("adj_x")
            counts.append(math.prod(outputs[0].shape) * inputs[0].shape[-2 if flipped else -1])

    op_callbacks.add_op_callback(count)
    with tf.GradientTape() as tape:
        context = Context(seed=tf.constant([1, 1]))
        total = model.training_losses(batch.map(tf.constant), phase, context).total
    tape.gradient(total, [weight.value for weight in model.trainable_weights])
    op_callbacks.remove_op_callback(count)
    return sum(counts)


def _rows(recipe: str, data: PreparedData, models: Sequence[str]) -> Iterator[str]:
    stream = BatchStream(data, Buckets(workload.BATCH_TOKENS, 256), seed=1).read(Position(0, 0))
    batches = [next(stream)[0] for _ in range(_BATCHES)]
    plain = System(recipe, data.vocabulary.size, batches)
    plain_count = plain.multiplications(0)
    for name in models:
        system = System(f"{recipe},model={name}", data.vocabulary.size, batches)
        for label, stage in _STAGES[name].items():
            # The first round traces, and compiles oneDNN's kernels.
            _, *ratios = (system.seconds(stage) / plain.seconds(0) for _ in range(1 + _ROUNDS))
            cost, implied = statistics.median(ratios), system.multiplications(stage) / plain_count
            yield f"| `{name}` | {label} | {implied:.2f} | {cost:.2f} | {cost / implied:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(_STAGES))
    parser.add_argument("--multi30k", type=Path, required=True, help="holds train.en and so on")
    parser.add_argument("--hparams", default=workload.HPARAMS)
    flags = parser.parse_args()
    start_tensorflow()
    print("| model | stage | multiplications | time | time to multiplications |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as work:
        data = PreparedData.open(workload.prepare(flags.multi30k, Path(work)))
        for row in _rows(flags.hparams, data, flags.models):
            print(row, flush=True)


if __name__ == "__main__":
    main()
