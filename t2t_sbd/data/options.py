"""The options that name a corpus, which preparation and training share."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from t2t_sbd.data.parses import SPACY
from t2t_sbd.data.store import Origin
from t2t_sbd.errors import UserError
from t2t_sbd.registry import PlugInOptions
from t2t_sbd.settings import setting, split_items
from t2t_sbd.tasks import TASKS, TRANSLATION

DEFAULT_DATA_DIR = Path("t2t_data")


@dataclasses.dataclass(frozen=True)
class DataOptions(PlugInOptions):
    """Where the text is, and where its prepared form goes."""

    problem: str | None = setting(None, "A registered corpus; the suffix _rev swaps its sides.")
    source: tuple[Path, ...] = setting((), "Training sentences, one a line. It may be repeated.")
    target: tuple[Path, ...] = setting((), "Their translations, line for line.")
    dev_source: tuple[Path, ...] = setting(
        (), "Dev sentences. Without them, some pairs are held out. The first set chooses the model."
    )
    dev_target: tuple[Path, ...] = setting((), "Their translations.")
    corpus: tuple[Path, ...] = setting(
        (), "Both sides in one file: TSV, CSV, xlsx, JSON Lines, Parquet, TMX, XLIFF, PO or XML."
    )
    dev_corpus: tuple[Path, ...] = setting((), "A dev set in one such file.")
    corpus_weights: tuple[str, ...] = setting(
        (), "The corpora's shares of the pairs, as in 3,1: each --source, then each --corpus."
    )
    languages: tuple[str, ...] = setting(
        (), "Source and target, as in en,de, for a file that names its languages."
    )
    columns: tuple[str, ...] = setting(
        (), "Source and target in a table: numbers from 1, as in 2,4, or names in its header."
    )
    task: str | None = setting(
        None, "What a target is of its source. Default: translation.", choices=tuple(TASKS)
    )
    vocab_size: int | None = setting(
        None,
        "Pieces in the joint vocabulary. By default the problem or the corpus's size decides.",
        least=1,
        below=1_000_001,
    )
    target_parses: Path | None = setting(
        None,
        "CoNLL-U of the training targets, for a model that reads parses. "
        "Default: the target file's name and .conllu, if that exists.",
    )
    spacy_model: str | None = setting(None, "Parse them with this instead, as de_core_news_sm.")
    data_dir: Path | None = setting(None, f"Where prepared data goes. Default: {DEFAULT_DATA_DIR}.")
    tmp_dir: Path | None = setting(
        None, "A problem's raw files. Default: downloads, in --data_dir."
    )

    def origin(self) -> Origin | None:
        """Return the corpus that these options name, if they name one."""
        train = _files("", self.source, self.target, self.corpus)
        dev = _files("dev_", self.dev_source, self.dev_target, self.dev_corpus)
        if self.problem and (train or dev):
            raise UserError("Give --problem or files of your own, not both.")
        if dev and not train:
            raise UserError("Dev files need training files too: give --source and --target.")
        languages = _two("--languages", self.languages, "codes, as in en,de")
        columns = _two("--columns", self.columns, "names or numbers from 1, as in 2,4")
        if (languages or columns) and all(len(set(files)) > 1 for files in train + dev):
            flag = "--languages" if languages else "--columns"
            raise UserError(f"{flag} chooses within a --corpus or a --dev_corpus. Drop it.")
        weights = _weights(self.corpus_weights, len(train))
        task = self.task or TRANSLATION.name
        if not train:
            return Origin(problem=self.problem, task=task) if self.problem else None
        more: Any = {"more_train": train[1:], "more_dev": dev[1:], "weights": weights, "task": task}
        return Origin("", train[0], dev[0] if dev else (), languages, columns=columns, **more)

    def with_parses(self, origin: Origin, wanted: bool | None = None) -> Origin:
        """Add the parses that are named or lie beside the target; by default, if there are any."""
        if self.target_parses and self.spacy_model:
            raise UserError("Give --target_parses or --spacy_model, not both.")
        named = f"{SPACY}{self.spacy_model}" if self.spacy_model else self.target_parses
        if wanted is False:
            if named:
                raise UserError("This set reads no parses. Drop them, or choose one that does.")
            return origin
        if origin.weights and self.target_parses:
            raise UserError("--target_parses cannot follow --corpus_weights. Use --spacy_model.")
        targets = () if origin.more_train else origin.train[-1:]
        beside = (Path(f"{p}.conllu{gz}") for p in targets for gz in ("", ".gz"))
        found = named or origin.parses or next(filter(Path.is_file, beside), "")
        if wanted and not found:
            raise UserError("This set reads parses. Give --target_parses or --spacy_model.")
        parses = str(found.absolute() if isinstance(found, Path) else found)
        return dataclasses.replace(origin, parses=parses)


@dataclasses.dataclass(frozen=True)
class PrepareOptions(DataOptions):
    """The flags of t2t-sbd-datagen."""

    REMEDIES: ClassVar[Mapping[str, str]] = {
        "num_shards": "the corpus's size decides",
        "only_list": "use t2t-sbd-trainer --registry_help",
        "random_seed": "give it to t2t-sbd-trainer, which shuffles anew for each epoch",
    }

    max_length: int = setting(
        TRANSLATION.max_length,
        "Pairs with more pieces on a side are dropped. To train on fewer, set the hparam.",
        least=TRANSLATION.max_length,
    )


def _two(flag: str, given: tuple[str, ...], what: str) -> tuple[str, ...]:
    items = tuple(split_items(given))
    different = {item.lower().lstrip("0") for item in items} - {""}
    if given and not len(items) == len(different) == 2:
        raise UserError(f"{flag} takes two different {what}: the source's and the target's.")
    return items


def _weights(given: tuple[str, ...], corpora: int) -> tuple[float, ...]:
    try:
        weights = tuple(map(float, split_items(given)))
    except ValueError:
        weights = ()
    if given and not (0 < len(weights) == corpora and all(0 < w < math.inf for w in weights)):
        raise UserError(
            f"--corpus_weights takes a number above 0 for each --source or --corpus, of which "
            f"there are {corpora}; not {','.join(given)}."
        )
    return weights if corpora > 1 else ()


def _files(
    prefix: str, sources: Sequence[Path], targets: Sequence[Path], corpora: Sequence[Path]
) -> tuple[tuple[str, ...], ...]:
    """Return the absolute paths of each corpus: two, or one."""
    if len(sources) != len(targets):
        raise UserError(f"--{prefix}source and --{prefix}target go together. Give as many of each.")
    every = [*zip(sources, targets, strict=True), *([corpus] for corpus in corpora)]
    return tuple(tuple(str(path.absolute()) for path in files) for files in every)
