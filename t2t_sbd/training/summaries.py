"""What a run shows in TensorBoard."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorboard.plugins.hparams import summary_v2 as hparams_plugin

from t2t_sbd.hyperparameters import HParams
from t2t_sbd.text.checks import tidy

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
        """Show the hyperparameters as text and in the HParams tab."""
        values = {
            name: value if isinstance(value, int | float) else str(value)
            for name, value in hparams.values().items()
        }
        with self._train.as_default(step=0):
            hparams_plugin.hparams(values)
            tf.summary.text("hparams", _verbatim(f"{k} = {v}" for k, v in values.items()))

    def scalars(self, update: int, values: Mapping[str, float], *, dev: bool = False) -> None:
        """Add a point to each named curve."""
        writer = self._eval if dev else self._train
        with writer.as_default(step=update):
            for name, value in values.items():
                tf.summary.scalar(name, value)
        writer.flush()

    def samples(self, update: int, rows: Iterable[tuple[str, str, str]]) -> None:
        """Show rows of source, reference and translation."""
        lines = []
        for source, reference, translation in rows:
            lines += [f"source:      {source}", f"reference:   {reference}"]
            lines += [f"translation: {translation}", ""]
        with self._eval.as_default(step=update):
            tf.summary.text("samples", _verbatim(lines))
        self._eval.flush()

    def attention(self, update: int, weights: Mapping[str, tf.Tensor]) -> None:
        """Picture weights [1, heads, queries, keys]: a row a query, and heads side by side."""
        with self._eval.as_default(step=update):
            for name, values in weights.items():
                tf.summary.image(f"attention/{name}", _picture(values.numpy()[0]))
        self._eval.flush()

    def trace(self, wanted: bool) -> None:
        """Start or stop the profiler."""
        if wanted and not self._tracing:
            tf.profiler.experimental.start(str(self._folder))
        elif self._tracing and not wanted:
            tf.profiler.experimental.stop()
        self._tracing = wanted

    def close(self) -> None:
        """Stop the profiler and close the files."""
        self.trace(False)
        self._train.close()
        self._eval.close()


def _verbatim(lines: Iterable[str]) -> str:
    """Indent users' text, so that TensorBoard does not render it as Markdown."""
    return "\n".join(f"    {tidy(line)}" for line in lines)


def _picture(weights: np.ndarray) -> np.ndarray:
    """Map [heads, queries, keys] to [1, height, width, 1]. The root keeps small weights visible."""
    framed = np.pad(np.sqrt(weights[:_PICTURE_HEADS]), [(0, 0), (0, 0), (0, 1)], constant_values=1)
    zoom = max(1, _PICTURE_HEIGHT // weights.shape[1])
    return np.kron(np.hstack(list(framed))[:, :-1], np.ones((zoom, zoom)))[None, :, :, None]


def _rewind(events: Path, update: int) -> None:
    """Cut an event file at its first event after `update`, or at a record left half-written."""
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
