"""How long a run and its warm start last, and how far the run has come."""

import dataclasses
import math

from t2t_sbd.hyperparameters import HParams

_WARM_PASSES = 15  # the SBD paper's w, in passes over its corpora
_WARM_SHARE = 0.1
_PATIENT_EVALUATIONS = 10


@dataclasses.dataclass
class Progress:
    """All that a checkpoint must remember besides the weights and the optimizer."""

    seed: int
    update: int = 0
    seconds: float = 0.0
    block: int = 0
    batch: int = 0
    """With `block`, the position in the data."""
    warm_steps: int | None = None
    """w, once it is known."""
    inherited: list[str] = dataclasses.field(default_factory=list)
    """Weights from --warm_start_from, which stay frozen until w."""
    best_bleu: float = -1.0
    best_update: int = 0
    tokens_per_pass: int = 0
    """What the device was found to hold, if it ever ran out of memory."""


@dataclasses.dataclass(frozen=True)
class Plan:
    """A run ends at whichever limit comes first."""

    updates: float
    seconds: float
    patience: float
    """Updates without a better dev BLEU."""
    warm_steps: int
    """w, unless a tenth of `seconds` passes sooner and `warm_steps_given` is False."""
    warm_steps_given: bool

    @classmethod
    def make(
        cls,
        hparams: HParams,
        updates_per_epoch: float,
        *,
        steps: int | None = None,
        minutes: float | None = None,
        patience: int | None = None,
        checkpoint_steps: int,
        problem_warm_steps: int | None = None,
    ) -> "Plan":
        updates = steps or math.inf
        if steps is None and minutes is None:
            # Enough on a small corpus to get well past the learning rate's warm-up.
            least = 2 * hparams.learning_rate_warmup_steps
            wanted = max(least, math.ceil(hparams.max_epochs * updates_per_epoch))
            updates = min(wanted, hparams.max_updates)
            if patience is None:
                patience = _PATIENT_EVALUATIONS * checkpoint_steps
        default = problem_warm_steps or _WARM_PASSES * updates_per_epoch
        return cls(
            updates=updates,
            seconds=60 * minutes if minutes else math.inf,
            patience=patience or math.inf,
            warm_steps=hparams.sbd_warm_steps or int(min(default, _WARM_SHARE * updates)),
            warm_steps_given=bool(hparams.sbd_warm_steps),
        )

    def fix_warm_steps(self, progress: Progress) -> None:
        """Settles w as soon as it is known. Under a time limit, that may be when it has passed."""
        if self.warm_steps_given:
            progress.warm_steps = self.warm_steps
        elif progress.warm_steps is None:
            late = progress.seconds >= _WARM_SHARE * self.seconds
            if late or progress.update >= self.warm_steps or self.seconds == math.inf:
                progress.warm_steps = max(1, progress.update, 0 if late else self.warm_steps)

    def end(self, progress: Progress, evaluated: int) -> str | None:
        """Why the run is over, if it is. `evaluated` is the update of the last evaluation."""
        if progress.update >= self.updates:
            return f"it has made {progress.update} updates"
        if progress.seconds >= self.seconds:
            return f"it has trained for {progress.seconds / 60:.1f} minutes"
        if progress.best_update and evaluated - progress.best_update >= self.patience:
            return f"dev BLEU has not risen since update {progress.best_update}"
        return None

    def fraction_done(self, progress: Progress) -> float:
        return min(1.0, max(progress.update / self.updates, progress.seconds / self.seconds))
