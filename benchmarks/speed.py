"""Installs the peers, runs them in alternation with t2t-sbd, and prints the ratios.

python -m benchmarks.speed --multi30k=FOLDER [--t2t_reference=FOLDER]
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import decoding, training
from benchmarks.process import measure

PARTS = ["training", "loss", "tensor2tensor", "start"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--multi30k", type=Path, required=True, help="holds train.en and so on")
    parser.add_argument("--t2t_reference", type=Path, help="a model recorded from tensor2tensor")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--work", type=Path, help="keeps data and models for the next time")
    given = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        work = (given.work or Path(scratch)).resolve()
        work.mkdir(exist_ok=True)
        if "loss" in given.only:
            for dtype in ("float32", "bfloat16"):
                print(
                    measure([sys.executable, "-m", "benchmarks.loss_memory", dtype]).output.strip()
                )
        if "tensor2tensor" in given.only and given.t2t_reference:
            decoding.against_tensor2tensor(given.t2t_reference, work, given.rounds)
        if "start" in given.only:
            decoding.start_up(work, given.rounds)
        if "training" in given.only:  # last, since it ends by loading TensorFlow in this process
            training.compare(given.multi30k, work, given.rounds)


if __name__ == "__main__":
    main()
