"""C-MLM distillation, with a tiny BERT of random weights in Hugging Face's layout."""

import json
import math
import re

import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import save_file
from tiny import (
    GENERATED,
    TINY_RUN,
    as_tensors,
    batch_for,
    events,
    log_softmax,
    phase_at,
    random_batch,
    smoothed_losses,
    tiny_model,
    with_token_changed,
    write_corpus,
    write_text,
)

import t2t_sbd
from t2t_sbd.data.batch import pad
from t2t_sbd.data.bpe import learn_bpe
from t2t_sbd.data.pretrained import PretrainedBert
from t2t_sbd.data.word_pieces import cut_down
from t2t_sbd.export.saved_model import SavedTranslator
from t2t_sbd.layers.context import INFERENCE
from t2t_sbd.models.cmlm import TransformerCmlm
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.schedules import peak_rate

PAIRS, DEV = list(GENERATED.train_pairs(None))[:500], list(GENERATED.dev_pairs(None))[:20]
WORDS = sorted({word for pair in PAIRS for word in re.findall(r"\w+|\S", " ".join(pair))})
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "unused", "(", "##lein", *WORDS]


@pytest.fixture
def bert(tmp_path):
    """Writes the folder "bert", and returns its weights."""
    rng, at = np.random.default_rng(0), "bert.encoder.layer.0."
    shapes = {"cls.predictions.bias": [len(WORDS)]}
    for name, rows in {"word": len(WORDS), "position": 40, "token_type": 2}.items():
        shapes[f"bert.embeddings.{name}_embeddings.weight"] = [rows, 16]
    square = [f"attention.self.{x}" for x in ("query", "key", "value")] + ["attention.output.dense"]
    dense = {at + name: [16, 16] for name in square} | {"cls.predictions.transform.dense": [16, 16]}
    dense |= {at + "intermediate.dense": [24, 16], at + "output.dense": [16, 24]}
    for name, shape in dense.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    for name in [
        "bert.embeddings",
        at + "attention.output",
        at + "output",
        "cls.predictions.transform",
    ]:
        shapes |= {f"{name}.LayerNorm.{part}": [16] for part in ("gamma", "beta")}
    arrays = {
        k: rng.normal("gamma" in k, 0.2, shape).astype("float32") for k, shape in shapes.items()
    }
    (tmp_path / "bert").mkdir()
    save_file(arrays, "bert/model.safetensors")
    config = {"model_type": "bert", "hidden_act": "gelu", "hidden_size": 16, "num_hidden_layers": 1}
    config |= {"intermediate_size": 24, "num_attention_heads": 2, "max_position_embeddings": 40}
    write_text("bert/config.json", [json.dumps(config)])
    write_text("bert/tokenizer_config.json", ['{"do_lower_case": false}'])
    write_text("bert/vocab.txt", WORDS)
    return arrays


def plain_bert(arrays, words, segments):
    """The logits [length, words] of one input without padding."""

    def dense(x, name):
        return x @ arrays[f"{name}.weight"].T + arrays[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
        return x * arrays[f"{name}.LayerNorm.gamma"] + arrays[f"{name}.LayerNorm.beta"]

    def gelu(x):
        return x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2

    tables = {
        "word": [*map(WORDS.index, words)],
        "position": range(len(words)),
        "token_type": segments,
    }
    x = sum(arrays[f"bert.embeddings.{k}_embeddings.weight"][list(v)] for k, v in tables.items())
    x, at = norm(x, "bert.embeddings"), "bert.encoder.layer.0."
    q, k, v = (
        np.split(dense(x, f"{at}attention.self.{n}"), 2, 1) for n in ("query", "key", "value")
    )
    mixed = np.hstack([np.exp(log_softmax(q[h] @ k[h].T / 8**0.5)) @ v[h] for h in (0, 1)])
    x = norm(x + dense(mixed, at + "attention.output.dense"), at + "attention.output")
    x = norm(
        x + dense(gelu(dense(x, at + "intermediate.dense")), at + "output.dense"), at + "output"
    )
    x = norm(gelu(dense(x, "cls.predictions.transform.dense")), "cls.predictions.transform")
    return x @ arrays["bert.embeddings.word_embeddings.weight"].T + arrays["cls.predictions.bias"]


def test_the_pieces_are_berts_and_the_teacher_equals_a_plain_bert(bert):
    texts = ["the dog (cat.", "Der Hundlein , Katze."]
    vocabulary = cut_down(PretrainedBert("bert"), texts, learn_bpe(texts, 300, 0))
    source, target = vocabulary.encode(texts)
    pieces = ["▁Der", "▁Hund", "lein", "▁,", "▁Katze", "."]
    assert [vocabulary.pieces[i] for i in target] == pieces and vocabulary.size == 259 + 11
    assert vocabulary.decode(vocabulary.encode(["Ünseen, 猫"])) == ["Ünseen, 猫"]

    hparams = tiny_model("transformer_cmlm").hparams.replace(cmlm_bert="bert")
    sizes = TransformerCmlm.found_settings(hparams)
    model = tiny_model("transformer_cmlm", vocabulary.size, cmlm_bert="bert", **sizes)
    model.initialize(vocabulary)
    ids = pad([[*source, 1, 0, 0]]), pad([[*target, 1, 0]])
    loss = model.objective(model.batch(*ids), phase_at(model, stage=0), INFERENCE).total
    read = ["[CLS] the dog ( cat . [SEP]", "[MASK] Hund ##lein , Katze . [SEP]"]
    logits = plain_bert(bert, " ".join(read).split(), [0] * 7 + [1] * 7)[7]
    names = {"lein": "##lein", "▁": "[UNK]"}
    rows = ["[PAD]", "[SEP]", *["[UNK]"] * 257]
    rows += [names.get(piece, piece.lstrip("▁")) for piece in vocabulary.pieces[259:]]
    expected = -log_softmax(logits[[*map(WORDS.index, rows)]])[target[0]] / 0.15
    assert float(loss) == pytest.approx(expected, rel=1e-5)


def test_a_stored_prediction_has_seen_neither_its_word_nor_the_end_tokens():
    model, batch = tiny_model("transformer_cmlm", cmlm_temperature=0.5), random_batch()

    class Eager:
        def call(self, method, *ids):
            return method(*map(tf.constant, ids), context=INFERENCE).numpy()

    def stored(target):
        (made,) = model.rewrite(batch._replace(target=target), phase_at(model), Eager())
        return np.stack(list(made.features.values()), axis=2)

    before = stored(batch.target)
    np.testing.assert_allclose(before[..., 2:].sum(axis=2), 10_000 * (batch.target > 1), atol=1)
    for slot in (0, 3, 5):
        moved = (stored(with_token_changed(batch.target, 1, slot)) != before)[1, :6].any(axis=1)
        assert not moved[slot] and moved.sum() >= 3


def test_the_students_loss_is_the_papers_mixture_of_two_cross_entropies():
    model = tiny_model("transformer_cmlm", cmlm_weight=0.25)
    batch = batch_for(model)
    log_p, words = log_softmax(model(batch[:2])), batch.target > 1
    labels = smoothed_losses(log_p, batch.target)
    entropy = -0.9 * np.log(0.9) - 0.1 * np.log(0.1 / 22)  # which our cross-entropies leave out
    at = [
        np.take_along_axis(log_p, batch.features[f"piece_{k}"][..., None], 2)[..., 0]
        for k in (0, 1)
    ]
    taught = np.where(words, -0.3 * at[0] - 0.7 * at[1] - entropy, labels)
    total = model.objective(as_tensors(batch), phase_at(model), INFERENCE).total
    assert float(total) == pytest.approx((0.75 * labels + 0.25 * taught).sum(), rel=1e-5)


def test_one_command_tunes_the_teacher_and_then_trains_a_student_that_needs_no_bert(
    command, bert, tmp_path
):
    flags = write_corpus(PAIRS) | write_corpus(DEV, "dev") | {"output_dir": "run"}
    own = "cmlm_bert=bert,cmlm_rate=0.02,cmlm_weight=0.1,cmlm_fine_tuning=0.4"
    flags["hparams"] = f"transformer_cpu_cmlm,{TINY_RUN},learning_rate_warmup_steps=20,{own}"
    command("trainer", **flags, train_steps=300, log_step_count_steps=1, check=True)
    curves = {tag: dict(points) for tag, points in events("run").items()}
    assert curves["losses/masked"][120] < curves["losses/masked"][1] - 1
    rates = [curves["learning_rate"][update] for update in (1, 4, 7, 64)]
    assert rates == pytest.approx([0, 0.01, 0.02, 0.01])
    assert curves["learning_rate"][121] == 0 < curves["learning_rate"][141]
    assert curves["losses/teacher_gap"][121] != 0 and events("run/eval")["bleu"][-1][1] > 30

    (tmp_path / "bert").rename("gone")
    assert "after update 300" in command("trainer", **flags, train_steps=304, check=True).err
    rate = dict(events("run")["learning_rate"])[304]  # The student's decay now spans 184 updates.
    assert rate == pytest.approx(peak_rate(RunFolder("run").hparams) / 184)
    run, texts = t2t_sbd.Run("run"), [source for source, _ in DEV] + ["Ünseen, 猫 dog."]
    served = SavedTranslator(run.export()).search(texts)
    assert [best.text for (best,) in served] == run.translate(texts)

    warm = flags | {"warm_start_from": "run", "train_steps": 4}
    warm["hparams"] = "cmlm_bert=gone"
    command("trainer", **warm | {"output_dir": "moved"}, check=True)
    save_file({name: -array for name, array in bert.items()}, "gone/model.safetensors")
    refused = command("trainer", **warm | {"output_dir": "other"})
    assert refused.status and "cmlm_checksum is" in refused.err


def test_the_minutes_cover_the_teacher_its_predictions_and_the_student(five_slow_minutes, bert):
    hparams = f"transformer_cpu_cmlm,{TINY_RUN},cmlm_bert=bert,cmlm_fine_tuning=0.5"
    updates = five_slow_minutes(**write_corpus(PAIRS), **write_corpus(DEV, "dev"), hparams=hparams)
    assert updates == pytest.approx([150, 150 * 0.7], abs=1.5)
