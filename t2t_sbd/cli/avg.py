"""t2t-sbd-avg: average a run's last checkpoints, score the result on dev, and print its folder.

It takes the place of the average that the trainer made. The decoder and the exporter use it if it
beats the best single checkpoint, or when --checkpoint_path names it.
"""

from collections.abc import Sequence

from t2t_sbd.cli.command import Flags, execute, log
from t2t_sbd.cli.quiet import import_tensorflow
from t2t_sbd.errors import UserError
from t2t_sbd.run_folder import RunFolder


def define(flags: Flags) -> None:
    flags.add_path("output_dir", "The run folder.", required=True)
    flags.add("integer", "n", None, "How many. Default: average_checkpoints.", lower_bound=2)


def run(flags: Flags) -> None:
    folder = RunFolder(flags.output_dir)
    hparams = folder.hparams
    folder.checkpoints.ranked()  # refuses a run that cannot translate yet
    members = folder.checkpoints.last(flags.n or hparams.average_checkpoints)
    if len(members) < (flags.n or 2):
        raise UserError(
            f"{folder.path} has {len(members)} checkpoints to average, too few. "
            "Lower --n, or train further."
        )
    import_tensorflow()
    from t2t_sbd.models.loading import build_model
    from t2t_sbd.training.validation import Validator

    average = Validator(build_model(hparams, folder.vocabulary.size), folder).average(members)
    log.info("Saved %s.", average)
    print(average.folder)


def main(arguments: Sequence[str] | None = None) -> int:
    return execute(__doc__, define, run, arguments)
