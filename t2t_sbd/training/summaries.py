"""What a run shows in TensorBoard."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorboard.plugins.hparams import summary_v2 as hparams_plugin

from t2t_sbd.data.batch import Batch
from t2t_sbd.decoding.text import tidy
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.layers.context import Context
from t2t_sbd.models.transformer import Transformer

_RECORD_FRAME_BYTES = 16  # a TFRecord's length and two checksums
_PICTURE_HEADS = 4
_PICTURE_HEIGHT = 160


class Summaries:
    """Later events than `update` and `evaluated`, left by a killed run, are removed first."""

    def __init__(self, folder: Path, update: int, evaluated: int) -> None:
        for place, last in [(folder, update), (folder / "eval", evaluated)]:
            for events in place.glob("events.out.tfevents.*"):
                _rewind(events, last)
        self._folder = folder
        self._tracing = False
        self._train = tf.summary.create_file_writer(str(folder))
        self._eval = tf.summary.create_file_writer(str(folder / "eval"))

    def hparams(self, hparams: HParams) -> None:
        values = dataclasses.asdict(hparams)
        with self._train.as_default(step=0):
            hparams_plugin.hparams(values)
            tf.summary.text("hparams", _verbatim(f"{k} = {v}" for k, v in values.items()))

    def scalars(self, update: int, values: Mapping[str, float], *, dev: bool = False) -> None:
        writer = self._eval if dev else self._train
        with writer.as_default(step=update):
            for name, value in values.items():
                tf.summary.scalar(name, value)
        writer.flush()

    def samples(self, update: int, rows: Iterable[tuple[str, str, str]]) -> None:
        """Rows of source, reference and translation."""
        lines = []
        for source, reference, translation in rows:
            lines += [f"source:      {source}", f"reference:   {reference}"]
            lines += [f"translation: {translation}", ""]
        with self._eval.as_default(step=update):
            tf.summary.text("samples", _verbatim(lines))
        self._eval.flush()

    def attention(self, update: int, model: Transformer, pair: Batch, schedule: Mapping) -> None:
        """Pictures of the top block of each decoder: a row a target slot, heads side by side."""
        context = Context()
        model.objective(Batch(*map(tf.constant, pair)), schedule, context)
        top = re.compile(rf"(\w*decoder)/blocks/{model.hparams.decoder_layers - 1}/(.*)")
        with self._eval.as_default(step=update):
            for name, layer in model.named_layers().items():
                if (match := top.fullmatch(name)) and layer in context.attention:
                    kind = {"attention": "self", "cross/0": "source"}.get(match[2], "draft")
                    picture = _picture(context.attention[layer].numpy()[0])
                    tf.summary.image(f"attention/{match[1]}/{kind}", picture)
        self._eval.flush()

    def trace(self, wanted: bool) -> None:
        """Starts or stops the profiler."""
        if wanted and not self._tracing:
            tf.profiler.experimental.start(str(self._folder))
        elif self._tracing and not wanted:
            tf.profiler.experimental.stop()
        self._tracing = wanted

    def close(self) -> None:
        self.trace(False)
        self._train.close()
        self._eval.close()


def _verbatim(lines: Iterable[str]) -> str:
    """TensorBoard renders Markdown. In an indented block, users' text stays text."""
    return "\n".join(f"    {tidy(line)}" for line in lines)


def _picture(weights: np.ndarray) -> np.ndarray:
    """[heads, queries, keys] -> [1, height, width, 1]; the root keeps small weights visible."""
    framed = np.pad(np.sqrt(weights[:_PICTURE_HEADS]), [(0, 0), (0, 0), (0, 1)], constant_values=1)
    zoom = max(1, _PICTURE_HEIGHT // weights.shape[1])
    return np.kron(np.hstack(list(framed))[:, :-1], np.ones((zoom, zoom)))[None, :, :, None]


def _rewind(events: Path, update: int) -> None:
    """Cuts an event file at its first event after `update`, or at a record left half-written."""
    size = 0
    records = tf.data.TFRecordDataset(str(events)).ignore_errors() if update else []
    for record in records:
        if tf.compat.v1.Event.FromString(record.numpy()).step > update:
            break
        size += len(record.numpy()) + _RECORD_FRAME_BYTES
    if not size:
        events.unlink()
    elif size < events.stat().st_size:
        with events.open("r+b") as stream:
            stream.truncate(size)
