"""Making what the records lack, with the product's own commands: one run on each core."""

import contextlib
import dataclasses
import itertools
import os
import statistics
import subprocess
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import filelock

from benchmarks.process import ours
from benchmarks.quality.records import Records
from benchmarks.quality.significance import sentence_counts
from benchmarks.quality.study import Corpus, Decoding, Run
from t2t_sbd import atomic
from t2t_sbd.data.lines import read_lines
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.evaluation.comparison import by_source_length, summarize
from t2t_sbd.evaluation.metrics import make_bleu
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.settings import split_assignments

_TIMED_ROUNDS = 3
_TIMED_SENTENCES = 500


class Runner:
    """Several may share their folders: each passes over the runs that another is busy with."""

    def __init__(self, data: Path, runs: Path, records: Records) -> None:
        self._data, self._runs, self._records = data, runs, records

    def through_jax(self, work: Iterable[Decoding], folder: Path) -> list[Decoding]:
        """Writes untrained runs into the folder, and adopts those that `results/` in it holds.

        Returns the work that needs no more training.
        """
        from benchmarks.quality.compiled import Compiled

        def is_trained(run: Run) -> bool:
            result = folder / "results" / f"{run.name}.npz"
            if self._records.of(run) or RunFolder(self._runs / run.name).has_begun:
                return True
            if result.exists():
                Compiled(self._flags(run)).adopt(result)
            elif not (folder / f"{run.name}.json").exists():
                alone = self._flags(dataclasses.replace(run, parent=None))
                Compiled(alone).write(folder, run.parent.name if run.parent else "")
            return result.exists()

        def is_ready(decoding: Decoding) -> bool:
            trained = [is_trained(run) for run in reversed(decoding.trainings)]
            return all(trained)

        return list(filter(is_ready, work))

    def complete(self, work: Iterable[Decoding]) -> None:
        """What takes several runs goes last, since another core may be training one of them."""
        work = list(work)
        for count in sorted({len(decoding.trainings) for decoding in work}):
            jobs: dict[str, list[Decoding]] = {}
            for decoding in work:
                if len(decoding.trainings) == count:
                    jobs.setdefault(decoding.run.name, []).append(decoding)
            cores = sorted(os.sched_getaffinity(0))
            with ThreadPoolExecutor(len(cores)) as pool:
                list(pool.map(self._work_on, cores, itertools.repeat(list(jobs.values()))))

    def time(self, decodings: Sequence[Decoding]) -> None:
        """Records sentences a second on all cores, all in the same rounds, after one untimed."""
        if all("sentences_per_second" in self._records.scores(d) for d in decodings):
            return
        from t2t_sbd.decoding.translator import Translator

        def load(decoding: Decoding) -> Translator:
            run, *partner = (self._train(run) for run in decoding.runs)
            options = DecodeOptions.parse(split_assignments([decoding.options]))
            return Translator.load(run, rerank_with=next(iter(partner), None), **options)

        def speed(decoding: Decoding, translator: Translator) -> float:
            sources = self._lines(decoding)[0][:_TIMED_SENTENCES]
            start = time.perf_counter()
            translator.translate(sources)
            return len(sources) / (time.perf_counter() - start)

        translators = [load(decoding) for decoding in decodings]
        _, *rounds = (list(map(speed, decodings, translators)) for _ in range(1 + _TIMED_ROUNDS))
        for decoding, *speeds in zip(decodings, *rounds, strict=True):
            median = round(statistics.median(speeds), 1)
            self._records.add_scores(decoding, {"sentences_per_second": median})

    def _work_on(self, core: int, jobs: list[list[Decoding]]) -> None:
        os.sched_setaffinity(0, {core})  # of this thread, and of the commands that it starts
        for decodings in jobs:
            with contextlib.suppress(filelock.Timeout), self._lock(decodings[0].run.name, wait=0):
                while missing := [d for d in decodings if not self._records.scores(d)]:
                    self._decode(missing[0])

    def _lock(self, name: str, wait: float = -1) -> filelock.FileLock:
        return filelock.FileLock(self._runs / f"{name}.lock", timeout=wait)

    def _train(self, run: Run) -> Path:
        """Takes a run to its end, from wherever it stands, and returns its folder."""
        folder = self._runs / run.name
        if not _ended_as_recorded(RunFolder(folder), self._records.of(run)):
            command = ours("trainer", **self._flags(run))
            print(f"Training {run.name}: {run.recipe}", flush=True)
            self._call(command, run)
            self._records.add_training(run, _facts(RunFolder(folder)))
        return folder

    def _flags(self, run: Run) -> dict[str, Any]:
        """The trainer's. The run that it starts from is trained first."""
        corpus = run.corpus
        files = [*self._training_files(corpus), *corpus.files(self._data, "dev")]
        names = ("source", "target", "dev_source", "dev_target")
        flags: dict[str, Any] = dict(zip(names, files, strict=True))
        flags |= {"data_dir": self._runs / "data"} | run.flags
        if run.parent:
            flags["warm_start_from"] = self._train(run.parent)
        else:
            flags["vocab_size"] = corpus.vocab_size
        folder = self._runs / run.name
        return flags | {"hparams": run.recipe, "random_seed": run.seed, "output_dir": folder}

    def _training_files(self, corpus: Corpus) -> list[Path]:
        files = corpus.files(self._data, "train")
        if corpus.every == 1:
            return files
        parts = [self._runs / f"{corpus.name}{file.suffix}" for file in files]
        with self._lock(corpus.name):
            for file, part in zip(files, parts, strict=True):
                lines = itertools.islice(read_lines(file), 0, None, corpus.every)
                with atomic.publishing(part) as new:
                    new.write_text("".join(f"{line}\n" for line in lines), "utf-8")
        return parts

    def _decode(self, decoding: Decoding) -> None:
        run, corpus = decoding.run, decoding.run.corpus
        folder, *partner = (self._train(run) for run in decoding.runs)
        output = self._runs / f"{run.name}.{decoding.name}.txt"
        command = ours(
            "decoder",
            output_dir=folder,
            decode_hparams=decoding.options,
            decode_from_file=corpus.files(self._data, decoding.split)[0],
            decode_to_file=output,
            **({"rerank_with": partner[0]} if partner else {}),
        )
        self._call(command, run)
        lines, (sources, references) = list(read_lines(output)), self._lines(decoding)
        bleu = make_bleu(corpus.tokenize)
        summary = summarize(lines, [references], bleu)
        scores = {k: round(summary[k], 3) for k in ("bleu", "chrf", "first_words", "last_words")}
        groups = by_source_length(lines, [references], sources, bleu)
        scores["by_length"] = [group._replace(bleu=round(group.bleu, 2)) for group in groups]
        self._records.add_counts(decoding, sentence_counts(lines, references, bleu))
        self._records.add_scores(decoding, scores)
        print(f"{run.name} {decoding.name}: BLEU {scores['bleu']:.2f}", flush=True)

    def _lines(self, decoding: Decoding) -> list[list[str]]:
        files = decoding.run.corpus.files(self._data, decoding.split)
        return [list(read_lines(file)) for file in files]

    def _call(self, command: list[str], run: Run) -> None:
        log = self._runs / f"{run.name}.log"
        with log.open("ab") as stream:
            if subprocess.run(command, stdout=stream, stderr=stream, check=False).returncode:
                raise SystemExit(f"A command for {run.name} failed. See {log}.")


def _ended_as_recorded(run: RunFolder, record: dict[str, Any]) -> bool:
    """A record outlives its folder, so the folder may be a later attempt that was cut short."""
    return (
        run.has_begun
        and run.checkpoints.numbered()[-1].info.update == record.get("updates")
        and str(run.checkpoints.ranked()[0]) == record["checkpoint"]
    )


def _facts(run: RunFolder) -> dict[str, Any]:
    """Of a finished run, from its checkpoints and its TensorBoard events."""
    from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
    from tensorboard.util.tensor_util import make_ndarray

    curves: dict[str, dict[int, float]] = {"bleu": {}, "loss": {}}
    for path in sorted((run.path / "eval").glob("events.out.tfevents.*")):
        for event in EventFileLoader(str(path)).Load():
            for value in event.summary.value:
                if value.tag in curves:
                    curves[value.tag][event.step] = round(float(make_ndarray(value.tensor)), 3)
    progress, chosen = run.checkpoints.numbered()[-1].info.progress, run.checkpoints.ranked()[0]
    assert progress
    return {
        "updates": progress.update,
        "minutes": round(progress.seconds / 60, 2),
        "checkpoint": str(chosen),
        "dev_bleu": round(chosen.info.dev_bleu, 2),
        "dev_loss": round(chosen.info.dev_loss, 4),
        "curve": [[step, curves["bleu"].get(step), loss] for step, loss in curves["loss"].items()],
    }
