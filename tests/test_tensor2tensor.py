"""Taking over tensor2tensor's models, vocabularies, shards and command lines."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tiny import FIXTURES, UNTIED, UNTIED_VOCABULARY, read_jsonl, write_text

from t2t_sbd import Translator
from t2t_sbd.data.batching import BatchStream, Buckets, Position
from t2t_sbd.data.lines import read_lines
from t2t_sbd.data.shards import write_shards
from t2t_sbd.data.store import DataStore, Origin
from t2t_sbd.data.subwords import SubwordVocabulary
from t2t_sbd.layers.order import teacher_forcing
from t2t_sbd.runs.folder import RunFolder

VOCABULARY = "subwords/vocab.translate_ende_multi30k.4096.subwords"


def in_graph(vocabulary, texts, sentences):
    graph = vocabulary.in_graph()
    decoded = graph.detokenize(tf.ragged.constant(sentences, tf.int32)).numpy()
    return graph.tokenize(tf.constant(texts)).to_list(), [text.decode() for text in decoded]


def test_subwords_match_every_recorded_case(reference):
    vocabulary = SubwordVocabulary((reference / VOCABULARY).read_bytes())
    cases = [*read_jsonl(reference / "subwords/cases.jsonl")]
    cases += read_jsonl(reference / "subwords/cases_unicode11.jsonl")
    texts, ids = [case["text"] for case in cases], [case["ids"] for case in cases]
    cases += read_jsonl(reference / "subwords/decode_cases.jsonl")
    sentences, decoded = [case["ids"] for case in cases], [case["decoded"] for case in cases]
    assert (vocabulary.encode(texts), vocabulary.decode(sentences)) == (ids, decoded)
    assert in_graph(vocabulary, texts, sentences) == (ids, decoded)


def test_subwords_in_python_and_in_the_graph_agree_on_random_input():
    vocabulary, rng = SubwordVocabulary(UNTIED_VOCABULARY.read_bytes()), random.Random(0)
    texts = [
        "".join(rng.choices("the  \\_u;09\n\0é我😀.", k=rng.randrange(12))) for _ in range(500)
    ]
    escapes = [vocabulary.ids[piece] for piece in "\\\\\\;;u_0159"]
    pool = [*escapes * 30, *range(vocabulary.size)]
    sentences = [rng.choices(pool, k=rng.randrange(12)) for _ in range(500)]
    sentences.append([vocabulary.ids[piece] for piece in "\\55296;_"])
    assert vocabulary.decode(vocabulary.encode(texts)) == texts
    expected = vocabulary.encode(texts), vocabulary.decode(sentences)
    assert in_graph(vocabulary, texts, sentences) == expected


@pytest.mark.parametrize("release", ["1.2.9", "1.3.2"])
def test_old_releases_need_their_target_space_and_then_match(command, release):
    folder = FIXTURES / f"checkpoint_{release}"
    flags = {"t2t_dir": folder, "vocab_file": UNTIED_VOCABULARY, "output_dir": "run"}
    command("importer", **flags).refused("--target_space_id")
    command("importer", **flags, target_space_id=8, check=True)
    model, recorded = Translator.load("run").model, np.load(folder / "forward.npz")
    source, target = (tf.constant(recorded[name], tf.int32) for name in ("inputs", "targets"))
    logits, _ = model.step(*teacher_forcing(target), model.encode(source))
    real = recorded["targets"] != 0
    np.testing.assert_allclose(logits.numpy()[real.ravel()], recorded["logits"][real], 0, 3e-5)


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"self_attention_type": "dot_product_relative"}, "self_attention_type"),
        ({"pos": "emb"}, "pos='emb'"),
        ({"proximity_bias": True}, "proximity_bias"),
        ({"layer_postprocess_sequence": "dza"}, "layer_postprocess_sequence"),
        ({"attention_key_channels": 16}, "attention_key_channels"),
        ({"num_decoder_layers": 1}, "decoder/layer_1"),
        ({"num_encoder_layers": 2}, "lacks body/encoder/layer_1"),
        ({"filter_size": 65}, "does not fit"),
        ({"shared_embedding_and_softmax_weights": True}, "embeddings"),
    ],
)
def test_what_would_compute_differently_is_refused_by_name(command, changes, phrase):
    shutil.copytree(UNTIED, "t2t")
    original = json.loads(Path("t2t/hparams.json").read_text())
    Path("t2t/hparams.json").write_text(json.dumps(original | changes))
    command("importer", t2t_dir="t2t", vocab_file=UNTIED_VOCABULARY, output_dir="run").refused(
        phrase
    )
    assert not Path("run").exists()


def test_wrong_vocabularies_ids_and_folders_are_refused(command):
    flags = {"t2t_dir": UNTIED, "vocab_file": UNTIED_VOCABULARY, "output_dir": "run"}
    Path("longer").write_bytes(UNTIED_VOCABULARY.read_bytes() + b"'extra_'\n")
    command("importer", **flags | {"vocab_file": "longer"}).refused("has 248 pieces", "has 249")
    command("importer", **flags | {"vocab_file": UNTIED / "val.en"}).refused("not a .subwords")
    command("importer", **flags, target_space_id=8).refused("target space id 0, not 8")
    command("importer", **flags | {"output_dir": UNTIED}).refused("not empty")


def test_the_originals_shards_and_command_lines_work(command, reference, reference_runs):
    Path("data").mkdir()
    shutil.copy(reference / VOCABULARY, "data")
    (shard,) = reference.glob("tfrecords/*-dev-*")
    for split in ("train", "dev"):
        shutil.copy(shard, f"data/ende_captions-{split}-00000-of-00001")
    examples = read_jsonl(reference / "tfrecords/examples.jsonl")
    data = DataStore(Path("data")).get(Origin("ende_captions_rev"))
    assert data.dev == [(e["targets_text"], e["inputs_text"]) for e in examples]
    batch, _ = next(BatchStream(data, Buckets(10**6, 256), 0).read(Position(0, 0)))
    assert sorted(row[row > 0].tolist() for row in batch.source) == sorted(
        example["targets"] for example in examples
    )

    flags = {"data_dir": "data", "problem": "ende_captions", "model": "transformer"}
    flags |= {"hparams_set": "transformer_base", "output_dir": "run"}
    more = {"warm_start_from": reference_runs["checkpoint"], "train_steps": 2, "eval_steps": 1}
    command("trainer", "--generate_data", **flags, **more, hparams="batch_size=256", check=True)
    assert RunFolder("run").checkpoints.ranked()[0].info.dev_bleu > 15
    write_text("in", list(read_lines(reference / "text/val.en"))[1:2])
    search = {"decode_hparams": "beam_size=4,alpha=0.6", "decode_from_file": "in"}
    outcome = command("decoder", **flags, **search, check=True)
    assert outcome.out == "Ein Mann schläft in einem grünen Raum auf einem Sofa.\n"


def test_a_newline_piece_does_not_take_the_apostrophes_id():
    vocabulary = SubwordVocabulary(UNTIED_VOCABULARY.read_bytes() + b"'''\n'\n'\n")
    assert vocabulary.pieces[248:] == ["'", "", ""] and vocabulary.encode(["'"])[0][0] == 248


def test_the_checkpoint_file_chooses_and_adafactors_rate_is_not_inherited(command):
    shutil.copytree(UNTIED, "t2t")
    for path in UNTIED.glob("model.ckpt-450.*"):
        shutil.copy(path, Path("t2t", path.name.replace("model.ckpt-450", "averaged.ckpt-0")))
    Path("t2t/checkpoint").write_text('model_checkpoint_path: "/gone/averaged.ckpt-0"\n')
    changes = {"optimizer": "Adafactor", "learning_rate_schedule": "rsqrt_decay"}
    original = json.loads(Path("t2t/hparams.json").read_text())
    Path("t2t/hparams.json").write_text(json.dumps(original | changes))
    folder = Path("t2t").rename("t2t [old]")  # TensorFlow would read this name as a pattern.
    outcome = command("importer", t2t_dir=folder, vocab_file=UNTIED_VOCABULARY, output_dir="run")
    assert "Imported t2t [old]/averaged.ckpt-0" in outcome.err
    assert "linear_warmup" in RunFolder("run").hparams.learning_rate_schedule


def test_packed_shards_are_refused(command, tmp_path):
    shutil.copy(UNTIED_VOCABULARY, tmp_path)
    (shard,) = write_shards(tmp_path, [{"inputs": [5, 1, 6, 1], "targets": [7, 1, 8, 1]}], 1, 0)
    for split in ("train", "dev"):
        shutil.copy(shard, f"toy-{split}-00000-of-00001")
    command("datagen", problem="toy", data_dir=".").refused("_packed")
