"""t2t-sbd-exporter: write a run as a text-in, text-out SavedModel, and print its folder."""

from collections.abc import Sequence

from t2t_sbd.cli.command import Flags, execute
from t2t_sbd.cli.quiet import import_tensorflow
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.run_folder import RunFolder
from t2t_sbd.settings import split_items


def define(flags: Flags) -> None:
    flags.add_path("output_dir", "The run folder.", required=True)
    flags.add_path("checkpoint_path", "One of its checkpoints. Default: the best on dev.")
    flags.add_path("export_dir", "Gets a new numbered version. Default: <output_dir>/export.")
    flags.add("multi_string", "decode_hparams", [], "Search settings, fixed in the export.")


def run(flags: Flags) -> None:
    folder = RunFolder(flags.output_dir)
    options = DecodeOptions.for_run(
        folder, **DecodeOptions.parse(split_items(flags.decode_hparams))
    )
    import_tensorflow()
    from t2t_sbd.export.saved_model import export_saved_model
    from t2t_sbd.models.loading import load_model

    model = load_model(folder, flags.checkpoint_path)
    export_dir = flags.export_dir or folder.path / "export"
    print(export_saved_model(model, folder.vocabulary, options, export_dir))


def main(arguments: Sequence[str] | None = None) -> int:
    return execute(__doc__, define, run, arguments)
