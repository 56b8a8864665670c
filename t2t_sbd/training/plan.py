"""How long a run lasts."""

import dataclasses
import math
from typing import Any, NamedTuple

from t2t_sbd.hyperparameters import HParams
from t2t_sbd.models.phases import Mark, Point
from t2t_sbd.runs.format import Progress
from t2t_sbd.tasks import TASKS, TRANSLATION
from t2t_sbd.training.options import TrainOptions

_PATIENT_EVALUATIONS = 10
_LEAST_OWN_SHARE = 0.25  # of the time, should earlier stages have taken far more than theirs


class End(NamedTuple):
    """Why a run is over, and what would make it go on. Each is a clause."""

    reason: str
    remedy: str = "give a larger --train_steps or --train_minutes; both count from the run's start"


@dataclasses.dataclass(frozen=True)
class Plan:
    """A run ends at whichever limit comes first."""

    updates: float
    seconds: float
    patience: float
    """Updates without a better dev BLEU."""
    loss_counts: bool
    """Whether a better dev loss renews the patience too. BLEU alone is noisy."""
    checkpoint_steps: int
    updates_per_epoch: float
    problem: Any = None
    metric: str = TRANSLATION.metric

    @classmethod
    def make(
        cls,
        hparams: HParams,
        options: TrainOptions,
        updates_per_epoch: float,
        problem: Any = None,
        spent: float = 0.0,
    ) -> "Plan":
        """Take the limits that the user gave, or else those that suit the set and the corpus."""
        checkpoint_steps = options.local_eval_frequency or hparams.checkpoint_steps
        updates, patience = options.train_steps or math.inf, options.eval_early_stopping_steps
        if options.train_steps is None and options.train_minutes is None:
            # A small corpus gets enough to go well past the learning rate's warm-up.
            least = 2 * hparams.learning_rate_warmup_steps
            wanted = max(least, math.ceil(hparams.max_epochs * updates_per_epoch))
            updates = min(wanted, hparams.max_updates)
            # A rate that falls to zero gives its gain at the very end, so that run goes on to it.
            if patience is None and "linear_decay" not in hparams.schedule_factors:
                patience = _PATIENT_EVALUATIONS * checkpoint_steps
        loss_counts = options.eval_early_stopping_steps is None
        limits = (updates, seconds_left(options, spent), patience or math.inf, loss_counts)
        metric = TASKS[options.task or TRANSLATION.name].metric
        return cls(*limits, checkpoint_steps, updates_per_epoch, problem, metric)

    def point(self, progress: Progress) -> Point:
        """Return where the run stands before its next update."""
        return Point(
            update=progress.update + 1,
            seconds=progress.seconds,
            max_updates=self.updates,
            max_seconds=self.seconds,
            updates_per_epoch=self.updates_per_epoch,
            inherited=progress.inherited,
            earlier_updates=progress.earlier_updates,
            problem=self.problem,
            state=progress.model_state,
            origin=Mark(*progress.origin),
        )

    def end(self, progress: Progress, evaluated: int) -> End | None:
        """Return why the run is over, if it is. `evaluated` is the last evaluated update."""
        best = max(progress.best_update, progress.best_loss_update * self.loss_counts)
        if best and evaluated - max(best, progress.preliminary_updates) >= self.patience:
            return End(
                f"dev {self.metric} has not risen since update {progress.best_update}",
                "give --eval_early_stopping_steps=0 and a larger --train_steps",
            )
        if progress.update >= self.updates:
            return End(f"it has made {progress.update} updates")
        if progress.seconds >= self.seconds:
            return End(f"it has trained for {progress.seconds / 60:.1f} minutes")
        return None

    def __str__(self) -> str:
        best = f"dev {self.metric}" + " or loss" * self.loss_counts
        limits = {
            f"at update {self.updates}": self.updates,
            f"after {self.seconds / 60:.4g} minutes": self.seconds,
            f"{self.patience} updates after its best {best}": self.patience,
        }
        return " or ".join(text for text, limit in limits.items() if limit < math.inf)


def seconds_left(options: TrainOptions, spent: float) -> float:
    """Return the time for a run's own training, after so many seconds of earlier stages."""
    seconds = 60 * (options.train_minutes or math.inf)
    return max(seconds - spent, _LEAST_OWN_SHARE * seconds)
