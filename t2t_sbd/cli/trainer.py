"""t2t-sbd-trainer: train a model, or resume the run in --output_dir.

t2t-sbd-trainer --source=train.en --target=train.de --output_dir=run --train_minutes=10
"""

import dataclasses
import inspect
import shlex
from collections.abc import Sequence

from t2t_sbd import registry
from t2t_sbd.cli.command import execute, start
from t2t_sbd.logs import log
from t2t_sbd.settings import setting
from t2t_sbd.training.options import TrainOptions


@dataclasses.dataclass(frozen=True)
class Flags(TrainOptions):
    """This command's flags."""

    registry_help: bool = setting(False, "List the problems, models and sets.")


def _run(flags: Flags) -> None:
    # To `train`, an empty list would be a corpus of no pairs.
    keywords = {name: value for name, value in flags.values().items() if value != []}
    if keywords.pop("registry_help"):
        start(gpu="none")
        flags.import_plug_in()
        return _print_registry()
    start(gpu="whole")
    from t2t_sbd.api import train

    run = train(**keywords)
    log.info("Translate with: t2t-sbd-decoder --output_dir=%s", shlex.quote(str(run.path)))


def _print_registry() -> None:
    groups = {"Problems": registry.problems, "Models": registry.models}
    for title, entries in (groups | {"Hparams sets": registry.hparams_sets}).items():
        print(f"{title}:")
        for name in entries.names():
            summary = (inspect.getdoc(entries[name]) or "").partition("\n")[0]
            print(f"  {name:32}{summary}")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    return execute(__doc__, Flags, _run, arguments)
