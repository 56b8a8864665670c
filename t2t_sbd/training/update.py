"""One update: gradients on every replica, summed over passes and replicas, and a step of Adam."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from t2t_sbd.data.batch import Batch
from t2t_sbd.errors import UserError
from t2t_sbd.lanes import LANES
from t2t_sbd.layers.context import Context
from t2t_sbd.models.transformer import Transformer
from t2t_sbd.tokens import PAD
from t2t_sbd.training import passes
from t2t_sbd.training.optimizer import Optimizer
from t2t_sbd.training.replicas import Replicas

log = logging.getLogger(__name__)

Sums = tuple[dict[str, Any], dict[str, Any]]
"""Gradients by weight and losses by term, each with a value for every replica."""


def count_tokens(batches: Sequence[Batch]) -> int:
    """Target tokens, EOS included and padding not."""
    return sum(int(np.count_nonzero(batch.target != PAD)) for batch in batches)


class Updater:
    """Every loss is divided by the tokens of the whole update, however its batches are shared out.

    The host knows that count beforehand and only queues work: nothing is read back from the
    devices until the update is complete.
    """

    def __init__(self, model: Transformer, replicas: Replicas) -> None:
        hparams = model.hparams
        self.dtype = replicas.precision(hparams.precision)
        self.tokens_per_pass = hparams.tokens_per_pass or (
            hparams.batch_size
            if replicas.on_gpu
            else passes.cpu_tokens_per_pass(hparams, max(LANES, replicas.count // replicas.workers))
        )
        self.found_tokens_per_pass = 0
        self._lanes = LANES if replicas.count == 1 and not replicas.on_gpu else 1
        self._threads = ThreadPoolExecutor(self._lanes)
        self._model = model
        self._replicas = replicas
        self._strategy = replicas.strategy
        self._variables = {name: weight.value for name, weight in model.named_weights().items()}
        with self._strategy.scope():
            self.optimizer = Optimizer(self._variables, hparams, self.dtype)
        self._passes: dict[Any, Callable[..., Sums]] = {}
        self._add = tf.function(self._add_on_replicas, autograph=False)
        self._apply = tf.function(self._reduce_and_apply, autograph=False)

    def __call__(
        self,
        batches: Sequence[Batch],
        key: tuple[int, int],
        schedule: Mapping[str, float],
        learning_rate: float,
        frozen: frozenset[str] = frozenset(),
    ) -> dict[str, float]:
        """Makes an update from the same number of batches for each replica.

        `key` is the run's seed and the update's number, which decide every dropout mask.
        Returns `loss`, each term as `losses/<name>`, all per token, and `gradient_norm`.
        """
        sums = self.gradients(batches, key, schedule, frozen)
        results = self._apply(sums, np.float32(learning_rate))
        return {name: float(value) for name, value in results.items()}

    def gradients(
        self,
        batches: Sequence[Batch],
        key: tuple[int, int],
        schedule: Mapping[str, float],
        frozen: frozenset[str] = frozenset(),
    ) -> Sums:
        """Each replica's sums. It changes nothing, so it can try again with smaller passes."""
        while True:
            try:
                return self._sum_passes(batches, key, schedule, frozen)
            except tf.errors.ResourceExhaustedError:
                # Workers could not agree to repeat an update that only one of them failed.
                if self.tokens_per_pass < 16 or self._replicas.workers > 1:
                    raise UserError(
                        f"Update {key[1]} ran out of memory at {self.tokens_per_pass} tokens a "
                        "pass. Lower tokens_per_pass in --hparams, or choose a smaller model."
                    ) from None
                self.limit_passes(self.tokens_per_pass // 2)

    def limit_passes(self, tokens: int) -> None:
        self.tokens_per_pass = self.found_tokens_per_pass = tokens
        log.info("Memory was short, so passes have %d tokens (tokens_per_pass).", tokens)

    def _sum_passes(
        self,
        batches: Sequence[Batch],
        key: tuple[int, int],
        schedule: Mapping[str, float],
        frozen: frozenset[str],
    ) -> Sums:
        replicas = self._replicas.count
        one_pass = self._pass_function(tuple(schedule), frozen)
        values = np.array([1 / count_tokens(batches), *schedule.values()], "float32")
        work = [
            (part, [_seed(*key, first + i, number) for i in range(replicas)], values)
            for first in range(0, len(batches), replicas)
            for number, part in enumerate(
                passes.split(batches[first : first + replicas], self.tokens_per_pass, self._lanes)
            )
        ]
        total = None
        for first in range(0, len(work), self._lanes):
            for sums in self._threads.map(
                lambda w: one_pass(*w), work[first : first + self._lanes]
            ):
                total = sums if total is None else self._add(total, sums)
            del sums  # before the next passes allocate their own
        assert total is not None
        return total

    def _pass_function(self, names: tuple[str, ...], frozen: frozenset[str]) -> Callable[..., Sums]:
        """Traced once for each set of loss terms, for batches of every shape."""
        if (names, frozen) not in self._passes:
            compute = functools.partial(self._differentiate, names, frozen)
            if self._model.hparams.xla:  # only this part: XLA cannot compile across devices
                compute = tf.function(compute, jit_compile=True, autograph=False)

            def one_pass(batches: list[Batch], seeds: list[tf.Tensor], values: tf.Tensor) -> Sums:
                mine = self._strategy.experimental_distribute_values_from_function(
                    lambda place: (
                        batches[place.replica_id_in_sync_group],
                        seeds[place.replica_id_in_sync_group],
                    )
                )
                return self._strategy.run(_as_written(compute), (*mine, values))

            batch = Batch(*[tf.TensorSpec([None, None], tf.int32)] * len(Batch._fields))
            signature = [
                [batch] * self._replicas.count,
                [tf.TensorSpec([2], tf.int32)] * self._replicas.count,
                tf.TensorSpec([1 + len(names)], tf.float32),
            ]
            function = tf.function(one_pass, signature, autograph=False)
            function.get_concrete_function()  # traced here, not by two lanes at once
            self._passes[names, frozen] = function
        return self._passes[names, frozen]

    def _differentiate(
        self,
        names: tuple[str, ...],
        frozen: frozenset[str],
        batch: Batch,
        seed: tf.Tensor,
        values: tf.Tensor,
    ) -> Sums:
        share, *numbers = tf.unstack(values)
        schedule = dict(zip(names, numbers, strict=True))
        learning = {name: v for name, v in self._variables.items() if name not in frozen}
        with tf.GradientTape() as tape:
            losses = self._model.training_losses(batch, schedule, Context(self.dtype, seed))
            scaled = losses.total * (share * self.optimizer.loss_scale)
        gradients = tape.gradient(scaled, learning)
        terms = {"loss": losses.total} | {f"losses/{k}": v for k, v in losses.terms.items()}
        return (
            {name: tf.convert_to_tensor(g) for name, g in gradients.items() if g is not None},
            {name: share * value for name, value in terms.items()},
        )

    def _add_on_replicas(self, total: Sums, more: Sums) -> Sums:
        add = functools.partial(tf.nest.map_structure, tf.add)
        return self._strategy.run(_as_written(add), (total, more))

    def _reduce_and_apply(self, sums: Sums, learning_rate: tf.Tensor) -> dict[str, tf.Tensor]:
        gradients, terms = sums
        with self._strategy.scope():
            pairs = [(gradient, self._variables[name]) for name, gradient in gradients.items()]
            summed = self._strategy.extended.batch_reduce_to("SUM", pairs)
            norm = self.optimizer.apply(dict(zip(gradients, summed, strict=True)), learning_rate)
        results = {name: self._strategy.reduce("SUM", value, None) for name, value in terms.items()}
        return results | {"gradient_norm": norm}


def _seed(*keys: int) -> np.ndarray:
    return np.random.SeedSequence(keys).generate_state(2).view("int32")


def _as_written(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps strategy.run from rewriting a function with AutoGraph, which takes seconds."""
    return tf.autograph.experimental.do_not_convert(lambda *arguments: function(*arguments))
