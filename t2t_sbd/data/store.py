"""The --data_dir: folders of prepared data, each named for what it was made from.

A folder is never changed or replaced, so a run that reads one is safe from later preparations.
"""

import contextlib
import dataclasses
import hashlib
import json
import logging
from pathlib import Path
from typing import Any, cast

import filelock

from t2t_sbd import atomic, registry
from t2t_sbd.data.digests import file_digest
from t2t_sbd.data.files_problem import FilesProblem
from t2t_sbd.data.mixture import Mixture
from t2t_sbd.data.parses import SPACY
from t2t_sbd.data.prepared import FORMAT_VERSION, MANIFEST, PreparedData, read_manifest
from t2t_sbd.data.problem import Problem
from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.errors import UserError
from t2t_sbd.paths import require_utf8
from t2t_sbd.tasks import TASKS, TRANSLATION

log = logging.getLogger(__name__)

BUILT_IN_PROBLEM = "translate_ende_generated"

_READERS_VERSION = 2
"""Raised whenever the same files may give other pairs. A manifest that names none is of 1."""


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where text comes from: a registered problem's name, or absolute paths of files."""

    problem: str = ""
    train: tuple[str, ...] = ()
    dev: tuple[str, ...] = ()
    languages: tuple[str, ...] = ()
    parses: str = ""
    """Of the training targets: a CoNLL-U file, or "spacy:" and a model's name."""
    columns: tuple[str, ...] = ()
    more_train: tuple[tuple[str, ...], ...] = ()
    more_dev: tuple[tuple[str, ...], ...] = ()
    """With `more_train`, the files of each further corpus."""
    weights: tuple[float, ...] = ()
    task: str = TRANSLATION.name

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Origin":
        """Read what a manifest or a run stored."""
        return cls(**{name: _frozen(value) for name, value in stored.items()})

    @property
    def files(self) -> list[Path]:
        """All the files that it names, but for the parses."""
        every = (self.train, self.dev, *self.more_train, *self.more_dev)
        return [Path(file) for files in every for file in files]

    @property
    def reverse(self) -> bool:
        """Whether the problem's sides are swapped."""
        return self.problem.endswith("_rev")

    def forward(self) -> "Origin":
        """Return the same text in the problem's own direction."""
        return dataclasses.replace(self, problem=self.problem.removesuffix("_rev"))

    def make_problem(self) -> Problem:
        """Return the `Problem` that reads this text."""
        if self.problem:
            return registry.problems[self.problem]()
        train = [[*map(Path, files)] for files in (self.train, *self.more_train)]
        dev = [[*map(Path, files)] for files in (self.dev, *self.more_dev) if files]
        if self.more_train or self.more_dev:
            return Mixture(train, dev, self.weights, self.languages, self.columns)
        return FilesProblem(train[0], dev[0] if dev else [], self.languages, self.columns)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


class DataStore:
    """Finds or makes prepared data. With no `tmp_dir`, it uses the one it was last given."""

    def __init__(self, folder: Path, tmp_dir: Path | None = None) -> None:
        require_utf8(folder)
        self.folder = folder
        self._tmp_dir = tmp_dir

    def origins(self) -> list[Origin]:
        """Return the corpora that have been prepared here."""
        return list({Origin.from_json(m["origin"]): None for m in self._manifests().values()})

    def get(
        self,
        origin: Origin,
        vocabulary: Vocabulary | int | None = None,
        max_length: int = 0,
        used_before: str = "",
        grow: bool = False,
    ) -> PreparedData:
        """Return the origin's text as it is now, under a given vocabulary, a given size, or any.

        `used_before` names the folder to prefer, if it still serves. With `grow`, a given
        vocabulary gains pieces if the text is in a script that it lacks.
        """
        if origin.reverse and origin.parses:
            raise UserError("Parses are of a problem's own targets. Drop _rev.")
        if origin.reverse:
            return self.get(origin.forward(), vocabulary, max_length, used_before, grow).reversed()
        if origin.problem and (original := self._original_records(origin, vocabulary)):
            return original
        problem = origin.make_problem()
        max_length = max(max_length, TASKS[origin.task].max_length)
        suitable = self._suitable(problem, vocabulary, max_length, used_before)
        earlier = [
            folder
            for folder, manifest in suitable.items()
            if Origin.from_json(manifest["origin"]) == origin or folder.name == used_before
        ]
        tmp_dir = self._tmp_dir or (
            Path(suitable[earlier[0]]["tmp_dir"]) if earlier else self.folder / "downloads"
        )
        try:
            fingerprint = f"{problem.name} {problem.fingerprint(tmp_dir)}{_parses_key(origin)}"
            fingerprint += "" if origin.task == TRANSLATION.name else f" for {origin.task}"
        except FileNotFoundError as error:
            # With some files left, those may have changed, and nothing would show it.
            if not earlier or any(file.exists() for file in origin.files):
                raise
            log.info("The raw text (%s) is gone; using what was prepared.", error.filename)
            return _open(earlier[0], problem)
        for folder, manifest in suitable.items():
            if manifest["fingerprint"] == fingerprint and (
                folder.name == used_before or self._is_read_alike(origin, folder, manifest)
            ):
                if vocabulary is None and manifest["vocab_size"] != problem.approx_vocab_size:
                    log.info(
                        "Using the data prepared with --vocab_size=%d.", manifest["vocab_size"]
                    )
                return _open(folder, problem)
        vocabulary = vocabulary or problem.approx_vocab_size
        folder = self._make(origin, fingerprint, vocabulary, max_length, tmp_dir, grow)
        return _open(folder, problem)

    def _is_read_alike(self, origin: Origin, folder: Path, manifest: dict[str, Any]) -> bool:
        """Return whether today's readers find in the files the pairs that a folder was made of.

        For a folder of other readers that takes one reading, whose answer is kept if it can be.
        """
        from t2t_sbd.data.preparation import Preparation

        if origin.problem or _has_our_readers(manifest):
            return True
        answer = self.folder / f".{folder.name}.readers-{_READERS_VERSION}"
        if answer.is_file():
            return json.loads(answer.read_bytes())["alike"]
        preparation = Preparation(origin.make_problem(), folder, manifest["max_length"])
        alike = preparation.would_give(PreparedData.open(folder))
        if not alike:
            log.info("These files now give other pairs than %s holds, so it is not used.", folder)
        with contextlib.suppress(OSError, UserError):
            atomic.write_json(answer, {"alike": alike})
        return alike

    def _suitable(
        self, problem: Problem, vocabulary: Vocabulary | int | None, max_length: int, first: str
    ) -> dict[Path, dict[str, Any]]:
        """Return the manifests that fit: `first`, then the default size, then the newest."""
        found = [
            (folder, manifest)
            for folder, manifest in self._manifests().items()
            if manifest["max_length"] >= max_length and _has(manifest, vocabulary, problem)
        ]
        found.sort(
            key=lambda x: (x[0].name != first, x[1]["vocab_size"] != problem.approx_vocab_size)
        )
        return dict(found)

    def _original_records(
        self, origin: Origin, vocabulary: Vocabulary | int | None
    ) -> PreparedData | None:
        from t2t_sbd.data.t2t_shards import open_records

        data = open_records(self.folder, origin.problem)
        if data and origin.parses:
            raise UserError("tensor2tensor's shards hold no parses. Give the text instead.")
        if data and vocabulary is not None:
            own = isinstance(vocabulary, Vocabulary) and vocabulary.pieces == data.vocabulary.pieces
            if not own:
                raise UserError(
                    f"tensor2tensor's shards in {self.folder} have a vocabulary of their own, and "
                    "another is asked for. Drop --vocab_size, or give the text instead."
                )
            return dataclasses.replace(data, vocabulary=cast(Vocabulary, vocabulary))
        return data

    def _manifests(self) -> dict[Path, dict[str, Any]]:
        """Return each prepared folder's manifest, newest first."""
        paths = self.folder.glob(f"[!.]*-{'[0-9a-f]' * 10}/{MANIFEST}")
        ordered = sorted(paths, key=lambda path: -path.stat().st_mtime_ns)
        return {path.parent: found for path in ordered if (found := read_manifest(path.parent))}

    def _make(
        self,
        origin: Origin,
        fingerprint: str,
        vocabulary: Vocabulary | int | None,
        max_length: int,
        tmp_dir: Path,
        grow: bool,
    ) -> Path:
        from t2t_sbd.data.preparation import Preparation

        problem = origin.make_problem()
        request: dict[str, Any] = {
            "fingerprint": fingerprint,
            "max_length": max_length,
            "vocab_size": vocabulary.digest if isinstance(vocabulary, Vocabulary) else vocabulary,
        } | ({"grow": True} if grow else {})
        folder = self._folder_for(problem, request)
        request["readers"] = _READERS_VERSION
        if folder.exists() and not _has_our_readers(read_manifest(folder) or {}):
            folder = self._folder_for(problem, request)
        self.folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.folder / ".lock"):
            if folder.exists():  # made by another process while this one waited
                return folder
            log.info("Preparing the data in %s.", folder)
            with atomic.publishing(folder) as new:
                new.mkdir()
                task = TASKS[origin.task]
                preparation = Preparation(problem, tmp_dir, max_length, origin.parses, task)
                facts = preparation.write(new, vocabulary, grow)
                manifest = {
                    "format_version": FORMAT_VERSION,
                    "origin": dataclasses.asdict(origin),
                    "tmp_dir": str(tmp_dir.absolute()),
                    "learnt": not isinstance(vocabulary, Vocabulary),
                    "problem_vocab_size": problem.approx_vocab_size,
                }
                atomic.write_json(new / MANIFEST, manifest | request | facts)
        return folder

    def _folder_for(self, problem: Problem, request: dict[str, Any]) -> Path:
        key = hashlib.sha256(json.dumps(request).encode()).hexdigest()[:10]
        return self.folder / f"{problem.name}-{key}"


def choose_origin(store: DataStore) -> Origin | None:
    """Return the corpus that a --data_dir given alone stands for, if it holds any."""
    origins = store.origins()
    if len(origins) > 1:
        names = ", ".join(origin.problem or origin.train[0] for origin in origins)
        raise UserError(f"{store.folder} holds several corpora ({names}). Name one with its flags.")
    return origins[0] if origins else None


def _parses_key(origin: Origin) -> str:
    if not origin.parses or origin.parses.startswith(SPACY):
        return origin.parses
    return file_digest(Path(origin.parses))


def _has_our_readers(manifest: dict[str, Any]) -> bool:
    return manifest.get("readers") == _READERS_VERSION


def _has(manifest: dict[str, Any], wanted: Vocabulary | int | None, problem: Problem) -> bool:
    if isinstance(wanted, Vocabulary):
        return manifest["vocabulary"] == wanted.digest
    if wanted is None:
        # Accept any vocabulary trained on this corpus, unless approx_vocab_size changed.
        return manifest["learnt"] and manifest["problem_vocab_size"] == problem.approx_vocab_size
    return manifest["vocab_size"] == wanted


def _open(folder: Path, problem: Problem) -> PreparedData:
    for warning in (read_manifest(folder) or {}).get("warnings", ()):
        log.warning("%s", warning)
    return dataclasses.replace(
        PreparedData.open(folder),
        bleu_tokenize=problem.bleu_tokenize,
        bleu_lowercase=problem.bleu_lowercase,
        problem=problem,
    )
