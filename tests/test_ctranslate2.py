"""The CTranslate2 export scores tokens as we do."""

import dataclasses
from pathlib import Path

import ctranslate2
import numpy as np
import pytest
import sentencepiece
import tensorflow as tf
from tiny import GENERATED, tiny_model

from t2t_sbd import Run, Translator, UserError, registry
from t2t_sbd.data.batch import pad
from t2t_sbd.decoding.scoring import token_log_probs
from t2t_sbd.export.ctranslate2 import export_ctranslate2
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.models.transformer import Transformer
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.settings import setting
from t2t_sbd.tokens import EOS

SOURCES, TARGETS = zip(*GENERATED.test_pairs(None)[:30], strict=True)


def assert_same_scores(folder, model, vocabulary):
    sides = [vocabulary.encode(side) for side in (SOURCES, TARGETS)]
    pieces = [[[vocabulary.pieces[i] for i in ids] for ids in side] for side in sides]
    source, target = (tf.constant(pad([[*ids, EOS] for ids in side])) for side in sides)
    theirs = np.concatenate(
        [r.log_probs for r in ctranslate2.Translator(folder).score_batch(*pieces)]
    )
    np.testing.assert_allclose(theirs, token_log_probs(model, source, target)[target > 0], 0, 1e-4)


@pytest.mark.parametrize("quantization", ["float32", "int8"])
def test_the_folder_alone_translates_as_we_do(command, sbd_run, quantization):
    flags = {"output_dir": sbd_run, "format": "ctranslate2", "export_dir": "ct2"}
    command("exporter", **flags, quantization=quantization, check=True)
    command("exporter", **flags).refused("not empty")
    ours, theirs = Translator.load(sbd_run, beam_size=1), ctranslate2.Translator("ct2")
    assert theirs.compute_type.startswith(quantization)
    pieces = sentencepiece.SentencePieceProcessor(model_file="ct2/vocabulary.model")
    found = theirs.translate_batch(pieces.encode(list(SOURCES), out_type=str), beam_size=1)
    translations = pieces.decode([result.hypotheses[0] for result in found])
    same = sum(a == b for a, b in zip(translations, ours.translate(SOURCES), strict=True))
    assert same >= (30 if quantization == "float32" else 26)
    if quantization == "float32":
        assert_same_scores("ct2", ours.model, ours.vocabulary)


@pytest.mark.parametrize(
    "changes",
    [
        {"layer_norm_position": "post", "norm_epsilon": 0.01},
        {"shared_embedding_and_softmax_weights": False, "num_decoder_layers": 2},
        {"attention_bias": True},
        {"position_encoding": "rotary", "layer_norm_position": "post", "num_hidden_layers": 2},
    ],
)
def test_every_layout(untied_run, changes):
    vocabulary = RunFolder(untied_run).vocabulary
    model = tiny_model(vocab=vocabulary.size, **changes)
    export_ctranslate2(model, vocabulary, Path("ct2"), "float32")
    assert_same_scores("ct2", model, vocabulary)


@pytest.mark.parametrize("name", registry.models.names())
def test_every_model_is_reproduced_or_refused_by_name(name, untied_run):
    vocabulary = RunFolder(untied_run).vocabulary
    model = tiny_model(name, vocabulary.size)
    plain = tiny_model(vocab=vocabulary.size).named_weights()
    if model.right_to_left or model.translation_weights().keys() != plain.keys():
        with pytest.raises(UserError, match=f"cannot express {name}"):
            export_ctranslate2(model, vocabulary, Path("ct2"), "float32")
        assert list(Path().iterdir()) == []
    else:
        export_ctranslate2(model, vocabulary, Path("ct2"), "float32")
        assert_same_scores("ct2", model, vocabulary)


def test_what_it_does_not_know_is_refused(untied_run):
    @dataclasses.dataclass(frozen=True)
    class WindowHParams(HParams):
        window: int = setting(500, "", architecture=True)

    class Sharper(Transformer):
        def step(self, *arguments):
            logits, cache = super().step(*arguments)
            return 1.1 * logits, cache

    vocabulary, plain = RunFolder(untied_run).vocabulary, tiny_model().hparams
    windowed = Transformer(WindowHParams(**plain.values()), vocabulary.size)
    for model, reason in [(windowed, "window"), (Sharper(plain, vocabulary.size), "off by")]:
        with pytest.raises(UserError, match=reason):
            export_ctranslate2(model, vocabulary, Path("ct2"), "int8")
    assert list(Path().iterdir()) == []


def test_an_empty_folder_is_filled_in_place_as_a_mount_point_must_be(sbd_run):
    Path("volume").mkdir(0o750)
    before = Path("volume").stat()
    Run(sbd_run).export("volume", format="ctranslate2")
    assert Path("volume").stat()[:2] == before[:2]  # its mode and its inode
    assert ctranslate2.Translator("volume").translate_batch([["▁The"]])[0].hypotheses[0]
    assert not list(Path("volume").glob(".*"))
