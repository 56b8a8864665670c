"""t2t-sbd-exporter: write a run for TensorFlow Serving or CTranslate2, and print the folder."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from t2t_sbd.cli.command import execute, start
from t2t_sbd.cli.run_options import RunOptions
from t2t_sbd.export.options import ExportOptions
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.settings import setting


@dataclasses.dataclass(frozen=True)
class Flags(ExportOptions, RunOptions):
    """This command's flags."""

    output_dir: Path = setting(None, "The run folder.", required=True)


def _run(flags: Flags) -> None:
    keywords = {name: getattr(flags, name) for name in ExportOptions.declared()}
    keywords |= flags.decode_changes()
    start(gpu="none")
    from t2t_sbd.api import Run

    flags.check_run(RunFolder(flags.output_dir))
    print(Run(flags.output_dir).export(checkpoint_path=flags.checkpoint_path, **keywords))


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    return execute(__doc__, Flags, _run, arguments)
