"""The options that name a corpus, which preparation and training share."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from t2t_sbd.data.parses import SPACY
from t2t_sbd.data.store import DEFAULT_MAX_LENGTH, Origin
from t2t_sbd.errors import UserError
from t2t_sbd.registry import PlugInOptions
from t2t_sbd.settings import setting, split_items

DEFAULT_DATA_DIR = Path("t2t_data")


@dataclasses.dataclass(frozen=True)
class DataOptions(PlugInOptions):
    """Where the text is, and where its prepared form goes."""

    problem: str | None = setting(None, "A registered corpus; the suffix _rev swaps its sides.")
    source: Path | None = setting(None, "Training sentences, one a line.")
    target: Path | None = setting(None, "Their translations, line for line.")
    dev_source: Path | None = setting(None, "Dev sentences. Without them, some pairs are held out.")
    dev_target: Path | None = setting(None, "Their translations.")
    corpus: Path | None = setting(
        None, "Both sides in one file: TSV, CSV, xlsx, JSON Lines, Parquet, TMX, XLIFF, PO or XML."
    )
    dev_corpus: Path | None = setting(None, "A dev set in one such file.")
    languages: tuple[str, ...] = setting(
        (), "Source and target, as in en,de, for a file that names its languages."
    )
    columns: tuple[str, ...] = setting(
        (), "Source and target in a table: numbers from 1, as in 2,4, or names in its header."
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
        if (languages or columns) and 1 not in (len(set(train)), len(set(dev))):
            flag = "--languages" if languages else "--columns"
            raise UserError(f"{flag} chooses within a --corpus or a --dev_corpus. Drop it.")
        if self.problem:
            return Origin(problem=self.problem)
        return Origin("", train, dev, languages, columns=columns) if train else None

    def with_parses(self, origin: Origin, wanted: bool | None = None) -> Origin:
        """Add the parses that are named or lie beside the target; by default, if there are any."""
        if self.target_parses and self.spacy_model:
            raise UserError("Give --target_parses or --spacy_model, not both.")
        named = f"{SPACY}{self.spacy_model}" if self.spacy_model else self.target_parses
        if wanted is False:
            if named:
                raise UserError("This set reads no parses. Drop them, or choose one that does.")
            return origin
        beside = (Path(f"{p}.conllu{gz}") for p in origin.train[-1:] for gz in ("", ".gz"))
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
        DEFAULT_MAX_LENGTH,
        "Pairs with more pieces on a side are dropped. To train on fewer, set the hparam.",
        least=DEFAULT_MAX_LENGTH,
    )


def _two(flag: str, given: tuple[str, ...], what: str) -> tuple[str, ...]:
    items = tuple(split_items(given))
    different = {item.lower().lstrip("0") for item in items} - {""}
    if given and not len(items) == len(different) == 2:
        raise UserError(f"{flag} takes two different {what}: the source's and the target's.")
    return items


def _files(
    prefix: str, source: Path | None, target: Path | None, corpus: Path | None
) -> tuple[str, ...]:
    if bool(source) != bool(target):
        raise UserError(f"--{prefix}source and --{prefix}target go together. Give both.")
    if corpus and source:
        raise UserError(f"Give --{prefix}corpus or --{prefix}source and its target, not both.")
    return tuple(str(path.absolute()) for path in (source, target, corpus) if path)
