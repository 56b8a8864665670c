"""A run folder: all that translation needs, in files that do not depend on where it lies."""

import dataclasses
import functools
import json
import logging
from pathlib import Path
from typing import Any

from t2t_sbd import atomic
from t2t_sbd.checkpoints import (
    Arrays,
    Checkpoint,
    Checkpoints,
    DamagedCheckpoint,
    warm_start_refusal,
)
from t2t_sbd.data.prepared import VOCABULARY_KINDS, load_vocabulary, read_split, write_split
from t2t_sbd.data.problem import Pair
from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.errors import UserError
from t2t_sbd.hyperparameters import HParams

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
RECORD = "run.json"


@dataclasses.dataclass(frozen=True)
class Record:
    """The content of run.json."""

    hparams_set: str = ""
    vocabulary: str = ""
    """Its SHA-256."""
    data: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Where the training text came from, and its digest; empty for an imported model."""
    flags: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The trainer's limits and intervals."""
    parent: str = ""
    """The run that --warm_start_from named."""
    bleu: dict[str, Any] = dataclasses.field(default_factory=dict)
    """How dev BLEU is computed."""
    decode_defaults: dict[str, Any] = dataclasses.field(default_factory=dict)
    format_version: int = FORMAT_VERSION


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.checkpoints = Checkpoints(self.path / "checkpoints")

    @property
    def exists(self) -> bool:
        return (self.path / RECORD).is_file()

    @property
    def has_begun(self) -> bool:
        """A folder with no checkpoint has nothing to lose, and training starts it afresh."""
        return self.exists and bool(self.checkpoints.folders())

    @property
    def record(self) -> Record:
        if not self.exists:
            raise UserError(f"{self.path} is not a run folder: it has no {RECORD}.")
        stored = self._read_json(RECORD)
        if stored["format_version"] > FORMAT_VERSION:
            raise UserError(f"{self.path} was written by a newer t2t-sbd. Upgrade to open it.")
        return Record(**stored)

    @property
    def hparams(self) -> HParams:
        _ = self.record  # refuses what is no run folder, or too new a one
        return HParams().replace(**self._read_json("hparams.json"))

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        digest = self.record.vocabulary
        vocabulary = load_vocabulary(self.path)
        if vocabulary.digest != digest:
            raise UserError(f"The vocabulary in {self.path} is not the run's own. Restore it.")
        return vocabulary

    @property
    def dev(self) -> list[Pair]:
        return read_split(self.path, "dev")

    def owns(self, path: Path) -> bool:
        """Whether `path` is one of the files that make up the run."""
        names = [RECORD, "hparams.json", "dev.source", "dev.target", "checkpoints"]
        names += [kind.FILE_NAME for kind in VOCABULARY_KINDS]
        return any(path.resolve().is_relative_to((self.path / n).resolve()) for n in names)

    def write(
        self, record: Record, hparams: HParams, vocabulary: Vocabulary, dev: list[Pair]
    ) -> None:
        """Writes all but the checkpoints. The record goes first, to mark the folder as ours."""
        record = dataclasses.replace(record, vocabulary=vocabulary.digest)
        atomic.write_json(self.path / RECORD, dataclasses.asdict(record))
        atomic.write_json(self.path / "hparams.json", dataclasses.asdict(hparams))
        for kind in VOCABULARY_KINDS:
            if not isinstance(vocabulary, kind):
                (self.path / kind.FILE_NAME).unlink(missing_ok=True)
        with atomic.publishing(self.path / vocabulary.FILE_NAME) as draft:
            vocabulary.save(draft.parent)
        with (
            atomic.publishing(self.path / "dev.source") as draft,
            atomic.publishing(self.path / "dev.target") as target_draft,
        ):
            write_split(draft.parent, "dev", dev)
            (draft.parent / "dev.target").rename(target_draft)

    def choose(self, checkpoint_path: str | Path | None = None) -> tuple[Checkpoint, Arrays]:
        """The given checkpoint or, by default, the best on dev that is whole; and its weights."""
        if checkpoint_path is not None:
            checkpoint = self._named(Path(checkpoint_path))
            return checkpoint, checkpoint.weights()
        *better, worst = self.checkpoints.ranked()
        for checkpoint in better:
            try:
                return checkpoint, checkpoint.weights()
            except DamagedCheckpoint as error:
                log.warning("%s Falling back to the next best.", error)
        return worst, worst.weights()

    def _named(self, path: Path) -> Checkpoint:
        folder = path if path.is_dir() else self.checkpoints.folder / path
        if not folder.is_dir() or folder.resolve().parent != self.checkpoints.folder.resolve():
            raise UserError(f"{path} is not one of the folders in {self.checkpoints.folder}.")
        checkpoint = Checkpoint.open(folder)
        if not checkpoint.info.usable:
            raise warm_start_refusal(checkpoint)
        return checkpoint

    def _read_json(self, name: str) -> Any:
        try:
            return json.loads((self.path / name).read_bytes())
        except ValueError as error:
            raise UserError(f"{self.path / name} is damaged ({error}). Restore it.") from None
