"""The trainer's flags, which are also the keywords of `t2t_sbd.train`."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from t2t_sbd.data.options import DEFAULT_DATA_DIR, DataOptions
from t2t_sbd.errors import UserError
from t2t_sbd.evaluation.metrics import make_bleu
from t2t_sbd.settings import Options, setting

_KEPT_CHECKPOINTS = 20


@dataclasses.dataclass(frozen=True)
class RecipeOptions(Options):
    """The options that choose hyperparameters."""

    hparams: tuple[str, ...] = setting(
        (), "A set's name, name=value changes, or both. Default: transformer_auto."
    )
    hparams_set: str | None = setting(None, "A set's name, as in tensor2tensor.")
    model: str | None = setting(None, "A model in place of the one that the set names.")


@dataclasses.dataclass(frozen=True)
class TrainOptions(DataOptions, RecipeOptions):
    """What the user asked the trainer for. None leaves a choice to the set, the data or the run."""

    REMEDIES: ClassVar[Mapping[str, str]] = {
        "schedule": "training always evaluates; space that out with --local_eval_frequency",
        "epochs": "use --hparams=max_epochs=N",
        "eval_throttle_seconds": "use --local_eval_frequency",
        "save_checkpoints_secs": "use --local_eval_frequency",
        "keep_checkpoint_every_n_hours": "use --keep_checkpoint_max; the best is always kept",
        "eval_early_stopping_metric": "early stopping watches dev BLEU",
        "eval_use_test_set": "translate the test set with t2t-sbd-decoder",
        "worker_gpu_memory_fraction": "set TF_FORCE_GPU_ALLOW_GROWTH=true to share a GPU",
        "intra_op_parallelism_threads": "set TF_NUM_INTRAOP_THREADS",
        "inter_op_parallelism_threads": "set TF_NUM_INTEROP_THREADS",
    }

    output_dir: Path | None = setting(None, "The run folder. Default: one in t2t_runs.")
    monolingual: tuple[Path, ...] = setting(
        (), "Sentences in the target language, to translate back and train on too."
    )
    train_steps: int | None = setting(
        None,
        "The update to stop at. By default the set and the data decide.",
        least=1,
        remembered=True,
    )
    train_minutes: float | None = setting(
        None, "The total time to train for.", least=0.001, remembered=True
    )
    random_seed: int | None = setting(
        None, "The seed of the weights, the data's order and dropout.", least=0, below=2**31
    )
    worker_gpu: int | None = setting(None, "GPUs to train on. Default: all.", least=0)
    cpu_replicas: int | None = setting(
        None, "Train on this many replicas on the CPU instead.", least=1, below=257
    )
    local_eval_frequency: int | None = setting(
        None, "Updates between checkpoints, each with its dev scores.", least=1, remembered=True
    )
    eval_steps: int | None = setting(
        None, "Evaluate on only so many batches' worth of the dev set.", least=1, remembered=True
    )
    log_step_count_steps: int = setting(
        100, "Updates between log lines and TensorBoard points.", least=1
    )
    keep_checkpoint_max: int | None = setting(
        None,
        f"Checkpoints to keep besides the best. Default: {_KEPT_CHECKPOINTS}.",
        least=1,
        remembered=True,
    )
    eval_early_stopping_steps: int | None = setting(
        None,
        "Stop this many updates after the best dev BLEU; 0 is never. The default depends on the "
        "schedule, and applies only to a run of no given length.",
        least=0,
        remembered=True,
    )
    bleu_tokenize: str | None = setting(
        None, "sacreBLEU's tokenizer for dev BLEU. By default the references' script decides."
    )
    warm_start_from: Path | None = setting(
        None, "A run folder whose weights and vocabulary to start from."
    )
    profile: bool = setting(False, "Trace five updates for TensorBoard, after the first five.")
    generate_data: bool = setting(False, "Not needed: missing data is always prepared.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bleu_tokenize:
            make_bleu(self.bleu_tokenize)  # It refuses one that is unknown or not installed.
        run = self.output_dir
        if run and run.resolve() == (self.data_dir or DEFAULT_DATA_DIR).resolve():
            raise UserError(f"A run cannot lie in --data_dir itself. Try --data_dir={run}/data.")

    def completed(self, remembered: Mapping[str, Any]) -> Self:
        """Fill in what was not given from a run's flags. A new limit replaces both old ones."""
        known = {"keep_checkpoint_max": _KEPT_CHECKPOINTS} | dict(remembered)
        if self.train_steps or self.train_minutes:
            known |= {"train_steps": None, "train_minutes": None}
        absent = [name for name, value in self.remembered().items() if value is None]
        return self.replace(**{name: known.get(name) for name in absent})
