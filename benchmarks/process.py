"""Running a command in a process of its own, and measuring it from outside."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]


class Finished(NamedTuple):
    output: str
    """Standard output and standard error together."""
    seconds: float
    peak_gib: float
    """Of resident memory on the host."""


def ours(command: str, **flags: object) -> list[str]:
    """The command line of t2t-sbd-<command>, from this checkout."""
    launcher = str(ROOT / "bin" / f"t2t-sbd-{command}")
    return [sys.executable, launcher, *(f"--{name}={value}" for name, value in flags.items())]


def measure(command: Sequence[object], env: Mapping[str, str] | None = None) -> Finished:
    start = time.perf_counter()
    with subprocess.Popen(
        [str(part) for part in command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**os.environ, **(env or {})},
        encoding="utf-8",
        errors="replace",
    ) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed:\n{output[-3000:]}")
    unit = 1 if sys.platform == "darwin" else 1024
    return Finished(output, time.perf_counter() - start, usage.ru_maxrss * unit / 2**30)
