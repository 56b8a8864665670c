"""The training loop: updates, checkpoints with their dev scores, and the final average."""

import contextlib
import dataclasses
import itertools
import logging
import math
import time
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from t2t_sbd import atomic
from t2t_sbd.checkpoints import Checkpoint, Info
from t2t_sbd.data.batch import Batch, pad
from t2t_sbd.data.batching import BatchStream, Position
from t2t_sbd.errors import UserError
from t2t_sbd.models.loading import get_weights
from t2t_sbd.models.transformer import Transformer
from t2t_sbd.run_folder import RunFolder
from t2t_sbd.tokens import EOS
from t2t_sbd.training.interruption import Interrupted, noting_signals
from t2t_sbd.training.learning_rate import learning_rate
from t2t_sbd.training.plan import Plan, Progress
from t2t_sbd.training.replicas import Replicas
from t2t_sbd.training.report import Report
from t2t_sbd.training.request import Request
from t2t_sbd.training.summaries import Summaries
from t2t_sbd.training.update import Updater, count_tokens
from t2t_sbd.training.validation import Validator

log = logging.getLogger(__name__)

_PROFILED = range(5, 10)  # updates into this process; the first ones build the graph
_SAMPLES = 5
_PICTURED_PIECES = 48
_MOST_SKIPPED = 30  # overflows in a row; by then the loss scale is far below 1


@dataclasses.dataclass
class Loop:
    """Every worker runs it in step. Only the chief writes, and has `summaries` and `validator`."""

    request: Request
    run: RunFolder
    model: Transformer
    replicas: Replicas
    updater: Updater
    stream: BatchStream
    plan: Plan
    progress: Progress
    checkpoint_steps: int
    summaries: Summaries | None
    validator: Validator | None

    def __post_init__(self) -> None:
        self._evaluated = self.run.checkpoints.last_evaluated(self.progress.update)
        self._skipped = 0
        self._clock = time.monotonic()

    @property
    def end(self) -> str | None:
        return self.plan.end(self.progress, self._evaluated)

    def train(self) -> None:
        """Runs to the plan's end, or saves and raises Interrupted."""
        progress, first = self.progress, self.progress.update
        batches = self.stream.read(Position(progress.block, progress.batch))
        self._clock = time.monotonic()
        with noting_signals() as signals, contextlib.closing(Report(self.plan, progress)) as report:
            if first % self.checkpoint_steps == 0 and self._evaluated != first:
                self._checkpoint()  # it was saved, but the run died before its scores were
            while not self.end:
                if self.request.profile and self.summaries:
                    self.summaries.trace(progress.update - first in _PROFILED)
                self._update(batches, report)
                if progress.update % self.checkpoint_steps == 0 or self.end:
                    self._checkpoint()
                (signal,) = self.replicas.sum_over_workers([len(signals)])
                if signal:
                    if self._evaluated != progress.update:
                        self._save()
                    log.info("Saved update %d. The same command goes on from it.", progress.update)
                    raise Interrupted(signals[0] if signals else 15)

    def finish(self) -> None:
        """Averages the last checkpoints, unless that is done, and says which model is best."""
        if self._evaluated != self.progress.update:  # a shorter limit ended an interrupted run
            self._checkpoint()
        if self.validator is None:
            return
        checkpoints = self.run.checkpoints
        count = min(self.model.hparams.average_checkpoints, self.request.keep_checkpoints)
        members, average = checkpoints.last(count), checkpoints.average()
        if len(members) > 1 and not (average and average.info.update == self.progress.update):
            log.info("Saved %s.", self.validator.average(members))
        if members:
            log.info("The decoder and the exporter will use %s.", checkpoints.ranked()[0])
        else:
            log.warning("The run ended within sbd_warm_steps, so it cannot translate yet.")

    @property
    def _warm_steps(self) -> float:
        return self.progress.warm_steps or math.inf

    def _warming(self, update: int) -> bool:
        return self.model.has_warm_start and update <= self._warm_steps

    @property
    def _usable(self) -> bool:
        return bool(self.progress.inherited) or not self._warming(self.progress.update)

    def _update(self, stream: Iterator[tuple[Batch, Position]], report: Report) -> None:
        progress, hparams = self.progress, self.model.hparams
        started, update = time.monotonic(), progress.update + 1
        self.plan.fix_warm_steps(progress)
        count = self.replicas.count * hparams.optimizer_multistep_accumulate_steps
        batches, positions = zip(*itertools.islice(stream, count), strict=True)
        schedule = self.model.schedule(update, self._warm_steps)
        rate = learning_rate(hparams, update)
        frozen = frozenset(progress.inherited if self._warming(update) else ())
        with tf.profiler.experimental.Trace("train", step_num=update, _r=1):
            results = self.updater(batches, (progress.seed, update), schedule, rate, frozen)
        self._check_finite(update, results)

        now = time.monotonic()
        progress.update = update
        progress.block, progress.batch = positions[-1]
        progress.seconds += self.replicas.chiefs(now - self._clock)
        progress.tokens_per_pass = self.updater.found_tokens_per_pass
        self._clock = now
        report.updated(results, count_tokens(batches), now - started)
        if update == 1 or update % self.request.log_steps == 0 or self.end:
            results |= {"learning_rate": rate, "speed/target_tokens_per_sec": report.log()}
            results |= {name: value for name, value in schedule.items() if "/" in name}
            if self.summaries:
                with _writing(update):
                    self.summaries.scalars(update, results)

    def _check_finite(self, update: int, results: dict[str, float]) -> None:
        finite = all(map(math.isfinite, results.values()))
        self._skipped = 0 if finite else self._skipped + 1
        if self._skipped > (_MOST_SKIPPED if self.updater.optimizer.scales_loss else 0):
            raise _diverged(update)

    def _checkpoint(self) -> None:
        """Saves first: evaluation can take longer than a scheduler waits after SIGTERM."""
        progress, saved = self.progress, self._save()
        info = Info(progress.update, self._usable)
        if saved and self.validator and self.summaries:
            with _writing(progress.update):
                info = self._evaluate(info, self.validator, self.summaries)
            if not math.isfinite(info.dev_loss or 0.0):
                atomic.remove_folder(saved.folder)
                raise _diverged(progress.update)
        bleu = self.replicas.chiefs(-1.0 if info.dev_bleu is None else info.dev_bleu)
        # Patience does not run while the translating decoder is not learning.
        if bleu > progress.best_bleu and not self._warming(progress.update):
            progress.best_bleu, progress.best_update = bleu, progress.update
        self._evaluated = progress.update
        if saved:
            with _writing(progress.update):
                saved.amend(dataclasses.replace(info, progress=dataclasses.asdict(progress)))
                self.run.checkpoints.prune(self.request.keep_checkpoints)

    def _evaluate(self, info: Info, validator: Validator, summaries: Summaries) -> Info:
        update = info.update
        pieces = self.run.vocabulary.encode(validator.pairs[0])
        pair = Batch.unparsed(*(pad([[*ids[:_PICTURED_PIECES], EOS]]) for ids in pieces))
        summaries.attention(update, self.model, pair, self.model.schedule(update, self._warm_steps))
        if not info.usable:
            log.info("update %d: no dev scores while only the backward decoder learns", update)
            return info
        scores = validator()
        log.info("update %d: dev loss %.3f, dev BLEU %.2f", update, scores.loss, scores.bleu)
        summaries.scalars(update, {"loss": scores.loss, "bleu": scores.bleu}, dev=True)
        shown = zip(validator.pairs[:_SAMPLES], scores.translations, strict=False)
        summaries.samples(update, ((*pair, translation) for pair, translation in shown))
        return dataclasses.replace(info, dev_loss=scores.loss, dev_bleu=scores.bleu)

    def _save(self) -> Checkpoint | None:
        if not self.replicas.is_chief:
            return None
        update, weights = self.progress.update, get_weights(self.model)
        if not all(np.isfinite(array).all() for array in weights.values()):
            raise _diverged(update)
        state = dataclasses.asdict(self.progress)
        info = Info(update, self._usable, interrupted=True, progress=state)
        with _writing(update):
            return self.run.checkpoints.save(info, weights, self.updater.optimizer.get_state())


def _diverged(update: int) -> UserError:
    return UserError(
        f"The loss or its gradient is not finite at update {update}. The last checkpoint is "
        "intact; go on from it with a lower learning_rate_constant or with clip_grad_norm."
    )


@contextlib.contextmanager
def _writing(update: int) -> Iterator[None]:
    try:
        yield
    except (OSError, tf.errors.ResourceExhaustedError) as error:
        cause = error.strerror if isinstance(error, OSError) else error.message.splitlines()[0]
        raise UserError(
            f"Could not record update {update}: {cause}. The last checkpoint is intact; "
            "mend that and run the same command."
        ) from None
