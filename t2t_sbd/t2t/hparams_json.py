"""A tensor2tensor run's hparams.json and flags."""

import json
import logging
import re
from pathlib import Path
from typing import Any

from t2t_sbd.errors import UserError
from t2t_sbd.hyperparameters import HParams

log = logging.getLogger(__name__)

_NONE: tuple[Any, ...] = (None, "", 0, {})

# What the original's Transformer reads when it translates, and the values that we implement.
_IMPLEMENTED: dict[str, tuple[Any, ...]] = {
    "attention_variables_3d": _NONE,
    "bottom": _NONE,
    "causal_decoder_self_attention": (True,),
    "ffn_layer": ("dense_relu_dense", "conv_hidden_relu"),
    "gumbel_noise_weight": _NONE,
    "hard_attention_k": _NONE,
    "input_modalities": (*_NONE, "default"),
    "max_area_height": (1,),
    "max_area_width": (1,),
    "max_input_seq_length": _NONE,
    "modality": _NONE,
    "multiply_embedding_mode": ("sqrt_depth",),
    "name": _NONE,
    "norm_type": ("layer",),
    "num_area_layers": _NONE,
    "pos": ("timing",),
    "position_features": _NONE,
    "prepend_mode": ("none",),
    "proximity_bias": _NONE,
    "sampling_method": ("argmax",),
    "self_attention_type": ("dot_product",),
    "target_modality": (*_NONE, "default"),
    "top": _NONE,
    "unidirectional_encoder": _NONE,
    "vocab_divisor": (1,),
    "weight_dtype": ("float32",),
    "activation_dtype": ("float32",),
}

# What only its training reads, and the values under which fine-tuning here is the same.
_TRAINING_ONLY: dict[str, tuple[Any, ...]] = {
    "grad_noise_scale": _NONE,
    "optimizer": ("adam", "Adam", "multistep_adam", "MultistepAdam"),
    "scheduled_sampling_prob": _NONE,
    "symbol_dropout": _NONE,
    "weight_decay": _NONE,
    "weight_noise": _NONE,
}

_SAME_FACTORS = {"constant", "linear_warmup", "rsqrt_decay", "rsqrt_hidden_size"}
_NORM_POSITIONS = {("n", "a"): "pre", ("", "an"): "post"}


def read_flags(folder: Path) -> dict[str, str]:
    """Return the trainer's flags, if the run kept them."""
    text = "".join(path.read_text("utf-8") for path in sorted(folder.glob("flags*.txt")))
    return dict(re.findall(r"(?m)^--(\w+)=(.*)$", text))


def read_hparams(folder: Path) -> dict[str, Any]:
    """Return the content of hparams.json."""
    path = folder / "hparams.json"
    if not path.is_file():
        raise UserError(f"{path} is missing. A checkpoint alone does not tell even num_heads.")
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is not a JSON object: {error}.") from None


def convert_hparams(original: dict[str, Any], attention_bias: bool = False) -> HParams:
    """Convert them, and refuse by name whatever would compute something else here."""
    if "num_heads" not in original:
        raise UserError("hparams.json lacks num_heads. It is no Transformer's.")
    width = (0, original.get("hidden_size"))
    implemented = _IMPLEMENTED | {
        "attention_key_channels": width,
        "attention_value_channels": width,
    }
    if refused := _departures(original, implemented):
        raise UserError(f"The model uses {refused}, which t2t-sbd does not implement.")
    if dropped := _departures(original, _TRAINING_ONLY):
        log.info("Translation does not depend on %s, and fine-tuning will not use it.", dropped)

    values = {
        name: declared.kind(original[name])
        for name, declared in HParams.declared().items()
        if original.get(name) is not None and name not in ("model", *_TRAINING_ONLY)
    }
    accumulate = "optimizer_multistep_accumulate_steps"
    values |= {
        accumulate: values.get(accumulate) or 1,
        "max_length": values.get("max_length") or HParams.max_length,
        "layer_norm_position": _norm_position(original),
        "attention_bias": attention_bias,
    }
    return HParams().replace(**values | _schedule(original))


def _departures(original: dict[str, Any], allowed: dict[str, tuple[Any, ...]]) -> str:
    return ", ".join(
        f"{name}={original[name]!r}"
        for name, values in allowed.items()
        if name in original and original[name] not in values
    )


def _norm_position(original: dict[str, Any]) -> str:
    names = ("layer_preprocess_sequence", "layer_postprocess_sequence")
    before, after = (str(original.get(name)).replace("none", "").replace("d", "") for name in names)
    if (before, after) not in _NORM_POSITIONS:
        used = ", ".join(f"{name}={original.get(name)!r}" for name in names)
        raise UserError(f"The model uses {used}, which t2t-sbd does not implement.")
    return _NORM_POSITIONS[before, after]


def _schedule(original: dict[str, Any]) -> dict[str, Any]:
    schedule = original.get("learning_rate_schedule", "legacy")
    factors = {factor.strip() for factor in schedule.split("*")}
    # Another optimizer's rates, such as Adafactor's 0.01 from the first step, would wreck Adam.
    adam = original.get("optimizer", "adam") in _TRAINING_ONLY["optimizer"]
    if adam and "constant" in factors and factors <= _SAME_FACTORS:
        return {}
    if adam and factors == {"legacy"} and original.get("learning_rate_decay_scheme") == "noam":
        constant = 10 * original["learning_rate"]
        return {"learning_rate_schedule": "constant*legacy", "learning_rate_constant": constant}
    log.info("Fine-tuning will use transformer_base's learning rate, not %s.", schedule)
    names = ("learning_rate_schedule", "learning_rate_constant", "learning_rate_warmup_steps")
    return {name: getattr(HParams, name) for name in names}
