"""Preparation, memory, checkpoint size and resume time, at 450,000 and 4.5 million pairs.

    python -m benchmarks.scale SOURCE TARGET

The corpora are made from a few thousand news sentence pairs: each new pair joins the first half of
one to the second half of another, which keeps their lengths and makes nearly all of them distinct.
"""

import argparse
import random
import tempfile
from pathlib import Path

from benchmarks.process import measure, ours
from t2t_sbd.data.sentence_files import read_pairs


def write_corpus(seeds: list[list[list[str]]], count: int, folder: Path) -> dict[str, Path]:
    halves = [[(" ".join(w[: len(w) // 2]), " ".join(w[len(w) // 2 :])) for w in p] for p in seeds]
    paths = {"source": folder / "source.txt", "target": folder / "target.txt"}
    for side, path in enumerate(paths.values()):
        choose = random.Random(0).choice
        with path.open("w", encoding="utf-8") as stream:
            for _ in range(count):
                stream.write(f"{choose(halves)[side][0]} {choose(halves)[side][1]}\n")
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    given = parser.parse_args()
    seeds = [[side.split() for side in pair] for pair in read_pairs(given.source, given.target)]
    print("| pairs | prepare, s | prepare, GiB | trainer, GiB | checkpoint, MB | resume, s |")
    print("|---|---|---|---|---|---|")
    for count in (450_000, 4_500_000):
        with tempfile.TemporaryDirectory() as scratch:
            work = Path(scratch)
            data = write_corpus(seeds, count, work) | {"data_dir": work / "data"}
            prepared = measure(ours("datagen", **data, vocab_size=32_000))
            # While only the teacher learns, no dev translation blurs the time of a resume.
            hparams = "transformer_cpu_sbd,sbd_warm_steps=100"
            trainer = ours("trainer", **data, hparams=hparams, output_dir=work / "run")
            trained = measure([*trainer, "--train_steps=20"])
            size = sum(p.stat().st_size for p in (work / "run/checkpoints/update-20").iterdir())
            resumed = measure([*trainer, "--train_steps=21"])
            print(
                f"| {count:,} | {prepared.seconds:.0f} | {prepared.peak_gib:.2f} "
                f"| {trained.peak_gib:.2f} | {size / 1e6:.1f} | {resumed.seconds:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
