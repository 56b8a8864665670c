"""t2t-sbd-datagen: prepare a corpus for training, and print the folder that holds it.

The trainer does this too when the data is missing.
"""

from collections.abc import Sequence

from t2t_sbd import registry
from t2t_sbd.cli import data_flags
from t2t_sbd.cli.command import Flags, execute, log
from t2t_sbd.cli.quiet import import_tensorflow
from t2t_sbd.data.store import DEFAULT_MAX_LENGTH, DataStore, Origin
from t2t_sbd.errors import UserError
from t2t_sbd.settings import split_items

_LEFT_OUT = {
    "num_shards": "the corpus's size decides",
    "only_list": "use t2t-sbd-trainer --registry_help",
    "random_seed": "give it to t2t-sbd-trainer, which shuffles anew for each epoch",
}


def define(flags: Flags) -> None:
    data_flags.define(flags)
    flags.add(
        "integer",
        "max_length",
        DEFAULT_MAX_LENGTH,
        "Pairs with more pieces on a side are dropped. To train on fewer, set the hparam.",
        lower_bound=DEFAULT_MAX_LENGTH,
    )


def run(flags: Flags) -> None:
    origin = data_flags.origin(flags)
    if origin is None:
        raise UserError("Name a corpus with --problem, or with --source and --target.")
    import_tensorflow(gpu="none")
    store = DataStore(flags.data_dir or data_flags.DEFAULT_DATA_DIR, flags.tmp_dir)
    for each in _expand(origin):
        if each.reverse:
            log.info("Under _rev, the folder's .target files are the source.")
        print(
            store.get(
                data_flags.with_parses(flags, each), flags.vocab_size, flags.max_length
            ).folder
        )


def _expand(origin: Origin) -> list[Origin]:
    """Here --problem may be a list with commas, or a prefix that ends in *."""
    names = split_items([origin.problem])
    if origin.problem.endswith("*"):
        names = [name for name in registry.problems.names() if name.startswith(origin.problem[:-1])]
    return [Origin(problem=name) for name in names] or [origin]


def main(arguments: Sequence[str] | None = None) -> int:
    return execute(__doc__, define, run, arguments, _LEFT_OUT)
