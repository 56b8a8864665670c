"""Writing pairs to TFRecord shards in a uniformly random order, in bounded memory."""

import contextlib
import math
import random
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import tensorflow as tf

from t2t_sbd.errors import UserError

_PAIRS_PER_SHARD = 25_000
_MOST_SHARDS = 200  # all are open at once, and macOS allows 256 files


def write_shards(
    folder: Path, examples: Iterable[Mapping[str, Sequence[int]]], expected: int, seed: int
) -> list[Path]:
    """Deal each example to a random shard, then shuffle each shard: a true shuffle of all."""
    count = min(_MOST_SHARDS, math.ceil(expected / _PAIRS_PER_SHARD))
    shards = [folder / f"train-{index:05d}-of-{count:05d}" for index in range(count)]
    try:
        _shuffle_into(shards, examples, random.Random(seed))
    except tf.errors.ResourceExhaustedError:
        raise UserError(f"There is no room left for the shards in {folder}. Free some.") from None
    return shards


def _shuffle_into(
    shards: Sequence[Path],
    examples: Iterable[Mapping[str, Sequence[int]]],
    generator: random.Random,
) -> None:
    with contextlib.ExitStack() as stack:
        writers = [stack.enter_context(tf.io.TFRecordWriter(str(shard))) for shard in shards]
        for features in examples:
            generator.choice(writers).write(_serialize(features))
    for shard in shards:
        batches = tf.data.TFRecordDataset(str(shard)).batch(4096).as_numpy_iterator()
        records = [record for batch in batches for record in batch]
        generator.shuffle(records)
        with tf.io.TFRecordWriter(str(shard)) as writer:
            for record in records:
                writer.write(record)


def _serialize(features: Mapping[str, Sequence[int]]) -> bytes:
    example = tf.train.Example()
    for name, ids in features.items():
        example.features.feature[name].int64_list.value.extend(ids)
    return example.SerializeToString(deterministic=True)
