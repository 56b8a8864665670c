"""Writing a run as a CTranslate2 model."""

from pathlib import Path
from typing import Any

import numpy as np

from t2t_sbd import atomic
from t2t_sbd.checkpoints import Arrays
from t2t_sbd.data.vocabulary import Vocabulary
from t2t_sbd.errors import UserError, import_extra
from t2t_sbd.layers.embedding import position_signal
from t2t_sbd.models.loading import get_weights
from t2t_sbd.models.transformer import Transformer
from t2t_sbd.tokens import EOS, PAD

_POSITIONS = 2048  # its table has a fixed length; by default it cuts input at 1,024 tokens


def export_ctranslate2(
    model: Transformer, vocabulary: Vocabulary, folder: Path, quantization: str
) -> Path:
    """Makes `folder`, with the model and its vocabulary file."""
    hparams = model.hparams
    if model.right_to_left or model.translating_parts != Transformer.translating_parts:
        raise UserError(
            f"CTranslate2 cannot express {hparams.model}: it has one left-to-right decoder. "
            "Use --format=saved_model."
        )
    if folder.exists() and any(folder.iterdir()):
        raise UserError(f"{folder} is not empty. Give a new --export_dir.")
    specs = import_extra("ctranslate2.specs", "ctranslate2")
    spec = specs.TransformerSpec.from_config(
        (hparams.encoder_layers, hparams.decoder_layers),
        hparams.num_heads,
        pre_norm=hparams.layer_norm_position == "pre",
    )
    weights = get_weights(model)
    _fill_embeddings(spec, model)
    _fill_stack(spec.encoder, weights, "encoder")
    _fill_stack(spec.decoder, weights, "decoder")
    pieces = vocabulary.pieces
    spec.register_source_vocabulary(pieces)
    spec.register_target_vocabulary(pieces)
    spec.config.add_source_eos = True
    spec.config.layer_norm_epsilon = hparams.norm_epsilon
    spec.config.eos_token = pieces[EOS]
    # The start token is never embedded, and no text has an unknown piece.
    spec.config.bos_token = spec.config.decoder_start_token = spec.config.unk_token = pieces[PAD]
    spec.validate()
    spec.optimize(quantization=quantization)
    with atomic.publishing(folder.resolve()) as draft:
        draft.mkdir()
        spec.save(str(draft))
        vocabulary.save(draft)
    return folder


def _fill_embeddings(spec: Any, model: Transformer) -> None:
    embedding = model.embedding
    # CTranslate2's own position signal counts from 1, so it gets ours as a table.
    positions = position_signal(np.arange(_POSITIONS), model.hparams.hidden_size).numpy()
    spec.encoder.position_encodings.encodings = positions + embedding.target_space.numpy()
    spec.decoder.position_encodings.encodings = positions
    spec.encoder.embeddings[0].weight = embedding.source_matrix.numpy()
    spec.decoder.embeddings.weight = embedding.target_matrix.numpy()
    spec.decoder.projection.weight = embedding.output_matrix.numpy()
    spec.decoder.start_from_zero_embedding = True


def _fill_stack(spec: Any, weights: Arrays, stack: str) -> None:
    def norm(target: Any, name: str) -> None:
        target.gamma, target.beta = weights[f"{name}/scale"], weights[f"{name}/bias"]

    def dense(targets: list[Any], prefix: str, names: list[str]) -> None:
        for target, name in zip(targets, names, strict=True):
            target.weight = np.ascontiguousarray(weights[f"{prefix}/{name}/kernel"].T)
            if f"{prefix}/{name}/bias" in weights:
                target.bias = weights[f"{prefix}/{name}/bias"]

    if f"{stack}/norm/scale" in weights:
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
