"""From a request to a finished run: builds the parts of the loop and runs it."""

import contextlib
import logging
import math
import shlex

import keras

from t2t_sbd.data.batching import BatchStream, Buckets
from t2t_sbd.data.prepared import PreparedData
from t2t_sbd.errors import UserError
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.models.loading import build_model
from t2t_sbd.run_folder import RunFolder
from t2t_sbd.training import opening
from t2t_sbd.training.loop import Loop
from t2t_sbd.training.plan import Plan, Progress
from t2t_sbd.training.replicas import Replicas
from t2t_sbd.training.request import Request
from t2t_sbd.training.summaries import Summaries
from t2t_sbd.training.update import Updater
from t2t_sbd.training.validation import Validator

log = logging.getLogger(__name__)

_DEFAULT_SEED = 1


def train(request: Request) -> None:
    """Starts the requested run or resumes it, and takes it to its end."""
    run = RunFolder(request.output_dir)
    hparams = opening.choose_hparams(run, request)
    resuming = run.has_begun
    if resuming:
        request = request.resuming(run.record.flags)
    replicas = Replicas(request.worker_gpu, request.cpu_replicas)
    log.info("Prepared data is kept in %s, and the run in %s.", request.store.folder, run.path)
    with contextlib.ExitStack() as stack:
        stack.enter_context(replicas.naming_lost_workers())
        if replicas.is_chief:
            stack.enter_context(opening.claimed(run, request))
            data = opening.choose_data(run, request, hparams)
            if not resuming:
                opening.record(run, request, hparams, data)
        replicas.sum_over_workers([0])  # the others wait for the chief's files
        if not replicas.is_chief:
            data = opening.choose_data(run, request, hparams)
        loop = _assemble(request, run, hparams, data, replicas)
        if loop.summaries:
            stack.callback(loop.summaries.close)
        if loop.end:
            _announce_finished(loop)
        else:
            if resuming and replicas.is_chief:  # not before: a refused command changes nothing
                opening.record(run, request, hparams, data)
            _announce(loop)
            loop.train()
            log.info("Training is over: %s.", loop.end)
        loop.finish()
        replicas.sum_over_workers([0])  # the chief needs the others alive until it is done


def _assemble(
    request: Request, run: RunFolder, hparams: HParams, data: PreparedData, replicas: Replicas
) -> Loop:
    seed = _DEFAULT_SEED if request.random_seed is None else request.random_seed
    keras.utils.set_random_seed(seed)
    with replicas.strategy.scope():
        model = build_model(hparams, data.vocabulary.size)
    updater = Updater(model, replicas)
    progress = Progress(seed)
    if run.has_begun:
        progress = Progress(**opening.restore(run, model, updater.optimizer).info.progress)
        if request.random_seed not in (None, progress.seed):
            raise UserError(f"{run.path} has --random_seed={progress.seed}. Choose a new folder.")
        if progress.tokens_per_pass and not hparams.tokens_per_pass:
            updater.limit_passes(min(updater.tokens_per_pass, progress.tokens_per_pass))
    elif request.warm_start_from:
        opening.inherit(RunFolder(request.warm_start_from), model, progress)
    if replicas.chiefs(progress.update) != progress.update:
        raise UserError(f"This worker does not see the chief's {run.path}. Share the folder.")

    multiple = 8 if replicas.on_gpu or hparams.xla else 1
    buckets = Buckets(hparams.batch_size, hparams.max_length, multiple, few=hparams.xla)
    stream = BatchStream(data, buckets, progress.seed)
    batches_per_update = replicas.count * hparams.optimizer_multistep_accumulate_steps
    checkpoint_steps = request.checkpoint_steps or hparams.checkpoint_steps
    plan = Plan.make(
        hparams,
        stream.batches_per_epoch / batches_per_update,
        steps=request.train_steps,
        minutes=request.train_minutes,
        patience=request.patience,
        checkpoint_steps=checkpoint_steps,
        problem_warm_steps=data.sbd_warm_steps,
    )
    summaries = validator = None
    if replicas.is_chief:
        opening.set_aside_after(run, progress.update)
        evaluated = run.checkpoints.last_evaluated(progress.update)
        summaries, validator = (
            Summaries(run.path, progress.update, evaluated),
            Validator(model, run),
        )
        if not progress.update:
            summaries.hparams(hparams)
    parts = (updater, stream, plan, progress, checkpoint_steps, summaries, validator)
    return Loop(request, run, model, replicas, *parts)


def _announce_finished(loop: Loop) -> None:
    if changes := loop.run.hparams.differences(loop.model.hparams, architecture=False):
        raise UserError(
            f"{loop.run.path} is finished, with other settings: {'; '.join(changes)}. "
            "Choose a new --output_dir, or go on with a larger --train_steps."
        )
    log.info(
        "This run is finished: %s. To go on, give a larger --train_steps or --train_minutes; "
        "both count from the start of the run.",
        loop.end,
    )


def _announce(loop: Loop) -> None:
    model, plan, progress = loop.model, loop.plan, loop.progress
    if loop.stream.too_long:
        log.info("Left out of training: %d pairs longer than max_length.", loop.stream.too_long)
    log.info(
        "%s %s (%.1fM weights) on %s, in %s.",
        f"Resuming, after update {progress.update}," if progress.update else "Training",
        model.hparams.model,
        sum(math.prod(weight.shape) for weight in model.weights) / 1e6,
        loop.replicas,
        loop.updater.dtype,
    )
    limits = {
        f"at update {plan.updates}": plan.updates,
        f"after {plan.seconds / 60:g} minutes": plan.seconds,
        f"{plan.patience} updates after its best dev BLEU": plan.patience,
    }
    log.info("It ends %s.", " or ".join(text for text, n in limits.items() if n < math.inf))
    log.info("Watch it with: tensorboard --logdir=%s", shlex.quote(str(loop.run.path)))
    plan.fix_warm_steps(progress)
    if model.has_warm_start and progress.update < (progress.warm_steps or math.inf):
        until = progress.warm_steps or f"{plan.warm_steps}, or for a tenth of the time"
        log.info("Only the backward decoder learns until update %s (sbd_warm_steps).", until)
        if (progress.warm_steps or 0) >= plan.updates:
            log.warning("That is the whole run: the decoder that translates will learn nothing.")
