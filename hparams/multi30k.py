"""Sets for Multi30k. docs/results.md has their commands and their scores."""

from t2t_sbd.hyperparameters import HParams
from t2t_sbd.registry import hparams_sets, register_hparams


@register_hparams
def transformer_multi30k() -> HParams:
    """A first stage, for --vocab_size=6000: 4+3 layers of width 192 at a constant rate of 0.007."""
    return hparams_sets["transformer_cpu"]().replace(
        num_hidden_layers=4,
        num_decoder_layers=3,
        hidden_size=192,
        filter_size=384,
        layer_prepostprocess_dropout=0.25,
        copy_examples=0.0,
        batch_size=4096,
        learning_rate_schedule="constant*linear_warmup*rsqrt_warmup*rsqrt_hidden_size",
        learning_rate_constant=1.4,
        learning_rate_warmup_steps=200,
        weight_decay=0.3,
        weight_average=0.1,
        checkpoint_steps=400,
    )


@register_hparams
def transformer_multi30k_rdrop() -> HParams:
    """Its second stage, under R-Drop, in which that rate falls to 0. Give it --warm_start_from."""
    return transformer_multi30k().replace(
        rdrop_weight=3.0,
        layer_prepostprocess_dropout=0.2,
        learning_rate_schedule=hparams_sets["transformer_cpu"]().learning_rate_schedule,
        learning_rate_constant=0.7,
        learning_rate_warmup_steps=50,
    )


@register_hparams
def transformer_multi30k_tiny() -> HParams:
    """Transformer-Tiny of Wu et al. (2021), for --vocab_size=10000, at a peak rate of 0.005."""
    return HParams(
        num_hidden_layers=4,
        hidden_size=128,
        filter_size=256,
        num_heads=4,
        layer_norm_position="post",
        layer_prepostprocess_dropout=0.3,
        attention_dropout=0.0,
        relu_dropout=0.0,
        batch_size=8192,
        learning_rate_constant=2.53,
        learning_rate_warmup_steps=2000,
        optimizer_adam_beta2=0.98,
        max_epochs=200,
        max_updates=8000,
        checkpoint_steps=50,  # about one epoch
        average_checkpoints=10,
    )


@register_hparams
def transformer_multi30k_tiny_rdrop() -> HParams:
    """A second stage under R-Drop, at a peak rate of 0.004. Give it --warm_start_from."""
    return transformer_multi30k_tiny().replace(
        rdrop_weight=3.0,
        layer_prepostprocess_dropout=0.25,
        batch_size=4096,
        learning_rate_constant=0.9,
        learning_rate_warmup_steps=400,
        checkpoint_steps=100,
    )
