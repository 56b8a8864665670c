"""Trains and scores what a study's tables still lack, and writes them into its page.

python -m benchmarks.quality --data=FOLDER --runs=FOLDER [TABLE ...]

It can be stopped at any time: the same command goes on. With no --data it only redraws the page.
"""

import argparse
from pathlib import Path

from benchmarks.quality import report
from benchmarks.quality.records import Records
from benchmarks.quality.running import Runner
from benchmarks.quality.study import Study
from t2t_sbd.runtime import start_tensorflow


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="*", help="default: all")
    parser.add_argument("--study", type=Path, default=Path(__file__).with_name("study.toml"))
    parser.add_argument("--data", type=Path, help="holds the folders that the study's corpora name")
    parser.add_argument("--runs", type=Path, default=Path("t2t_runs/quality"))
    parser.add_argument(
        "--compiled", type=Path, help="train nothing here, but through this folder: see compiled.py"
    )
    flags = parser.parse_args()
    start_tensorflow()
    study = Study.read(flags.study)
    if unknown := set(flags.tables) - set(study.tables):
        parser.error(f"no table {', '.join(unknown)}; there are {', '.join(study.tables)}")
    tables, records = (
        [study.tables[n] for n in flags.tables or study.tables],
        Records(study.records),
    )
    if flags.data:
        runner = Runner(flags.data.resolve(), flags.runs.resolve(), records)
        work = [decoding for table in tables for decoding in table.work()]
        runner.complete(runner.through_jax(work, flags.compiled) if flags.compiled else work)
        for table in tables:
            runner.time([table.compared(row)[-1] for row in table.rows if row.timed])
    report.write(study, records)


if __name__ == "__main__":
    main()
