"""The SBD-NMT paper's sets (its section 4.2), on tensor2tensor's pre-norm layout."""

from t2t_sbd.hyperparameters import HParams
from t2t_sbd.registry import register_hparams


@register_hparams
def transformer_base_sbd() -> HParams:
    """The paper's base model: 8,192 tokens a GPU, and the 2017 schedule."""
    return HParams().replace(
        model="transformer_sbd",
        batch_size=8192,
        learning_rate_schedule="constant*legacy",
        learning_rate_constant=1.0,
        learning_rate_warmup_steps=4000,
        optimizer_adam_beta2=0.98,
    )


@register_hparams
def transformer_big_sbd() -> HParams:
    """The paper's big model."""
    return transformer_base_sbd().replace(
        hidden_size=1024,
        filter_size=4096,
        num_heads=16,
        layer_prepostprocess_dropout=0.3,
        learning_rate_warmup_steps=8000,
        average_checkpoints=20,
    )
