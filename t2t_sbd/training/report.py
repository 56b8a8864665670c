"""Telling the user how training goes: a bar on a terminal, plain lines in a log."""

import collections
import logging

from tqdm import tqdm

from t2t_sbd.runs.format import Progress
from t2t_sbd.training.plan import Plan

log = logging.getLogger(__name__)


class Report:
    """Shows the progress, the recent loss and the speed."""

    def __init__(self, plan: Plan, progress: Progress) -> None:
        self._plan = plan
        self._progress = progress
        self._start = (plan.point(progress).fraction_done, progress.seconds)
        self._tokens = 0
        self._seconds = 0.0
        self._bar = tqdm(
            total=1.0,
            initial=self._start[0],
            bar_format="{percentage:3.0f}%|{bar}| {desc}",
            disable=None,
            leave=False,
            dynamic_ncols=True,
        )
        self._recent: collections.deque[float] = collections.deque(maxlen=20)

    def note_loss(self, loss: float) -> None:
        """Take note of an update's loss, which may be read one update late."""
        self._recent.append(loss)

    def updated(self, tokens: int, seconds: float) -> None:
        """Take note of an update."""
        self._tokens += tokens
        self._seconds += seconds
        self._bar.set_description_str(self._line(), refresh=False)
        self._bar.update(max(0.0, self._plan.point(self._progress).fraction_done - self._bar.n))

    def log(self) -> float:
        """Write a line unless the bar shows it. Return tokens a second since the last call."""
        if self._bar.disable:
            log.info(self._line())
        speed = self._tokens / self._seconds
        self._tokens, self._seconds = 0, 0.0
        return speed

    def close(self) -> None:
        """Remove the bar."""
        self._bar.close()

    def _line(self) -> str:
        point = self._plan.point(self._progress)
        done, origin = point.fraction_done, point.origin
        # The pace before a rewriting says nothing of the stage after it.
        share, seconds = max(self._start, (origin.share, origin.seconds))
        pace = (self._progress.seconds - seconds) / max(1e-12, done - share)
        loss = sum(self._recent) / max(1, len(self._recent))
        return (
            f"update {self._progress.update}  loss {loss:.3f}  "
            f"{self._tokens / self._seconds:,.0f} tokens/s  "
            f"ETA {tqdm.format_interval(pace * (1 - done))}"
        )
