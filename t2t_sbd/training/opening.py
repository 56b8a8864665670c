"""Opening a run folder for training: claiming it, checking a resume, and restoring the state."""

import contextlib
import dataclasses
import itertools
import logging
from collections.abc import Iterator

import filelock

from t2t_sbd import atomic, registry
from t2t_sbd.checkpoints import Checkpoint, DamagedCheckpoint
from t2t_sbd.data.prepared import PreparedData
from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.errors import UserError
from t2t_sbd.evaluation.bleu import default_tokenizer
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.models.loading import set_weights
from t2t_sbd.models.transformer import Transformer
from t2t_sbd.run_folder import Record, RunFolder
from t2t_sbd.training.optimizer import Optimizer
from t2t_sbd.training.plan import Progress
from t2t_sbd.training.request import Request, stored_run

log = logging.getLogger(__name__)

_START_ANEW = "Choose a new --output_dir; add --warm_start_from={} to build on this run."


@contextlib.contextmanager
def claimed(run: RunFolder, request: Request) -> Iterator[None]:
    """Holds the folder against other writers. The lock dies with the process."""
    if not run.exists and run.path.exists():
        data = request.store.folder.resolve()
        for entry in sorted(run.path.iterdir()):
            ours = entry.name.startswith(".") or entry.suffix == ".log" or entry.resolve() == data
            if not ours:
                raise UserError(
                    f"{run.path} is not a run folder, and holds {entry.name}. "
                    "Give a new or empty --output_dir."
                )
    run.path.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(run.path / ".lock", blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise UserError(f"A trainer is at work in {run.path}. Wait for it, or stop it.") from None
    try:
        atomic.remove_drafts(run.path)
        atomic.remove_drafts(run.checkpoints.folder)
        yield
    finally:
        lock.release()


def choose_hparams(run: RunFolder, request: Request) -> HParams:
    parent = RunFolder(request.warm_start_from) if request.warm_start_from else None
    hparams = request.recipe.resolve(stored_run(run.path, request.warm_start_from))
    request.recipe.refuse_unused(hparams)
    if run.has_begun:
        if not run.record.data:
            raise UserError(f"{run.path} holds an imported model. {_START_ANEW.format(run.path)}")
        if differences := run.hparams.differences(hparams, architecture=True):
            raise UserError(
                f"{run.path} holds another architecture: {'; '.join(differences)}. "
                "Choose a new --output_dir."
            )
        if parent and str(parent.path.resolve()) != run.record.parent:
            raise UserError(
                f"{run.path} did not start from {parent.path}. Choose a new --output_dir."
            )
    elif parent:
        # The parent's w was for its own corpus and length.
        hparams = hparams.replace(sbd_warm_steps=request.recipe.changes.get("sbd_warm_steps", 0))
        same_model = hparams.replace(model=parent.hparams.model)
        if differences := parent.hparams.differences(same_model, architecture=True):
            raise UserError(
                f"{parent.path} has another architecture: {'; '.join(differences)}. "
                "Name no set, and the run's own hparams are used."
            )
    return hparams


def choose_data(run: RunFolder, request: Request, hparams: HParams) -> PreparedData:
    """A run that has begun, or that builds on another, keeps its vocabulary."""
    vocabulary: Vocabulary | int | None = request.vocab_size
    if request.warm_start_from and request.vocab_size:
        raise UserError("--warm_start_from keeps that run's vocabulary. Drop --vocab_size.")
    if run.has_begun and not request.vocab_size:
        vocabulary = run.vocabulary
    elif request.warm_start_from:
        vocabulary = RunFolder(request.warm_start_from).vocabulary
    used_before = run.record.data["folder"] if run.has_begun else ""
    data = request.store.get(request.origin, vocabulary, hparams.max_length, used_before)
    if request.eval_steps:
        data = dataclasses.replace(data, dev=data.dev[: _dev_size(run, request, hparams, data)])
    if not run.has_begun:
        return data
    remedy = _START_ANEW.format(run.path)
    if data.vocabulary.digest != run.vocabulary.digest:
        raise UserError(
            f"{run.path} has another vocabulary ({run.vocabulary.size} pieces) than this data "
            f"({data.vocabulary.size} pieces). {remedy}"
        )
    if (data.digest, data.swapped) != (run.record.data["digest"], run.record.data["swapped"]):
        raise UserError(
            f"The training text is not that from which {run.path} learnt its vocabulary and "
            f"weights. {remedy}"
        )
    if data.dev != run.dev:
        raise UserError(f"The dev set is not that of {run.path}, so no score compares. {remedy}")
    return data


def _dev_size(run: RunFolder, request: Request, hparams: HParams, data: PreparedData) -> int:
    """The pairs that fill --eval_steps batches. A run keeps its own, if its batches change."""
    if run.has_begun and request.eval_steps == run.record.flags["eval_steps"]:
        return len(run.dev)
    room = (request.eval_steps or 0) * hparams.batch_size
    lengths = data.vocabulary.pair_lengths(data.dev)
    return max(1, sum(tokens <= room for tokens in itertools.accumulate(lengths)))


def record(run: RunFolder, request: Request, hparams: HParams, data: PreparedData) -> None:
    """Writes what makes the folder stand alone."""
    if run.has_begun:
        for difference in run.hparams.differences(hparams, architecture=False):
            log.info("Changed: %s.", difference)
    parent = RunFolder(request.warm_start_from) if request.warm_start_from else None
    earlier = run.record if run.has_begun else parent.record if parent else Record()
    references = [target for _, target in data.dev]
    new = Record(
        hparams_set=request.recipe.set_name or earlier.hparams_set,
        data={
            "origin": dataclasses.asdict(request.origin),
            "data_dir": str(request.store.folder.absolute()),
            "digest": data.digest,
            "swapped": data.swapped,
            "folder": data.folder.name,
        },
        flags=request.lasting_flags(),
        parent=earlier.parent if run.has_begun else str(parent.path.resolve()) if parent else "",
        bleu={
            "tokenize": data.bleu_tokenize or default_tokenizer(references),
            "lowercase": data.bleu_lowercase,
        },
    )
    run.write(new, hparams, data.vocabulary, data.dev)


def restore(run: RunFolder, model: Transformer, optimizer: Optimizer) -> Checkpoint:
    """Loads the newest checkpoint that is whole."""
    for folder in reversed(run.checkpoints.folders()):
        try:
            checkpoint = Checkpoint.open(folder)
            optimizer.set_state(checkpoint.optimizer())
            set_weights(model, checkpoint.weights())
            return checkpoint
        except DamagedCheckpoint as error:
            log.warning("%s Falling back to the one before.", error)
    raise UserError(f"No checkpoint of {run.path} can be resumed. {_START_ANEW.format(run.path)}")


def set_aside_after(run: RunFolder, update: int) -> None:
    """Renames the damaged checkpoints that `restore` passed over, so that nothing uses them."""
    for folder in run.checkpoints.folders():
        if int(folder.name.removeprefix("update-")) > update:
            aside = folder.with_name(f"damaged-{folder.name}")
            if aside.exists():
                atomic.remove_folder(aside)
            folder.rename(aside)


def inherit(parent: RunFolder, model: Transformer, progress: Progress) -> None:
    """Copies the weights that both models have."""
    checkpoint, arrays = parent.choose()
    if registry.models[parent.hparams.model].right_to_left != model.right_to_left:
        raise UserError(f"{parent.path} writes in the other direction. Keep its --model.")
    weights = model.named_weights()
    for name in weights.keys() & arrays.keys():
        weights[name].assign(arrays[name])
    # Unless they translate as they did in the parent, there is nothing to protect by freezing.
    if registry.models[parent.hparams.model].translating_parts == model.translating_parts:
        progress.inherited = sorted(model.translation_weights())
    log.info("Starting from %s of %s.", checkpoint, parent.path)
