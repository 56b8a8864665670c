"""Neural machine translation with right-to-left teachers, on TensorFlow and Keras 3."""

from typing import TYPE_CHECKING, Any

from t2t_sbd.errors import UserError

if TYPE_CHECKING:
    from t2t_sbd.decoding.translator import Translator

__all__ = ["Translator", "UserError"]


def __getattr__(name: str) -> Any:
    # Translator is imported on first use, so that importing the package does not load TensorFlow.
    if name != "Translator":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from t2t_sbd.decoding.translator import Translator

    return Translator
