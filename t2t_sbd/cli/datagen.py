"""t2t-sbd-datagen: prepare a corpus for training, and print the folder that holds it.

The trainer does this too when the data is missing.
"""

from collections.abc import Sequence

from t2t_sbd.cli.command import execute, start
from t2t_sbd.data.options import PrepareOptions as Flags


def _run(flags: Flags) -> None:
    start(gpu="none")
    from t2t_sbd.api import prepare

    print(*prepare(**flags.values()), sep="\n")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    return execute(__doc__, Flags, _run, arguments)
