"""An update's gradients and losses on each replica, summed over its micro-batches."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from t2t_sbd.data.batch import Batch
from t2t_sbd.errors import UserError
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.layers.context import Context
from t2t_sbd.models.base import TranslationModel
from t2t_sbd.models.phases import Phase
from t2t_sbd.runtime import LANES
from t2t_sbd.tokens import PAD
from t2t_sbd.training import micro_batches
from t2t_sbd.training.memory import cpu_micro_batch_tokens
from t2t_sbd.training.optimizer import Optimizer
from t2t_sbd.training.packing import Packing
from t2t_sbd.training.replicas import Replicas, as_written

log = logging.getLogger(__name__)


class Sums(NamedTuple):
    """Each weight's gradient by its name, and per token `loss` and each `losses/<term>`."""

    packing: Packing
    packs: list[Any]
    """Each has a vector for every replica."""


class Trace(NamedTuple):
    """The part of a phase that decides the graph."""

    weights: tuple[str, ...]
    scalars: tuple[str, ...]
    frozen: tuple[str, ...]

    @classmethod
    def of(cls, phase: Phase) -> "Trace":
        return cls((*phase.weights,), (*phase.scalars,), (*phase.frozen,))


def count_tokens(batches: Sequence[Batch]) -> int:
    """Count target tokens, with EOS and without padding."""
    return sum(int(np.count_nonzero(batch.target != PAD)) for batch in batches)


def phase_values(phase: Phase, tokens: int) -> np.ndarray:
    """Return all the numbers of an update as one vector, which takes one copy to each device."""
    numbers = [1 / tokens, *phase.weights.values(), *phase.scalars.values()]
    return np.array(numbers, "float32")


class Gradients:
    """Every loss is divided by the tokens of the whole update, however its batches are shared out.

    The host knows that count beforehand, so it only queues work, and no replica waits for another.
    """

    def __init__(
        self,
        model: TranslationModel,
        variables: Mapping[str, tf.Variable],
        optimizer: Optimizer,
        replicas: Replicas,
    ) -> None:
        hparams = model.hparams
        if hparams.xla and not model.supports_jit:
            raise UserError(f"XLA cannot compile {hparams.model}. Drop xla.")
        self.compiles = (
            replicas.on_gpu and model.supports_jit if hparams.xla is None else hparams.xla
        )
        self._most_tokens = functools.cache(functools.partial(_most_tokens, hparams, replicas))
        self.micro_batch_tokens = self._most_tokens()
        self.found_micro_batch_tokens = 0
        self.packings: dict[Trace, Packing] = {}
        self._model, self._variables = model, variables
        self._optimizer, self._replicas = optimizer, replicas
        self._dtype = replicas.precision(hparams.precision)
        self._lanes = LANES if replicas.count == 1 and not replicas.on_gpu else 1
        self._threads = ThreadPoolExecutor(self._lanes)
        self._functions: dict[Trace, Any] = {}
        self._compiled: set[Any] = set()
        self._add = tf.function(self._add_on_replicas, autograph=False)

    def __call__(self, batches: Sequence[Batch], key: tuple[int, int], phase: Phase) -> Sums:
        """Take the same number of batches for each replica. No weight changes, so it can retry.

        `key` is the run's seed and the update's number, which decide every dropout mask.
        """
        while True:
            try:
                return self._sum_micro_batches(batches, key, phase)
            except tf.errors.ResourceExhaustedError:
                if self.micro_batch_tokens < 16:
                    raise UserError(
                        f"Memory ran out even at {self.micro_batch_tokens} tokens a micro-batch "
                        "(tokens_per_pass). Choose a smaller model or max_length."
                    ) from None
                self.limit_micro_batches(self.micro_batch_tokens // 2)
            except tf.errors.OpError as error:
                if not self.compiles or self._model.hparams.xla:
                    raise
                cause = error.message.strip().splitlines()[-1]
                log.warning("XLA failed (%.200s). Training goes on without it, more slowly.", cause)
                self.compiles = False
                self._functions.clear()

    def limit_micro_batches(self, tokens: int) -> None:
        """Split batches more finely from now on."""
        self.micro_batch_tokens = self.found_micro_batch_tokens = tokens
        log.info("Memory was short, so micro-batches have %d tokens (tokens_per_pass).", tokens)

    def function(self, trace: Trace) -> Callable[..., list[Any]]:
        """Return `differentiate` for one micro-batch and one seed a replica, of any shapes."""
        if trace not in self._functions:
            strategy, compute = (
                self._replicas.strategy,
                functools.partial(self.differentiate, trace),
            )
            if self.compiles:  # Only this part: XLA cannot compile across devices.
                compute = tf.function(compute, jit_compile=True, autograph=False)

            def on_replicas(batches: list[Batch], seeds: list[Any], values: tf.Tensor) -> Any:
                mine = strategy.experimental_distribute_values_from_function(
                    lambda place: (
                        batches[place.replica_id_in_sync_group],
                        seeds[place.replica_id_in_sync_group],
                    )
                )
                return strategy.run(as_written(compute), (*mine, values))

            ids = tf.TensorSpec([None, None], tf.int32)
            features = dict.fromkeys(self._model.batch_features(self._model.hparams), ids)
            signature = [
                [Batch(ids, ids, features)] * self._replicas.count,
                [tf.TensorSpec([2], tf.int32)] * self._replicas.count,
                tf.TensorSpec([1 + len(trace.weights) + len(trace.scalars)], tf.float32),
            ]
            # A call of the tf.function itself would first hash every variable that it has captured.
            function = tf.function(on_replicas, signature, autograph=False)
            self._functions[trace] = function.get_concrete_function()
        return self._functions[trace]

    def differentiate(
        self, trace: Trace, batch: Batch, seed: tf.Tensor, values: tf.Tensor
    ) -> list[tf.Tensor]:
        """Return one micro-batch's `Sums.packs`, given `phase_values`."""
        share, *numbers = tf.unstack(values)
        weights = dict(zip(trace.weights, numbers, strict=False))
        phase = Phase(weights, dict(zip(trace.scalars, numbers[len(weights) :], strict=True)))
        learning = {k: v for k, v in self._variables.items() if not k.startswith(trace.frozen)}
        context = Context(self._dtype, seed, on_gpu=self._replicas.on_gpu)
        with tf.GradientTape() as tape:
            losses = self._model.training_losses(batch, phase, context)
            scaled = losses.total * (share * self._optimizer.loss_scale)
        gradients = tape.gradient(scaled, learning)
        sums = {name: tf.convert_to_tensor(g) for name, g in gradients.items() if g is not None}
        terms = {"loss": losses.total} | {f"losses/{k}": v for k, v in losses.terms.items()}
        shapes = {name: learning[name].shape for name in sums} | dict.fromkeys(terms, ())
        packing = self.packings.setdefault(trace, Packing(shapes))
        return packing.pack(sums | {name: share * value for name, value in terms.items()})

    def _sum_micro_batches(
        self, batches: Sequence[Batch], key: tuple[int, int], phase: Phase
    ) -> Sums:
        replicas, trace = self._replicas.count, Trace.of(phase)
        function, values = self.function(trace), phase_values(phase, count_tokens(batches))
        tokens = self.micro_batch_tokens
        if phase.activations:
            tokens = min(tokens, self._most_tokens(phase.activations))
        work = [
            (part, [_seed(*key, first + i, number) for i in range(replicas)], values)
            for first in range(0, len(batches), replicas)
            for number, part in enumerate(
                micro_batches.split(batches[first : first + replicas], tokens, self._lanes)
            )
        ]
        if self.compiles:
            self._announce_shapes(trace, [batch for part, _, _ in work for batch in part])
        total = None
        for first in range(0, len(work), self._lanes):
            for packs in self._threads.map(
                lambda w: function(*w), work[first : first + self._lanes]
            ):
                total = packs if total is None else self._add(total, packs)
            del packs  # They must go before the next micro-batches allocate their own.
        assert total is not None
        return Sums(self.packings[trace], total)

    def _announce_shapes(self, trace: Trace, batches: Sequence[Batch]) -> None:
        for shape in dict.fromkeys(
            (*batch.source.shape, batch.target.shape[1]) for batch in batches
        ):
            if (trace, shape) not in self._compiled:
                self._compiled.add((trace, shape))
                count = sum(known == trace for known, _ in self._compiled)
                log.info(
                    "XLA is compiling shape %d of a few: %d pairs of %d and %d pieces.",
                    count,
                    *shape,
                )

    def _add_on_replicas(self, total: list[Any], more: list[Any]) -> list[Any]:
        add = functools.partial(tf.nest.map_structure, tf.add)
        return self._replicas.strategy.run(as_written(add), (total, more))


def _most_tokens(hparams: HParams, replicas: Replicas, activations: int = 0) -> int:
    """Return the size of a micro-batch. A GPU's shrinks when memory runs out."""
    if hparams.tokens_per_pass or replicas.on_gpu:
        return hparams.tokens_per_pass or hparams.batch_size
    at_once = max(LANES, replicas.count // replicas.workers)
    return cpu_micro_batch_tokens(hparams, at_once, activations)


def _seed(*keys: int) -> np.ndarray:
    return np.random.SeedSequence(keys).generate_state(2).view("int32")
