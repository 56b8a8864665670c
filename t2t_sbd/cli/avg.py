"""t2t-sbd-avg: average a run's last checkpoints, score the result on dev, and print its folder.

It takes the place of the average that the trainer made. The decoder and the exporter use it if it
beats the best single checkpoint, or when --checkpoint_path names it.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from t2t_sbd.cli.command import execute, start
from t2t_sbd.registry import PlugInOptions
from t2t_sbd.settings import setting


@dataclasses.dataclass(frozen=True)
class Flags(PlugInOptions):
    """This command's flags."""

    output_dir: Path = setting(None, "The run folder.", required=True)
    n: int | None = setting(None, "How many to average. Default: average_checkpoints.", least=2)


def _run(flags: Flags) -> None:
    start()
    from t2t_sbd.api import Run

    print(Run(flags.output_dir, flags.t2t_usr_dir).average(flags.n))


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    return execute(__doc__, Flags, _run, arguments)
