"""A training job: all that follows from the options and the folders, resolved once."""

import contextlib
import dataclasses
import hashlib
import logging
import re
from collections.abc import Iterator
from pathlib import Path

from t2t_sbd import registry
from t2t_sbd.budget import Budget
from t2t_sbd.data.batch import PARENTS
from t2t_sbd.data.batching import training_pairs
from t2t_sbd.data.bpe import BpeVocabulary
from t2t_sbd.data.options import DEFAULT_DATA_DIR
from t2t_sbd.data.prepared import PreparedData
from t2t_sbd.data.store import BUILT_IN_PROBLEM, DataStore, Origin, choose_origin
from t2t_sbd.data.subwords import SubwordVocabulary
from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.errors import UserError
from t2t_sbd.evaluation.metrics import default_tokenizer
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.paths import require_utf8
from t2t_sbd.runs.folder import BACK_TRANSLATION, RunFolder
from t2t_sbd.tasks import TASKS, TRANSLATION
from t2t_sbd.training.options import TrainOptions
from t2t_sbd.training.recipe import DEFAULT_SET, Recipe
from t2t_sbd.training.starts import Fresh, Resumed, WarmStarted

log = logging.getLogger(__name__)

_LONGEST_SUFFIX = 60


@dataclasses.dataclass(frozen=True)
class Job:
    """Resolving one changes nothing on disk, so a mistake is refused before any work."""

    options: TrainOptions
    """With the limits and intervals that the run remembers."""
    run: RunFolder
    start: Fresh
    store: DataStore
    origin: Origin
    backwards: bool = False
    """Whether it learns the origin's pairs from target to source."""

    @classmethod
    def resolve(cls, options: TrainOptions, backwards: Origin | None = None) -> "Job":
        """Decide the run folder, the way of starting, the hyperparameters and the corpus.

        `backwards` is a corpus to learn from target to source, in place of the options' own.
        """
        origin, store = _corpus(options, backwards)
        options = options.replace(task=_task(options, origin))
        origin = dataclasses.replace(origin, task=str(options.task))
        run = RunFolder(options.output_dir) if options.output_dir else _default_run(options, origin)
        require_utf8(run.path)
        start = _start(options, run)
        features = registry.models[start.hparams.model].batch_features(start.hparams)
        origin = options.with_parses(origin, wanted=PARENTS in features)
        options = options.completed(start.record.flags)
        options = options.replace(monolingual=options.monolingual or start.record.monolingual)
        if options.monolingual and origin.parses:
            raise UserError("Monolingual text has no parses. Choose a set that reads none.")
        if options.monolingual and not TASKS[origin.task].says_it_all:
            raise UserError(f"--monolingual is for translation, not {origin.task}. Drop it.")
        if not options.monolingual and (run.path / BACK_TRANSLATION).exists():
            raise UserError(f"{run.path} is in back-translation. Repeat the command that began it.")
        return cls(options, run, start, store, origin, bool(backwards))

    @property
    def hparams(self) -> HParams:
        """The hyperparameters to train with."""
        return self.start.hparams

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the run folder against other trainers."""
        with self.run.claimed(self.store.folder):
            if self.run.has_begun != isinstance(self.start, Resumed):
                raise UserError(f"Another trainer has just used {self.run.path}. Try again.")
            yield

    def prepare_data(self) -> PreparedData:
        """Return the corpus, prepared now if it has not been before."""
        if self.origin.parses and isinstance(self.start.vocabulary, SubwordVocabulary):
            raise UserError("Parses can only be aligned to a SentencePiece vocabulary's pieces.")
        data = self.prepare(self.store, self.origin, self.start.vocabulary)
        return self.start.accept(data.reversed() if self.backwards else data)

    def prepare(
        self, store: DataStore, origin: Origin, vocabulary: Vocabulary | int | None
    ) -> PreparedData:
        """Return any text as this job's model needs it, with a given vocabulary or a new one."""
        used_before, longest = self.start.record.data.get("folder", ""), self.hparams.max_length
        grow = isinstance(self.start, WarmStarted)
        data = store.get(origin, vocabulary, longest, used_before, grow)
        usual = data.vocabulary
        if isinstance(vocabulary, Vocabulary) or not isinstance(usual, BpeVocabulary):
            return data
        texts = (t for pair in training_pairs(data) for t in usual.decode([x[:-1] for x in pair]))
        own = registry.models[self.hparams.model].own_vocabulary(self.hparams, texts, usual)
        return data if own is usual else store.get(origin, own, longest)

    def fitted(self, budget: Budget, data: PreparedData) -> "Job":
        """Return the job with the values that could only be chosen once the data was known."""
        return dataclasses.replace(self, start=self.start.fitted(budget, data))

    def write(self, data: PreparedData) -> None:
        """Write what makes the run folder stand alone."""
        for difference in self.start.changes:
            log.info("Changed: %s.", difference)
        references = [target for _, target in data.dev]
        tokenize = self.options.bleu_tokenize or data.bleu_tokenize or default_tokenizer(references)
        record = dataclasses.replace(
            self.start.record,
            data={
                "origin": dataclasses.asdict(self.origin),
                "data_dir": str(self.store.folder.absolute()),
                "digest": data.digest,
                "swapped": data.swapped,
                "folder": data.folder.name,
            },
            flags=self.options.remembered(),
            task=self.origin.task,
            monolingual=[str(path.absolute()) for path in self.options.monolingual],
            decode_defaults=self.start.search_settings(data),
            bleu=self.start.record.bleu or {"tokenize": tokenize, "lowercase": data.bleu_lowercase},
        )
        self.run.write(record, self.hparams, data.vocabulary, data.dev)


def _start(options: TrainOptions, run: RunFolder) -> Fresh:
    if run.has_begun:
        return Resumed(options, run)
    if options.warm_start_from:
        return WarmStarted(options, RunFolder(options.warm_start_from))
    return Fresh(options)


def _task(options: TrainOptions, origin: Origin) -> str:
    """Return the task that is given, or else that of the run, of its parent, or of its data."""
    runs = (RunFolder(path) for path in (options.output_dir, options.warm_start_from) if path)
    return options.task or next((run.record.task for run in runs if run.has_begun), origin.task)


def _corpus(options: TrainOptions, given: Origin | None) -> tuple[Origin, DataStore]:
    """Return the named corpus; or else the stored run's, the one in --data_dir, or the built-in."""
    stored = RunFolder(options.output_dir) if options.output_dir else None
    known = stored.record.data if stored and stored.exists else {}
    folder = options.data_dir or DEFAULT_DATA_DIR
    if known and not options.data_dir and Path(known["data_dir"]).is_dir():
        folder = Path(known["data_dir"])
    store, origin = DataStore(folder, options.tmp_dir), given or options.origin()
    if origin is None and known:
        origin = Origin.from_json(known["origin"])
    if origin is None and options.data_dir:
        origin = choose_origin(store)
    if origin is None and options.warm_start_from:
        raise UserError("Name the text to fine-tune on, with --source and --target or --problem.")
    if origin is None:
        origin = Origin(problem=BUILT_IN_PROBLEM)
        log.info(
            "Using the built-in problem, generated English to German. For real text, give "
            "--source=FILE --target=FILE, or --problem=NAME."
        )
    return origin, store


def _default_run(options: TrainOptions, origin: Origin) -> RunFolder:
    """Return a folder named for the command, so that no command resumes another's run."""
    recipe = Recipe.of(options)
    changes = dict(recipe.changes)
    corpus = origin.problem or "-".join(Path(path).name for path in origin.train)
    if origin.more_train:
        corpus += f"-and-{_short_hash([origin.more_train, origin.weights])}"
    parts = [
        recipe.set_name or ("tuned" if options.warm_start_from else DEFAULT_SET),
        changes.pop("model", None),
        corpus,
    ]
    details = [f"{name}={text}" for name, text in sorted(changes.items())]
    if origin.task != TRANSLATION.name:
        details.append(origin.task)
    if options.monolingual:
        details.append(f"with-{_short_hash([path.absolute() for path in options.monolingual])}")
    if options.warm_start_from:
        details.append(f"from-{options.warm_start_from.resolve().name}")
    suffix = ",".join(details)
    if len(suffix) > _LONGEST_SUFFIX or re.search(r"[^\w=,.+-]", suffix):
        suffix = _short_hash(suffix)
    short, full = (
        RunFolder(Path("t2t_runs", "-".join(filter(None, each))))
        for each in (parts, [*parts, suffix])
    )
    # Stored runs of format 1 have the short name whatever their changes.
    if not full.has_begun and _is_same_run(options, short):
        return short
    if full.has_begun and not _is_same_run(options, full):
        raise UserError(f"{full.path} holds a run with other settings. Give an --output_dir.")
    if short.has_begun and not full.has_begun:
        log.info(
            "These settings start a new run. --output_dir=%s goes on with that one.", short.path
        )
    return full


def _short_hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:10]


def _is_same_run(options: TrainOptions, run: RunFolder) -> bool:
    if not run.has_begun or bool(run.record.parent) != bool(options.warm_start_from):
        return False
    if bool(run.record.monolingual) != bool(options.monolingual):
        return False
    try:
        return not Resumed(options, run).changes
    except UserError:
        return False
