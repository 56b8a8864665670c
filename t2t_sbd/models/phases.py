"""How a model tells the training loop what to do as a run goes on."""

import bisect
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

STAGE = "stage"
"""The key of `Phase.state` under which a phase keeps what `Point.stage` gave."""


class Mark(NamedTuple):
    """How much of a run lay behind at some moment."""

    updates: int = 0
    seconds: float = 0.0
    share: float = 0.0


@dataclasses.dataclass(frozen=True)
class Point:
    """Where a run stands before an update."""

    update: int
    """The number of the coming update, counted from 1."""
    seconds: float = 0.0
    max_updates: float = math.inf
    max_seconds: float = math.inf
    """With `max_updates`, the run's limits. It ends at whichever comes first."""
    updates_per_epoch: float = math.inf
    inherited: bool = False
    """Whether the model translated from the start, with the weights of --warm_start_from."""
    earlier_updates: int = 0
    """If that run was of this model and left a `state`, which this one took over: its updates."""
    problem: Any = None
    """The corpus's `Problem`, if it has one. Its attributes may suggest values for settings."""
    state: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The `state` of the phase before, which survives a resume."""
    origin: Mark = dataclasses.field(default_factory=Mark)
    """The end of the last rewriting."""

    @property
    def fraction_done(self) -> float:
        """The share of the run that lies behind, by updates or by time.

        A rewriting does not add to it. Its time is taken from all later stages alike.
        """
        before = self.origin.share
        return before + (1 - before) * self.fraction_since_origin

    @property
    def fraction_since_origin(self) -> float:
        """The same, of what was left of the run after the last rewriting."""
        updates, seconds, _ = self.origin
        spans = [
            (self.update - 1 - updates, self.max_updates - updates),
            (self.seconds - seconds, self.max_seconds - seconds),
        ]
        return max(done / whole if done < whole else 1.0 for done, whole in spans)

    def stage(self, starts: Sequence[float]) -> int:
        """Return how many of the stages that start at these shares of the run have begun.

        The phase must keep it in its state, as `STAGE`. Then none is skipped, and a run that is
        given more time does not fall back to an earlier one. A warm start begins with the first.
        """
        known = self.state.get(STAGE, 0)
        due = bisect.bisect_right(starts, self.fraction_done)
        return min(len(starts), known + (due > known))


@dataclasses.dataclass(frozen=True)
class Phase:
    """What one update is to do.

    In `objective`, the values of `weights` and `scalars` are tensors. The objective is traced once
    for each set of their names and of frozen weights, so a term that is left out costs nothing.
    """

    weights: Mapping[str, Any]
    """The weight of each loss term."""
    scalars: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Other numbers for the objective or the user, by their tag in TensorBoard."""
    frozen: tuple[str, ...] = ()
    """Weights whose names begin with one of these do not change."""
    rate_factors: Mapping[str, float] = dataclasses.field(default_factory=dict)
    """Factors of the learning rate, for the weights whose names begin with each key."""
    rate: float | None = None
    """A learning rate in place of the schedule's."""
    restarts_schedule: bool = False
    """Whether the learning rate's schedule begins anew after the last rewriting."""
    activations: int = 0
    """The phase's own `HParams.activations`, if it needs far more memory than that says."""
    rewritten: str = ""
    """A folder's name, if the phase trains on what the model's `rewrite` makes of the corpus. That
    is done whenever the name changes."""
    preliminary: bool = False
    """Whether a later stage of the method is still to come, for which early stopping must wait."""
    cannot_translate: str = ""
    """Why a checkpoint of this update cannot translate, as a clause; empty if it can."""
    notice: str = ""
    """A sentence for the log, which is written whenever it changes."""
    state: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """JSON values that the next `Point` brings back."""


def inherited_state(state: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a warm start takes over of the last `Phase.state` of a run of the same model.

    Stages begin anew, since the last would learn from what was written by weights that never saw
    the new text.
    """
    return {} if STAGE in state else dict(state)
