"""What each way of using a run costs, as a multiple of plain translation in the same process.

    python -m benchmarks.calls RUN SOURCE

RUN must have a backward decoder and two checkpoints. It is copied, and so not changed.
"""

import argparse
import functools
import itertools
import logging
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import t2t_sbd
from t2t_sbd.data.lines import read_lines


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def compare(run: t2t_sbd.Run, texts: list[str]) -> None:
    from t2t_sbd.runs.folder import RunFolder
    from t2t_sbd.training.validation import Validator

    plain = run.translator()
    outputs = dict(zip(texts, plain.translate(texts), strict=True))
    words = sorted({word for text in texts for word in text.split() if len(word) > 8})
    glossary = {word: word.upper() for word in words[::10]} | {
        f"term{n}": "x" for n in range(10**4)
    }
    options = {
        "greedy search": {"beam_size": 1},
        "4-best lists": {"return_beams": True},
        "sampling": {"sampling_temp": 1.0},
        "an ensemble of two": {"ensemble": [run.path]},
        "reranking": {"rerank_with": run.path},
        "MBR": {"mbr": True},
        "a glossary of 10,000 terms": {"glossary": glossary},
    }
    calls = {
        "plain translation": plain.translate,
        "scoring": lambda some: plain.score(some, [outputs[text] for text in some]),
        "word alignments and confidence": plain.search,
    } | {name: run.translator(**given).translate for name, given in options.items()}
    print(f"| call | one sentence | {len(texts):,} sentences |\n|---|---|---|")
    base = []
    for name, call in calls.items():
        call(texts[:20])
        singles = [functools.partial(call, [text]) for text in texts[:30]]
        times = [  # The first time compiles kernels, which later kinds of call would get for free.
            min(sum(map(seconds, works)) for _ in range(2)) / len(works)
            for works in (singles, [functools.partial(call, texts)])
        ]
        base = base or times
        cells = [f"{a / b:.1f} ({a:.3f} s)" for a, b in zip(times, base, strict=True)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    validator = Validator(run.model(), RunFolder(run.path))
    print(
        f"First dev evaluation: {seconds(validator):.1f} s; later ones: {seconds(validator):.1f} s"
    )
    print(
        f"Averaging two checkpoints, with its evaluation: {seconds(lambda: run.average(2)):.1f} s"
    )
    print(f"Exporting a SavedModel: {seconds(run.export):.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("source", type=Path, help="its first 1,000 lines are used")
    given = parser.parse_args()
    logging.disable(logging.INFO)
    with tempfile.TemporaryDirectory() as scratch:
        run = t2t_sbd.Run(shutil.copytree(given.run, Path(scratch, "run")))
        compare(run, list(itertools.islice(read_lines(given.source), 1000)))


if __name__ == "__main__":
    main()
