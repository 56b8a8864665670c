"""The flags that name a trained model, shared by t2t-sbd-decoder and t2t-sbd-exporter."""

import dataclasses
from pathlib import Path
from typing import Any

from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.errors import UserError
from t2t_sbd.registry import PlugInOptions
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.settings import setting, split_assignments
from t2t_sbd.training.options import RecipeOptions
from t2t_sbd.training.recipe import Recipe

_CHECKED = "Not needed, since the run knows it; if given, it must agree."


@dataclasses.dataclass(frozen=True)
class RunOptions(PlugInOptions):
    """A run, its checkpoint and its search; and the flags that tensor2tensor needed as well."""

    output_dir: Path | None = setting(None, "The run folder.")
    checkpoint_path: Path | None = setting(
        None, "A checkpoint of the run. Default: the best on dev."
    )
    decode_hparams: tuple[str, ...] = setting((), "Search settings, such as beam_size=4,alpha=0.6.")
    model: str | None = setting(None, _CHECKED)
    problem: str | None = setting(None, _CHECKED)
    hparams_set: str | None = setting(None, _CHECKED)
    hparams: tuple[str, ...] = setting((), _CHECKED)
    data_dir: Path | None = setting(None, "Not needed, since the run holds its vocabulary.")

    def decode_changes(self) -> dict[str, Any]:
        """Return the typed values of --decode_hparams."""
        return DecodeOptions.parse(split_assignments(self.decode_hparams))

    def check_run(self, run: RunFolder) -> None:
        """Let tensor2tensor's command lines through, unless they describe another model."""
        self.import_plug_in()
        recipe = Recipe.of(RecipeOptions(self.hparams, self.hparams_set, self.model))
        own = recipe.set_name in (None, run.record.hparams_set)
        named = (run.hparams if own else recipe.set_values()).with_changes(recipe.changes)
        differences = run.hparams.differences(named, architecture=True)
        problem = run.record.data.get("origin", {}).get("problem")
        if self.problem and problem and self.problem != problem:
            differences.append(f"the problem is {problem} in the run, {self.problem} now")
        if differences:
            raise UserError(
                f"{run.path} is another model: {'; '.join(differences)}. Drop those flags."
            )
