"""A study as its TOML file declares it: corpora, and tables whose rows are runs with seeds."""

import dataclasses
import functools
import json
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.settings import split_assignments, split_items
from t2t_sbd.training.options import RecipeOptions
from t2t_sbd.training.recipe import Recipe


@dataclasses.dataclass(frozen=True)
class Corpus:
    """The files <folder>/<split>.<language> under the data folder."""

    name: str
    folder: str
    source: str
    target: str
    vocab_size: int
    train: str = "train"
    dev: str = "dev"
    test: str = "test"
    every: int = 1
    """Only every so-manieth pair is trained on, from the first."""
    tokenize: str = "13a"

    def files(self, data: Path, split: str) -> list[Path]:
        """The source's and the target's, of "train", "dev" or "test"."""
        stem = getattr(self, split)
        return [data / self.folder / f"{stem}.{side}" for side in (self.source, self.target)]


@dataclasses.dataclass(frozen=True)
class Run:
    """One training. Rows that ask for the same one share it, whatever they call its set."""

    corpus: Corpus
    recipe: str
    """The value of --hparams."""
    flags: dict[str, Any]
    seed: int
    parent: "Run | None" = None
    """The value of --warm_start_from."""
    family: str = ""
    """Its name without the seed: that of the first table and row with these settings."""

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """All but the seed. Defaults are left out, so that a new hyperparameter outdates no run."""
        hparams = Recipe.of(RecipeOptions((self.recipe,))).resolve()
        changed = {k: v for k, v in hparams.values().items() if v != hparams.lookup(k).default}
        flags = self.flags | ({"warm_start_from": self.parent.family} if self.parent else {})
        return {"corpus": dataclasses.asdict(self.corpus), "hparams": changed, "flags": flags}

    @property
    def name(self) -> str:
        return f"{self.family}-seed-{self.seed}"

    @property
    def lineage(self) -> list["Run"]:
        return [self, *(self.parent.lineage if self.parent else ())]


@dataclasses.dataclass(frozen=True)
class Decoding:
    """One way to translate one split with a run."""

    run: Run
    split: str
    options: str
    """The value of --decode_hparams."""
    rerank_with: Run | None = None

    @property
    def name(self) -> str:
        partner = [f"rerank_with={self.rerank_with.name}"] if self.rerank_with else []
        return ",".join([self.split, *sorted(split_items([self.options])), *partner])

    @property
    def runs(self) -> list[Run]:
        return [self.run, *filter(None, [self.rerank_with])]

    @property
    def trainings(self) -> list[Run]:
        """All the runs that it takes, each once."""
        return list({each.name: each for run in self.runs for each in run.lineage}.values())


@dataclasses.dataclass(frozen=True)
class Row:
    """A system. Its table gives the default of every key."""

    name: str
    corpus: Corpus
    set: str
    seeds: list[int]
    hparams: str = ""
    """Changes to the set: the table's, and then the row's own."""
    flags: dict[str, Any] = dataclasses.field(default_factory=dict)
    decode: str = ""
    warm_start_from: str = ""
    """The name of another row of the same table, whose run has this seed too."""
    rerank_with: str = ""
    """The name of a row of the same table, which may be this one."""
    as_long_as: str = ""
    """The name of a row of the same table that trains for about as long, to be compared with."""
    paper: str = ""
    """The published figure to show beside ours."""
    plotted: bool = False
    timed: bool = False
    """Whether its last seed's speed of translation is measured."""


@dataclasses.dataclass(frozen=True)
class Table:
    name: str
    rows: list[Row]
    beam: int
    test: bool
    """False in a table that settings are chosen from: its runs never read the test set."""
    families: dict[str, str]
    """The study's names of runs, by their settings."""

    @property
    def split(self) -> str:
        return "test" if self.test else "dev"

    @property
    def splits(self) -> list[str]:
        """Those that a row is scored on."""
        return ["dev", "test"] if self.test else ["dev"]

    def row(self, name: str) -> Row:
        return {row.name: row for row in self.rows}[name]

    def run(self, name: str, seed: int) -> Run:
        row = self.row(name)
        parent = self.run(row.warm_start_from, seed) if row.warm_start_from else None
        recipe = ",".join(split_items([row.set, row.hparams]))
        run = Run(row.corpus, recipe, row.flags, seed, parent)
        own = re.sub(r"\W+", "-", f"{self.name} {name}".lower()).strip("-")
        family = self.families.setdefault(json.dumps(run.settings, sort_keys=True), own)
        return dataclasses.replace(run, family=family)

    def decodings(self, row: Row, split: str) -> list[Decoding]:
        """One for each of the row's seeds."""
        options = ",".join(split_items([row.decode, f"beam_size={self.beam}"]))
        DecodeOptions.parse(split_assignments([options]))  # A mistake shows before any training.

        def decoding(seed: int) -> Decoding:
            partner = self.run(row.rerank_with, seed) if row.rerank_with else None
            return Decoding(self.run(row.name, seed), split, options, partner)

        return list(map(decoding, row.seeds))

    def compared(self, row: Row) -> list[Decoding]:
        """Those that the row's gain is measured on."""
        return self.decodings(row, self.split)

    def work(self) -> Iterator[Decoding]:
        """All that the table shows, with every row's first seed before any second one."""
        every = [d for row in self.rows for s in self.splits for d in self.decodings(row, s)]
        return iter(sorted(every, key=lambda decoding: decoding.run.seed))


@dataclasses.dataclass(frozen=True)
class Study:
    tables: dict[str, Table]
    page: Path
    records: Path

    @classmethod
    def read(cls, path: Path) -> "Study":
        with path.open("rb") as stream:
            declared = tomllib.load(stream)
        corpora = {name: Corpus(name, **keys) for name, keys in declared["corpora"].items()}
        families: dict[str, str] = {}
        tables = {k: _table(k, corpora, families, **keys) for k, keys in declared["tables"].items()}
        for table in tables.values():
            for row in table.rows:
                table.run(row.name, seed=0)  # This names the runs in the order of the file.
        return cls(tables, path.parent / declared["page"], path.parent / declared["records"])


def _table(
    name: str,
    corpora: dict[str, Corpus],
    families: dict[str, str],
    rows: list[dict[str, Any]],
    beam: int = 4,
    test: bool = False,
    **defaults: Any,
) -> Table:
    def complete(own: dict[str, Any]) -> Row:
        keys = defaults | own
        hparams = ",".join(split_items([defaults.get("hparams", ""), own.get("hparams", "")]))
        flags = defaults.get("flags", {}) | own.get("flags", {})
        return Row(**keys | {"corpus": corpora[keys["corpus"]], "hparams": hparams, "flags": flags})

    return Table(name, [complete(row) for row in rows], beam, test, families)
