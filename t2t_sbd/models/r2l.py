"""The right-to-left Transformer."""

from t2t_sbd.models.transformer import Transformer
from t2t_sbd.registry import register_model


@register_model
class TransformerR2l(Transformer):
    """Writes a translation from its last word to its first. Search turns the result around."""

    right_to_left = True

    def schedule(self, update: int, warm_steps: float) -> dict[str, float]:
        return {"backward": 1.0}
