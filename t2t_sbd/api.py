"""What the commands do, as Python functions. A keyword is the flag of the same name."""

import copy
import dataclasses
import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from t2t_sbd import registry
from t2t_sbd.data.in_memory import save_pairs
from t2t_sbd.data.options import DEFAULT_DATA_DIR, PrepareOptions
from t2t_sbd.data.store import DataStore
from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.decoding.processing import GlossaryLike, Processing
from t2t_sbd.decoding.translator import Translator
from t2t_sbd.errors import UserError
from t2t_sbd.export.options import ExportOptions
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.logs import show_log
from t2t_sbd.models.base import TranslationModel, build_model
from t2t_sbd.paths import local_path, require_utf8
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.runs.loading import load_model
from t2t_sbd.runtime import plain_errors
from t2t_sbd.settings import split_items
from t2t_sbd.t2t.conversion import import_run
from t2t_sbd.text.pipeline import Pipeline
from t2t_sbd.training.driver import run_job
from t2t_sbd.training.job import Job
from t2t_sbd.training.options import TrainOptions
from t2t_sbd.training.validation import Validator

log = logging.getLogger(__name__)


class Run:
    """A trained run. Each method takes its best checkpoint on dev, unless one is named."""

    def __init__(self, path: str | os.PathLike[str], t2t_usr_dir: str | Path | None = None) -> None:
        registry.PlugInOptions.of(t2t_usr_dir=t2t_usr_dir).import_plug_in()
        self._folder = RunFolder(path)
        self._translator: tuple[Any, Translator] | None = None
        _ = self._folder.record  # It refuses what is no run folder.

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def path(self) -> Path:
        """The run folder."""
        return self._folder.path

    @property
    def hparams(self) -> HParams:
        """The hyperparameters that it was trained with."""
        return self._folder.hparams

    @property
    def vocabulary(self) -> Vocabulary:
        """Its tokenizer, with `encode` and `decode`."""
        return self._folder.vocabulary

    @plain_errors()
    def model(self, checkpoint_path: str | Path | None = None) -> TranslationModel:
        """Return a new `keras.Model` with the run's weights."""
        return load_model(self._folder, checkpoint_path)

    def translator(self, checkpoint_path: str | Path | None = None, **options: Any) -> Translator:
        """Return a `Translator`, for n-best lists and scores. It takes that class's keywords."""
        return Translator.load(self.path, checkpoint_path, **options)

    def translate(self, texts: Iterable[str], **options: Any) -> list[str]:
        """Return one translation for each text. It takes the keywords of `translator`.

        The model stays loaded until the options or the run's checkpoints change.
        """
        key = (self._folder.checkpoints.ranked(), {k: _identity(v) for k, v in options.items()})
        if self._translator is None or self._translator[0] != key:
            self._translator = key, self.translator(**options)
        return self._translator[1].translate(texts)

    @plain_errors()
    def export(
        self,
        export_dir: str | Path | None = None,
        checkpoint_path: str | Path | None = None,
        glossary: GlossaryLike = None,
        **keywords: Any,
    ) -> Path:
        """Write a SavedModel or a CTranslate2 model, and return its folder.

        The keywords are the exporter's `format`, `signature` and `quantization`, and the keys of
        --decode_hparams. `glossary` is as for `Translator.load`.
        """
        own = {name: keywords.pop(name) for name in ExportOptions.declared() if name in keywords}
        options = ExportOptions.of(export_dir=export_dir, **own)
        search = DecodeOptions.for_run(self._folder, **keywords)
        is_saved_model = options.format == "saved_model"
        folder = options.export_dir or self.path / ("export" if is_saved_model else "ctranslate2")
        require_utf8(folder)
        if self._folder.owns(folder):
            raise UserError(f"{folder} is part of the run. Choose another --export_dir.")
        if glossary and not (is_saved_model and options.signature == "text"):
            raise UserError("Only a SavedModel that takes text holds a glossary. Drop it.")
        if is_saved_model:
            processing = Processing.of([self._folder], glossary)
            model, signature = self.model(checkpoint_path), options.signature
            return _export_saved_model(
                model, self.vocabulary, search, processing, signature, folder
            )
        if keywords:
            raise UserError("CTranslate2 takes search settings when it translates. Drop them here.")
        from t2t_sbd.export.ctranslate2 import export_ctranslate2

        model = self.model(checkpoint_path)
        return export_ctranslate2(model, self.vocabulary, folder, options.quantization)

    @plain_errors()
    def average(self, n: int | None = None) -> Path:
        """Average the last `n` checkpoints, in place of any earlier average. Return its folder."""
        if n is not None and n < 2:
            raise UserError(f"An average takes at least 2 checkpoints, not {n}.")
        checkpoints, hparams = self._folder.checkpoints, self.hparams
        checkpoints.ranked()  # It refuses a run that cannot translate yet.
        members = checkpoints.last(n or max(2, hparams.average_checkpoints))
        if len(members) < (n or 2):
            raise UserError(
                f"{self.path} has {len(members)} checkpoints to average, too few. "
                "Lower --n, or train further."
            )
        model = build_model(hparams, self.vocabulary.size)
        average = Validator(model, self._folder).average(members)
        log.info("Saved %s.", average)
        return average.folder

    def pipeline(self, glossary: GlossaryLike = None) -> Pipeline:
        """Return the run's text processing, whose `translate` wraps any other engine."""
        options = DecodeOptions.for_run(self._folder, process_text=True)
        pipeline = Processing.of([self._folder], glossary).pipeline(self.vocabulary, options)
        assert pipeline
        return pipeline


def _identity(option: Any) -> Any:
    """Return what changes when an option does, be it a dict that is edited or a file."""
    if isinstance(option, str | os.PathLike) and Path(option).is_file():
        return option, Path(option).stat().st_mtime_ns
    return copy.copy(option)


def _export_saved_model(
    model: TranslationModel,
    vocabulary: Vocabulary,
    search: DecodeOptions,
    processing: Processing,
    signature: str,
    folder: Path,
) -> Path:
    from t2t_sbd.export.saved_model import export_saved_model
    from t2t_sbd.export.servables import OriginalServable, TextServable

    if signature == "text":
        return export_saved_model(TextServable(model, vocabulary, search, processing), folder)
    return export_saved_model(OriginalServable(model, vocabulary, search), folder)


def _holds_pairs(given: Any) -> bool:
    """Return whether a corpus is given as pairs in memory, and not as a path or a list of paths."""
    items = given if isinstance(given, list | tuple) and given else [given]
    return isinstance(given, Iterable) and not all(isinstance(i, str | os.PathLike) for i in items)


@plain_errors()
def train(**keywords: Any) -> Run:
    """Train a model, or resume the run in `output_dir`, and return the run.

    The keywords are the flags of t2t-sbd-trainer. `corpus` and `dev_corpus` also take pairs of
    strings. On Ctrl-C the run is saved before KeyboardInterrupt is raised.
    """
    show_log()
    in_memory = {
        name: keywords.pop(name)
        for name in ("corpus", "dev_corpus")
        if _holds_pairs(keywords.get(name))
    }
    options = TrainOptions.of(**keywords)
    options.import_plug_in()
    data_dir = options.data_dir or DEFAULT_DATA_DIR
    saved = {name: save_pairs(pairs, data_dir, name) for name, pairs in in_memory.items()}
    job = Job.resolve(options.replace(**saved))
    run_job(job)
    return Run(job.run.path)


@plain_errors()
def prepare(**keywords: Any) -> list[Path]:
    """Prepare corpora and return their folders. The keywords are the flags of t2t-sbd-datagen.

    Here `problem` may be a list with commas, or a prefix that ends in *.
    """
    options = PrepareOptions.of(**keywords)
    options.import_plug_in()
    if (origin := options.origin()) is None:
        raise UserError("Name a corpus with --problem, or with --source and --target.")
    names = split_items([origin.problem])
    if origin.problem.endswith("*"):
        names = [name for name in registry.problems.names() if name.startswith(origin.problem[:-1])]
    store, folders = DataStore(options.data_dir or DEFAULT_DATA_DIR, options.tmp_dir), []
    for each in [dataclasses.replace(origin, problem=name) for name in names] or [origin]:
        if each.reverse:
            log.info("Under _rev, the folder's .target files are the source.")
        data = store.get(options.with_parses(each), options.vocab_size, options.max_length)
        folders.append(data.folder)
    return folders


@plain_errors()
def import_tensor2tensor(
    t2t_dir: str | Path,
    vocab_file: str | Path,
    output_dir: str | Path,
    target_space_id: int | None = None,
) -> Run:
    """Turn a tensor2tensor run into a run folder, and return it."""
    import_run(local_path(t2t_dir), local_path(vocab_file), local_path(output_dir), target_space_id)
    return Run(output_dir)
