"""The two-stage decoder, and the systems that the papers compare with, at two sizes.

Each is the recipe of `transformer_cpu` or of `transformer_base_sbd` with another objective.
"""

from t2t_sbd.hyperparameters import HParams
from t2t_sbd.registry import hparams_sets, register_hparams

_SYNTAX_WEIGHT = 0.3
_TWIN = {"model": "transformer_sbd", "sbd_annealing": False, "sbd_logit_weight": 0.0}


def _cpu(**changes: object) -> HParams:
    return hparams_sets["transformer_cpu"]().replace(**changes)


def _base(**changes: object) -> HParams:
    return hparams_sets["transformer_base_sbd"]().replace(**changes)


@register_hparams
def transformer_cpu_bd() -> HParams:
    """The two-stage bidirectional decoder, +BD."""
    return _cpu(model="transformer_bd", bd_sampling_steps=10_000)


@register_hparams
def transformer_base_bd() -> HParams:
    """+BD at base size."""
    return _base(model="transformer_bd")


@register_hparams
def transformer_cpu_bd_de() -> HParams:
    """+BD with a head that learns syntax, +BD+DE. It needs parses of the targets."""
    return transformer_cpu_bd().replace(bd_syntax_weight=_SYNTAX_WEIGHT)


@register_hparams
def transformer_base_bd_de() -> HParams:
    """+BD+DE at base size."""
    return transformer_base_bd().replace(bd_syntax_weight=_SYNTAX_WEIGHT)


@register_hparams
def transformer_cpu_abd() -> HParams:
    """A Transformer adaptation of ABD-NMT."""
    return _cpu(model="transformer_abd")


@register_hparams
def transformer_base_abd() -> HParams:
    """The Transformer adaptation of ABD-NMT at base size."""
    return _base(model="transformer_abd")


@register_hparams
def transformer_cpu_twin() -> HParams:
    """A Transformer adaptation of Twin Networks: SBD's state loss alone, with no annealing."""
    return _cpu(**_TWIN)


@register_hparams
def transformer_base_twin() -> HParams:
    """The Transformer adaptation of Twin Networks at base size."""
    return _base(**_TWIN)


@register_hparams
def transformer_cpu_r2l() -> HParams:
    """Right to left, to rerank with."""
    return _cpu(model="transformer_r2l")


@register_hparams
def transformer_base_r2l() -> HParams:
    """Right to left at base size."""
    return _base(model="transformer_r2l")


@register_hparams
def transformer_cpu_sb() -> HParams:
    """SB-NMT: one decoder that writes from both ends at once."""
    return _cpu(model="transformer_sb")


@register_hparams
def transformer_base_sb() -> HParams:
    """SB-NMT at base size."""
    return _base(model="transformer_sb")


@register_hparams
def transformer_cpu_rt() -> HParams:
    """Two models, one for each direction, that learn to agree."""
    return _cpu(model="transformer_rt")


@register_hparams
def transformer_base_rt() -> HParams:
    """Target-bidirectional agreement at base size."""
    return _base(model="transformer_rt")


@register_hparams
def transformer_cpu_fkd() -> HParams:
    """Our reading of future-aware knowledge distillation."""
    return _cpu(model="transformer_fkd")


@register_hparams
def transformer_base_fkd() -> HParams:
    """Our reading of future-aware knowledge distillation at base size."""
    return _base(model="transformer_fkd")


@register_hparams
def transformer_cpu_past_future() -> HParams:
    """A Transformer adaptation of Past and Future."""
    return _cpu(model="transformer_past_future")


@register_hparams
def transformer_base_past_future() -> HParams:
    """The Transformer adaptation of Past and Future at base size."""
    return _base(model="transformer_past_future")


@register_hparams
def transformer_cpu_cmlm() -> HParams:
    """`transformer_cpu` taught by a fine-tuned BERT."""
    return _cpu(model="transformer_cmlm", checkpoint_steps=1000)


@register_hparams
def transformer_base_cmlm() -> HParams:
    """C-MLM distillation at base size, with the authors' 100,000 updates for each stage."""
    return _base(model="transformer_cmlm", max_updates=200_000, max_epochs=1000)
