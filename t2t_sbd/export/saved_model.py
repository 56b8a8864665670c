"""Writing a SavedModel for TensorFlow Serving, and running one without it."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

import tensorflow as tf

from t2t_sbd import atomic
from t2t_sbd.decoding.results import Translation
from t2t_sbd.errors import UserError
from t2t_sbd.export.servables import Servable
from t2t_sbd.paths import GLOB_CHARACTERS, plainly_named
from t2t_sbd.runtime import muted

log = logging.getLogger(__name__)

_SIGNATURE = "serving_default"
_WARM_UP_BATCHES = (1, 8)


def export_saved_model(servable: Servable, export_dir: Path) -> Path:
    """Write the next version under `export_dir`. A server that watches never sees half of it."""
    strings = tf.TensorSpec([None], tf.string, name=servable.INPUT)
    signature = tf.function(servable.serve, [strings], autograph=False)
    version = max([int(time.time()), *(old + 1 for old in _versions(export_dir))])
    with atomic.publishing(export_dir / str(version)) as new:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(servable, str(new), {_SIGNATURE: signature}, options)
        (new / "assets.extra").mkdir()
        with tf.io.TFRecordWriter(str(new / "assets.extra/tf_serving_warmup_requests")) as writer:
            for size in _WARM_UP_BATCHES:
                writer.write(_prediction_log(servable.INPUT, [servable.warm_up_input()] * size))
    if found := GLOB_CHARACTERS.intersection(str(export_dir.resolve())):
        log.warning(
            "TensorFlow reads %r in a path as a pattern. Give a server this export through a "
            "mount or a link whose path has none.",
            min(found),
        )
    return export_dir / str(version)


class SavedTranslator:
    """Runs an export, or the newest version in a folder of them, as a server would."""

    options = None
    """An export does not tell its search settings."""

    def __init__(self, folder: Path) -> None:
        import tensorflow_text  # noqa: F401 (it registers the tokeniser's ops)

        if versions := _versions(folder):
            folder /= str(max(versions))
        if not (folder / "saved_model.pb").is_file():
            raise UserError(f"{folder} holds no SavedModel. Make one with t2t-sbd-exporter.")
        try:
            with plainly_named(folder) as link, muted():  # SentencePiece has a log of its own.
                self._model = tf.saved_model.load(str(link))
            self._signature = self._model.signatures[_SIGNATURE]
        except (tf.errors.OpError, KeyError, ValueError):
            raise UserError(
                f"{folder} is no whole export of t2t-sbd-exporter. Export again."
            ) from None
        if "translation" not in self._signature.structured_outputs:
            raise UserError(f"{folder} does not take text. Export it without --signature.")

    def search(self, texts: Sequence[str], words: bool = False) -> list[list[Translation]]:
        """Translate texts in one request. An export tells nothing of words."""
        reply = self._signature(text=tf.constant(texts, tf.string))
        columns = (reply[name].numpy().tolist() for name in ("translation", "score", "truncated"))
        return [[Translation(text.decode(), *rest)] for text, *rest in zip(*columns, strict=True)]


def _versions(export_dir: Path) -> list[int]:
    return [int(path.name) for path in export_dir.glob("*") if path.name.isdecimal()]


def _prediction_log(name: str, strings: list[bytes]) -> bytes:
    """Encode a tensorflow.serving.PredictionLog, so that exporting needs no extra package."""
    model_spec = _field(3, _SIGNATURE.encode())
    entry = _field(1, name.encode()) + _field(2, tf.make_tensor_proto(strings).SerializeToString())
    request = _field(1, model_spec) + _field(2, entry)
    return _field(6, _field(1, request))  # predict_log { request { ... } }


def _field(number: int, payload: bytes) -> bytes:
    """Encode a length-delimited protobuf field."""
    head, size = bytearray([number << 3 | 2]), len(payload)
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + payload
