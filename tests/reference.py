"""The docs' tables of settings and flags. `python -m tests.reference` writes them anew."""

import importlib
import re
from pathlib import Path

from t2t_sbd import registry
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.hyperparameters import HParams

DOCS = Path(__file__).parents[1] / "docs"
COMMANDS = ["trainer", "datagen", "decoder", "exporter", "bleu", "avg", "import", "query-server"]


def flags_of(command):
    module = {"import": "importer"}.get(command, command.replace("-", "_"))
    return importlib.import_module(f"t2t_sbd.cli.{module}").Flags


def tables():
    classes = {name: registry.models[name].hparams_class for name in registry.models.names()}
    own = [
        f"### {name}\n\n{cls.reference_table(without=HParams.declared())}"
        for name, cls in classes.items()
        if cls is not HParams and cls.__module__.startswith("t2t_sbd.")
    ]
    commands = [f"## t2t-sbd-{name}\n\n{flags_of(name).reference_table()}" for name in COMMANDS]
    return {
        "hparams": HParams.reference_table(),
        "models": "\n\n".join(own),
        "decode_hparams": DecodeOptions.reference_table(),
        "commands": "\n\n".join(commands),
    }


def pages():
    """Each reference page, with the text that it should have."""
    filled = tables()
    for page in (DOCS / "hparams.md", DOCS / "commands.md"):
        marked = r"(?s)(<!-- generated: (\w+) -->).*?(<!-- end -->)"
        text = page.read_text("utf-8")
        yield (
            page,
            re.sub(marked, lambda found: f"{found[1]}\n{filled[found[2]]}\n{found[3]}", text),
        )


if __name__ == "__main__":
    for page, text in pages():
        page.write_text(text, "utf-8")
