"""Back-translation (Sennrich et al. 2016): training pairs made from text in the target language.

All of it lies in one folder of the run:

    reverse/                  the run of a model from the target language to the source
    made.source, made.target  its translations, each with a tag (Caswell et al. 2019), and the lines
    state.json                how far that has come
    real.source, real.target  the corpus as text
    vocabulary.*              that of the corpus alone
    text-*/                   the two together, prepared
"""

import contextlib
import dataclasses
import itertools
import json
import logging
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from t2t_sbd import atomic
from t2t_sbd.data.batching import training_pairs
from t2t_sbd.data.checks import folded
from t2t_sbd.data.digests import file_digest
from t2t_sbd.data.prepared import PreparedData
from t2t_sbd.data.sentence_files import read_sentences
from t2t_sbd.data.store import DataStore, Origin
from t2t_sbd.decoding.translator import Translator
from t2t_sbd.errors import UserError
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.runs.folder import BACK_TRANSLATION, RunFolder
from t2t_sbd.training.fine_tuning import REPLAY
from t2t_sbd.training.job import Job
from t2t_sbd.training.recipe import Recipe

log = logging.getLogger(__name__)

TAG = "\x1a"
"""It ends each made source. It is a single byte piece, and the text pipeline lets none through."""

_REVERSE_SHARE, _TRANSLATING_SHARE = 0.3, 0.15  # of the run's limit
_LEAST_REAL_SHARE = 1 / 3
_USEFUL_BLEU = 5
_MOST_REPEATS = 20
_CHUNK = 4096
_SEARCH: dict[str, Any] = {"beam_size": 1, "batch_size": 256, "process_text": False}


@dataclasses.dataclass
class _State:
    digests: list[str]
    """Of the prepared corpus, and then of each monolingual file."""
    lines: int = 0
    """How many of their lines have been read."""
    pairs: int = 0
    sizes: Sequence[int] = (0, 0)
    """The bytes of the two made files that hold those pairs. A killed run may have left more."""
    seconds: float = 0.0
    """Of training the reverse model, and of translating."""
    done: bool = False


class BackTranslation:
    """The stages before a job's own training. Making one refuses files that cannot serve."""

    def __init__(self, job: Job, data: PreparedData) -> None:
        self._job, self._data = job, data
        self._folder = job.run.path / BACK_TRANSLATION
        files = job.options.monolingual
        if pipes := [file for file in files if file.exists() and not file.is_file()]:
            raise UserError(f"{pipes[0]} is not a file. It is read twice, so no pipe will do.")
        state = self._state
        is_spent = state and state.done and not any(file.exists() for file in files)
        own = state.digests[1:] if state and is_spent else map(file_digest, files)
        self._digests = [f"{data.digest} {data.swapped} {data.vocabulary.digest}", *own]
        if state and state.digests != self._digests:
            raise UserError(
                f"{job.run.path} has back-translations of other monolingual text, or for another "
                "corpus. Choose a new --output_dir."
            )
        # All is read now, so that a bad line is not first met after hours of training.
        if not state and not sum(map(self._is_usable(), self._lines())):
            raise UserError(f"{files[0]} has no sentence that is not in the dev set.")

    @property
    def is_done(self) -> bool:
        """Whether all that will be translated has been."""
        return bool((state := self._state) and state.done)

    @property
    def seconds(self) -> float:
        """The time that these stages took."""
        return state.seconds if (state := self._state) else 0.0

    def reverse_job(self) -> Job:
        """Return the job that trains the reverse model, a plain one with the same recipe."""
        options, recipe = self._job.options, Recipe.of(self._job.options)
        shared = [f"{k}={v}" for k, v in recipe.changes.items() if k in HParams.declared()]
        replay = [f"replay={REPLAY}"] if options.warm_start_from else []
        return Job.resolve(
            options.replace(
                output_dir=self._folder / "reverse",
                data_dir=self._job.store.folder,
                hparams_set=recipe.set_name,
                hparams=replay + shared,
                model=HParams.model,
                monolingual=(),
                bleu_tokenize=None,
                train_minutes=options.train_minutes
                and max(0.001, _REVERSE_SHARE * options.train_minutes),
                train_steps=options.train_steps and math.ceil(_REVERSE_SHARE * options.train_steps),
            ),
            backwards=self._job.origin,
        )

    def translate(self) -> None:
        """Translate from where that stopped, until the lines or their share of the time run out."""
        reverse = RunFolder(self._folder / "reverse")
        progress = reverse.checkpoints.numbered()[-1].info.progress
        assert progress, "a trainer wrote it"
        state = self._state or _State(self._digests, seconds=progress.seconds)
        if (bleu := reverse.checkpoints.ranked()[0].info.dev_bleu or 0) < _USEFUL_BLEU:
            log.warning("At %.1f BLEU, the reverse model will help little. Give more time.", bleu)
        allowed = 60 * _TRANSLATING_SHARE * (self._job.options.train_minutes or math.inf)
        translator, is_usable = Translator.load(reverse.path, None, **_SEARCH), self._is_usable()
        lines = itertools.islice(self._lines(), state.lines, None)
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(path.open("ab")) for path in self._files("made")]
            for file, size in zip(files, state.sizes, strict=True):
                file.truncate(size)
            while chunk := list(itertools.islice(lines, _CHUNK)):
                if state.lines and state.seconds >= progress.seconds + allowed:
                    log.info("The time for translating is over. Later lines are not used.")
                    break
                started, targets = time.monotonic(), list(filter(is_usable, chunk))
                found = zip(translator.search(targets, words=False), targets, strict=True)
                pairs = [(best.text + TAG, line) for (best,), line in found if not best.truncated]
                state.sizes = [_append(files[side], [p[side] for p in pairs]) for side in (0, 1)]
                state.lines, state.pairs = state.lines + len(chunk), state.pairs + len(pairs)
                state.seconds += time.monotonic() - started
                self._save(state)
                if state.lines % (25 * _CHUNK) == 0:
                    log.info("Translated %d lines.", state.lines)
        log.info("Made %d pairs from %d monolingual lines.", state.pairs, state.lines)
        self._write_real()
        self._data.vocabulary.save(self._folder)
        self._save(dataclasses.replace(state, done=True))

    def mixture(self) -> PreparedData:
        """Return the real pairs and the made ones together, prepared now if they have not been.

        A new vocabulary is learnt from both, since the corpus's own is too small for so much text.
        """
        state = self._state
        assert state and state.done
        real = sum(self._data.length_counts)
        if not state.pairs:
            return self._data
        repeats = state.pairs / real * _LEAST_REAL_SHARE / (1 - _LEAST_REAL_SHARE)
        ours, made, dev = (tuple(map(str, self._files(name))) for name in ("real", "made", "dev"))
        weights = (real * min(max(1.0, repeats), _MOST_REPEATS), state.pairs)
        origin = Origin(train=ours, dev=dev, more_train=(made,), weights=weights)
        data, run = self._data, self._job.run
        wanted = run.vocabulary if run.has_begun else self._job.start.vocabulary
        if (
            wanted is None
        ):  # tensor2tensor's shards have no problem, and cannot change their pieces.
            wanted = data.problem.approx_vocab_size if data.problem else data.vocabulary
        mixture = self._job.prepare(DataStore(self._folder), origin, wanted)
        return dataclasses.replace(mixture, problem=data.problem)

    @property
    def _state(self) -> _State | None:
        path = self._folder / "state.json"
        return _State(**json.loads(path.read_bytes())) if path.exists() else None

    def _save(self, state: _State) -> None:
        atomic.write_json(self._folder / "state.json", dataclasses.asdict(state))

    def _lines(self) -> Iterator[str]:
        for file in self._job.options.monolingual:
            yield from (line.strip() for line in read_sentences(file, "ref"))

    def _is_usable(self) -> Callable[[str], bool]:
        """Return the test that a line is not blank, nor in any dev set, nor far too long."""
        sets = [self._data.dev, *self._data.other_dev.values()]
        excluded = {folded(side) for pairs in sets for pair in pairs for side in pair} | {""}
        longest = 8 * self._job.hparams.max_length
        return lambda line: len(line) <= longest and folded(line) not in excluded

    def _write_real(self) -> None:
        pairs = training_pairs(self._data)
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(path.open("wb")) for path in self._files("real")]
            while chunk := list(itertools.islice(pairs, 10 * _CHUNK)):
                for file, side in zip(files, zip(*chunk, strict=True), strict=True):
                    _append(file, self._data.vocabulary.decode([ids[:-1] for ids in side]))

    def _files(self, name: str) -> list[Path]:
        folder = self._job.run.path if name == "dev" else self._folder
        return [folder.absolute() / f"{name}.{side}" for side in ("source", "target")]


def _append(file: IO[bytes], lines: Sequence[str]) -> int:
    """Put lines safely on the disk, and return the file's size."""
    file.writelines(f"{line}\n".encode() for line in lines)
    file.flush()
    os.fsync(file.fileno())
    return os.fstat(file.fileno()).st_size
