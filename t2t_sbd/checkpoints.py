"""A run's checkpoints: one folder each, of NumPy archives and JSON, and the choice among them.

update-1000/weights.npz    float32 weights by name
update-1000/info.json      its update, kind and dev scores; the trainer's progress
update-1000/optimizer.npz  only in the newest, to resume from
average/                   the mean of the last ones
"""

import dataclasses
import json
import logging
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from t2t_sbd import atomic
from t2t_sbd.errors import UserError

log = logging.getLogger(__name__)

Arrays = dict[str, np.ndarray]
AVERAGE = "average"
_WITH_OPTIMIZER = 2  # the newest, and one to fall back on


class DamagedCheckpoint(UserError):
    def __init__(self, folder: Path, cause: object) -> None:
        super().__init__(f"The checkpoint {folder} is damaged ({cause}).")


@dataclasses.dataclass(frozen=True)
class Info:
    update: int
    usable: bool = True
    """False while the translating decoder has not begun to learn."""
    interrupted: bool = False
    """Saved on a signal, or not yet through its evaluation. It takes no part in an average."""
    dev_loss: float | None = None
    dev_bleu: float | None = None
    averaged: list[int] = dataclasses.field(default_factory=list)
    progress: dict[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    folder: Path
    info: Info

    @classmethod
    def open(cls, folder: Path) -> "Checkpoint":
        try:
            return cls(folder, Info(**json.loads((folder / "info.json").read_bytes())))
        except (FileNotFoundError, ValueError, TypeError) as error:
            raise DamagedCheckpoint(folder, error) from None

    def amend(self, info: Info) -> None:
        atomic.write_json(self.folder / "info.json", dataclasses.asdict(info))

    def weights(self) -> Arrays:
        return self._read("weights.npz")

    def optimizer(self) -> Arrays:
        return self._read("optimizer.npz")

    def _read(self, file: str) -> Arrays:
        try:  # The archive has a CRC-32 for each array.
            with (self.folder / file).open("rb") as stream, np.load(stream) as archive:
                return {name: archive[name] for name in archive}
        except (FileNotFoundError, zipfile.BadZipFile, ValueError, EOFError, KeyError) as error:
            raise DamagedCheckpoint(self.folder, f"{file}: {error}") from None

    def __str__(self) -> str:
        info = self.info
        what = f"the checkpoint of update {info.update}"
        if info.averaged:
            what = f"the average of {len(info.averaged)} checkpoints up to update {info.update}"
        return what if info.dev_bleu is None else f"{what} (dev BLEU {info.dev_bleu:.2f})"


class Checkpoints:
    """The folder that holds them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def folders(self) -> list[Path]:
        """Of the numbered checkpoints, oldest first."""
        found = [p for p in self.folder.glob("update-*") if p.name[7:].isdecimal()]
        return sorted(found, key=lambda path: int(path.name[7:]))

    def numbered(self) -> list[Checkpoint]:
        return _readable(self.folders())

    def average(self) -> Checkpoint | None:
        return next(iter(_readable(self.folder.glob(AVERAGE))), None)

    def ranked(self) -> list[Checkpoint]:
        """Those that can translate, by falling dev BLEU; then the unscored ones, newest first."""
        every = [*self.numbered(), *filter(None, [self.average()])]
        if not every:
            raise UserError(f"There is no checkpoint in {self.folder} yet. Let the trainer run on.")
        if not any(checkpoint.info.usable for checkpoint in every):
            raise warm_start_refusal(every[-1])
        return sorted((c for c in every if c.info.usable), key=_merit, reverse=True)

    def last_evaluated(self, update: int) -> int:
        """The update of the newest regular checkpoint up to `update`, or 0."""
        regular = (c.info.update for c in self.numbered() if not c.info.interrupted)
        return max((number for number in regular if number <= update), default=0)

    def last(self, count: int) -> list[Checkpoint]:
        """The newest that an average may take."""
        return [c for c in self.numbered() if c.info.usable and not c.info.interrupted][-count:]

    def save(self, info: Info, weights: Arrays, optimizer: Arrays | None = None) -> Checkpoint:
        folder = self.folder / (AVERAGE if info.averaged else f"update-{info.update}")
        with atomic.publishing(folder) as draft:
            draft.mkdir()
            np.savez(draft / "weights.npz", allow_pickle=False, **weights)
            if optimizer is not None:
                np.savez(draft / "optimizer.npz", allow_pickle=False, **optimizer)
            atomic.write_json(draft / "info.json", dataclasses.asdict(info))
            if folder.exists():
                atomic.remove_folder(folder)
        return Checkpoint(folder, info)

    def save_average(
        self, members: Sequence[Checkpoint], score: Callable[[Arrays], Mapping[str, Any]]
    ) -> Checkpoint:
        """Saves the members' mean, with the dev scores that `score` gives it."""
        sums: Arrays = {}
        updates = []
        for member in members:
            try:
                weights = member.weights()
            except DamagedCheckpoint as error:
                log.warning("%s The average leaves it out.", error)
                continue
            for name, value in weights.items():
                sums[name] = sums.get(name, 0) + value.astype("float64")
            updates.append(member.info.update)
        if not updates:
            raise UserError(f"No checkpoint in {self.folder} is whole, so there is no average.")
        mean = {name: (value / len(updates)).astype("float32") for name, value in sums.items()}
        return self.save(Info(updates[-1], averaged=updates, **score(mean)), mean)

    def prune(self, keep: int) -> None:
        """Keeps the newest `keep`, the best, and optimizer state only where a resume needs it."""
        every = self.numbered()
        regular = [c for c in every if not c.info.interrupted]
        resumable = [every[-1], *regular[-_WITH_OPTIMIZER:]]
        scored = [c for c in regular if c.info.usable and c.info.dev_bleu is not None]
        kept = [*resumable, *regular[-keep:], *sorted(scored, key=_merit)[-1:]]
        for checkpoint in every:
            if checkpoint not in kept:
                atomic.remove_folder(checkpoint.folder)
            elif checkpoint not in resumable:
                (checkpoint.folder / "optimizer.npz").unlink(missing_ok=True)


def warm_start_refusal(checkpoint: Checkpoint) -> UserError:
    return UserError(
        f"Update {checkpoint.info.update} is within sbd_warm_steps, in which only the backward "
        "decoder learns, so it cannot translate yet. Train further."
    )


def _merit(checkpoint: Checkpoint) -> tuple[float, float, int, bool]:
    info = checkpoint.info
    bleu = -1.0 if info.dev_bleu is None else info.dev_bleu
    return bleu, -(info.dev_loss or 0.0), info.update, bool(info.averaged)


def _readable(folders: Iterable[Path]) -> list[Checkpoint]:
    found = []
    for folder in folders:
        try:
            found.append(Checkpoint.open(folder))
        except DamagedCheckpoint as error:
            log.warning("%s Passing over it.", error)
    return found
