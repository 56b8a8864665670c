"""The three ways in which a run starts: afresh, from another run's weights, or where it stopped.

Each answers the same questions, so that nothing else needs to ask which of them it is.
"""

import copy
import dataclasses
import itertools
import logging
from pathlib import Path
from typing import Any, Self

from t2t_sbd import registry
from t2t_sbd.budget import Budget
from t2t_sbd.data.prepared import PreparedData, load_vocabulary
from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.errors import UserError
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.models.base import TranslationModel
from t2t_sbd.models.phases import inherited_state
from t2t_sbd.runs.checkpoints import Checkpoint, UnreadableCheckpoint
from t2t_sbd.runs.folder import BACK_TRANSLATION, RunFolder
from t2t_sbd.runs.format import Progress, Record, read_hparams
from t2t_sbd.runs.loading import set_weights
from t2t_sbd.tasks import TASKS, TRANSLATION
from t2t_sbd.training.fine_tuning import tuning_recipe, writes_another_language
from t2t_sbd.training.optimizer import Optimizer
from t2t_sbd.training.options import TrainOptions
from t2t_sbd.training.recipe import DEFAULT_SET, Recipe
from t2t_sbd.training.search_fitting import first_search_settings, widened

log = logging.getLogger(__name__)

_DEFAULT_SEED = 1


class Fresh:
    """A new run with random weights. Making one refuses options that do not fit the start."""

    hparams: HParams
    record: Record
    """What run.json is to hold, apart from the data and the flags, which are the earlier ones."""
    vocabulary: Vocabulary | int | None
    """The vocabulary that the data must have, or the size of a new one."""
    changes: list[str]
    """Phrases that name where the hyperparameters differ from those that the run had."""

    is_automatic: bool
    """Whether `hparams` are a first guess, which `fitted` replaces."""

    def __init__(self, options: TrainOptions) -> None:
        self._options, self._budget = options, Budget()
        self._recipe = Recipe.of(options)
        self.seed = _DEFAULT_SEED if options.random_seed is None else options.random_seed
        self.vocabulary, self.changes = options.vocab_size, []
        self._resolve()

    def _resolve(self) -> None:
        self.is_automatic = self._recipe.is_automatic
        record = Record(DEFAULT_SET, decode_defaults=DecodeOptions().remembered())
        self._adopt(record, self._recipe.set_values(self._budget))

    def fitted(self, budget: Budget, data: PreparedData) -> Self:
        """Return this start with the values that an automatic set chooses for the budget."""
        return self._resolved_for(budget) if self.is_automatic else self

    def _resolved_for(self, budget: Budget) -> Self:
        fitted = copy.copy(self)
        fitted._budget = budget
        fitted._resolve()
        return fitted

    def search_settings(self, data: PreparedData) -> dict[str, Any]:
        """Return the search settings that the run is to store."""
        fitting = first_search_settings(data) if self.hparams.fit_search else {}
        return self.record.decode_defaults | fitting

    def _adopt(self, record: Record, base: HParams) -> None:
        """Take the recipe's changes on top of `base`, which is what its set's name stands for."""
        task = TASKS[self._options.task or TRANSLATION.name]
        if not task.says_it_all:
            base = base.replace(max_length=max(base.max_length, task.max_length), copy_examples=0.0)
        changed = base.with_changes(self._recipe.changes)
        found = registry.models[changed.model].found_settings(changed)
        self.hparams = changed.replace(**found)
        name = self._recipe.set_name or record.hparams_set
        # They cover the settings of a model that --model put in, so that no later default does.
        values = base.replace(model=self.hparams.model).values() | base.values() | found
        self.record = dataclasses.replace(record, hparams_set=name, set_values=values)

    def accept(self, data: PreparedData) -> PreparedData:
        """Return the data with as much of its dev set as the run uses, or refuse it."""
        if not self._options.eval_steps:
            return data
        room = self._options.eval_steps * self.hparams.batch_size
        totals = itertools.accumulate(data.vocabulary.pair_lengths(data.dev))
        return dataclasses.replace(data, dev=data.dev[: max(1, sum(n <= room for n in totals))])

    def restore(
        self, model: TranslationModel, optimizer: Optimizer, vocabulary: Vocabulary
    ) -> Progress:
        """Put the starting state into the model and the optimizer, and say where the run stands."""
        model.initialize(vocabulary)
        optimizer.start_averages()
        return Progress(self.seed)


class WarmStarted(Fresh):
    """A new run with the weights, the vocabulary and the search settings of another."""

    def __init__(self, options: TrainOptions, parent: RunFolder) -> None:
        self._parent, self._fine_tunes = parent, False
        super().__init__(options)

    def fitted(self, budget: Budget, data: PreparedData) -> Self:
        """Choose a rate and a length, unless a set is named or much is to be learnt anew."""
        parent = self._parent
        if self._recipe.set_name or self.hparams.model != parent.hparams.model:
            return super().fitted(budget, data)
        if self._options.task != parent.record.task:
            return self
        if parent.record.data and writes_another_language(parent.dev, data.dev):
            log.info("The targets seem to be in a new language, so the parent's recipe is kept.")
            return self
        tuning = copy.copy(self)
        tuning._fine_tunes = True
        return tuning._resolved_for(budget)

    def _resolve(self) -> None:
        parent, theirs = self._parent, self._parent.hparams
        if self._options.vocab_size:
            raise UserError("--warm_start_from keeps that run's vocabulary. Drop --vocab_size.")
        self.vocabulary = parent.vocabulary
        self.is_automatic = bool(self._recipe.set_name) and self._recipe.is_automatic
        record = Record(
            hparams_set=parent.record.hparams_set,
            parent=str(parent.path.resolve()),
            decode_defaults=parent.record.decode_defaults,
        )
        self._adopt(record, self._base(theirs))
        if self._recipe.set_name is None:  # The name is only inherited, and stands for nothing.
            self.record = dataclasses.replace(self.record, set_values={})
        ours = self.hparams.replace(model=theirs.model)
        if differences := theirs.differences(ours, architecture=True):
            raise UserError(
                f"{parent.path} has another architecture: {'; '.join(differences)}. "
                "Name no set, and the run's own hparams are used."
            )
        if len({registry.models[h.model].right_to_left for h in (theirs, self.hparams)}) > 1:
            raise UserError(f"{parent.path} writes in the other direction. Keep its --model.")

    def _base(self, theirs: HParams) -> HParams:
        if self._recipe.set_name is None:
            declared = theirs.declared().items()
            base = theirs.replace(**{name: d.default for name, d in declared if not d.inherited})
            # A user's rate or warm-up is meant for the schedule that the parent has.
            own_rate = any(name.startswith("learning_rate") for name in self._recipe.changes)
            return tuning_recipe(base, self._budget, own_rate) if self._fine_tunes else base
        base = self._recipe.set_values(self._budget)
        if not (self.is_automatic or self._is_of_parents_family(base)):
            return base
        # The parent's command, or a later release of its set, may have changed the shape.
        shape = {k: v for k, v in theirs.architecture().items() if k in base.declared()}
        return base.replace(**shape | {"model": base.model})

    def _is_of_parents_family(self, base: HParams) -> bool:
        family = self._parent.record.hparams_set
        if family not in registry.hparams_sets.names():
            return False
        relative = registry.hparams_sets[family]().replace(model=base.model)
        return not base.differences(relative, architecture=True)

    def search_settings(self, data: PreparedData) -> dict[str, Any]:
        """Return the parent's search settings, with room for the new targets."""
        return widened(self.record.decode_defaults, data)

    def restore(
        self, model: TranslationModel, optimizer: Optimizer, vocabulary: Vocabulary
    ) -> Progress:
        """Copy the weights that both models have."""
        if self._parent.hparams.model != self.hparams.model:
            model.initialize(vocabulary)
        checkpoint, arrays = self._parent.choose()
        weights = model.named_weights()
        for name in weights.keys() & arrays.keys():
            grown = weights[name].numpy()  # A vocabulary's new rows stay random.
            grown[tuple(map(slice, arrays[name].shape))] = arrays[name]
            weights[name].assign(grown)
        optimizer.start_averages()
        log.info("Starting from %s of %s.", checkpoint, self._parent.path)
        training_only = registry.models[self._parent.hparams.model].training_only
        translated_with = {name for name in arrays if name.split("/")[0] not in training_only}
        progress = Progress(
            self.seed, inherited=translated_with == model.translation_weights().keys()
        )
        theirs = [c.info.progress for c in self._parent.checkpoints.numbered() if c.info.progress]
        state = inherited_state(theirs[-1].model_state) if theirs else {}
        if state and self._parent.hparams.model == self.hparams.model:
            progress.model_state = state
            progress.earlier_updates = theirs[-1].earlier_updates + theirs[-1].update
        return progress


class Resumed(Fresh):
    """A run that goes on from its newest checkpoint that is whole."""

    def __init__(self, options: TrainOptions, run: RunFolder) -> None:
        self._run = run
        self._start_anew = (
            f"Choose a new --output_dir; add --warm_start_from={run.path} to build on this run."
        )
        super().__init__(options)

    def _resolve(self) -> None:
        run, record, name = self._run, self._run.record, self._recipe.set_name
        self.is_automatic = False
        if not record.data:
            raise UserError(f"{run.path} holds an imported model. {self._start_anew}")
        if not run.checkpoints.folders():
            raise self._nothing_to_resume()
        stored, changes = run.hparams, self._recipe.changes
        if name is None:
            self.record, self.hparams = record, stored.with_changes(changes)
        elif name == record.hparams_set and record.set_values:  # The set may have changed since.
            base = read_hparams(record.set_values, changes.get("model"))
            self.record, self.hparams = record, base.with_changes(changes)
        else:
            self._adopt(record, self._recipe.set_values())
        if differences := stored.differences(self.hparams, architecture=True):
            raise UserError(
                f"{run.path} holds another architecture: {'; '.join(differences)}. "
                "Repeat the command that began it, or choose a new --output_dir."
            )
        if (parent := self._options.warm_start_from) and not _may_be(parent, record.parent):
            raise UserError(f"{run.path} did not start from {parent}. Choose a new --output_dir.")
        if self._options.task != record.task:
            raise UserError(f"{run.path} has --task={record.task}. {self._start_anew}")
        if self._options.monolingual and not record.monolingual:
            raise UserError(f"{run.path} began without --monolingual. {self._start_anew}")
        if self._options.bleu_tokenize not in (None, tokenize := record.bleu["tokenize"]):
            raise UserError(
                f"{run.path} has --bleu_tokenize={tokenize}, so no other score compares. "
                f"{self._start_anew}"
            )
        if record.monolingual:  # The run's own was learnt later, from more than the corpus.
            self.vocabulary = load_vocabulary(run.path / BACK_TRANSLATION)
        else:
            self.vocabulary = self._options.vocab_size or run.vocabulary
        self.changes = stored.differences(self.hparams, architecture=False)

    def search_settings(self, data: PreparedData) -> dict[str, Any]:
        """Return the run's own search settings."""
        return self.record.decode_defaults

    def accept(self, data: PreparedData) -> PreparedData:
        """Refuse any data but the run's own."""
        run, known = self._run, self.record.data
        if self._options.eval_steps not in (None, self.record.flags["eval_steps"]):
            data = super().accept(data)
        elif self.record.flags["eval_steps"]:  # It keeps its dev set even if its batches change.
            data = dataclasses.replace(data, dev=data.dev[: len(run.dev)])
        if data.vocabulary.digest != run.vocabulary.digest and not self.record.monolingual:
            raise UserError(
                f"{run.path} has another vocabulary ({run.vocabulary.size} pieces) than this data "
                f"({data.vocabulary.size} pieces). {self._start_anew}"
            )
        if (data.digest, data.swapped) != (known["digest"], known["swapped"]):
            raise UserError(
                f"The training text is not that from which {run.path} learnt its vocabulary and "
                f"weights. {self._start_anew}"
            )
        if data.dev != run.dev:
            raise UserError(
                f"The dev set is not that of {run.path}, so no score compares. {self._start_anew}"
            )
        return data

    def restore(
        self, model: TranslationModel, optimizer: Optimizer, vocabulary: Vocabulary
    ) -> Progress:
        """Load the newest checkpoint that is whole."""
        for folder in reversed(self._run.checkpoints.folders()):
            try:
                checkpoint = Checkpoint.open(folder)
                set_weights(model, checkpoint.weights())
                optimizer.set_state(checkpoint.optimizer())
            except UnreadableCheckpoint as error:
                log.warning("%s Falling back to the one before.", error)
                continue
            progress = checkpoint.info.progress
            assert progress, "only an average or an import has none"
            if self._options.random_seed not in (None, progress.seed):
                raise UserError(
                    f"{self._run.path} has --random_seed={progress.seed}. Choose a new folder."
                )
            return progress
        raise self._nothing_to_resume()

    def _nothing_to_resume(self) -> UserError:
        return UserError(f"No checkpoint of {self._run.path} can be resumed. {self._start_anew}")


def _may_be(given: Path, recorded: str) -> bool:
    """Return whether a folder is the recorded parent, or may be because that one has moved."""
    return bool(recorded) and (str(given.resolve()) == recorded or not Path(recorded).exists())
