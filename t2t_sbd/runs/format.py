"""The stored format of a run, and the upgrades from earlier versions of it.

    run.json                                `Record`
    hparams.json                            every hyperparameter by name
    checkpoints/update-1000/info.json       `Info`, with the SHA-256 of itself and of each archive
    checkpoints/update-1000/weights.npz     weights by name
    checkpoints/update-1000/optimizer.npz   optimizer state by name, only in the newest
    checkpoints/average/                    the mean of the last checkpoints

Nothing else reads or writes these files' fields. A field that a later release adds is ignored. An
older file is upgraded as it is read, and stays as it is on disk until the trainer writes it anew.

A live default must never reach a stored run. `format_1.json` holds the defaults and the sets of
version 1. When a model gains a hyperparameter, add there the value that its earlier runs behaved
as, and likewise for a remembered search setting.
"""

import dataclasses
import functools
import hashlib
import importlib.resources
import json
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from t2t_sbd.hyperparameters import HParams, hparams_class

VERSION = 2

Arrays = dict[str, np.ndarray]
Stored = TypeVar("Stored")


@dataclasses.dataclass(frozen=True)
class Record:
    """The content of run.json."""

    hparams_set: str = ""
    set_values: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The hyperparameters that this name stood for, before the command's own changes.
    They are empty if a warm start only inherited the name."""
    vocabulary: str = ""
    """The SHA-256 of the vocabulary's file."""
    data: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Where the training text came from, and its digest; empty for an imported model."""
    flags: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The trainer's limits and intervals."""
    parent: str = ""
    """The run that --warm_start_from named."""
    bleu: dict[str, Any] = dataclasses.field(default_factory=dict)
    """How dev BLEU is computed."""
    task: str = "translation"
    monolingual: list[str] = dataclasses.field(default_factory=list)
    """The files that --monolingual named."""
    decode_defaults: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The search settings that apply unless the user gives others."""
    search_fitted_at: int = 0
    """The update at whose end `alpha` was last chosen on dev."""
    format_version: int = VERSION


@dataclasses.dataclass
class Progress:
    """All that a checkpoint must remember besides the weights and the optimizer."""

    seed: int
    update: int = 0
    seconds: float = 0.0
    block: int = 0
    batch: int = 0
    """With `block`, the position in the data."""
    rewritten: str = ""
    """The rewritten corpus that this position is in, if it is in one."""
    origin: list[Any] = dataclasses.field(default_factory=lambda: [0, 0.0, 0.0])
    """The fields of the `Mark` at the end of that rewriting."""
    inherited: bool = False
    """Whether the model translated from the start, with another run's weights."""
    model_state: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The `state` of the last update's phase."""
    earlier_updates: int = 0
    """The updates that led to the first `model_state`, if that was another run's."""
    idle: bool = False
    """Whether the weights that translate learnt nothing in that phase."""
    best_score: float = -1.0
    best_update: int = 0
    """The update of `best_score`, which is by the task's metric."""
    best_loss: float | None = None
    best_loss_update: int = 0
    preliminary_updates: int = 0
    """The last update of a phase that was `preliminary`. Patience counts from there at most."""
    tokens_per_pass: int = 0
    """The micro-batch that the device was found to hold, if it ever ran out of memory."""

    def note_scores(self, score: float, loss: float) -> None:
        """Take the dev scores of the present update into the best ones."""
        if score > self.best_score:
            self.best_score, self.best_update = score, self.update
        if self.best_loss is None or loss < self.best_loss:
            self.best_loss, self.best_loss_update = loss, self.update


@dataclasses.dataclass(frozen=True)
class Info:
    """The content of a checkpoint's info.json."""

    update: int
    cannot_translate: str = ""
    """The model's reason why these weights cannot translate; empty if they can."""
    interrupted: bool = False
    """Whether it was saved on a signal, or is not yet evaluated. No average takes it."""
    dev_loss: float | None = None
    dev_bleu: float | None = None
    dev_rouge_l: float | None = None
    """It takes the place of `dev_bleu` in a run for summarization."""
    averaged: list[int] = dataclasses.field(default_factory=list)
    """The updates of an average's members."""
    progress: Progress | None = None
    sha256: dict[str, str] = dataclasses.field(default_factory=dict)
    """The checksum of each archive. Version 1 has none."""

    @property
    def dev_score(self) -> tuple[str, float] | None:
        """The name and the value of the score that ranks it, once it is evaluated."""
        scores = [("BLEU", self.dev_bleu), ("ROUGE-L", self.dev_rouge_l)]
        return next(((name, value) for name, value in scores if value is not None), None)


def is_record(stored: Any) -> bool:
    """Return whether the content of a run.json is ours, and not another tool's."""
    has_keys = isinstance(stored, dict) and {"format_version", "vocabulary"} <= stored.keys()
    return has_keys and type(stored["format_version"]) is int


def read_record(stored: Mapping[str, Any], hparams: Mapping[str, Any]) -> Record:
    """Return the record in the content of run.json, given that of hparams.json."""
    record = _known(Record, stored)
    decode_defaults = _format_1()["decode_defaults"] | record.decode_defaults
    record = dataclasses.replace(record, decode_defaults=decode_defaults, format_version=VERSION)
    if stored["format_version"] > 1:
        return record
    decode_defaults["process_text"] = bool(record.data)  # An import keeps the original's output.
    renamed = {"checkpoint_steps": "local_eval_frequency", "patience": "eval_early_stopping_steps"}
    flags = {renamed.get(name, name): value for name, value in record.flags.items()}
    if flags and not flags["keep_checkpoint_max"]:
        flags["keep_checkpoint_max"] = _format_1()["keep_checkpoint_max"]
    # A warm start may have borne its parent's set name, and a plug-in's set is not on record.
    sets = {} if record.parent or not record.data else _format_1()["sets"]
    set_values = sets.get(record.hparams_set, hparams)
    return dataclasses.replace(record, flags=flags, set_values=dict(set_values))


def read_hparams(stored: Mapping[str, Any], model: str | None = None) -> HParams:
    """Return the hyperparameters in hparams.json or `Record.set_values`, for its model or another.

    Other models' settings are passed over. Version 1 gave every run those of all models.
    """
    values = _format_1()["hparams"] | dict(stored) | ({"model": model} if model else {})
    cls = hparams_class(values["model"])
    return cls.of(**{name: value for name, value in values.items() if name in cls.declared()})


def write_info(info: Info) -> dict[str, Any]:
    """Return the content of info.json."""
    content = dataclasses.asdict(info)
    return content | {"format_version": VERSION, "own_sha256": _digest(content)}


def read_info(stored: Mapping[str, Any]) -> Info:
    """Return the `Info` in the content of info.json. A damaged one raises an error of any kind."""
    if "format_version" not in stored and "own_sha256" not in stored:
        stored = _upgrade_info(stored)
    elif stored["own_sha256"] != _digest(stored):
        raise ValueError("info.json fails its checksum")
    progress = _known(Progress, stored["progress"]) if stored["progress"] else None
    return _known(Info, {**stored, "progress": progress})


def read_optimizer(arrays: Arrays) -> Arrays:
    """Return an archive's optimizer state, with every entry by name."""
    if "steps" not in arrays:
        return arrays
    # Version 1 kept the weights' step counts in one vector, in the order of the archive.
    names = [key.removeprefix("mean/") for key in arrays if key.startswith("mean/")]
    steps = {f"steps/{name}": n for name, n in zip(names, arrays["steps"], strict=True)}
    return {key: value for key, value in arrays.items() if key != "steps"} | steps


_INFO_2 = (
    *("update", "cannot_translate", "interrupted", "dev_loss", "dev_bleu", "dev_rouge_l"),
    *("averaged", "progress", "sha256"),
)
"""The fields that `own_sha256` covers."""


def _upgrade_info(stored: Mapping[str, Any]) -> dict[str, Any]:
    old = stored["progress"]
    progress = old and old | {
        "best_score": old["best_bleu"],
        "inherited": bool(old["inherited"]),
        "model_state": {"warm_steps": old["warm_steps"]},
        "idle": not stored["usable"],
    }
    reason = "" if stored["usable"] else _format_1()["cannot_translate"]
    return {**stored, "cannot_translate": reason, "progress": progress}


def _known(cls: type[Stored], stored: Mapping[str, Any]) -> Stored:
    return cls(**{name: value for name, value in stored.items() if name in cls.__annotations__})


def _digest(content: Mapping[str, Any]) -> str:
    covered = {name: content[name] for name in _INFO_2}
    return hashlib.sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()


@functools.cache
def _format_1() -> dict[str, Any]:
    return json.loads(importlib.resources.files(__package__).joinpath("format_1.json").read_bytes())
