"""tensor2tensor's sets, with its values."""

from t2t_sbd.hyperparameters import HParams
from t2t_sbd.registry import register_hparams


@register_hparams
def transformer_base() -> HParams:
    """The original's default: pre-norm, at twice the learning rate of the 2017 paper."""
    return HParams()


@register_hparams
def transformer_base_v1() -> HParams:
    """The base model of "Attention Is All You Need": post-norm, with that paper's schedule."""
    return transformer_base().replace(
        layer_norm_position="post",
        attention_dropout=0.0,
        relu_dropout=0.0,
        learning_rate_schedule="constant*legacy",
        learning_rate_constant=1.0,
        learning_rate_warmup_steps=4000,
        optimizer_adam_beta2=0.98,
    )


@register_hparams
def transformer_base_v2() -> HParams:
    """What `transformer_base` meant from release 1.2.9 to 1.6.6."""
    return transformer_base().replace(
        learning_rate_schedule="constant*legacy", optimizer_adam_beta2=0.98
    )


@register_hparams
def transformer_base_single_gpu() -> HParams:
    """Base, with small batches and a long warm-up."""
    return transformer_base().replace(
        batch_size=1024,
        learning_rate_schedule="constant*linear_warmup*rsqrt_decay",
        learning_rate_constant=0.1,
        learning_rate_warmup_steps=16000,
    )


@register_hparams
def transformer_big() -> HParams:
    """Twice as wide as base."""
    return transformer_base().replace(
        hidden_size=1024,
        filter_size=4096,
        num_heads=16,
        layer_prepostprocess_dropout=0.3,
        batch_size=2048,
        average_checkpoints=20,
    )


@register_hparams
def transformer_big_single_gpu() -> HParams:
    """Big, with less dropout and a long warm-up."""
    return transformer_big().replace(
        layer_prepostprocess_dropout=0.1, learning_rate_warmup_steps=16000
    )


@register_hparams
def transformer_small() -> HParams:
    """2+2 layers of width 256."""
    return transformer_base().replace(
        num_hidden_layers=2, hidden_size=256, filter_size=1024, num_heads=4
    )


@register_hparams
def transformer_tiny() -> HParams:
    """2+2 layers of width 128."""
    return transformer_small().replace(hidden_size=128, filter_size=512)
