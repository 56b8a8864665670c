"""The corpus of a phase in which a model learns from its own translations or the like.

It lies in the run folder, as rewritten/<name>/, and only the newest is kept.
"""

import collections
import dataclasses
import functools
import itertools
import json
import logging
import operator
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from t2t_sbd import atomic
from t2t_sbd.data.batch import Batch, pad
from t2t_sbd.data.batching import training_batches
from t2t_sbd.data.prepared import PreparedData
from t2t_sbd.data.shards import write_shards
from t2t_sbd.decoding.choice import make_search
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.decoding.scoring import token_log_probs
from t2t_sbd.decoding.tracing import traced
from t2t_sbd.layers.context import Context
from t2t_sbd.models.base import Searchable, TranslationModel
from t2t_sbd.models.phases import Phase
from t2t_sbd.runs.folder import REWRITTEN, RunFolder
from t2t_sbd.runtime import LANES
from t2t_sbd.tokens import EOS

log = logging.getLogger(__name__)

_SHARE_OF_TIME = 0.3  # of what a run with a time limit has left
_FACTS = "facts.json"
_LOGGED_PAIRS = 50_000
_IDS = tf.TensorSpec([None, None], tf.int32)


class TracedInference:
    """The `Inference` that a model's `rewrite` gets, with the run's search settings."""

    def __init__(self, run: RunFolder, dtype: str) -> None:
        self._context = Context(dtype)
        self._options, self._vocabulary = DecodeOptions.for_run(run), run.vocabulary
        self._functions: dict[Any, Any] = {}
        self._tracing = threading.Lock()

    def translate(self, part: Searchable, source: np.ndarray, beam_size: int) -> np.ndarray:
        def make() -> Any:
            return make_search(part, self._options.replace(beam_size=beam_size), self._vocabulary)

        found = self._call((part, beam_size), make, source)
        ids, lengths = (x.numpy()[:, 0] for x in (found.ids, found.lengths))
        return pad([[*row[:length], EOS] for row, length in zip(ids, lengths, strict=True)])

    def log_prob(self, part: Searchable, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        found = self._call(part, lambda: functools.partial(token_log_probs, part), source, target)
        return found.numpy().sum(axis=1)

    def call(self, method: Callable[..., tf.Tensor], *ids: np.ndarray) -> np.ndarray:
        bound = functools.partial(method, context=self._context)
        return self._call(method, lambda: bound, *ids).numpy()

    def _call(self, key: Any, make: Any, *ids: np.ndarray) -> Any:
        with self._tracing:
            if key not in self._functions:
                self._functions[key] = traced(make(), *[_IDS] * len(ids))()
        return self._functions[key](*map(tf.constant, ids))


class Rewriting:
    """Makes and opens the rewritten forms of a run's corpus."""

    def __init__(
        self, run: RunFolder, data: PreparedData, model: TranslationModel, dtype: str
    ) -> None:
        self._run, self._data, self._model, self._dtype = run, data, model, dtype
        self._folder = run.path / REWRITTEN

    def made_at(self, name: str) -> int | None:
        """Return the update whose weights made that corpus, or None if it is not there."""
        path = self._folder / name / _FACTS
        return json.loads(path.read_bytes())["update"] if path.exists() else None

    def open(self, name: str) -> PreparedData:
        """Return a corpus that is there. The one with no name is the original."""
        if not name:
            return self._data
        folder = self._folder / name
        counts = json.loads((folder / _FACTS).read_bytes())["length_counts"]
        shards = sorted(folder.glob("train-*"))
        changes: Any = {"shards": shards, "length_counts": counts, "swapped": False}
        return dataclasses.replace(self._data, folder=folder, **changes)

    def write(self, phase: Phase, update: int, seconds_left: float) -> None:
        """Make a phase's corpus with the model's present weights, in place of any other."""
        deadline = time.monotonic() + _SHARE_OF_TIME * seconds_left
        log.info("Rewriting the training pairs with the model (%s).", phase.rewritten)
        for old in list(self._folder.glob("[!.]*")):
            atomic.remove_folder(old)
        lengths: collections.Counter[int] = collections.Counter()
        with atomic.publishing(self._folder / phase.rewritten) as new:
            new.mkdir()
            examples = (
                e for batch in self._batches(phase, deadline) for e in _examples(batch, lengths)
            )
            write_shards(new, examples, 2 * sum(self._data.length_counts), seed=1)
            counts = [lengths[n] for n in range(max(lengths) + 1)]
            atomic.write_json(new / _FACTS, {"update": update, "length_counts": counts})
        log.info("That gave %d pairs.", lengths.total())

    def _batches(self, phase: Phase, deadline: float) -> Iterator[Batch]:
        inference, done = TracedInference(self._run, self._dtype), 0
        batches = training_batches(self._data, self._model.batch_features(self._model.hparams))
        with ThreadPoolExecutor(LANES) as lanes:
            while some := list(itertools.islice(batches, LANES)):
                for made in lanes.map(lambda b: [*self._model.rewrite(b, phase, inference)], some):
                    yield from made
                before, done = done, done + sum(len(batch.source) for batch in some)
                if done // _LOGGED_PAIRS > before // _LOGGED_PAIRS:
                    log.info("Rewritten: %d of %d pairs.", done, sum(self._data.length_counts))
                if time.monotonic() > deadline:
                    log.info("The time for that is over. Pairs after %d stay as they are.", done)
                    break
        yield from batches


def _examples(batch: Batch, lengths: collections.Counter[int]) -> Iterator[dict[str, list[int]]]:
    for index in range(len(batch.source)):
        source, target, features = batch.map(operator.itemgetter(index))
        sizes = [len(np.trim_zeros(ids, "b")) for ids in (source, target)]
        lengths[max(sizes)] += 1
        slots = {"targets": target, **features}
        yield {"inputs": source[: sizes[0]].tolist()} | {
            name: values[: sizes[1]].tolist() for name, values in slots.items()
        }
