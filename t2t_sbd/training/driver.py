"""From a job to a finished run: builds the parts of the loop and runs it."""

import contextlib
import dataclasses
import logging
import math
import random
from collections.abc import Iterator

import keras
import numpy as np

from t2t_sbd.budget import Budget
from t2t_sbd.data.batching import BatchStream, Buckets, Extra
from t2t_sbd.data.copying import copy_examples
from t2t_sbd.data.prepared import PreparedData
from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.errors import UserError
from t2t_sbd.models.base import build_model
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.runs.format import Progress
from t2t_sbd.training.announcements import announce_cost, announce_finished, announce_model
from t2t_sbd.training.back_translation import BackTranslation
from t2t_sbd.training.fine_tuning import parent_dev, replayed_pairs
from t2t_sbd.training.job import Job
from t2t_sbd.training.loop import Loop
from t2t_sbd.training.memory import require_memory
from t2t_sbd.training.plan import Plan, seconds_left
from t2t_sbd.training.recorder import Recorder
from t2t_sbd.training.rehearsal import rehearse
from t2t_sbd.training.replicas import Replicas
from t2t_sbd.training.rewriting import Rewriting
from t2t_sbd.training.update import Updater

log = logging.getLogger(__name__)


def run_job(job: Job) -> None:
    """Start the job's run or resume it, and take it to its end."""
    replicas = Replicas(job.options.worker_gpu, job.options.cpu_replicas)
    log.info("Prepared data is kept in %s, and the run in %s.", job.store.folder, job.run.path)
    with replicas.naming_lost_workers():
        _run(job, replicas)


def _run(job: Job, replicas: Replicas) -> None:
    with contextlib.ExitStack() as stack:
        if replicas.is_chief:
            stack.enter_context(job.claimed())
        data = replicas.chief_first(job.prepare_data)
        learnt, spent = data, 0.0
        if job.options.monolingual:
            learnt, spent = _back_translate(job, data, replicas)
            data = dataclasses.replace(data, vocabulary=learnt.vocabulary)
        budget = _budget(job, learnt, replicas, spent)
        job = job.fitted(budget, data)
        loop = assemble(job, learnt, replicas, spent)
        if loop.end:
            announce_finished(job, loop.end)
        else:
            announce_model(job, loop)
            announce_cost(job, loop, _seconds_per_update(loop, budget))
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


def _back_translate(job: Job, data: PreparedData, replicas: Replicas) -> tuple[PreparedData, float]:
    """Return the corpus with its back-translations, and the seconds that making them took."""
    stages = BackTranslation(job, data)
    if not stages.is_done:
        if replicas.is_chief:
            job.write(data)
        log.info("Back-translation, 1 of 3: training a model from the target language.")
        _run(stages.reverse_job(), replicas)
        if replicas.is_chief:
            log.info("Back-translation, 2 of 3: translating the monolingual text.")
            stages.translate()
        log.info("Back-translation, 3 of 3: training on the real pairs and the made ones.")
    return replicas.chief_first(stages.mixture), stages.seconds


def _budget(job: Job, data: PreparedData, replicas: Replicas, spent: float) -> Budget:
    return Budget(
        corpus_tokens=sum(length * count for length, count in enumerate(data.length_counts)),
        vocab_size=data.vocabulary.size,
        flops=replicas.broadcast_from_chief(replicas.flops(job.hparams.precision)),
        replicas=replicas.count,
        on_gpu=replicas.on_gpu,
        seconds=seconds_left(job.options, spent),
        updates=job.options.train_steps or math.inf,
        passes=job.hparams.passes,
    )


def _seconds_per_update(loop: Loop, budget: Budget) -> float:
    """Measure it where a rehearsal is cheap beside the run, and else estimate it."""
    updater, hparams = loop.updater, loop.updater.model.hparams
    count = updater.replicas.count * hparams.optimizer_multistep_accumulate_steps
    if updater.replicas.on_gpu or updater.gradients.compiles:
        return rehearse(updater, [loop.stream.fullest()] * count, loop.plan.point(loop.progress))
    weights = sum(math.prod(weight.shape) for weight in updater.model.weights)
    plain = hparams.plain_weights(budget.vocab_size)
    # A method may cost more than its weights imply, as when it runs one decoder twice.
    speed = min(
        budget.tokens_per_second(weights), budget.tokens_per_second(plain) / updater.model.cost
    )
    return count * loop.stream.tokens_per_batch / speed


def assemble(job: Job, data: PreparedData, replicas: Replicas, spent: float) -> Loop:
    """Return the job's loop where it stands, without a recorder. Nothing is written."""
    hparams = job.hparams
    updater, progress = _restore(job, data.vocabulary, replicas)
    compiles = updater.gradients.compiles
    multiple = 8 if replicas.on_gpu or compiles else 1
    buckets = Buckets(hparams.batch_size, hparams.max_length, multiple, few=compiles)
    share = hparams.copy_examples
    extras = copy_examples(data, share, progress.seed) if share else []
    if hparams.replay and (parent := job.start.record.parent):
        extras.append(Extra(replayed_pairs(RunFolder(parent), data, job.backwards), hparams.replay))
    features = updater.model.batch_features(hparams)
    stream = BatchStream(data, buckets, progress.seed, features, extras)
    batches_per_update = replicas.count * hparams.optimizer_multistep_accumulate_steps
    updates_per_epoch = stream.batches_per_epoch / batches_per_update
    return Loop(
        options=job.options,
        updater=updater,
        stream=stream,
        rewriting=Rewriting(job.run, data, updater.model, updater.dtype),
        plan=Plan.make(hparams, job.options, updates_per_epoch, data.problem, spent),
        progress=progress,
        # A parent's weights are scored as update 0, so that the run cannot end with worse ones.
        evaluated=job.run.checkpoints.last_evaluated(
            progress.update, -1 if progress.inherited else 0
        ),
        recorder=None,
    )


def _restore(job: Job, vocabulary: Vocabulary, replicas: Replicas) -> tuple[Updater, Progress]:
    require_memory(job.hparams, vocabulary.size)
    with _seeded(job.start.seed), replicas.strategy.scope():
        model = build_model(job.hparams, vocabulary.size)
    updater = Updater(model, replicas)
    progress = job.start.restore(model, updater.optimizer, vocabulary)
    if replicas.broadcast_from_chief(progress.update) != progress.update:
        raise UserError(f"This worker does not see the chief's {job.run.path}. Share the folder.")
    if progress.tokens_per_pass and not job.hparams.tokens_per_pass:
        gradients = updater.gradients
        gradients.limit_micro_batches(min(gradients.micro_batch_tokens, progress.tokens_per_pass))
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
