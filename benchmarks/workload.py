"""The model and data that every speed figure is about: Multi30k, 3+3 layers of width 256."""

from pathlib import Path

from benchmarks.process import measure, ours

HIDDEN, FILTER, HEADS, LAYERS, PIECES, BATCH_TOKENS = 256, 1024, 4, 3, 8000, 2048

HPARAMS = (
    f"transformer_base,hidden_size={HIDDEN},filter_size={FILTER},num_heads={HEADS},"
    f"num_hidden_layers={LAYERS},batch_size={BATCH_TOKENS}"
)

# Of the dense layers and the output matrix, for a source token and a target token; a product
# takes two operations a weight, and the backward pass two more products.
FLOP_PER_TOKEN = 6 * (LAYERS * (12 * HIDDEN**2 + 4 * HIDDEN * FILTER) + PIECES * HIDDEN)


def multi30k_flags(folder: Path) -> dict[str, Path]:
    return {
        "source": folder / "train.en",
        "target": folder / "train.de",
        "dev_source": folder / "val.en",
        "dev_target": folder / "val.de",
    }


def prepare(multi30k: Path, work: Path) -> Path:
    """Returns the folder of prepared data, whose parent is the --data_dir."""
    flags = multi30k_flags(multi30k)
    done = measure(ours("datagen", **flags, vocab_size=PIECES, data_dir=work / "data"))
    return Path(done.output.splitlines()[-1])
