"""Sets for a laptop, in pairs: one for a useful model in minutes, one to train for longer."""

from t2t_sbd.hyperparameters import HParams
from t2t_sbd.registry import register_hparams


@register_hparams
def transformer_cpu() -> HParams:
    """2+2 layers of width 128 with rotary positions, under Muon at a peak rate of 0.015."""
    return HParams(
        num_hidden_layers=2,
        hidden_size=128,
        filter_size=256,
        num_heads=4,
        position_encoding="rotary",
        layer_prepostprocess_dropout=0.1,
        attention_dropout=0.0,
        relu_dropout=0.0,
        copy_examples=0.05,
        batch_size=2048,
        optimizer="muon",
        learning_rate_schedule="constant*linear_warmup*linear_decay*rsqrt_warmup*rsqrt_hidden_size",
        learning_rate_constant=1.7,
        learning_rate_warmup_steps=100,
        optimizer_adam_beta2=0.98,
        optimizer_muon_momentum=0.9,
        weight_decay=0.2,
        weight_average=0.05,
        max_epochs=20,
        max_updates=20_000,
        checkpoint_steps=200,
        average_checkpoints=1,
        fit_search=True,
    )


@register_hparams
def transformer_cpu_sbd() -> HParams:
    """`transformer_cpu` with the backward teacher."""
    return transformer_cpu().replace(model="transformer_sbd")


@register_hparams
def transformer_cpu_long() -> HParams:
    """2+2 layers of width 256, at a peak learning rate of 0.01, for 42 epochs."""
    return transformer_cpu().replace(
        hidden_size=256,
        filter_size=512,
        layer_prepostprocess_dropout=0.3,
        learning_rate_constant=1.6,
        max_epochs=42,
    )


@register_hparams
def transformer_cpu_long_sbd() -> HParams:
    """`transformer_cpu_long` with the backward teacher, who learns alone only briefly."""
    return transformer_cpu_long().replace(model="transformer_sbd", sbd_warm_steps=200)
