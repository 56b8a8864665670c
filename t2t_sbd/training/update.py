"""One update: gradients on every replica, summed over micro-batches and replicas, and a step."""

import functools
import logging
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from t2t_sbd.data.batch import Batch
from t2t_sbd.errors import UserError
from t2t_sbd.layers.context import Context
from t2t_sbd.models.base import TranslationModel
from t2t_sbd.models.phases import Phase
from t2t_sbd.runtime import LANES
from t2t_sbd.tokens import PAD
from t2t_sbd.training import micro_batches
from t2t_sbd.training.memory import cpu_micro_batch_tokens
from t2t_sbd.training.muon import Muon
from t2t_sbd.training.optimizer import Optimizer
from t2t_sbd.training.replicas import Replicas
from t2t_sbd.training.rules import Adam, UpdateRule

log = logging.getLogger(__name__)

Sums = tuple[dict[str, Any], dict[str, Any]]
"""Gradients by weight and losses by term, each with a value for every replica."""


class _Trace(NamedTuple):
    """The part of a phase that decides the graph."""

    weights: tuple[str, ...]
    scalars: tuple[str, ...]
    frozen: tuple[str, ...]


def count_tokens(batches: Sequence[Batch]) -> int:
    """Count target tokens, with EOS and without padding."""
    return sum(int(np.count_nonzero(batch.target != PAD)) for batch in batches)


class Updater:
    """Every loss is divided by the tokens of the whole update, however its batches are shared out.

    The host knows that count beforehand and only queues work: nothing is read back from the
    devices until the update is complete.
    """

    def __init__(self, model: TranslationModel, replicas: Replicas) -> None:
        hparams = model.hparams
        if hparams.xla and not model.supports_jit:
            raise UserError(f"XLA cannot compile {hparams.model}. Drop xla.")
        self.model = model
        self.replicas = replicas
        self.dtype = replicas.precision(hparams.precision)
        self.micro_batch_tokens = hparams.tokens_per_pass or (
            hparams.batch_size
            if replicas.on_gpu
            else cpu_micro_batch_tokens(hparams, max(LANES, replicas.count // replicas.workers))
        )
        self.found_micro_batch_tokens = 0
        self._lanes = LANES if replicas.count == 1 and not replicas.on_gpu else 1
        self._threads = ThreadPoolExecutor(self._lanes)
        self._strategy = replicas.strategy
        self._variables = {k: w.value for k, w in model.named_weights().items() if w.trainable}
        with self._strategy.scope():
            self.optimizer = Optimizer(
                self._variables,
                _update_rule(model, self.dtype),
                weight_decay=hparams.weight_decay,
                average=hparams.weight_average,
                clip_norm=hparams.clip_grad_norm,
                scales_loss=self.dtype == "float16",
            )
        self._functions: dict[_Trace, Callable[..., Sums]] = {}
        self._add = tf.function(self._add_on_replicas, autograph=False)
        self._apply = tf.function(self._reduce_and_apply, autograph=False)

    def __call__(
        self, batches: Sequence[Batch], key: tuple[int, int], phase: Phase, learning_rate: float
    ) -> dict[str, float]:
        """Make an update from the same number of batches for each replica.

        `key` is the run's seed and the update's number, which decide every dropout mask.
        Return `loss`, each term as `losses/<name>`, all per token, and `gradient_norm`.
        """
        sums = self.gradients(batches, key, phase)
        results = self._apply(sums, self.rates(phase, learning_rate))
        return {name: float(value) for name, value in results.items()}

    def rates(self, phase: Phase, learning_rate: float) -> np.ndarray:
        """Return each trainable weight's learning rate."""
        factors = phase.rate_factors.items()
        shares = [
            math.prod(f for k, f in factors if name.startswith(k)) for name in self._variables
        ]
        return learning_rate * np.array(shares, "float32")

    def gradients(self, batches: Sequence[Batch], key: tuple[int, int], phase: Phase) -> Sums:
        """Return each replica's sums. No weight changes, so it can retry with less memory."""
        while True:
            try:
                return self._sum_micro_batches(batches, key, phase)
            except tf.errors.ResourceExhaustedError:
                # Workers could not agree to repeat an update that only one of them failed.
                if self.micro_batch_tokens < 16 or self.replicas.workers > 1:
                    raise UserError(
                        f"Update {key[1]} ran out of memory at {self.micro_batch_tokens} tokens a "
                        "micro-batch. Go on with this run's --output_dir and a lower "
                        "tokens_per_pass in --hparams, or choose a smaller model."
                    ) from None
                self.limit_micro_batches(self.micro_batch_tokens // 2)

    def limit_micro_batches(self, tokens: int) -> None:
        """Split batches more finely from now on."""
        self.micro_batch_tokens = self.found_micro_batch_tokens = tokens
        log.info("Memory was short, so micro-batches have %d tokens (tokens_per_pass).", tokens)

    def _sum_micro_batches(
        self, batches: Sequence[Batch], key: tuple[int, int], phase: Phase
    ) -> Sums:
        replicas = self.replicas.count
        function = self._function(_Trace((*phase.weights,), (*phase.scalars,), (*phase.frozen,)))
        numbers = [1 / count_tokens(batches), *phase.weights.values(), *phase.scalars.values()]
        values = np.array(numbers, "float32")
        work = [
            (part, [_seed(*key, first + i, number) for i in range(replicas)], values)
            for first in range(0, len(batches), replicas)
            for number, part in enumerate(
                micro_batches.split(
                    batches[first : first + replicas], self.micro_batch_tokens, self._lanes
                )
            )
        ]
        total = None
        for first in range(0, len(work), self._lanes):
            for sums in self._threads.map(
                lambda w: function(*w), work[first : first + self._lanes]
            ):
                total = sums if total is None else self._add(total, sums)
            del sums  # It must go before the next micro-batches allocate their own.
        assert total is not None
        return total

    def _function(self, trace: _Trace) -> Callable[..., Sums]:
        """Return the gradient function for one micro-batch a replica, of any shapes."""
        if trace not in self._functions:
            compute = functools.partial(self._differentiate, trace)
            if self.model.hparams.xla:  # Only this part: XLA cannot compile across devices.
                compute = tf.function(compute, jit_compile=True, autograph=False)

            def on_replicas(batches: list[Batch], seeds: list[Any], values: tf.Tensor) -> Sums:
                mine = self._strategy.experimental_distribute_values_from_function(
                    lambda place: (
                        batches[place.replica_id_in_sync_group],
                        seeds[place.replica_id_in_sync_group],
                    )
                )
                return self._strategy.run(_as_written(compute), (*mine, values))

            ids = tf.TensorSpec([None, None], tf.int32)
            features = dict.fromkeys(self.model.batch_features(self.model.hparams), ids)
            signature = [
                [Batch(ids, ids, features)] * self.replicas.count,
                [tf.TensorSpec([2], tf.int32)] * self.replicas.count,
                tf.TensorSpec([1 + len(trace.weights) + len(trace.scalars)], tf.float32),
            ]
            function = tf.function(on_replicas, signature, autograph=False)
            function.get_concrete_function()  # It is traced here, not by two lanes at once.
            self._functions[trace] = function
        return self._functions[trace]

    def _differentiate(
        self, trace: _Trace, batch: Batch, seed: tf.Tensor, values: tf.Tensor
    ) -> Sums:
        share, *numbers = tf.unstack(values)
        weights = dict(zip(trace.weights, numbers, strict=False))
        phase = Phase(weights, dict(zip(trace.scalars, numbers[len(weights) :], strict=True)))
        learning = {k: v for k, v in self._variables.items() if not k.startswith(trace.frozen)}
        with tf.GradientTape() as tape:
            losses = self.model.training_losses(batch, phase, Context(self.dtype, seed))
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

    def _reduce_and_apply(self, sums: Sums, rates: tf.Tensor) -> dict[str, tf.Tensor]:
        gradients, terms = sums
        with self._strategy.scope():
            pairs = [(gradient, self._variables[name]) for name, gradient in gradients.items()]
            summed = self._strategy.extended.batch_reduce_to("SUM", pairs)
            norm = self.optimizer.apply(dict(zip(gradients, summed, strict=True)), rates)
        results = {name: self._strategy.reduce("SUM", value, None) for name, value in terms.items()}
        return results | {"gradient_norm": norm}


def _update_rule(model: TranslationModel, dtype: str) -> UpdateRule:
    hparams = model.hparams
    if hparams.optimizer == "adam":
        return Adam(hparams)
    # float16 is too narrow for the products of small numbers that Muon makes.
    wide = "float32" if dtype == "float16" else dtype
    return Muon(model.projections(), hparams.optimizer_muon_momentum, wide, Adam(hparams))


def _seed(*keys: int) -> np.ndarray:
    return np.random.SeedSequence(keys).generate_state(2).view("int32")


def _as_written(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep strategy.run from rewriting a function with AutoGraph, which takes seconds."""
    return tf.autograph.experimental.do_not_convert(lambda *arguments: function(*arguments))
