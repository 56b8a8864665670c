"""t2t-sbd-import: turn a tensor2tensor run into a run folder, without TensorFlow 1."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from t2t_sbd.cli.command import execute, start
from t2t_sbd.settings import Options, setting


@dataclasses.dataclass(frozen=True)
class Flags(Options):
    """This command's flags."""

    t2t_dir: Path = setting(None, "The original's output_dir, with hparams.json.", required=True)
    vocab_file: Path = setting(None, "Its .subwords file.", required=True)
    output_dir: Path = setting(None, "The run folder to make.", required=True)
    target_space_id: int | None = setting(
        None, "For releases before 1.5.2, when the checkpoint does not tell it.", least=0, below=32
    )


def _run(flags: Flags) -> None:
    start(gpu="none")
    from t2t_sbd.api import import_tensor2tensor

    import_tensor2tensor(**flags.values())


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    return execute(__doc__, Flags, _run, arguments)
