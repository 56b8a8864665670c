"""What is kept of each run: enough to redraw every table without its weights or any corpus.

records.json   by run: its settings, length, dev curve, and the scores of each decoding
records.npz    by run and decoding: BLEU's counts of each sentence, which the paired test resamples
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from benchmarks.quality.study import Decoding, Run
from t2t_sbd import atomic


class Records:
    """A study's two files, which several runners may write at once."""

    def __init__(self, path: Path) -> None:
        self._path, self._counts_path = path, path.with_suffix(".npz")
        self._lock = filelock.FileLock(Path(tempfile.gettempdir(), "t2t-sbd-records.lock"))

    def of(self, run: Run) -> dict[str, Any]:
        """Return a run's record. It is empty until a run with these very settings has ended."""
        record = self._all().get(run.name, {})
        return record if all(record.get(k) == value for k, value in run.settings.items()) else {}

    def scores(self, decoding: Decoding) -> dict[str, Any]:
        """Return a decoding's scores, which are empty until it has been made."""
        return self.of(decoding.run).get("decodings", {}).get(decoding.name, {})

    def counts(self, decoding: Decoding) -> np.ndarray:
        """Return a decoding's `sentence_counts`."""
        with np.load(self._counts_path) as archive:
            return archive[_key(decoding)]

    def add_training(self, run: Run, facts: dict[str, Any]) -> None:
        """Record a run. One that was trained again keeps its scores if it went as before."""
        with self._lock:
            if self.of(run).get("curve") != facts["curve"]:
                self._write(run, run.settings | facts | {"decodings": {}})

    def add_counts(self, decoding: Decoding, counts: np.ndarray) -> None:
        """Record a decoding's `sentence_counts`."""
        with self._lock, atomic.publishing(self._counts_path) as new:
            every = dict(np.load(self._counts_path)) if self._counts_path.exists() else {}
            np.savez_compressed(new, **every | {_key(decoding): counts})

    def add_scores(self, decoding: Decoding, scores: dict[str, Any]) -> None:
        """Add to a decoding's scores."""
        with self._lock:
            record = self.of(decoding.run)
            record["decodings"][decoding.name] = self.scores(decoding) | scores
            self._write(decoding.run, record)

    def _all(self) -> dict[str, Any]:
        return json.loads(self._path.read_bytes()) if self._path.exists() else {}

    def _write(self, run: Run, record: dict[str, Any]) -> None:
        with atomic.publishing(self._path) as new:
            every = dict(sorted((self._all() | {run.name: record}).items()))
            new.write_text(_layout(every) + "\n", "utf-8")


def _key(decoding: Decoding) -> str:
    return f"{decoding.run.name} {decoding.name}"


def _layout(value: Any, path: tuple[str, ...] = ()) -> str:
    """Return JSON with a line for each fact and each decoding, so that its diffs are clear."""
    if len(path) > 1 and path[-1] != "decodings":
        return json.dumps(value)
    indent = "\n" + "  " * len(path)
    lines = (f"{indent}  {json.dumps(k)}: {_layout(v, (*path, k))}" for k, v in value.items())
    return "{" + ",".join(lines) + indent + "}"
