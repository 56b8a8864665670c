"""The options of an export, which are the exporter's flags and the keywords of `Run.export`."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from t2t_sbd.errors import UserError
from t2t_sbd.settings import Options, setting

GLOSSARY_HELP = "Lines of a source term, a tab, and the translation that it must have."


@dataclasses.dataclass(frozen=True)
class ExportOptions(Options):
    """What to write, and where."""

    REMEDIES: ClassVar[Mapping[str, str]] = {
        "as_text": "the export is always binary; read it with saved_model_cli",
        "export_as_tfhub": "TensorFlow Hub loads the SavedModel as it is",
    }

    export_dir: Path | None = setting(
        None,
        "Gets a new numbered version of a SavedModel, or is the CTranslate2 model. "
        "Default: export or ctranslate2, in the run folder.",
    )
    format: str = setting("saved_model", "The runtime.", choices=("saved_model", "ctranslate2"))
    signature: str = setting(
        "text", "What a SavedModel takes: text, or ids.", choices=("text", "tensor2tensor")
    )
    quantization: str = setting(
        "float32", "The type of CTranslate2's weights.", choices=("float32", "int8")
    )
    glossary: Path | None = setting(None, GLOSSARY_HELP)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.format == "saved_model" and self.quantization != "float32":
            raise UserError("A SavedModel is float32. For int8, add --format=ctranslate2.")
        if self.format == "ctranslate2" and self.signature != "text":
            raise UserError("Only a SavedModel has a signature. Drop --signature.")
