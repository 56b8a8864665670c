"""The stream of batches."""

import collections
import itertools

import numpy as np
import pytest
import tensorflow as tf
from tiny import sentences, write_corpus

from benchmarks.quality import replay
from t2t_sbd.api import prepare
from t2t_sbd.data import batching, shards
from t2t_sbd.data.batching import BatchStream, Buckets, Extra, Position
from t2t_sbd.data.prepared import PreparedData

LENGTHS = np.random.default_rng(0).integers(1, 40, 1500)
PAIRS = list(zip(sentences(LENGTHS, 1), sentences(LENGTHS + LENGTHS % 3, 2), strict=True))


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "_PAIRS_PER_SHARD", 200)
    monkeypatch.setattr(batching, "_BLOCK_PAIRS", 500)
    examples = ({"inputs": source, "targets": target} for source, target in PAIRS)
    paths = shards.write_shards(tmp_path, examples, len(PAIRS), seed=0)
    counts = np.bincount([len(target) for _, target in PAIRS]).tolist()
    return PreparedData(tmp_path, paths, None, counts, "", [])


def epoch(stream, number=0):
    read = stream.read(Position(3 * number, 0))
    return [b for b, _ in itertools.takewhile(lambda x: x[1].block < 3 * number + 3, read)]


def pairs_in(batches):
    rows = ((s, t) for batch in batches for s, t in zip(batch.source, batch.target, strict=True))
    return [(tuple(s[s > 0]), tuple(t[t > 0])) for s, t in rows if s.any()]


@pytest.mark.parametrize("shapes", [{}, {"multiple": 8}, {"multiple": 8, "few": True}])
def test_an_epoch_has_every_pair_once_within_the_token_budget(data, shapes):
    stream = BatchStream(data, Buckets(400, 30, **shapes), seed=1)
    batches = epoch(stream)
    expected = [(tuple(s), tuple(t)) for s, t in PAIRS if len(t) <= 30]
    assert collections.Counter(pairs_in(batches)) == collections.Counter(expected)
    assert stream.too_long == len(PAIRS) - len(expected) > 0
    assert max(side.size for batch in batches for side in batch[:2]) <= 400
    assert stream.batches_per_epoch == pytest.approx(len(batches), rel=0.15)
    tokens = sum(max(map(len, pair)) for pair in expected) / len(batches)
    replaying = BatchStream(data, Buckets(400, 30, **shapes), 1, extras=[Extra(PAIRS, 1.0)])
    assert replaying.tokens_per_batch == stream.tokens_per_batch == pytest.approx(tokens, rel=0.15)
    if shapes:
        assert {side.shape[1] % 8 for batch in batches for side in batch[:2]} == {0}
    else:
        assert np.mean(np.concatenate([(b.target > 0).ravel() for b in batches])) > 0.9
    if "few" in shapes:
        assert len({(batch.source.shape, batch.target.shape) for batch in batches}) == 4


def test_a_run_through_jax_has_batches_of_the_same_sizes(data, monkeypatch):
    monkeypatch.setattr(batching, "_BLOCK_PAIRS", len(PAIRS))
    read = BatchStream(data, Buckets(400, 64), seed=1).read(Position(0, 0))
    batches = [batch for batch, _ in itertools.takewhile(lambda x: x[1].block == 0, read)]
    lengths = np.array([[*map(len, pair)] for pair in PAIRS]).T
    theirs = itertools.islice(replay.batches(lengths, 400, np.random.default_rng(1)), len(batches))
    sizes = [(len(rows), *lengths[:, rows].max(1)) for rows, _ in theirs]
    assert sorted(sizes) == sorted((*b.source.shape, b.target.shape[1]) for b in batches)


def test_xla_gets_few_shapes():
    widths = Buckets(8192, 256, 8, few=True).widths()
    assert sorted(set(widths)) == [8, 16, 24, 32, 48, 64, 96, 128, 192, 256]


def test_order_follows_the_seed_and_changes_with_the_epoch(data):
    def order(seed, number):
        return pairs_in(epoch(BatchStream(data, Buckets(400, 64), seed), number))

    assert order(1, 0) == order(1, 0)
    assert order(1, 0) != order(1, 1) and order(1, 0) != order(2, 0)


def test_a_position_resumes_exactly(data):
    stream = BatchStream(data, Buckets(800, 64), seed=1)
    whole = list(itertools.islice(stream.read(Position(0, 0)), 70))
    last_of_block = next(i for i in range(70) if whole[i + 1][1].block == 1)
    for index in (0, last_of_block, 47):
        resumed = itertools.islice(stream.read(whole[index][1]), 20)
        assert pairs_in(b for b, _ in resumed) == pairs_in(b for b, _ in whole[index + 1 :][:20])


def test_reversed_data_swaps_the_sides(data):
    forward, backward = (
        epoch(BatchStream(d, Buckets(400, 64), 1)) for d in (data, data.reversed())
    )
    assert sorted(pairs_in(backward)) == sorted((t, s) for s, t in pairs_in(forward))


def test_the_stream_has_no_autotuner_whose_thread_closing_would_wait_for(data, monkeypatch):
    started, iterate = [], tf.data.Dataset.as_numpy_iterator
    monkeypatch.setattr(
        tf.data.Dataset, "as_numpy_iterator", lambda d: started.append(d) or iterate(d)
    )
    next(BatchStream(data, Buckets(400, 64), 1).read(Position(0, 0)))
    assert [dataset.options().autotune.enabled for dataset in started] == [False]


def test_under_xla_a_summary_is_not_padded_to_its_sources_length():
    pairs = [("ab " * n, "ab " * m) for n, m in [(150, 5), (160, 30), (100, 90), (20, 2)]]
    files = write_corpus(pairs) | write_corpus([("ab", "ab")], "dev")
    (folder,) = prepare(**files, task="summarization")
    stream = BatchStream(PreparedData.open(folder), Buckets(384, 2048, 8, few=True), 1)
    batches = [batch for batch, _ in itertools.islice(stream.read(Position(0, 0)), 2)]
    shapes = {(batch.source.shape, batch.target.shape) for batch in batches}
    assert shapes == {((2, 192), (2, 48)), ((3, 128), (3, 128))}
