"""Small models, batches and files for the tests."""

import json
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from t2t_sbd import registry
from t2t_sbd.data.batch import Batch, pad
from t2t_sbd.hyperparameters import HParams
from t2t_sbd.models.loading import build_model
from t2t_sbd.tokens import EOS

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests/fixtures"
UNTIED = FIXTURES / "checkpoint_untied"
UNTIED_VOCABULARY = UNTIED / "vocab.translate_ende_toy.256.subwords"

VOCAB = 23
IDS = tf.TensorSpec([None, None], tf.int32)
TINY_RUN = (
    "num_hidden_layers=1,hidden_size=48,filter_size=96,batch_size=512,precision=float32,"
    "layer_prepostprocess_dropout=0.05,learning_rate_warmup_steps=100"
)
NO_DROPOUT = {"layer_prepostprocess_dropout": 0.0, "attention_dropout": 0.0, "relu_dropout": 0.0}
GENERATED = registry.problems["translate_ende_generated"]()


def tiny_model(model="transformer", vocab=VOCAB, seed=0, **changes):
    """Random throughout, so that a bias or a scale that is ignored shows."""
    shape = {"hidden_size": 16, "filter_size": 24, "num_heads": 2, "num_hidden_layers": 1}
    hparams = HParams(model=model, precision="float32", **shape)
    hparams = hparams.replace(**{"bd_syntax_weight": 0.5} | changes)
    keras.utils.set_random_seed(seed)
    built = build_model(hparams, vocab)
    rng = np.random.default_rng(seed)
    for weight in built.named_weights().values():
        weight.assign(weight.numpy() + rng.normal(0, 0.1, weight.shape).astype("float32"))
    return built


def sentences(lengths, seed, vocab=VOCAB):
    rng = np.random.default_rng(seed)
    return [[*rng.integers(2, vocab, length).tolist(), EOS] for length in lengths]


def random_batch(source_lengths=(5, 2, 7, 1), target_lengths=(3, 6, 1, 4), seed=0):
    rng = np.random.default_rng(seed)
    trees = [[1, *(rng.integers(i) + 1 for i in range(1, n))][:n] for n in target_lengths]
    sides = sentences(source_lengths, seed), sentences(target_lengths, seed + 1)
    return Batch(*map(pad, (*sides, [[*tree, 0] for tree in trees])))


def rows_of(batch, rows):
    """Some of a batch's pairs, without the padding that they do not need."""
    picked = [field[rows] for field in batch]
    widths = [(side != 0).sum(axis=1).max() for side in picked[:2]]
    return Batch(picked[0][:, : widths[0]], *(field[:, : widths[1]] for field in picked[1:]))


def as_tensors(batch):
    return Batch(*map(tf.constant, batch))


def log_softmax(logits):
    shifted = np.asarray(logits, "float64") - np.max(logits, axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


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
