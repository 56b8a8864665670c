"""OpenNMT-tf's command line, for a Transformer on our own pieces."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import peers
from t2t_sbd.data.lines import read_lines, write_lines
from t2t_sbd.data.vocabulary import Vocabulary


class Model(NamedTuple):
    """The arguments of its `Transformer`."""

    num_layers: int
    num_units: int
    num_heads: int
    ffn_inner_dim: int
    dropout: float = 0.1
    attention_dropout: float = 0.1
    ffn_dropout: float = 0.1


def write_data(multi30k: Path, vocabulary: Vocabulary, work: Path) -> dict[str, str]:
    """Write Multi30k with each piece as its number, and return the configuration's `data`."""
    files = {
        "train_features_file": "train.en",
        "train_labels_file": "train.de",
        "eval_features_file": "val.en",
        "eval_labels_file": "val.de",
    }
    for name in files.values():
        encoded = vocabulary.encode([line.strip() for line in read_lines(multi30k / name)])
        write_lines(work / f"{name}.ids", (" ".join(map(str, ids)) for ids in encoded))
    # Three reserved entries and its own unknown make the same size.
    write_lines(
        work / "pieces.ids", ["<blank>", "<s>", "</s>", *map(str, range(4, vocabulary.size))]
    )
    files |= {"source_vocabulary": "pieces", "target_vocabulary": "pieces"}
    return {key: str(work / f"{name}.ids") for key, name in files.items()}


def train_command(folder: Path, model: Model, config: Mapping[str, Any]) -> list[str]:
    """Return the command that trains into `folder`, with its own defaults under `config`."""
    code, settings = folder.with_suffix(".py"), folder.with_suffix(".yml")
    code.write_text(
        "import opennmt\n"
        f"model = lambda: opennmt.models.Transformer(**{model._asdict()}, "
        "share_embeddings=opennmt.models.EmbeddingsSharingLevel.ALL)\n"
    )
    settings.write_text(json.dumps({"model_dir": str(folder), **config}))
    flags = [f"--model={code}", f"--config={settings}", "--auto_config", "--seed=1"]
    return [str(peers.opennmt() / "onmt-main"), *flags, "train"]
