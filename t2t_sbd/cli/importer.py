"""t2t-sbd-import: turn a tensor2tensor run into a run folder, without TensorFlow 1."""

from collections.abc import Sequence

from t2t_sbd.cli.command import Flags, execute
from t2t_sbd.cli.quiet import import_tensorflow


def define(flags: Flags) -> None:
    flags.add_path("t2t_dir", "The original's output_dir, with hparams.json.", True)
    flags.add_path("vocab_file", "Its .subwords file.", required=True)
    flags.add_path("output_dir", "The run folder to make.", required=True)
    flags.add(
        "integer",
        "target_space_id",
        None,
        "For releases before 1.5.2, when the checkpoint does not tell it.",
        lower_bound=0,
        upper_bound=31,
    )


def run(flags: Flags) -> None:
    import_tensorflow(gpu="none")
    from t2t_sbd.t2t.importer import import_run

    import_run(flags.t2t_dir, flags.vocab_file, flags.output_dir, flags.target_space_id)


def main(arguments: Sequence[str] | None = None) -> int:
    return execute(__doc__, define, run, arguments)
