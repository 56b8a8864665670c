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
from t2t_sbd.training.request import Request

log = logging.getLogger(__name__)

_START_ANEW = "Choose a new --output_dir; add --warm_start_from={} to build on this run."


@contextlib.contextmanager
def claimed(run: RunFolder, request: Request | None = None) -> Iterator[None]:
    """Holds the folder against other writers. The lock dies with the process."""
    if not run.exists and run.path.exists():
        data = request.store.folder.resolve() if request else None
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


def has_begun(run: RunFolder) -> bool:
    """A folder with no checkpoint has nothing to lose, and starts afresh."""
    return run.exists and bool(run.checkpoints.folders())


def choose_hparams(run: RunFolder, request: Request) -> HParams:
    parent = RunFolder(request.warm_start_from) if request.warm_start_from else None
    hparams = request.recipe.resolve(run if has_begun(run) else parent)
    request.recipe.refuse_unused(hparams)
    if has_begun(run):
        if not run.record.data:
            raise UserError(f"{run.path} holds an imported model. {_START_ANEW.format(run.path)}")
        if differences := run.hparams.differences(hparams, architecture=True):
            raise UserError(
                f"{run.path} holds another architecture: {'; '.join(differences)}. "
                "Choose a new --output_dir."
            )
    elif parent:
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
    if has_begun(run) and not request.vocab_size:
        vocabulary = run.vocabulary
    elif request.warm_start_from:
        vocabulary = RunFolder(request.warm_start_from).vocabulary
    data = request.store.get(request.origin, vocabulary, hparams.max_length)
    if batches := _eval_steps(run, request):
        lengths = (1 + max(map(len, data.vocabulary.encode(pair))) for pair in data.dev)
        count = sum(n <= batches * hparams.batch_size for n in itertools.accumulate(lengths))
        data = dataclasses.replace(data, dev=data.dev[: max(1, count)])
    if not has_begun(run):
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


def _eval_steps(run: RunFolder, request: Request) -> int | None:
    return request.eval_steps or (run.record.data["eval_steps"] if has_begun(run) else None)


def record(run: RunFolder, request: Request, hparams: HParams, data: PreparedData) -> None:
    """Writes what makes the folder stand alone."""
    if has_begun(run):
        for difference in run.hparams.differences(hparams, architecture=False):
            log.info("Changed: %s.", difference)
    parent = RunFolder(request.warm_start_from) if request.warm_start_from else None
    earlier = run.record if has_begun(run) else parent.record if parent else Record()
    references = [target for _, target in data.dev]
    new = Record(
        hparams_set=request.recipe.set_name or earlier.hparams_set,
        data={
            "origin": dataclasses.asdict(request.origin),
            "data_dir": str(request.store.folder.absolute()),
            "digest": data.digest,
            "swapped": data.swapped,
            "eval_steps": _eval_steps(run, request),
        },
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
    translating = model.translation_weights().keys()
    if translating <= arrays.keys():
        progress.inherited = sorted(translating)
    log.info("Starting from %s of %s.", checkpoint, parent.path)
