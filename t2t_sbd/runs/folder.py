"""A run folder: all that translation needs, in files that do not depend on where it lies."""

import contextlib
import dataclasses
import functools
import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from t2t_sbd import atomic, registry
from t2t_sbd.data.prepared import VOCABULARY_KINDS, load_vocabulary, read_split, write_split
from t2t_sbd.data.problem import Pair
from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.errors import UserError
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.paths import local_path
from t2t_sbd.runs import format
from t2t_sbd.runs.checkpoints import Checkpoint, Checkpoints, UnreadableCheckpoint
from t2t_sbd.runs.format import Arrays, Record

log = logging.getLogger(__name__)

RECORD = "run.json"
BACK_TRANSLATION, REWRITTEN = "back-translation", "rewritten"


class RunFolder:
    """The files of one run, which need not exist yet."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = local_path(path)
        self.checkpoints = Checkpoints(self.path / "checkpoints")

    @property
    def exists(self) -> bool:
        """Whether it has a run.json of ours. Another tool's does not count."""
        return (self.path / RECORD).is_file() and format.is_record(self._read_json(RECORD))

    @property
    def has_begun(self) -> bool:
        """Whether it holds any weights. If not, it has nothing to lose, and starts afresh."""
        return self.exists and any(self.checkpoints.folder.glob("[!.]*"))

    @property
    def record(self) -> Record:
        """The content of run.json."""
        if not self.exists:
            raise UserError(f"{self.path} is not a run folder: it has no {RECORD} of t2t-sbd's.")
        stored = self._read_json(RECORD)
        if stored["format_version"] > format.VERSION:
            raise UserError(f"{self.path} was written by a newer t2t-sbd. Upgrade to open it.")
        has_hparams = (self.path / "hparams.json").exists()
        return format.read_record(stored, self._read_json("hparams.json") if has_hparams else {})

    @property
    def hparams(self) -> HParams:
        """The hyperparameters that it trains with."""
        _ = self.record  # It refuses what is no run folder, or too new a one.
        stored = self._read_json("hparams.json")
        if not isinstance(stored, dict) or "model" not in stored:
            raise UserError(f"{self.path / 'hparams.json'} names no model. Restore it.")
        if stored["model"] not in registry.models.names():
            raise UserError(
                f"{self.path} was made with a plug-in that registers the model "
                f"{stored['model']!r}. Name its folder with --t2t_usr_dir or, in Python, import it."
            )
        return format.read_hparams(stored)

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        """The vocabulary that its weights go with."""
        digest = self.record.vocabulary
        vocabulary = load_vocabulary(self.path)
        if vocabulary.digest != digest:
            raise UserError(f"The vocabulary in {self.path} is not the run's own. Restore it.")
        return vocabulary

    @property
    def dev(self) -> list[Pair]:
        """The dev set that its checkpoints are scored on."""
        return read_split(self.path, "dev")

    def owns(self, path: Path) -> bool:
        """Return whether `path` is one of the files that make up the run."""
        names = [
            RECORD,
            "hparams.json",
            "dev.source",
            "dev.target",
            "checkpoints",
            BACK_TRANSLATION,
            REWRITTEN,
        ]
        names += [kind.FILE_NAME for kind in VOCABULARY_KINDS]
        return any(path.resolve().is_relative_to((self.path / n).resolve()) for n in names)

    @contextlib.contextmanager
    def claimed(self, data_dir: Path) -> Iterator[None]:
        """Hold the folder against other trainers. The lock dies with the process."""
        for entry in sorted(self.path.glob("[!.]*")) if not self.exists else ():
            expected = entry.suffix == ".log" or entry.name == "lost+found"
            if not (expected or entry.resolve() == data_dir.resolve()):
                raise UserError(
                    f"{self.path} is not a run folder, and holds {entry.name}. "
                    "Give a new or empty --output_dir."
                )
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise UserError(
                f"A trainer is at work in {self.path}. Wait for it, or stop it."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def write(
        self, record: Record, hparams: HParams, vocabulary: Vocabulary, dev: list[Pair]
    ) -> None:
        """Write all but the checkpoints. The record goes first, to mark the folder as ours."""
        self.write_record(dataclasses.replace(record, vocabulary=vocabulary.digest))
        atomic.write_json(self.path / "hparams.json", hparams.values())
        for kind in VOCABULARY_KINDS:
            if not isinstance(vocabulary, kind):
                (self.path / kind.FILE_NAME).unlink(missing_ok=True)
        vocabulary.save(self.path)
        write_split(self.path, "dev", dev)

    def write_record(self, record: Record) -> None:
        """Write run.json."""
        atomic.write_json(self.path / RECORD, dataclasses.asdict(record))

    def choose(self, checkpoint_path: str | Path | None = None) -> tuple[Checkpoint, Arrays]:
        """Return the given checkpoint or else the best on dev that is whole, with its weights."""
        if checkpoint_path is not None:
            checkpoint = self._named(local_path(checkpoint_path))
            return checkpoint, checkpoint.weights()
        *better, worst = self.checkpoints.ranked()
        for checkpoint in better:
            try:
                return checkpoint, checkpoint.weights()
            except UnreadableCheckpoint as error:
                if error.pruned:  # A better one has taken its place.
                    return self.choose()
                log.warning("%s Falling back to the next best.", error)
        return worst, worst.weights()

    def _named(self, path: Path) -> Checkpoint:
        folder = path if path.is_dir() else self.checkpoints.folder / path
        if not folder.is_dir() or folder.resolve().parent != self.checkpoints.folder.resolve():
            raise UserError(f"{path} is not one of the folders in {self.checkpoints.folder}.")
        checkpoint = Checkpoint.open(folder)
        checkpoint.require_translating()
        return checkpoint

    def _read_json(self, name: str) -> Any:
        try:
            return json.loads((self.path / name).read_bytes())
        except ValueError as error:
            raise UserError(
                f"{self.path / name} is not JSON ({error}). If this is a run, restore that file."
            ) from None
