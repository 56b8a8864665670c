"""t2t-sbd-exporter: write a run for TensorFlow Serving or CTranslate2, and print the folder."""

from collections.abc import Sequence
from pathlib import Path

from t2t_sbd.cli import run_flags
from t2t_sbd.cli.command import Flags, execute
from t2t_sbd.cli.quiet import import_tensorflow, muted
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.errors import UserError
from t2t_sbd.run_folder import RunFolder

_LEFT_OUT = {
    "as_text": "the export is always binary; read it with saved_model_cli",
    "export_as_tfhub": "TensorFlow Hub loads the SavedModel as it is",
}


def define(flags: Flags) -> None:
    def choice(name: str, values: list[str], help: str) -> None:
        flags.add("enum", name, values[0], help, enum_values=values)

    flags.add_path("output_dir", "The run folder.", required=True)
    flags.add_path(
        "export_dir",
        "Gets a new numbered version of a SavedModel, or is the CTranslate2 model. "
        "Default: export or ctranslate2, in the run folder.",
    )
    choice("format", ["saved_model", "ctranslate2"], "The runtime.")
    choice("signature", ["text", "tensor2tensor"], "Of a SavedModel: the original's takes ids.")
    choice("quantization", ["float32", "int8"], "Of CTranslate2's weights.")
    run_flags.define(flags)


def run(flags: Flags) -> None:
    folder = RunFolder(flags.output_dir)
    run_flags.check(flags, folder)
    if flags.export_dir and folder.owns(flags.export_dir):
        raise UserError(f"{flags.export_dir} is part of the run. Choose another --export_dir.")
    export = _ctranslate2 if flags.format == "ctranslate2" else _saved_model
    print(export(flags, folder))


def _saved_model(flags: Flags, folder: RunFolder) -> Path:
    if flags.quantization != "float32":
        raise UserError("A SavedModel is float32. For int8, add --format=ctranslate2.")
    options = DecodeOptions.for_run(folder, **run_flags.decode_changes(flags))
    import_tensorflow(gpu="none")
    from t2t_sbd.export.saved_model import export_saved_model
    from t2t_sbd.export.servables import OriginalServable, TextServable
    from t2t_sbd.models.loading import load_model

    kind = TextServable if flags.signature == "text" else OriginalServable
    model = load_model(folder, flags.checkpoint_path)
    with muted():  # TF-Text's SentencePiece has a log of its own
        servable = kind(model, folder.vocabulary, options)
        return export_saved_model(servable, flags.export_dir or folder.path / "export")


def _ctranslate2(flags: Flags, folder: RunFolder) -> Path:
    if flags.decode_hparams or flags.signature != "text":
        raise UserError(
            "CTranslate2 takes search settings when it translates. "
            "Drop --decode_hparams and --signature."
        )
    import_tensorflow(gpu="none")
    from t2t_sbd.export.ctranslate2 import export_ctranslate2
    from t2t_sbd.models.loading import load_model

    model = load_model(folder, flags.checkpoint_path)
    export_dir = flags.export_dir or folder.path / "ctranslate2"
    return export_ctranslate2(model, folder.vocabulary, export_dir, flags.quantization)


def main(arguments: Sequence[str] | None = None) -> int:
    return execute(__doc__, define, run, arguments, _LEFT_OUT)
