"""t2t-sbd-trainer: train a model, or resume the run in --output_dir.

t2t-sbd-trainer --hparams=transformer_cpu_sbd --source=train.en --target=train.de
"""

import functools
import inspect
import shlex
from collections.abc import Sequence
from pathlib import Path

from t2t_sbd import registry
from t2t_sbd.cli import data_flags
from t2t_sbd.cli.command import Flags, execute, log
from t2t_sbd.cli.quiet import import_tensorflow
from t2t_sbd.data.store import BUILT_IN_PROBLEM, DataStore, Origin, choose_origin
from t2t_sbd.errors import UserError
from t2t_sbd.run_folder import RunFolder
from t2t_sbd.training.interruption import Interrupted
from t2t_sbd.training.request import DEFAULT_KEEP_CHECKPOINTS, Recipe, Request, stored_run

_LEFT_OUT = {
    "schedule": "training always evaluates; space that out with --local_eval_frequency",
    "eval_throttle_seconds": "use --local_eval_frequency",
    "save_checkpoints_secs": "use --local_eval_frequency",
    "keep_checkpoint_every_n_hours": "use --keep_checkpoint_max; the best is always kept",
    "eval_early_stopping_metric": "early stopping watches dev BLEU",
    "eval_use_test_set": "translate the test set with t2t-sbd-decoder",
    "worker_gpu_memory_fraction": "set TF_FORCE_GPU_ALLOW_GROWTH=true to share a GPU",
    "intra_op_parallelism_threads": "set TF_NUM_INTRAOP_THREADS",
    "inter_op_parallelism_threads": "set TF_NUM_INTEROP_THREADS",
}


def define(flags: Flags) -> None:
    count = functools.partial(flags.add, "integer", lower_bound=1)
    whole = functools.partial(flags.add, "integer", lower_bound=0)
    flags.add("multi_string", "hparams", [], "A set's name, name=value changes, or both.")
    flags.add("string", "hparams_set", None, "A set's name, as in tensor2tensor.")
    flags.add("string", "model", None, "A model in place of the one that the set names.")
    flags.add_path("output_dir", "The run folder. Default: t2t_runs/<set>-<corpus>.")
    data_flags.define(flags)
    count("train_steps", None, "The update to stop at. By default the set and the data decide.")
    flags.add("float", "train_minutes", None, "The total time to train for.", lower_bound=0.001)
    whole("random_seed", None, "Of weights, data order and dropout.", upper_bound=2**31 - 1)
    whole("worker_gpu", None, "GPUs to train on. Default: all that are visible.")
    count("cpu_replicas", None, "Train on this many replicas on the CPU instead.")
    count("local_eval_frequency", None, "Updates between checkpoints, each with its dev scores.")
    count("eval_steps", None, "Evaluate on only so many batches' worth of the dev set.")
    count("log_step_count_steps", 100, "Updates between log lines and TensorBoard points.")
    count("keep_checkpoint_max", None, f"Besides the best. Default: {DEFAULT_KEEP_CHECKPOINTS}.")
    whole(
        "eval_early_stopping_steps",
        None,
        "Stop this many updates after the best dev BLEU; 0 is never. Default: ten evaluations, "
        "in a run of no given length.",
    )
    flags.add_path("warm_start_from", "A run folder whose weights and vocabulary to start from.")
    flags.add("bool", "profile", False, "Trace five updates for TensorBoard, after the first five.")
    flags.add("bool", "generate_data", False, "Not needed: missing data is always prepared.")
    flags.add("bool", "registry_help", False, "List the problems, models and sets.")


def run(flags: Flags) -> int:
    origin = data_flags.origin(flags)
    if flags.registry_help:
        _print_registry()
        return 0
    recipe = Recipe.parse(flags.hparams_set, flags.hparams, flags.model)
    if not (flags.output_dir or flags.warm_start_from):
        recipe.resolve(None)  # a mistake is refused before anything else is said
    origin, store = _data(flags, origin)
    output_dir = flags.output_dir or _default_output_dir(recipe, origin)
    hparams = recipe.resolve(stored_run(output_dir, flags.warm_start_from))
    origin = data_flags.with_parses(flags, origin, wanted=hparams.learns_syntax)
    request = Request(
        recipe=recipe,
        output_dir=output_dir,
        store=store,
        origin=origin,
        vocab_size=flags.vocab_size,
        train_steps=flags.train_steps,
        train_minutes=flags.train_minutes,
        random_seed=flags.random_seed,
        worker_gpu=flags.worker_gpu,
        cpu_replicas=flags.cpu_replicas,
        checkpoint_steps=flags.local_eval_frequency,
        eval_steps=flags.eval_steps,
        log_steps=flags.log_step_count_steps,
        keep_checkpoint_max=flags.keep_checkpoint_max,
        patience=flags.eval_early_stopping_steps,
        warm_start_from=flags.warm_start_from,
        profile=flags.profile,
    )
    import_tensorflow(gpu="whole")
    from t2t_sbd.training.trainer import train

    try:
        train(request)
    except Interrupted as interruption:
        return 128 + interruption.number
    log.info("Translate with: t2t-sbd-decoder --output_dir=%s", shlex.quote(str(output_dir)))
    return 0


def _data(flags: Flags, origin: Origin | None) -> tuple[Origin, DataStore]:
    """With no corpus named: the stored run's, the one in --data_dir, or the built-in one."""
    stored = RunFolder(flags.output_dir or "")
    known = stored.record.data if flags.output_dir and stored.exists else {}
    folder = flags.data_dir or data_flags.DEFAULT_DATA_DIR
    if known and not flags.data_dir and Path(known["data_dir"]).is_dir():
        folder = Path(known["data_dir"])
    store = DataStore(folder, flags.tmp_dir)
    if origin is None and known:
        origin = Origin.from_json(known["origin"])
    if origin is None and flags.data_dir:
        origin = choose_origin(store)
    if origin is None and flags.warm_start_from:
        raise UserError("Name the text to fine-tune on, with --source and --target or --problem.")
    if origin is None:
        origin = Origin(problem=BUILT_IN_PROBLEM)
        log.info(
            "Using the built-in problem, generated English to German. For real text, give "
            "--source=FILE --target=FILE, or --problem=NAME."
        )
    return origin, store


def _default_output_dir(recipe: Recipe, origin: Origin) -> Path:
    corpus = origin.problem or "-".join(Path(path).name for path in origin.train)
    parts = [recipe.set_name or "tuned", recipe.changes.get("model"), corpus]
    return Path("t2t_runs", "-".join(filter(None, parts)))


def _print_registry() -> None:
    import_tensorflow(gpu="none")
    groups = {"Problems": registry.problems, "Models": registry.models}
    for title, entries in (groups | {"Hparams sets": registry.hparams_sets}).items():
        print(f"{title}:")
        for name in entries.names():
            summary = (inspect.getdoc(entries[name]) or "").partition("\n")[0]
            print(f"  {name:30}{summary}")


def main(arguments: Sequence[str] | None = None) -> int:
    return execute(__doc__, define, run, arguments, _LEFT_OUT)
