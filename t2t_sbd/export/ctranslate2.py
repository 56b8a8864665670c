"""Writing a run as a CTranslate2 model, if CTranslate2 is known to reproduce it."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from t2t_sbd import atomic
from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.decoding.scoring import token_log_probs
from t2t_sbd.errors import UserError, import_extra
from t2t_sbd.layers import rotary
from t2t_sbd.layers.embedding import position_signal
from t2t_sbd.models.base import TranslationModel
from t2t_sbd.runs.format import Arrays
from t2t_sbd.tokens import EOS, PAD

_POSITIONS = 2048  # Its table has a fixed length. By default it cuts input at 1,024 tokens.
_TOLERANCE = 2e-3  # of a token's log-probability
_KNOWN_SETTINGS = {
    *("model", "hidden_size", "filter_size", "num_heads", "num_hidden_layers"),
    *("num_encoder_layers", "num_decoder_layers", "layer_norm_position", "norm_epsilon"),
    *("position_encoding", "attention_bias", "shared_embedding_and_softmax_weights"),
}
"""The architecture settings that the code below carries over."""


def export_ctranslate2(
    model: TranslationModel, vocabulary: Vocabulary, folder: Path, quantization: str
) -> Path:
    """Make `folder`, with the model and its vocabulary file.

    A model is refused unless the architecture of what translates is known here, every weight finds
    a place, and CTranslate2 then scores some random sentences as the model does.
    """
    if model.right_to_left:
        raise _refusal(model, "it writes from right to left")
    declared = model.hparams.declared()
    shape = {name for name in model.hparams.architecture() if not declared[name].training_only}
    if unknown := shape - _KNOWN_SETTINGS:
        raise _refusal(model, f"nothing there stands for {min(unknown)}")
    if not atomic.is_vacant(folder):
        raise UserError(f"{folder} is not empty. Give a new --export_dir.")
    with atomic.publishing(folder.resolve()) as new:
        with tempfile.TemporaryDirectory(dir=new.parent) as exact:
            _save(model, vocabulary, exact, "float32")
            _compare(model, vocabulary, exact)
        new.mkdir()
        _save(model, vocabulary, str(new), quantization)
        vocabulary.save(new)
    return folder


def _refusal(model: TranslationModel, reason: str) -> UserError:
    return UserError(
        f"CTranslate2 cannot express {model.hparams.model}: {reason}. Use --format=saved_model."
    )


def _save(model: TranslationModel, vocabulary: Vocabulary, folder: str, quantization: str) -> None:
    weights = {name: weight.numpy() for name, weight in model.translation_weights().items()}
    try:
        spec = _specification(model.hparams, weights)
    except KeyError as error:
        raise _refusal(model, f"it lacks {error.args[0]}") from None
    if weights:
        raise _refusal(model, f"there is no place for {min(weights)}")
    pieces = vocabulary.pieces
    spec.register_source_vocabulary(pieces)
    spec.register_target_vocabulary(pieces)
    spec.config.add_source_eos = True
    spec.config.layer_norm_epsilon = model.hparams.norm_epsilon
    spec.config.eos_token = pieces[EOS]
    # Our decoders start from PAD, and no text has an unknown piece.
    spec.config.bos_token = spec.config.decoder_start_token = spec.config.unk_token = pieces[PAD]
    spec.validate()
    spec.optimize(quantization=quantization)
    spec.save(folder)


def _compare(model: TranslationModel, vocabulary: Vocabulary, folder: str) -> None:
    """Refuse a model whose own code computes something else from the same weights."""
    ids = {piece: index for index, piece in enumerate(vocabulary.pieces) if index > EOS and piece}
    sides = np.random.default_rng(0).choice(list(ids.values()), (2, 4, 12))
    pieces = [[[vocabulary.pieces[i] for i in row] for row in side] for side in sides]
    translator = import_extra("ctranslate2", "ctranslate2").Translator(folder)
    theirs = [result.log_probs for result in translator.score_batch(*pieces)]
    ended = np.pad(sides, [(0, 0), (0, 0), (0, 1)], constant_values=EOS).astype("int32")
    gap = np.abs(token_log_probs(model, *map(tf.constant, ended)).numpy() - theirs).max()
    if not gap <= _TOLERANCE:
        raise _refusal(model, f"its log-probabilities there are off by {gap:.2g}")


def _specification(hparams: Any, weights: Arrays) -> Any:
    """Move the weights out of `weights` into a new specification."""
    specs = import_extra("ctranslate2.specs", "ctranslate2")
    layout = {"num_heads": hparams.num_heads, "pre_norm": hparams.layer_norm_position == "pre"}
    if hparams.position_encoding == "rotary":  # To CTranslate2, 0 dimensions means all of them.
        layout |= {"rotary_dim": 0, "rotary_interleave": False, "rotary_base": rotary.BASE}
    spec = specs.TransformerSpec(
        specs.TransformerEncoderSpec(hparams.encoder_layers, **layout),
        specs.TransformerDecoderSpec(hparams.decoder_layers, **layout),
    )
    _fill_embeddings(spec, weights, hparams)
    _fill_stack(spec.encoder, weights, "encoder")
    _fill_stack(spec.decoder, weights, "decoder")
    return spec


def _fill_embeddings(spec: Any, weights: Arrays, hparams: Any) -> None:
    numbers = (0, 0, 0) if hparams.shared_embedding_and_softmax_weights else (0, 1, 2)
    matrices = {number: weights.pop(f"embedding/matrices/{number}") for number in set(numbers)}
    source, target, output = (matrices[number] for number in numbers)
    spec.encoder.embeddings[0].weight = source
    spec.decoder.embeddings.weight = target
    spec.decoder.projection.weight = output
    if hparams.position_encoding == "sinusoidal":
        # CTranslate2's own position signal counts from 1, so it gets ours as a table.
        signal = position_signal(np.arange(_POSITIONS), hparams.hidden_size).numpy()
        spec.encoder.position_encodings.encodings = signal + weights.pop("embedding/target_space")
        spec.decoder.position_encodings.encodings = signal
        spec.decoder.start_from_zero_embedding = True


def _fill_stack(spec: Any, weights: Arrays, stack: str) -> None:
    def norm(target: Any, name: str) -> None:
        target.gamma, target.beta = weights.pop(f"{name}/scale"), weights.pop(f"{name}/bias")

    def dense(targets: list[Any], prefix: str, names: list[str]) -> None:
        for target, name in zip(targets, names, strict=True):
            target.weight = np.ascontiguousarray(weights.pop(f"{prefix}/{name}/kernel").T)
            if f"{prefix}/{name}/bias" in weights:
                target.bias = weights.pop(f"{prefix}/{name}/bias")

    if hasattr(spec, "layer_norm"):
        norm(spec.layer_norm, f"{stack}/norm")
    for index, layer in enumerate(spec.layer):
        block = f"{stack}/blocks/{index}"
        norm(layer.self_attention.layer_norm, f"{block}/attention_norm")
        dense(layer.self_attention.linear, f"{block}/attention", ["qkv", "merge"])
        if stack == "decoder":
            norm(layer.attention.layer_norm, f"{block}/cross_norm/0")
            dense(layer.attention.linear, f"{block}/cross/0", ["q", "kv", "merge"])
        norm(layer.ffn.layer_norm, f"{block}/feed_forward_norm")
        linears = [layer.ffn.linear_0, layer.ffn.linear_1]
        dense(linears, f"{block}/feed_forward", ["expand", "contract"])
