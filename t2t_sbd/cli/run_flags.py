"""The flags that name a trained model, shared by t2t-sbd-decoder and t2t-sbd-exporter."""

from typing import Any

from t2t_sbd import registry
from t2t_sbd.cli.command import Flags
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.errors import UserError
from t2t_sbd.run_folder import RunFolder
from t2t_sbd.settings import split_items
from t2t_sbd.training.request import Recipe

_CHECKED = "Not needed, since the run knows it; if given, it must agree."


def define(flags: Flags) -> None:
    flags.add_path("checkpoint_path", "One of the run's checkpoints. Default: the best on dev.")
    flags.add("multi_string", "decode_hparams", [], "Such as beam_size=4,alpha=0.6,batch_size=32.")
    flags.add_path("t2t_usr_dir", "A Python package to import, if it registers the run's model.")
    for name in ("model", "problem", "hparams_set"):
        flags.add("string", name, None, _CHECKED)
    flags.add("multi_string", "hparams", [], _CHECKED)
    flags.add_path("data_dir", "Not needed, since the run holds its vocabulary.")


def decode_changes(flags: Flags) -> dict[str, Any]:
    return DecodeOptions.parse(split_items(flags.decode_hparams))


def check(flags: Flags, run: RunFolder) -> None:
    """Lets tensor2tensor's command lines through, unless they describe another model."""
    if flags.t2t_usr_dir:
        registry.import_user_directory(flags.t2t_usr_dir)
    recipe = Recipe.parse(flags.hparams_set, flags.hparams, flags.model)
    differences = run.hparams.differences(recipe.resolve(run), architecture=True)
    problem = run.record.data.get("origin", {}).get("problem")
    if flags.problem and problem and flags.problem != problem:
        differences.append(f"the problem is {problem} in the run, {flags.problem} now")
    if differences:
        raise UserError(f"{run.path} is another model: {'; '.join(differences)}. Drop those flags.")
