"""Seer forcing at two sizes."""

from t2t_sbd.hyperparameters import HParams
from t2t_sbd.registry import hparams_sets, register_hparams


@register_hparams
def transformer_cpu_seer() -> HParams:
    """`transformer_cpu` with a teacher that sees both sides of each word."""
    return hparams_sets["transformer_cpu"]().replace(model="transformer_seer")


@register_hparams
def transformer_base_seer() -> HParams:
    """Seer forcing with the recipe of `transformer_base_sbd`."""
    return hparams_sets["transformer_base_sbd"]().replace(model="transformer_seer")
