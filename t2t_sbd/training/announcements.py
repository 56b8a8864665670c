"""What the trainer says before its first update: what it trains, how long, and in how much room."""

import datetime
import logging
import math
import shlex
import shutil

from tqdm import tqdm

from t2t_sbd.errors import UserError
from t2t_sbd.schedules import peak_rate
from t2t_sbd.training.job import Job
from t2t_sbd.training.loop import Loop
from t2t_sbd.training.plan import End

log = logging.getLogger(__name__)


def announce_finished(job: Job, end: End) -> None:
    """Say that there is nothing to do, or refuse settings that would therefore have no effect."""
    if job.start.changes:
        raise UserError(
            f"{job.run.path} is finished, with other settings: {'; '.join(job.start.changes)}. "
            f"Choose a new --output_dir or, to go on, {end.remedy}."
        )
    log.info("This run is finished: %s. To go on, %s.", *end)


def announce_model(job: Job, loop: Loop) -> None:
    """Say what is trained, on what, and with which of the trainer's own choices."""
    hparams, update = job.hparams, loop.progress.update
    if loop.stream.too_long:
        log.info("Left out of training: %d pairs longer than max_length.", loop.stream.too_long)
    log.info(
        "%s %s (%.1fM weights) on %s, in %s.",
        f"Resuming, after update {update}," if update else "Training",
        *(hparams.model, _weights(loop) / 1e6, loop.updater.replicas, loop.updater.dtype),
    )
    if job.start.is_automatic:
        log.info(
            "%s chose %d+%d layers of width %d, %d tokens a batch, dropout %g, and %s at a peak "
            "rate of %.2g.",
            *(job.start.record.hparams_set, hparams.encoder_layers, hparams.decoder_layers),
            *(hparams.hidden_size, hparams.batch_size, hparams.layer_prepostprocess_dropout),
            *(hparams.optimizer.title(), peak_rate(hparams)),
        )
    elif job.start.record.parent:
        log.info("The learning rate peaks at %.2g.", peak_rate(hparams))


def announce_cost(job: Job, loop: Loop, seconds_per_update: float) -> None:
    """Say when the run ends, and what time and disk space it is likely to take."""
    plan, progress = loop.plan, loop.progress
    in_time = (plan.seconds - progress.seconds) / seconds_per_update
    updates = min(plan.updates - progress.update, in_time)
    kept = min(1 + (job.options.keep_checkpoint_max or 1), 1 + updates // plan.checkpoint_steps)
    # One more is being written, and the newest three have the optimizer's state.
    size = 4 * ((kept + 1) * _weights(loop) + min(3, kept) * loop.updater.optimizer.size)
    log.info("It ends %s.", plan)
    log.info(
        "Expect roughly %.3g epochs, in %s (hours:minutes:seconds), and %sB of checkpoints.",
        updates / plan.updates_per_epoch,
        datetime.timedelta(seconds=round(updates * seconds_per_update)),
        tqdm.format_sizeof(size),
    )
    held = sum(file.stat().st_size for file in job.run.checkpoints.folder.glob("*/*.npz"))
    if size - held > (free := shutil.disk_usage(job.run.path).free):
        log.warning(
            "The disk has only %sB free, and the run will stop when it is full. Free some, or "
            "lower --keep_checkpoint_max.",
            tqdm.format_sizeof(free),
        )
    log.info("Watch it with: tensorboard --logdir=%s", shlex.quote(str(job.run.path)))


def _weights(loop: Loop) -> int:
    return sum(math.prod(weight.shape) for weight in loop.updater.model.weights)
