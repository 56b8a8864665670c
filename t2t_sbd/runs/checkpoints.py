"""A run's checkpoints, one folder each, and the choice among them."""

import dataclasses
import json
import logging
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from t2t_sbd import atomic
from t2t_sbd.data.digests import file_digest
from t2t_sbd.errors import UserError
from t2t_sbd.runs.format import Arrays, Info, read_info, read_optimizer, write_info

log = logging.getLogger(__name__)

AVERAGE = "average"
_WITH_OPTIMIZER = 2  # the newest, and one to fall back on
# What zipfile, NumPy and json raise on corrupt bytes. A flipped flag can ask for a password.
_CORRUPTION = (
    *(OSError, zipfile.BadZipFile, EOFError, RuntimeError, SyntaxError),
    *(ValueError, LookupError, TypeError),
)


class UnreadableCheckpoint(UserError):
    """A checkpoint is damaged or, if its folder is gone, a running trainer has pruned it."""

    def __init__(self, folder: Path, cause: object) -> None:
        self.pruned = not folder.exists()
        what = "has just been pruned by the trainer" if self.pruned else f"is damaged ({cause})"
        super().__init__(f"The checkpoint {folder} {what}.")


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """One folder of weights, with what is known of them."""

    folder: Path
    info: Info

    @classmethod
    def open(cls, folder: Path) -> "Checkpoint":
        """Read a checkpoint's info.json."""
        try:
            return cls(folder, read_info(json.loads((folder / "info.json").read_bytes())))
        except PermissionError:
            raise
        except _CORRUPTION as error:
            raise UnreadableCheckpoint(folder, error) from None

    def amend(self, **changes: Any) -> None:
        """Store new values for some fields of its `Info`."""
        info = dataclasses.replace(self.info, **changes)
        atomic.write_json(self.folder / "info.json", write_info(info))

    def weights(self) -> Arrays:
        """Return the model's weights by name."""
        return self._read("weights.npz")

    def optimizer(self) -> Arrays:
        """Return the optimizer's state by name."""
        return read_optimizer(self._read("optimizer.npz"))

    def require_translating(self) -> None:
        """Refuse a checkpoint that cannot translate."""
        if reason := self.info.cannot_translate:
            raise UserError(
                f"Update {self.info.update} cannot translate yet: {reason}. Train further."
            )

    def _read(self, file: str) -> Arrays:
        path = self.folder / file
        try:
            if file not in self.info.sha256:
                _check_crcs(path)
            elif file_digest(path) != self.info.sha256[file]:
                raise ValueError("it fails its checksum")
            with path.open("rb") as stream, np.load(stream) as archive:
                return {name: archive[name] for name in archive}
        except PermissionError:
            raise
        except _CORRUPTION as error:
            raise UnreadableCheckpoint(self.folder, f"{file}: {error}") from None

    def __str__(self) -> str:
        info = self.info
        what = f"the checkpoint of update {info.update}"
        if info.averaged:
            what = f"the average of {len(info.averaged)} checkpoints up to update {info.update}"
        return "{} (dev {} {:.2f})".format(what, *info.dev_score) if info.dev_score else what


class Checkpoints:
    """The folder that holds a run's checkpoints."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def folders(self) -> list[Path]:
        """Return the update-N folders, oldest first."""
        found = [path for path in self.folder.glob("update-*") if path.name[7:].isdecimal()]
        return sorted(found, key=_update_of)

    def numbered(self) -> list[Checkpoint]:
        """Return the checkpoints of single updates, oldest first."""
        return list(_readable(self.folders()))

    def average(self) -> Checkpoint | None:
        """Return the average, if one has been made."""
        return next(_readable(self.folder.glob(AVERAGE)), None)

    def ranked(self) -> list[Checkpoint]:
        """Return those that can translate, best on dev first; then the unscored, newest first."""
        every = [*self.numbered(), *filter(None, [self.average()])]
        if not every:
            raise UserError(f"There is no checkpoint in {self.folder} yet. Let the trainer run on.")
        if all(checkpoint.info.cannot_translate for checkpoint in every):
            every[-1].require_translating()
        return sorted((c for c in every if not c.info.cannot_translate), key=_merit, reverse=True)

    def last_evaluated(self, update: int, default: int) -> int:
        """Return the update of the newest evaluated checkpoint up to `update`, if any."""
        regular = (c.info.update for c in self.numbered() if not c.info.interrupted)
        return max((number for number in regular if number <= update), default=default)

    def last(self, count: int) -> list[Checkpoint]:
        """Return the newest checkpoints that an average may take."""
        fit = [c for c in self.numbered() if not (c.info.cannot_translate or c.info.interrupted)]
        return [checkpoint for checkpoint in fit if checkpoint.info.update][-count:]

    def save(self, info: Info, weights: Arrays, optimizer: Arrays | None = None) -> Checkpoint:
        """Write a checkpoint. One of the same name stays until the new one is safely on disk."""
        folder = self.folder / (AVERAGE if info.averaged else f"update-{info.update}")
        with atomic.publishing(folder, replace_folder=True) as new:
            new.mkdir()
            np.savez(new / "weights.npz", allow_pickle=False, **weights)
            if optimizer is not None:
                np.savez(new / "optimizer.npz", allow_pickle=False, **optimizer)
            info = dataclasses.replace(info, sha256={p.name: file_digest(p) for p in new.iterdir()})
            atomic.write_json(new / "info.json", write_info(info))
        return Checkpoint(folder, info)

    def save_average(
        self, members: Sequence[Checkpoint], score: Callable[[Arrays], Mapping[str, Any]]
    ) -> Checkpoint:
        """Save the members' mean, with the dev scores that `score` gives it."""
        sums: Arrays = {}
        updates = []
        for member in members:
            try:
                weights = member.weights()
            except UnreadableCheckpoint as error:
                log.warning("%s The average leaves it out.", error)
                continue
            for name, value in weights.items():
                sums[name] = sums.get(name, 0) + value.astype("float64")
            updates.append(member.info.update)
        if not updates:
            raise UserError(f"No checkpoint in {self.folder} is whole, so there is no average.")
        mean = {name: (sums[name] / len(updates)).astype(weights[name].dtype) for name in sums}
        return self.save(Info(updates[-1], averaged=updates, **score(mean)), mean)

    def prune(self, keep: int) -> None:
        """Keep the newest `keep`, the best, and optimizer state only where a resume needs it."""
        every = self.numbered()
        regular = [c for c in every if not c.info.interrupted]
        resumable = [every[-1], *regular[-_WITH_OPTIMIZER:]]
        scored = [c for c in regular if c.info.dev_score]
        kept = [*resumable, *regular[-keep:], *sorted(scored, key=_merit)[-1:]]
        for checkpoint in every:
            if checkpoint not in kept:
                atomic.remove_folder(checkpoint.folder)
            elif checkpoint not in resumable:
                (checkpoint.folder / "optimizer.npz").unlink(missing_ok=True)

    def set_aside_after(self, update: int) -> None:
        """Rename the damaged checkpoints that a resume passed over, so that nothing uses them."""
        for folder in self.folders():
            if _update_of(folder) > update:
                aside = folder.with_name(f"damaged-{folder.name}")
                if aside.exists():
                    atomic.remove_folder(aside)
                folder.rename(aside)


def _update_of(folder: Path) -> int:
    return int(folder.name.removeprefix("update-"))


def _check_crcs(path: Path) -> None:
    """Check an archive that has no checksum. NumPy stops before the CRC if a header shrinks."""
    with zipfile.ZipFile(path) as archive:
        # A comment is how a damaged directory hides the entries that follow.
        if archive.testzip() or any(entry.comment for entry in archive.infolist()):
            raise ValueError("it fails its CRC")


def _merit(checkpoint: Checkpoint) -> tuple[float, float, int, bool]:
    info = checkpoint.info
    score = info.dev_score[1] if info.dev_score else -1.0
    return score, -(info.dev_loss or 0.0), info.update, bool(info.averaged)


def _readable(folders: Iterable[Path]) -> Iterator[Checkpoint]:
    for folder in folders:
        try:
            yield Checkpoint.open(folder)
        except UnreadableCheckpoint as error:
            if not error.pruned:
                log.warning("%s Passing over it.", error)
