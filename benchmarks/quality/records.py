"""What is kept of each run: enough to redraw every table without its weights or any corpus.

<run>.json   its settings, length, dev curve, and the scores of each decoding
<run>.npz    for each decoding, BLEU's counts of each sentence, which the paired test resamples
"""

import json
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.quality.study import Decoding, Run
from t2t_sbd import atomic


class Records:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def of(self, run: Run) -> dict[str, Any]:
        """Empty until the run has ended."""
        path = self.folder / f"{run.name}.json"
        return json.loads(path.read_bytes()) if path.exists() else {}

    def scores(self, decoding: Decoding) -> dict[str, Any]:
        """Empty until it has been made."""
        return self.of(decoding.run).get("decodings", {}).get(decoding.name, {})

    def counts(self, decoding: Decoding) -> np.ndarray:
        return self._all_counts(decoding.run)[decoding.name]

    def add_training(self, run: Run, facts: dict[str, Any]) -> None:
        """A run that was trained again keeps its scores only if it went exactly as before."""
        if self.of(run).get("curve") != facts["curve"]:
            self._write(run, run.settings | {"seed": run.seed} | facts | {"decodings": {}})

    def add_counts(self, decoding: Decoding, counts: np.ndarray) -> None:
        every = self._all_counts(decoding.run) | {decoding.name: counts}
        with atomic.publishing(self.folder / f"{decoding.run.name}.npz") as draft:
            np.savez_compressed(draft, **every)

    def add_scores(self, decoding: Decoding, scores: dict[str, Any]) -> None:
        record = self.of(decoding.run)
        record["decodings"][decoding.name] = self.scores(decoding) | scores
        self._write(decoding.run, record)

    def _all_counts(self, run: Run) -> dict[str, np.ndarray]:
        path = self.folder / f"{run.name}.npz"
        if not path.exists():
            return {}
        with np.load(path) as archive:
            return dict(archive)

    def _write(self, run: Run, record: dict[str, Any]) -> None:
        """A line for each key and each decoding, so that the file is short and its diffs clear."""

        def lines(entries: dict[str, Any]) -> list[str]:
            return [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]

        facts = lines({key: value for key, value in record.items() if key != "decodings"})
        decodings = '"decodings": {\n  ' + ",\n  ".join(lines(record["decodings"])) + "}"
        with atomic.publishing(self.folder / f"{run.name}.json") as draft:
            draft.write_text("{\n" + ",\n".join([*facts, decodings]) + "\n}\n", "utf-8")
