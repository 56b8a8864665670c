"""A pretrained BERT in Hugging Face's layout, from a folder or by its name on their hub."""

import functools
import json
from pathlib import Path
from typing import Any

import numpy as np

from t2t_sbd.data.digests import file_digest
from t2t_sbd.errors import UserError, import_extra


class PretrainedBert:
    """Each file is fetched when it is first needed, and the hub's library keeps it."""

    def __init__(self, name: str) -> None:
        self._name = name

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        """The content of config.json."""
        config = json.loads(self._file("config.json").read_bytes())
        if (config.get("model_type"), config.get("hidden_act")) != ("bert", "gelu"):
            raise UserError(f"{self._name} is not a BERT with GELU. Choose another model.")
        return config

    @functools.cached_property
    def words(self) -> list[str]:
        """Its word pieces, by id."""
        return self._file("vocab.txt").read_text("utf-8").removesuffix("\n").split("\n")

    @functools.cached_property
    def tokenizer(self) -> Any:
        """Its tokenizer, as tensorflow_text has it."""
        import tensorflow_text

        lower = json.loads(self._file("tokenizer_config.json").read_bytes()).get(
            "do_lower_case", True
        )
        return tensorflow_text.FastBertTokenizer(self.words, lower_case_nfd_strip_accents=lower)

    def checksum(self) -> str:
        """Return a short one of its weights, which is the same wherever they are kept."""
        return file_digest(self._file("model.safetensors"))[:12]

    def weights(self) -> dict[str, np.ndarray]:
        """Return its arrays by name. Older files call a norm's two gamma and beta."""
        arrays = import_extra("safetensors.numpy", "bert").load_file(
            self._file("model.safetensors")
        )
        if "cls.predictions.bias" not in arrays:
            raise UserError(
                f"{self._name} has no head for masked words. Choose a pretrained model."
            )
        return {
            name.replace(".gamma", ".weight").replace(".beta", ".bias"): array.astype("float32")
            for name, array in arrays.items()
        }

    def _file(self, name: str) -> Path:
        if Path(self._name).is_dir():
            return Path(self._name, name)
        hub = import_extra("huggingface_hub", "bert")
        try:
            return Path(hub.hf_hub_download(self._name, name))
        except (OSError, ValueError) as error:
            raise UserError(
                f"{self._name} is no folder, and Hugging Face's hub did not give its {name} "
                f"({type(error).__name__}). Check the name, or download the model to a folder."
            ) from None
