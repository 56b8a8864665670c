"""A corpus that is ready to train on, and its folder's format."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from t2t_sbd import atomic
from t2t_sbd.data.bpe import BpeVocabulary
from t2t_sbd.data.lines import aligned, read_lines, write_lines
from t2t_sbd.data.problem import Pair, Problem
from t2t_sbd.data.subwords import SubwordVocabulary
from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.errors import UserError

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
VOCABULARY_KINDS: tuple[type[Vocabulary], ...] = (BpeVocabulary, SubwordVocabulary)
_SIDES = ("source", "target")


@dataclasses.dataclass(frozen=True)
class PreparedData:
    """TFRecord shards of examples whose int64 `inputs` and `targets` end in EOS."""

    folder: Path
    shards: list[Path]
    vocabulary: Vocabulary
    length_counts: list[int]
    """How many pairs have each length, which is that of the longer side with its EOS."""
    digest: str
    """Of the training pairs, in the direction in which they were prepared."""
    dev: list[Pair]
    bleu_tokenize: str | None = None
    bleu_lowercase: bool = False
    problem: Problem | None = None
    """What it was made from, unless that was tensor2tensor's shards."""
    swapped: bool = False
    other_dev: dict[str, list[Pair]] = dataclasses.field(default_factory=dict)
    """Further dev sets, by name."""

    @classmethod
    def open(cls, folder: Path) -> "PreparedData":
        """Read a folder of prepared data."""
        if (manifest := read_manifest(folder)) is None:
            raise damaged(folder / MANIFEST, folder)
        for name, size in manifest["shards"].items():
            if not (folder / name).is_file() or (folder / name).stat().st_size != size:
                raise damaged(folder / name, folder)
        return cls(
            folder=folder,
            shards=[folder / name for name in manifest["shards"]],
            vocabulary=load_vocabulary(folder),
            length_counts=manifest["length_counts"],
            digest=manifest["digest"],
            dev=read_split(folder, "dev"),
            other_dev={
                name: read_split(folder, f"dev-{number}")
                for number, name in enumerate(manifest.get("other_dev", ()), start=2)
            },
        )

    def reversed(self) -> "PreparedData":
        """Return the same corpus from target to source, as the suffix _rev asks."""
        dev = [(target, source) for source, target in self.dev]
        tokenize = "none" if self.bleu_tokenize == "none" else None  # others are for one language
        others = {name: [(t, s) for s, t in pairs] for name, pairs in self.other_dev.items()}
        return dataclasses.replace(
            self, dev=dev, other_dev=others, swapped=not self.swapped, bleu_tokenize=tokenize
        )


def damaged(what: object, folder: Path) -> UserError:
    """Return the error for a broken part of prepared data."""
    return UserError(f"{what} is damaged or gone. Delete {folder}, and it is prepared anew.")


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """Return the content of a folder's manifest, or None if that is another tool's."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except ValueError:
        if not (folder / "dev.source").exists():
            return None
        raise damaged(folder / MANIFEST, folder) from None
    if not (isinstance(manifest, dict) and {"format_version", "shards", "origin"} <= set(manifest)):
        return None
    if manifest["format_version"] > FORMAT_VERSION:
        raise UserError(f"{folder} was prepared by a newer t2t-sbd. Upgrade to read it.")
    return manifest


def load_vocabulary(folder: Path) -> Vocabulary:
    """Return the vocabulary that `Vocabulary.save` put in a folder."""
    for kind in VOCABULARY_KINDS:
        if (folder / kind.FILE_NAME).is_file():
            return kind((folder / kind.FILE_NAME).read_bytes())
    raise UserError(f"{folder} has lost its vocabulary file. Restore it from a copy.")


def write_split(folder: Path, split: str, pairs: Sequence[Pair]) -> None:
    """Write pairs as the files <split>.source and <split>.target."""
    for side, name in enumerate(_SIDES):
        with atomic.publishing(folder / f"{split}.{name}") as new:
            write_lines(new, (pair[side] for pair in pairs))


def read_split(folder: Path, split: str) -> list[Pair]:
    """Return the pairs that `write_split` wrote."""
    paths = [folder / f"{split}.{name}" for name in _SIDES]
    return [(source, target) for source, target in aligned(paths, [*map(read_lines, paths)])]
