"""An endless, resumable stream of batches by token count.

Each epoch takes the shards in a new order, in blocks of about 100,000 pairs. A block is shuffled,
sorted by length and cut into batches, which are shuffled in turn. All of it follows from the seed,
so two numbers say where the stream stands, and resuming reads one block whatever the corpus's size.
"""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from t2t_sbd.data.batch import Batch
from t2t_sbd.data.prepared import PreparedData, damaged
from t2t_sbd.data.problem import Pair
from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.errors import UserError
from t2t_sbd.tokens import EOS

_BLOCK_PAIRS = 100_000
_LONG = 128
_MOST_TOKENS = 2**30  # Rows are counted in int32.


IdPair = tuple[Sequence[int], Sequence[int]]
"""A source and its target as ids, each with its EOS."""


class Extra(NamedTuple):
    """Pairs without features, of which each block gains `share` times its own size."""

    pairs: Sequence[IdPair]
    share: float


class Position(NamedTuple):
    """Where the stream stands."""

    block: int  # counted over all epochs
    batch: int  # within the block


@dataclasses.dataclass(frozen=True)
class Buckets:
    """The shapes that batches may take."""

    tokens: int
    """The most tokens in a batch, padding included, on its longer side."""
    max_length: int
    multiple: int = 1
    """Lengths, and rows where there are as many, are multiples of this."""
    few: bool = False
    """Both sides take their bucket's shape, of which there are three an octave, for XLA.
    Summaries of long sources take a quarter of it."""

    def widths(self) -> np.ndarray:
        """Return the padded length for each length from 0 to `max_length`."""
        lengths = np.maximum(1, np.arange(self.max_length + 1))
        grid = np.full_like(lengths, self.multiple)
        if self.few:
            grid = np.maximum(grid, 2 ** np.ceil(np.log2(lengths)).astype(int) // 4)
        return -(-lengths // grid) * grid

    def rows(self) -> np.ndarray:
        """Return the pairs in a batch whose longest has each length."""
        rows = np.maximum(1, min(self.tokens, _MOST_TOKENS) // self.widths())
        return np.where(rows < self.multiple, rows, rows // self.multiple * self.multiple)


class BatchStream:
    """The batches of prepared data, with the named `Batch.features`."""

    def __init__(
        self,
        data: PreparedData,
        buckets: Buckets,
        seed: int,
        features: Sequence[str] = (),
        extras: Sequence[Extra] = (),
    ) -> None:
        self._settings = (buckets, seed, features, extras)
        self._extras = [extra for extra in extras if extra.pairs]
        self._extra_ids = [[*map(_ragged, zip(*pairs, strict=True))] for pairs, _ in self._extras]
        longest = min(buckets.max_length, len(data.length_counts) - 1)
        self._data = data
        self._buckets = dataclasses.replace(buckets, max_length=longest)
        self._features = features
        self._seed = seed
        self._counts = np.array(data.length_counts[: buckets.max_length + 1])
        if not self._counts.sum():
            raise UserError(f"Every pair is longer than max_length={buckets.max_length}. Raise it.")
        self._blocks = min(len(data.shards), math.ceil(sum(data.length_counts) / _BLOCK_PAIRS))

    @property
    def too_long(self) -> int:
        """How many of the prepared pairs `max_length` leaves out."""
        return sum(self._data.length_counts) - int(self._counts.sum())

    @property
    def batches_per_epoch(self) -> int:
        """About how many batches hold every pair once."""
        size = sum(self._data.length_counts) / self._blocks
        added = sum(min(share, len(pairs) / size) for pairs, share in self._extras)
        return math.ceil(self._own_batches * (1 + added))

    @property
    def tokens_per_batch(self) -> float:
        """About how many tokens a batch holds, on the longer side of each pair."""
        return float(self._counts @ np.arange(len(self._counts))) / max(1.0, self._own_batches)

    @property
    def _own_batches(self) -> float:
        return float((self._counts / self._buckets.rows()[: len(self._counts)]).sum())

    def over(self, data: PreparedData) -> "BatchStream":
        """Return a stream like this one, of other data."""
        return self if data is self._data else BatchStream(data, *self._settings)

    def fullest(self) -> Batch:
        """Return a batch of the longest shape and without padding, which needs the most memory."""
        ids = np.full((self._buckets.rows()[-1], self._buckets.widths()[-1]), EOS + 1, "int32")
        return Batch(ids, ids, dict.fromkeys(self._features, 0 * ids))

    def read(self, start: Position) -> Generator[tuple[Batch, Position], None, None]:
        """Yield each batch from `start` on, with the position after it."""

        def batches(block: tf.Tensor, pairs: Batch) -> tf.data.Dataset:
            skipped = tf.where(block == start.block, tf.constant(start.batch, tf.int64), 0)
            numbered = self._cut(block, pairs).enumerate().skip(skipped)
            return numbered.map(lambda index, rows: (self._gather(pairs, rows), block, index + 1))

        blocks = tf.data.Dataset.counter(start.block).flat_map(self._read_block).prefetch(1)
        options = tf.data.Options()
        options.autotune.enabled = False  # Closing the stream would wait for the tuner's thread.
        stream = blocks.flat_map(batches).prefetch(16).with_options(options)
        try:
            for batch, block, index in stream.as_numpy_iterator():
                yield batch, Position(int(block), int(index))
        except (tf.errors.DataLossError, tf.errors.NotFoundError):
            raise damaged("A shard", self._data.folder) from None

    def _shuffled(self, values: tf.Tensor, key: tf.Tensor, use: int) -> tf.Tensor:
        seed = tf.stack([tf.constant(self._seed, tf.int64), 3 * key + use])
        return tf.random.experimental.stateless_shuffle(values, seed)

    def _read_block(self, block: tf.Tensor) -> tf.data.Dataset:
        """Return a dataset of one element: the block's number and all its pairs, ragged."""
        shards = tf.constant([str(shard) for shard in self._data.shards])
        shards = self._shuffled(shards, block // self._blocks, use=0)
        records = tf.data.TFRecordDataset(shards[block % self._blocks :: self._blocks])
        names = ["targets", "inputs"] if self._data.swapped else ["inputs", "targets"]

        def parse(serialized: tf.Tensor) -> tuple[tf.Tensor, Batch]:
            wanted = {name: tf.io.RaggedFeature(tf.int64) for name in [*names, *self._features]}
            parsed = tf.io.parse_example(serialized, wanted)  # A missing feature is read as empty.
            pairs = Batch(parsed.pop(names[0]), parsed.pop(names[1]), parsed)
            pairs = pairs.map(lambda ids: tf.cast(ids, tf.int32))
            return block, self._with_extras(block, pairs)

        return records.batch(sum(self._data.length_counts)).map(parse)

    def _with_extras(self, block: tf.Tensor, pairs: Batch) -> Batch:
        size = tf.cast(pairs.source.nrows(), tf.float32)
        for use, (extra, sides) in enumerate(zip(self._extras, self._extra_ids, strict=True)):
            # The key is negative, so that it is that of no other shuffle.
            rows = self._shuffled(tf.range(len(extra.pairs)), -1 - block, use)
            rows = rows[: tf.cast(extra.share * size, tf.int32)]
            source, target = (tf.gather(side, rows) for side in sides)
            pairs = Batch(
                tf.concat([pairs.source, source], 0),
                tf.concat([pairs.target, target], 0),
                {name: tf.concat([ids, 0 * target], 0) for name, ids in pairs.features.items()},
            )
        return pairs

    def _cut(self, block: tf.Tensor, pairs: Batch) -> tf.data.Dataset:
        """Return the row numbers of each of a block's batches."""
        source, target = (tf.cast(side.row_lengths(), tf.int32) for side in pairs[:2])
        length = tf.maximum(source, target)
        order = tf.cast(tf.where(length <= self._buckets.max_length)[:, 0], tf.int32)
        order = self._shuffled(order, block, use=1)
        # Longest first, then alike in which side is the shorter: that leaves almost no padding.
        key = -4 * (self._buckets.max_length + 1) * length + source - target
        order = tf.gather(order, tf.argsort(tf.gather(key, order), stable=True))
        rows = tf.gather(self._buckets.rows().astype("int32"), tf.gather(length, order))
        _, starts = tf.while_loop(
            lambda start, _: start < tf.size(order),
            lambda start, starts: (start + rows[start], tf.concat([starts, [start]], 0)),
            (0, tf.zeros([0], tf.int32)),
            shape_invariants=(tf.TensorShape([]), tf.TensorShape([None])),
        )
        shuffled = tf.data.Dataset.from_tensor_slices(self._shuffled(starts, block, use=2))
        return shuffled.map(lambda start: order[start : start + rows[start]])

    def _gather(self, pairs: Batch, rows: tf.Tensor) -> Batch:
        fields = pairs.map(lambda field: tf.gather(field, rows))
        lengths = tf.stack([tf.reduce_max(side.row_lengths()) for side in fields[:2]])
        height = tf.size(rows, tf.int64)
        if self._buckets.few:
            longest = tf.reduce_max(lengths)
            width = tf.gather(self._buckets.widths(), longest)
            brief = (width >= _LONG) & (4 * tf.cast(lengths[1], width.dtype) <= width)
            lengths = tf.stack(
                [longest, tf.where(brief, tf.cast(width // 4, longest.dtype), longest)]
            )
            height = tf.gather(self._buckets.rows(), longest)
        source, target = tf.unstack(tf.gather(self._buckets.widths(), lengths))
        return Batch(
            fields.source.to_tensor(shape=[height, source]),
            fields.target.to_tensor(shape=[height, target]),
            {k: values.to_tensor(shape=[height, target]) for k, values in fields.features.items()},
        )


def training_batches(data: PreparedData, features: Sequence[str] = ()) -> Iterator[Batch]:
    """Yield every training pair once, in an order that is random but the same on every call."""
    stream = BatchStream(data, Buckets(2048, len(data.length_counts)), 0, features)
    left = sum(data.length_counts)
    with contextlib.closing(stream.read(Position(0, 0))) as batches:
        while left > 0:
            batch, _ = next(batches)
            left -= len(batch.source)
            yield batch


def training_pairs(data: PreparedData) -> Iterator[IdPair]:
    """Yield the pairs of `training_batches`."""
    for batch in training_batches(data):
        for source, target in zip(batch.source, batch.target, strict=True):
            yield source[source > 0].tolist(), target[target > 0].tolist()


def sample_pairs(data: PreparedData, most: int) -> list[IdPair]:
    """Return up to `most` of the training pairs."""
    return list(itertools.islice(training_pairs(data), most))


def encoded(pairs: Sequence[Pair], vocabulary: Vocabulary) -> list[IdPair]:
    """Return pairs of texts as ids."""
    source, target = (vocabulary.encode([pair[side] for pair in pairs]) for side in (0, 1))
    return [([*ours, EOS], [*theirs, EOS]) for ours, theirs in zip(source, target, strict=True)]


def _ragged(sentences: Sequence[Sequence[int]]) -> tf.RaggedTensor:
    ids = np.fromiter(itertools.chain.from_iterable(sentences), "int32")
    return tf.RaggedTensor.from_row_lengths(ids, np.array([*map(len, sentences)], "int32"))
