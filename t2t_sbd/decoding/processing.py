"""What a run's text pipeline is made from, and reading a user's glossary."""

import dataclasses
import os
from collections.abc import Mapping, Sequence

from t2t_sbd.data.pair_files import read_tsv
from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.errors import UserError
from t2t_sbd.paths import local_path
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.runtime import muted
from t2t_sbd.tasks import TASKS, TRANSLATION, Task
from t2t_sbd.text.checks import checked
from t2t_sbd.text.habits import Habits
from t2t_sbd.text.pipeline import Pipeline
from t2t_sbd.text.whole import WholeTexts

GlossaryLike = str | os.PathLike[str] | Mapping[str, str] | None


@dataclasses.dataclass(frozen=True)
class Processing:
    """The default suits a model of ordinary sentences that has not been taught to copy."""

    sources: Sequence[str] = ()
    """A sample of the text that the model knows."""
    knows_placeholders: bool = False
    glossary: Mapping[str, str] = dataclasses.field(default_factory=dict)
    task: Task = TRANSLATION

    @classmethod
    def of(cls, runs: Sequence[RunFolder], glossary: GlossaryLike = None) -> "Processing":
        """Return what suits runs that translate together. The first one's dev set is the sample."""
        taught = all(run.hparams.copy_examples for run in runs)
        task = TASKS[runs[0].record.task]
        if glossary and not task.says_it_all:
            raise UserError(f"{runs[0].path} is for {task.name}, which takes no glossary.")
        return cls([source for source, _ in runs[0].dev], taught, _terms(glossary), task)

    def pipeline(self, vocabulary: Vocabulary, options: DecodeOptions) -> Pipeline | None:
        """Return the pipeline, or None under `process_text=False`."""
        if not options.process_text:
            if self.glossary:
                raise UserError("A glossary needs process_text=True in --decode_hparams.")
            return None
        with muted():  # SentencePiece has a log of its own.
            tokenizer = vocabulary.in_graph()
        return (Pipeline if self.task.says_it_all else WholeTexts)(
            tokenizer,
            frozenset("".join(vocabulary.pieces)),
            Habits.of(self.sources),
            options.max_input_size,
            self.knows_placeholders,
            self.glossary,
        )


def _terms(glossary: GlossaryLike) -> dict[str, str]:
    if glossary is None or isinstance(glossary, Mapping):
        given = glossary or {}
        name, pairs = "The glossary", [checked(pair, "A term") for pair in given.items()]
    else:
        name, pairs = str(glossary), [list(pair) for pair in read_tsv(local_path(glossary))]
    terms: dict[str, str] = {}
    for source, target in (
        (side.strip() for side in pair) for pair in pairs if "".join(pair).strip()
    ):
        if not (source and target):
            raise UserError(
                f"{name} has {source or target!r} on one side only. Complete or drop it."
            )
        if terms.setdefault(source, target) != target:
            raise UserError(
                f"{name} translates {source!r} both as {terms[source]!r} and as {target!r}. "
                "Keep one."
            )
    return terms
