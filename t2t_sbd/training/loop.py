"""The training loop. Every worker runs it in step."""

import contextlib
import dataclasses
import itertools
import logging
import math
import time
from collections.abc import Callable, Generator

import tensorflow as tf

from t2t_sbd.data.batch import Batch
from t2t_sbd.data.batching import BatchStream, Position
from t2t_sbd.models.phases import Phase
from t2t_sbd.runs.format import Progress
from t2t_sbd.schedules import learning_rate
from t2t_sbd.training.gradients import count_tokens
from t2t_sbd.training.interruption import Interruption
from t2t_sbd.training.options import TrainOptions
from t2t_sbd.training.plan import End, Plan
from t2t_sbd.training.recorder import Recorder, diverged
from t2t_sbd.training.report import Report
from t2t_sbd.training.rewriting import Rewriting
from t2t_sbd.training.update import Results, Updater

log = logging.getLogger(__name__)

Batches = Generator[tuple[Batch, Position], None, None]

_PROFILED = range(5, 10)  # updates into this process; the first ones build the graph
_MOST_SKIPPED = 30  # overflows in a row; by then the loss scale is far below 1


@dataclasses.dataclass(kw_only=True)
class Loop:
    """Makes updates and checkpoints until the plan ends."""

    options: TrainOptions
    updater: Updater
    stream: BatchStream
    rewriting: Rewriting
    plan: Plan
    progress: Progress
    evaluated: int
    """The update of the last checkpoint whose evaluation is complete."""
    recorder: Recorder | None
    """Only the chief has one."""

    def __post_init__(self) -> None:
        self._model, self._replicas = self.updater.model, self.updater.replicas
        self._translating = list(self._model.translation_weights())
        self._phase: Phase | None = None
        self._skipped = 0
        self._unread: Callable[[], Results] = dict
        self._clock = time.monotonic()

    @property
    def end(self) -> End | None:
        """Why the run is over, if it is."""
        return self.plan.end(self.progress, self.evaluated)

    def run(self) -> None:
        """Train to the end and average. On a signal, save and raise what that signal would."""
        progress, first = self.progress, self.progress.update
        with (
            Interruption() as interruption,
            contextlib.closing(Report(self.plan, progress)) as report,
            contextlib.ExitStack() as reading,
        ):
            batches = None
            while True:
                due = progress.update % self.plan.checkpoint_steps == 0 or self.end
                if due and self.evaluated != progress.update:
                    self._checkpoint(interruption)
                self._stop_if_asked(interruption)
                if self.end:
                    break
                if self.options.profile and self.recorder:
                    self.recorder.summaries.trace(progress.update - first in _PROFILED)
                phase = self._model.phase(self.plan.point(progress))
                if batches is None or phase.rewritten != progress.rewritten:
                    reading.close()
                    batches = reading.enter_context(
                        contextlib.closing(self._read(phase, interruption))
                    )
                self._update(batches, phase, report)
        if self.end and progress.update > first:
            log.info("Training is over: %s.", self.end.reason)
        if self.recorder:
            self.recorder.finish(progress.update)

    def _read(self, phase: Phase, interruption: Interruption) -> Batches:
        """Return the batches of a phase's corpus, which the model first rewrites if that is due."""
        progress, name = self.progress, phase.rewritten
        is_new = name != progress.rewritten
        made_at = self.rewriting.made_at(name)
        is_due = made_at is None or (is_new and made_at != progress.update)
        if name and self._replicas.broadcast_from_chief(is_due):
            if self.evaluated != progress.update:
                self._checkpoint(interruption)
            if self.recorder:
                with self.updater.optimizer.averaged(), interruption.abandoning():
                    if not interruption.signals:
                        left = self.plan.seconds - progress.seconds
                        self.rewriting.write(phase, progress.update, left)
            self._stop_if_asked(interruption)
        if is_new:
            progress.rewritten, progress.block, progress.batch = name, progress.block + 1, 0
            share = self.plan.point(progress).fraction_done
            self._count_time()
            progress.origin = [progress.update, progress.seconds, share]
        stream = self.stream.over(self.rewriting.open(name))
        return stream.read(Position(progress.block, progress.batch))

    def _update(self, stream: Batches, phase: Phase, report: Report) -> None:
        """Queue an update, and only then read the one before, so that the devices never idle."""
        progress, hparams = self.progress, self._model.hparams
        started, update = time.monotonic(), progress.update + 1
        if phase.notice and phase.notice != (self._phase and self._phase.notice):
            log.info(phase.notice)
        count = self._replicas.count * hparams.optimizer_multistep_accumulate_steps
        batches, positions = zip(*itertools.islice(stream, count), strict=True)
        rate = self.rate(phase)
        with tf.profiler.experimental.Trace("train", step_num=update, _r=1):
            queued = self.updater.queue(batches, (progress.seed, update), phase, rate)
        self._settle()

        def read() -> Results:
            self._check_finite(update, results := queued())
            report.note_loss(results["loss"])
            return results

        self._unread, self._phase = read, phase
        progress.update = update
        progress.block, progress.batch = positions[-1]
        self._count_time()
        progress.tokens_per_pass = self.updater.gradients.found_micro_batch_tokens
        progress.model_state = dict(phase.state)
        if phase.preliminary:
            progress.preliminary_updates = update
        frozen = all(name.startswith(phase.frozen) for name in self._translating)
        progress.idle = frozen or bool(phase.cannot_translate)
        is_logged = update == 1 or update % self.options.log_step_count_steps == 0 or self.end
        results = self._settle() if is_logged else {}
        report.updated(count_tokens(batches), time.monotonic() - started)
        if is_logged:
            results |= {"learning_rate": rate, "speed/target_tokens_per_sec": report.log()}
            if self.recorder:
                self.recorder.scalars(update, results | dict(phase.scalars))

    def rate(self, phase: Phase) -> float:
        """Return the learning rate of the coming update."""
        if phase.rate is not None:
            return phase.rate
        point, hparams = self.plan.point(self.progress), self._model.hparams
        if phase.restarts_schedule:
            update = point.update - point.origin.updates
            return learning_rate(hparams, update, point.fraction_since_origin)
        return learning_rate(hparams, point.update, point.fraction_done)

    def _count_time(self) -> None:
        before, self._clock = self._clock, time.monotonic()
        self.progress.seconds += self._replicas.broadcast_from_chief(self._clock - before)

    def _settle(self) -> Results:
        """Wait for the last update and check it, unless that is done. Saving must come after."""
        read, self._unread = self._unread, dict
        return read()

    def _check_finite(self, update: int, results: Results) -> None:
        finite = all(map(math.isfinite, results.values()))
        self._skipped = 0 if finite else self._skipped + 1
        if self._skipped > (_MOST_SKIPPED if self.updater.optimizer.scales_loss else 0):
            raise diverged(update)

    def _checkpoint(self, interruption: Interruption) -> None:
        """Save, and then evaluate. A signal abandons the evaluation, which a resume repeats."""
        self._settle()
        progress, recorder = self.progress, self.recorder
        scores, complete = None, False
        phase = self._phase or self._model.phase(self.plan.point(progress))
        if recorder:
            saved = recorder.save(progress, phase)
            with interruption.abandoning():
                if not interruption.signals:
                    scores, complete = recorder.evaluate(saved), True
        if not self._replicas.broadcast_from_chief(complete):
            return
        if progress.update and not progress.idle:  # Patience waits for the decoder to be learning.
            shared = (scores.score, scores.loss) if scores else (0.0, 0.0)
            progress.note_scores(*map(self._replicas.broadcast_from_chief, shared))
        self.evaluated = progress.update
        if recorder:
            recorder.complete(saved, scores, progress, phase)

    def _stop_if_asked(self, interruption: Interruption) -> None:
        if not self._replicas.sum_over_workers([len(interruption.signals)])[0]:
            return
        self._settle()
        if self.progress.update:
            if self.recorder:
                self.recorder.save(self.progress, self._phase)
            log.info("Saved update %d. The same command goes on from it.", self.progress.update)
        interruption.stop()
