"""From a job to a finished run: builds the parts of the loop and runs it."""

import contextlib
import logging
import math
import random
import shlex
from collections.abc import Iterator

import keras
import numpy as np

from t2t_sbd.budget import Budget
from t2t_sbd.data.batching import BatchStream, Buckets, Extra
from t2t_sbd.data.copying import copy_examples
from t2t_sbd.data.prepared import PreparedData
from t2t_sbd.errors import UserError
from t2t_sbd.models.base import build_model
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.runs.format import Progress
from t2t_sbd.training.fine_tuning import parent_dev, replayed_pairs
from t2t_sbd.training.job import Job
from t2t_sbd.training.loop import Loop
from t2t_sbd.training.memory import require_memory
from t2t_sbd.training.plan import End, Plan
from t2t_sbd.training.recorder import Recorder
from t2t_sbd.training.replicas import Replicas
from t2t_sbd.training.schedules import peak_rate
from t2t_sbd.training.update import Updater

log = logging.getLogger(__name__)


def run_job(job: Job) -> None:
    """Start the job's run or resume it, and take it to its end."""
    replicas = Replicas(job.options.worker_gpu, job.options.cpu_replicas)
    log.info("Prepared data is kept in %s, and the run in %s.", job.store.folder, job.run.path)
    with contextlib.ExitStack() as stack:
        stack.enter_context(replicas.naming_lost_workers())
        if replicas.is_chief:
            stack.enter_context(job.claimed())
            data = job.prepare_data()
        replicas.sum_over_workers([0])  # The others wait for the chief's data.
        if not replicas.is_chief:
            data = job.prepare_data()
        budget = _budget(job, data, replicas)
        job = job.fitted(budget, data)
        loop = _assemble(job, data, replicas)
        if loop.end:
            _announce_finished(job, loop.end)
        else:
            _announce(job, loop, budget)
        if replicas.is_chief:
            if not loop.end:  # Up to here, a refused command has changed nothing.
                job.write(data)
            keep = job.options.keep_checkpoint_max or 1
            parent = job.start.record.parent
            others = data.other_dev | (parent_dev(RunFolder(parent), data) if parent else {})
            loop.recorder = Recorder(
                job.run, loop.updater, loop.progress.update, loop.evaluated, keep, others
            )
            stack.callback(loop.recorder.summaries.close)
        loop.run()
        replicas.sum_over_workers([0])  # The chief needs the others alive until it is done.


def _budget(job: Job, data: PreparedData, replicas: Replicas) -> Budget:
    return Budget(
        corpus_tokens=sum(length * count for length, count in enumerate(data.length_counts)),
        vocab_size=data.vocabulary.size,
        flops=replicas.broadcast_from_chief(replicas.flops(job.hparams.precision)),
        replicas=replicas.count,
        on_gpu=replicas.on_gpu,
        seconds=60 * (job.options.train_minutes or math.inf),
        updates=job.options.train_steps or math.inf,
    )


def _assemble(job: Job, data: PreparedData, replicas: Replicas) -> Loop:
    hparams = job.hparams
    updater, progress = _restore(job, data.vocabulary.size, replicas)
    multiple = 8 if replicas.on_gpu or hparams.xla else 1
    buckets = Buckets(hparams.batch_size, hparams.max_length, multiple, few=hparams.xla)
    extras = []
    if hparams.copy_examples:
        extras.append(Extra(copy_examples(data, progress.seed), hparams.copy_examples))
    if hparams.replay and (parent := job.start.record.parent):
        extras.append(Extra(replayed_pairs(RunFolder(parent), data), hparams.replay))
    features = updater.model.batch_features(hparams)
    stream = BatchStream(data, buckets, progress.seed, features, extras)
    batches_per_update = replicas.count * hparams.optimizer_multistep_accumulate_steps
    updates_per_epoch = stream.batches_per_epoch / batches_per_update
    return Loop(
        options=job.options,
        updater=updater,
        stream=stream,
        plan=Plan.make(hparams, job.options, updates_per_epoch, data.problem),
        progress=progress,
        # A parent's weights are scored as update 0, so that the run cannot end with worse ones.
        evaluated=job.run.checkpoints.last_evaluated(
            progress.update, -1 if progress.inherited else 0
        ),
        recorder=None,
    )


def _restore(job: Job, vocab_size: int, replicas: Replicas) -> tuple[Updater, Progress]:
    require_memory(job.hparams, vocab_size)
    with _seeded(job.start.seed), replicas.strategy.scope():
        model = build_model(job.hparams, vocab_size)
    updater = Updater(model, replicas)
    progress = job.start.restore(model, updater.optimizer)
    if replicas.broadcast_from_chief(progress.update) != progress.update:
        raise UserError(f"This worker does not see the chief's {job.run.path}. Share the folder.")
    if progress.tokens_per_pass and not job.hparams.tokens_per_pass:
        updater.limit_micro_batches(min(updater.micro_batch_tokens, progress.tokens_per_pass))
    return updater, progress


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed Keras's initializers, and then give a Python caller its own generators back."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    keras.utils.set_random_seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _announce_finished(job: Job, end: End) -> None:
    if job.start.changes:
        raise UserError(
            f"{job.run.path} is finished, with other settings: {'; '.join(job.start.changes)}. "
            f"Choose a new --output_dir or, to go on, {end.remedy}."
        )
    log.info("This run is finished: %s. To go on, %s.", *end)


def _announce(job: Job, loop: Loop, budget: Budget) -> None:
    model, update = loop.updater.model, loop.progress.update
    weights = sum(math.prod(weight.shape) for weight in model.weights)
    if loop.stream.too_long:
        log.info("Left out of training: %d pairs longer than max_length.", loop.stream.too_long)
    log.info(
        "%s %s (%.1fM weights) on %s, in %s.",
        f"Resuming, after update {update}," if update else "Training",
        model.hparams.model,
        weights / 1e6,
        loop.updater.replicas,
        loop.updater.dtype,
    )
    if job.start.is_automatic:
        _announce_choices(job, loop.plan, budget, weights)
    elif job.start.record.parent:
        log.info("The learning rate peaks at %.2g.", peak_rate(job.hparams))
    log.info("It ends %s.", loop.plan)
    log.info("Watch it with: tensorboard --logdir=%s", shlex.quote(str(job.run.path)))


def _announce_choices(job: Job, plan: Plan, budget: Budget, weights: int) -> None:
    hparams = job.hparams
    seconds_per_epoch = 6 * weights * budget.corpus_tokens / budget.flops
    epochs = min(plan.updates / plan.updates_per_epoch, plan.seconds / seconds_per_epoch)
    log.info(
        "%s chose %d+%d layers of width %d, %d tokens a batch, dropout %g, and %s at a peak rate "
        "of %.2g. Expect roughly %.3g epochs, in %.3g minutes.",
        job.start.record.hparams_set,
        *(hparams.encoder_layers, hparams.decoder_layers, hparams.hidden_size, hparams.batch_size),
        *(hparams.layer_prepostprocess_dropout, hparams.optimizer.title()),
        peak_rate(hparams),
        *(epochs, epochs * seconds_per_epoch / 60),
    )
