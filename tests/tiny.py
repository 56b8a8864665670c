"""Small models, batches and files for the tests."""

import json
import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from t2t_sbd import registry
from t2t_sbd.data.batch import PARENTS, Batch, pad
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.models.base import build_model
from t2t_sbd.models.phases import Point
from t2t_sbd.tokens import EOS

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests/fixtures"
UNTIED = FIXTURES / "checkpoint_untied"
UNTIED_VOCABULARY = UNTIED / "vocab.translate_ende_toy.256.subwords"

VOCAB = 23
IDS = tf.TensorSpec([None, None], tf.int32)
TINY_RUN = (
    "num_hidden_layers=1,hidden_size=48,filter_size=96,batch_size=512,precision=float32,"
    "layer_prepostprocess_dropout=0.05,learning_rate_warmup_steps=100,fit_search=False,"
    "copy_examples=0"
)
NO_DROPOUT = {"layer_prepostprocess_dropout": 0.0, "attention_dropout": 0.0, "relu_dropout": 0.0}
GENERATED = registry.problems["translate_ende_generated"]()


def tiny_model(model="transformer", vocab=VOCAB, seed=0, **changes):
    """Random throughout, so that a bias or a scale that is ignored shows."""
    shape = {"hidden_size": 16, "filter_size": 24, "num_heads": 2, "num_hidden_layers": 1}
    if model == "transformer_bd":
        shape["bd_syntax_weight"] = 0.5
    if model == "transformer_cmlm":
        shape |= {"cmlm_layers": 1, "cmlm_hidden_size": 8, "cmlm_filter_size": 8, "cmlm_heads": 2}
        shape |= {"cmlm_top_k": 2, "cmlm_positions": 12}
    hparams = HParams().replace(model=model, **{"precision": "float32"} | shape | changes)
    keras.utils.set_random_seed(seed)
    built = build_model(hparams, vocab)
    rng = np.random.default_rng(seed)
    for weight in built.named_weights().values():
        weight.assign(weight.numpy() + rng.normal(0, 0.1, weight.shape).astype("float32"))
    return built


def phase_at(model, update=30, teacher_updates=10, stage=None):
    """By default, one in which every term of every model has a weight."""
    stage = int(model.name in ("transformer_sb", "transformer_cmlm")) if stage is None else stage
    return model.phase(Point(update, state={"warm_steps": teacher_updates, "stage": stage}))


def unpacked(sums, replicas):
    """Gradients and losses by name, added up over the replicas."""
    local = replicas.strategy.experimental_local_results
    return sums.packing.unpack([sum(v.numpy() for v in local(pack)) for pack in sums.packs])


def sentences(lengths, seed, vocab=VOCAB):
    rng = np.random.default_rng(seed)
    return [[*rng.integers(2, vocab, length).tolist(), EOS] for length in lengths]


def random_batch(source_lengths=(5, 2, 7, 1), target_lengths=(3, 6, 1, 4), seed=0, parsed=False):
    rng = np.random.default_rng(seed)
    trees = [[1, *(rng.integers(i) + 1 for i in range(1, n))][:n] for n in target_lengths]
    sides = sentences(source_lengths, seed), sentences(target_lengths, seed + 1)
    features = {PARENTS: pad([[*tree, 0] for tree in trees])} if parsed else {}
    return Batch(*map(pad, sides), features)


def batch_for(model, **changes):
    """With a value of every feature that the model reads."""
    batch = random_batch(parsed=True, **changes)
    real, rows = (batch.target > 0).astype("int32"), np.arange(len(batch.target), dtype="int32")
    features = batch.features | {
        "draft": real * (2 + (7 * batch.target + 3) % (VOCAB - 2)),
        "draft_is_forward": real * rows[:, None] % 2,
        **{f"piece_{k}": real * ((batch.target + 5 * k + 1) % VOCAB) for k in range(2)},
        **{f"share_{k}": (batch.target > EOS) * np.int32(3 + 4 * k) for k in range(2)},
        "kind": real * rows[:, None] % 3,
        "cost": real * 3000 * real.sum(axis=1, keepdims=True, dtype="int32"),
    }
    return batch._replace(features={k: features[k] for k in model.batch_features(model.hparams)})


def rows_of(batch, rows):
    """Some of a batch's pairs, without the padding that they do not need."""
    picked = batch.map(lambda field: field[rows])
    source, target = ((side != 0).sum(axis=1).max() for side in picked[:2])
    return picked.map(lambda field: field[:, :target])._replace(source=picked.source[:, :source])


def as_tensors(batch):
    return batch.map(tf.constant)


def log_softmax(logits):
    shifted = np.asarray(logits, "float64") - np.max(logits, axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def smoothed_losses(logits, labels):
    """Each token's label-smoothed cross-entropy, less the labels' own entropy; 0 at padding."""
    q = np.where(np.eye(VOCAB)[labels] == 1, 0.9, 0.1 / (VOCAB - 1))
    return (q * (np.log(q) - log_softmax(logits))).sum(axis=-1) * (labels != 0)


def with_token_changed(ids, row, slot):
    changed = ids.copy()
    changed[row, slot] = 2 + (ids[row, slot] - 1) % (VOCAB - 2)
    return changed


def read_jsonl(path):
    return [json.loads(line) for line in path.read_bytes().split(b"\n") if line]


def write_text(path, lines):
    path = Path(path)
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
    return path


def write_corpus(pairs, name="train"):
    """Writes two files, and returns them as flags."""
    prefix = "dev_" if name == "dev" else ""
    return {
        f"{prefix}source": write_text(f"{name}.en", [pair[0] for pair in pairs]),
        f"{prefix}target": write_text(f"{name}.de", [pair[1] for pair in pairs]),
    }


def isolated(*more):
    """The start of a command line that runs in a network of its own, with only loopback."""
    line = ["unshare", "--net", "--map-root-user", *more]
    if sys.platform != "linux" or subprocess.run([*line, "true"]).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no namespaces here")
    return line


def events(folder):
    """Every summary in a folder, as {tag: [(step, value), ...]} in the order written."""
    found = {}
    for path in sorted(Path(folder).glob("events.out.*"), key=lambda p: p.name):
        for record in tf.data.TFRecordDataset(str(path)):
            event = tf.compat.v1.Event.FromString(record.numpy())
            for value in event.summary.value:
                content = tf.make_ndarray(value.tensor) if value.tensor.dtype else None
                found.setdefault(value.tag, []).append((event.step, content))
    return found
