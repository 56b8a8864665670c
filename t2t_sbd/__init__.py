"""Neural machine translation with right-to-left teachers, on TensorFlow and Keras 3."""

import importlib
from typing import TYPE_CHECKING, Any

from t2t_sbd.errors import UserError

if TYPE_CHECKING:
    from t2t_sbd.api import Run, train
    from t2t_sbd.decoding.translator import Translator

__all__ = ["Run", "Translator", "UserError", "train"]
__version__ = "0.2.0.dev0"

_MODULES = {"Run": "api", "train": "api", "Translator": "decoding.translator"}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that importing the package stays quick."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from t2t_sbd.runtime import start_tensorflow

    start_tensorflow()
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
