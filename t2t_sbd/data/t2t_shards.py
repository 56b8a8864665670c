"""tensor2tensor's TFRecord shards, which train as they are."""

import glob
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from t2t_sbd.data.lines import compose
from t2t_sbd.data.prepared import PreparedData
from t2t_sbd.data.problem import Pair
from t2t_sbd.data.subwords import SubwordVocabulary
from t2t_sbd.errors import UserError
from t2t_sbd.text.checks import tidy
from t2t_sbd.tokens import EOS


def open_records(folder: Path, problem: str) -> PreparedData | None:
    """Return what t2t-datagen wrote for `problem` in `folder`, if anything. It reads it all."""
    train, dev = (
        sorted(folder.glob(f"{glob.escape(problem)}-{split}-[0-9]*-of-[0-9]*"))
        for split in ("train", "dev")
    )
    if not train:
        return None
    if not dev:
        raise UserError(f"{folder} has no shard {problem}-dev-*. Training needs a dev set.")
    vocabulary = SubwordVocabulary(_vocabulary_file(folder, problem).read_bytes())
    digest, lengths = hashlib.sha256(), []
    for sides in _read(train, vocabulary.size):
        lengths.append(np.maximum(*(side.row_lengths() for side in sides)))
        for side in sides:
            digest.update(side.values.numpy().tobytes())
    if not lengths:
        raise UserError(f"The shards {problem}-train-* in {folder} are empty.")
    pairs: list[Pair] = []
    for sides in _read(dev, vocabulary.size):
        source, target = (
            [compose(tidy(text)) for text in vocabulary.decode(side[:, :-1].to_list())]
            for side in sides
        )
        pairs += zip(source, target, strict=True)
    counts = np.bincount(np.concatenate(lengths)).tolist()
    return PreparedData(folder, train, vocabulary, counts, digest.hexdigest(), pairs)


def _vocabulary_file(folder: Path, problem: str) -> Path:
    """A problem may borrow another's vocabulary, and early releases had other names."""
    patterns = [f"vocab.{glob.escape(problem)}.{end}" for end in ("subwords", "*")] + ["vocab.*"]
    found = next(filter(None, (list(folder.glob(pattern)) for pattern in patterns)), [])
    if len(found) != 1:
        raise UserError(
            f"{folder} has {len(found)} vocabularies that could be that of {problem}. If one is "
            f"for both languages, copy it to vocab.{problem}.subwords; separate ones do not work."
        )
    return found[0]


def _read(shards: Sequence[Path], vocab_size: int) -> Iterator[list[tf.RaggedTensor]]:
    features = {name: tf.io.RaggedFeature(tf.int64) for name in ("inputs", "targets")}
    records = tf.data.TFRecordDataset([str(shard) for shard in shards]).batch(10_000)
    try:
        for batch in records:
            sides = [tf.io.parse_example(batch, {k: v})[k] for k, v in features.items()]
            if not all(side.row_lengths().numpy().all() for side in sides):
                raise UserError(f"The shards beside {shards[0]} have no `inputs` or `targets`.")
            if any(np.sum(side.values == EOS) != len(batch) for side in sides):
                raise UserError(
                    f"The records beside {shards[0]} do not hold one sentence each. "
                    "Use the problem that is not _packed."
                )
            if (largest := max(int(tf.reduce_max(side)) for side in sides)) >= vocab_size:
                raise UserError(
                    f"The shards beside {shards[0]} use the id {largest}, but the vocabulary has "
                    f"{vocab_size} pieces. It is not theirs."
                )
            yield sides
    except (tf.errors.DataLossError, tf.errors.InvalidArgumentError):
        raise UserError(f"A shard beside {shards[0]} is damaged. Generate it again.") from None
