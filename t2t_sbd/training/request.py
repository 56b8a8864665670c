"""What the user asked the trainer for, and the hyperparameters that follow from it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from t2t_sbd import registry
from t2t_sbd.data.store import DataStore, Origin
from t2t_sbd.errors import UserError
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.run_folder import RunFolder
from t2t_sbd.settings import split_items

DEFAULT_KEEP_CHECKPOINTS = 20


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The flags --hparams_set, --hparams and --model, parsed."""

    set_name: str | None = None
    changes: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def parse(cls, hparams_set: str | None, hparams: Sequence[str], model: str | None) -> "Recipe":
        items = split_items(hparams)
        names = {item for item in [hparams_set, *items] if item and "=" not in item}
        if len(names) > 1:
            raise UserError(f"Name one hparams set, not {' and '.join(sorted(names))}.")
        changes = HParams.parse(item for item in items if "=" in item)
        return cls(next(iter(names), None), changes | ({"model": model} if model else {}))

    def resolve(self, stored: RunFolder | None) -> HParams:
        """The changes, on top of the stored run's values unless another set is named."""
        if stored and self.set_name in (None, stored.record.hparams_set):
            return stored.hparams.replace(**self.changes)
        if self.set_name is None:
            raise UserError(
                "Name a set to train, such as --hparams=transformer_cpu_sbd. "
                "--registry_help lists them."
            )
        return registry.hparams_sets[self.set_name]().replace(**self.changes)

    def refuse_unused(self, hparams: HParams) -> None:
        """Refuses a change that would have no effect. This loads the models, and TensorFlow."""
        used = registry.models[hparams.model].setting_prefixes
        for model in registry.models.names():
            for name in self.changes:
                if name.startswith(registry.models[model].setting_prefixes) and not name.startswith(
                    used
                ):
                    raise UserError(
                        f"The model {hparams.model} does not use {name}. "
                        f"Drop it, or choose --model={model}."
                    )
        if "sbd_warm_steps" in self.changes and not hparams.sbd_annealing:
            raise UserError("Without sbd_annealing there is no warm start. Drop sbd_warm_steps.")


@dataclasses.dataclass(frozen=True)
class Request:
    """The trainer's flags. None leaves a choice to the set, the data or the stored run."""

    recipe: Recipe
    output_dir: Path
    store: DataStore
    origin: Origin
    vocab_size: int | None = None
    train_steps: int | None = None
    train_minutes: float | None = None
    random_seed: int | None = None
    worker_gpu: int | None = None
    cpu_replicas: int | None = None
    checkpoint_steps: int | None = None
    eval_steps: int | None = None
    log_steps: int = 100
    keep_checkpoint_max: int | None = None
    patience: int | None = None
    warm_start_from: Path | None = None
    profile: bool = False

    @property
    def keep_checkpoints(self) -> int:
        return self.keep_checkpoint_max or DEFAULT_KEEP_CHECKPOINTS

    def lasting_flags(self) -> dict[str, Any]:
        """Those that a run remembers, so that --output_dir alone resumes it as it was."""
        names = ("train_steps", "train_minutes", "checkpoint_steps", "patience")
        return {name: getattr(self, name) for name in (*names, "keep_checkpoint_max", "eval_steps")}

    def resuming(self, remembered: dict[str, Any]) -> "Request":
        """With what it does not give taken from the run. A new limit replaces both old ones."""
        if self.train_steps or self.train_minutes:
            remembered = remembered | {"train_steps": None, "train_minutes": None}
        absent = {name: value for name, value in remembered.items() if getattr(self, name) is None}
        return dataclasses.replace(self, **absent)


def stored_run(output_dir: Path, warm_start_from: Path | None) -> RunFolder | None:
    """The run whose hparams hold unless the flags change them."""
    run = RunFolder(output_dir)
    return run if run.has_begun else RunFolder(warm_start_from) if warm_start_from else None
