"""From a Problem to a folder of prepared data: filter, hold out, learn pieces, encode, shuffle."""

import collections
import dataclasses
import hashlib
import itertools
import json
import logging
import random
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import regex
from tqdm import tqdm

from t2t_sbd.data import parses
from t2t_sbd.data.batch import PARENTS
from t2t_sbd.data.bpe import BpeVocabulary, grow_bpe, learn_bpe
from t2t_sbd.data.checks import DevOverlap, side_warnings
from t2t_sbd.data.lines import compose
from t2t_sbd.data.prepared import PreparedData, write_split
from t2t_sbd.data.problem import Pair, Problem
from t2t_sbd.data.shards import write_shards
from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.errors import UserError
from t2t_sbd.tasks import TRANSLATION, Task
from t2t_sbd.tokens import EOS

log = logging.getLogger(__name__)

_SEED = 1
_SAMPLE_PAIRS = 250_000  # the vocabulary is learnt from this many, drawn evenly
_SAMPLE_CHARACTERS = 1000  # of each; SentencePiece skips sentences over 4,192 bytes
_MOST_HELD_OUT = 1000
_LONGEST_PIECE = 32  # characters: a longer text than max_length of these need not be encoded
_INVISIBLE = regex.compile(r"[\s\p{Cc}\p{Default_Ignorable_Code_Point}\u2800]*")


@dataclasses.dataclass
class _Tally:
    """What became of the training pairs."""

    dropped: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    lengths: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)
    digest: Any = dataclasses.field(default_factory=hashlib.sha256)


class Preparation:
    """Reads a problem's text once, into a temporary file from which it is then encoded."""

    def __init__(
        self,
        problem: Problem,
        tmp_dir: Path,
        max_length: int,
        parses: str = "",
        task: Task = TRANSLATION,
    ) -> None:
        self._task = task
        self._parses = parses
        self._problem = problem
        self._tmp_dir = tmp_dir
        self._max_length = max_length
        self._tally = _Tally()

    def write(
        self, folder: Path, vocabulary: Vocabulary | int | None, grow: bool = False
    ) -> dict[str, Any]:
        """Fill `folder`, with the given vocabulary or a new one of the given size.

        With `grow`, a given one gains any script that it lacks. Return the facts for the manifest.
        """
        dev = _clean_split(self._problem.dev_pairs(self._tmp_dir))
        others = {
            k: _clean_split(v) for k, v in self._problem.other_dev_sets(self._tmp_dir).items()
        }
        with tempfile.TemporaryFile("w+", encoding="utf-8", newline="\n", dir=folder) as spool:
            sample, count, size = self._spool(spool)
            held_out = [] if dev else _hold_out(sample, count)
            held_sources = {source for source, _ in held_out}
            kept = (pair for pair in sample if pair[0] not in held_sources)
            sentences = [side[:_SAMPLE_CHARACTERS] for pair in kept for side in pair]
            if not isinstance(vocabulary, Vocabulary):
                vocabulary = learn_bpe(sentences, vocabulary, size)
            elif grow and isinstance(vocabulary, BpeVocabulary):
                vocabulary = grow_bpe(vocabulary, sentences, size)
            spool.seek(0)
            rows = map(json.loads, _progress(spool, "Encoding", count))
            overlap = DevOverlap([*dev, *itertools.chain(*others.values())])
            examples = self._examples(rows, vocabulary, held_sources, overlap)
            shards = write_shards(folder, examples, count, _SEED)

        self._report(len(held_out), vocabulary)
        vocabulary.save(folder)
        write_split(folder, "dev", dev or held_out)
        for number, pairs in enumerate(others.values(), start=2):
            write_split(folder, f"dev-{number}", pairs)
        if test := _clean_split(self._problem.test_pairs(self._tmp_dir)):
            write_split(folder, "test", test)
        tally = self._tally
        return {
            "vocabulary": vocabulary.digest,
            "digest": tally.digest.hexdigest(),
            "shards": {shard.name: shard.stat().st_size for shard in shards},
            "length_counts": [tally.lengths[n] for n in range(max(tally.lengths) + 1)],
            "other_dev": list(others),
            "dropped": dict(tally.dropped),
            "also_in_dev": overlap.pairs,
            "warnings": [*side_warnings(sample, dev), *overlap.warnings()],
        }

    def would_give(self, data: PreparedData) -> bool:
        """Return whether the text, as it is read now, has the pairs of some prepared data."""
        dev = _clean_split(self._problem.dev_pairs(self._tmp_dir))
        held_out = set() if dev else set(data.dev)
        held_sources = {source for source, _ in held_out}

        def rows() -> Iterator[Any]:
            for pair, words in self._usable():
                held_out.discard(pair)
                yield *pair, words

        for _ in self._examples(rows(), data.vocabulary, held_sources, DevOverlap([])):
            pass
        same_dev = dev == data.dev if dev else not held_out
        return same_dev and self._tally.digest.hexdigest() == data.digest

    def _parsed_pairs(self) -> Iterator[tuple[Pair, list[parses.Word]]]:
        """From here on a pair and its parse are one record, which no filter or shuffle can part."""
        pairs = map(_clean, self._problem.train_pairs(self._tmp_dir))
        if not self._parses:
            return ((pair, []) for pair in pairs)
        kept, read = itertools.tee(pairs)
        return zip(kept, parses.parse((target for _, target in read), self._parses), strict=True)

    def _usable(self) -> Iterator[tuple[Pair, list[parses.Word]]]:
        for pair, words in _progress(self._parsed_pairs(), "Reading"):
            if _INVISIBLE.fullmatch(pair[0]) or _INVISIBLE.fullmatch(pair[1]):
                self._tally.dropped["empty on a side"] += 1
            elif max(map(len, pair)) > self._max_length * _LONGEST_PIECE:
                self._tally.dropped["too long"] += 1
            else:
                yield pair, words

    def _spool(self, spool: IO[str]) -> tuple[list[Pair], int, int]:
        """Write the usable pairs out. Return an even sample, their count and their bytes."""
        sample: list[Pair] = []
        generator = random.Random(_SEED)
        count = size = 0
        for pair, words in self._usable():
            spool.write(json.dumps([*pair, words], ensure_ascii=False) + "\n")
            count += 1
            size += len(pair[0].encode()) + len(pair[1].encode())
            if len(sample) < _SAMPLE_PAIRS:
                sample.append(pair)
            elif (slot := generator.randrange(count)) < _SAMPLE_PAIRS:
                sample[slot] = pair
        if not count:
            raise self._nothing_left()
        return sample, count, size

    def _examples(
        self, rows: Iterator[Any], vocabulary: Vocabulary, held_sources: set[str], dev: DevOverlap
    ) -> Iterator[dict[str, Any]]:
        while chunk := list(itertools.islice(rows, 10_000)):
            sources, targets, trees = zip(*chunk, strict=True)
            pairs = zip(sources, targets, strict=True)
            encoded = (vocabulary.encode(sources), vocabulary.encode(targets))
            for pair, words, source, target in zip(pairs, trees, *encoded, strict=True):
                shorter, longer = sorted((len(source) + 1, len(target) + 1))
                if pair[0] in held_sources:
                    self._tally.dropped["held out"] += 1
                elif longer > self._max_length:
                    self._tally.dropped["too long"] += 1
                elif self._task.says_it_all and longer > 3 * shorter + 10:
                    self._tally.dropped["unbalanced"] += 1
                else:
                    self._tally.lengths[longer] += 1
                    dev.add(pair)
                    self._tally.digest.update(f"{pair[0]}\n{pair[1]}\n".encode())
                    features = {"inputs": [*source, EOS], "targets": [*target, EOS]}
                    if words:
                        ends = vocabulary.piece_ends(pair[1], target)
                        features[PARENTS] = parses.piece_parents(words, ends)
                    yield features

    def _report(self, held_out: int, vocabulary: Vocabulary) -> None:
        tally = self._tally
        if not tally.lengths:
            raise self._nothing_left()
        log.info("Kept %d training pairs, in %d pieces.", tally.lengths.total(), vocabulary.size)
        if held_out:
            log.info("There is no dev set, so %d pairs are held out as one.", held_out)
        if tally.dropped:
            log.info("Left out of training: %s.", self._reasons())

    def _reasons(self) -> str:
        return ", ".join(f"{count} {why}" for why, count in sorted(self._tally.dropped.items()))

    def _nothing_left(self) -> UserError:
        return UserError(
            f"The corpus has no pair to train on ({self._reasons() or 'it is empty'})."
        )


def _clean(pair: Pair) -> Pair:
    if not (isinstance(pair, tuple | list) and [type(side) for side in pair] == [str, str]):
        raise UserError(f"A Problem must yield (source, target) strings, not {pair!r:.80}.")
    source, target = (compose(side.strip().replace("\n", " ")) for side in pair)
    return source, target


def _clean_split(pairs: Iterable[Pair]) -> list[Pair]:
    """Dev and test pairs are never dropped. A blank line on both sides is no pair."""
    return [pair for pair in map(_clean, pairs) if any(pair)]


def _hold_out(sample: list[Pair], count: int) -> list[Pair]:
    """Return a twentieth of the distinct sources, at most 1,000, chosen by their hash."""
    by_source = {pair[0]: pair for pair in reversed(sample)}
    if len(by_source) < 2:
        raise UserError(
            f"The corpus has one source sentence ({count} pairs), too few to hold out a dev set."
        )
    chosen = sorted(by_source, key=lambda source: hashlib.sha256(source.encode()).digest())
    return [by_source[s] for s in chosen[: max(1, min(_MOST_HELD_OUT, len(by_source) // 20))]]


def _progress(items: Iterable[Any], what: str, total: int | None = None) -> Iterable[Any]:
    return tqdm(items, what, total, unit=" pairs", disable=None, leave=False, delay=2)
