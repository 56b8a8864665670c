"""All that the chief writes as a run goes on: checkpoints, their dev scores, and summaries."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from t2t_sbd import atomic
from t2t_sbd.data.batch import pad
from t2t_sbd.data.problem import Pair
from t2t_sbd.errors import UserError
from t2t_sbd.layers.context import INFERENCE
from t2t_sbd.models.phases import Phase
from t2t_sbd.runs.checkpoints import Checkpoint
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.runs.format import Info, Progress
from t2t_sbd.runs.loading import get_weights
from t2t_sbd.runtime import plain_errors
from t2t_sbd.tokens import EOS
from t2t_sbd.training.search_fitting import choose_length_penalty
from t2t_sbd.training.summaries import Summaries
from t2t_sbd.training.update import Updater
from t2t_sbd.training.validation import DevScores, Validator

log = logging.getLogger(__name__)

_SAMPLES = 5
_PICTURED_PIECES = 48


class Recorder:
    """Making one removes what a killed run wrote after the checkpoint that is resumed."""

    def __init__(
        self,
        run: RunFolder,
        updater: Updater,
        update: int,
        evaluated: int,
        keep: int,
        other_dev: Mapping[str, Sequence[Pair]],
    ) -> None:
        self._run = run
        self._model = updater.model
        self._optimizer = updater.optimizer
        self._keep = keep
        self._other_dev = other_dev
        self._validator = Validator(self._model, run)
        run.checkpoints.set_aside_after(update)
        self._newest = next(reversed(run.checkpoints.numbered()), None)
        with _writing(update):
            self.summaries = Summaries(run.path, update, evaluated)
            if not update:
                self.summaries.hparams(self._model.hparams)

    def scalars(self, update: int, values: Mapping[str, float]) -> None:
        """Add a point to each training curve."""
        with _writing(update):
            self.summaries.scalars(update, values)

    def save(self, progress: Progress, phase: Phase | None) -> Checkpoint:
        """Save the state after an update of this phase, unless that update is saved already."""
        update = progress.update
        if self._newest is None or self._newest.info.update != update:
            assert phase, "only a resumed run has made no update yet"
            with self._optimizer.averaged():
                weights = get_weights(self._model)
            if not all(np.isfinite(array).all() for array in weights.values()):
                raise diverged(update)
            info = Info(
                update, phase.cannot_translate, True, progress=dataclasses.replace(progress)
            )
            with _writing(update):
                self._newest = self._run.checkpoints.save(
                    info, weights, self._optimizer.get_state()
                )
        return self._newest

    def evaluate(self, saved: Checkpoint) -> DevScores | None:
        """Return the dev scores of the checkpoint just saved, unless it cannot translate."""
        update = saved.info.update
        if saved.info.progress and saved.info.progress.idle:
            self._evaluate_teacher(update)
        if saved.info.cannot_translate:
            log.info("update %d: no dev scores, since %s", update, saved.info.cannot_translate)
            return None
        with self._optimizer.averaged():
            scores = self._validator(self._other_dev)
        if not math.isfinite(scores.loss):
            atomic.remove_folder(saved.folder)
            raise diverged(update)
        log.info("update %d: %s", update, scores)
        return scores

    def _evaluate_teacher(self, update: int) -> None:
        """Show how the backward decoder is doing, while the one that translates waits for it."""
        with self._optimizer.averaged():
            loss = self._validator.backward_loss()
        if loss is not None:
            log.info("update %d: the backward decoder's dev loss is %.3f", update, loss)
            with _writing(update):
                self.summaries.scalars(update, {"losses/backward": loss}, dev=True)

    def complete(
        self, saved: Checkpoint, scores: DevScores | None, progress: Progress, phase: Phase
    ) -> None:
        """Show an evaluation in TensorBoard, store it with its checkpoint, and prune the others."""
        update, pairs = saved.info.update, self._validator.pairs
        pieces = self._run.vocabulary.encode(pairs[0])
        source, target = (pad([[*ids[:_PICTURED_PIECES], EOS]]) for ids in pieces)
        attention = self._model.objective(
            self._model.batch(source, target), phase, INFERENCE
        ).attention
        with _writing(update):
            self.summaries.attention(update, attention)
            if scores:
                self.summaries.scalars(update, scores.curves(), dev=True)
                shown = zip(pairs[:_SAMPLES], scores.translations, strict=False)
                self.summaries.samples(update, ((*pair, output) for pair, output in shown))
            saved.amend(interrupted=False, progress=progress, **scores.stored() if scores else {})
            self._run.checkpoints.prune(self._keep)

    def finish(self, update: int) -> None:
        """Average the last checkpoints, unless that is done, and say which model is best."""
        checkpoints = self._run.checkpoints
        count = min(self._model.hparams.average_checkpoints, self._keep)
        members, average = checkpoints.last(count), checkpoints.average()
        if len(members) > 1 and not (average and average.info.update == update):
            with _writing(update):
                log.info("Saved %s.", self._validator.average(members))
        if members:
            if self._model.hparams.fit_search and self._run.record.search_fitted_at != update:
                with _writing(update):
                    choose_length_penalty(self._run, self._model, update)
            best = checkpoints.ranked()[0]
            log.info("The decoder and the exporter will use %s.", best)
            if not best.info.update:
                log.warning("Those are the parent's weights: no later ones did better on dev.")
        else:
            reason = checkpoints.numbered()[-1].info.cannot_translate
            log.warning("The run has ended but cannot translate yet: %s.", reason)


def diverged(update: int) -> UserError:
    """Return the error for weights or a loss that are no longer numbers."""
    return UserError(
        f"The loss or its gradient is not finite at update {update}. The last checkpoint is "
        "intact. To go on from it, give this run's --output_dir, and in --hparams a lower "
        "learning_rate_constant or a clip_grad_norm."
    )


@contextlib.contextmanager
def _writing(update: int) -> Iterator[None]:
    try:
        with plain_errors():
            yield
    except OSError as error:
        raise UserError(
            f"Could not record update {update}: {error.strerror}. No checkpoint is harmed; "
            "mend that and run the same command."
        ) from None
