"""t2t-sbd-datagen: vocabularies, filters, the held-out dev set, shards and their reuse."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tiny import GENERATED, write_corpus, write_text

from t2t_sbd.data import shards
from t2t_sbd.data.bpe import learn_bpe
from t2t_sbd.data.files_problem import FilesProblem
from t2t_sbd.data.lines import read_lines
from t2t_sbd.data.prepared import PreparedData, read_manifest
from t2t_sbd.data.store import DataStore

PAIRS = list(GENERATED.train_pairs(None))[:200]


def prepare(command, **flags):
    outcome = command("datagen", **flags, check=True)
    return PreparedData.open(Path(outcome.out.strip())), outcome.err


def stored_ids(paths, name="inputs"):
    records = tf.data.TFRecordDataset([str(path) for path in paths])
    examples = (tf.train.Example.FromString(record.numpy()) for record in records)
    return [list(example.features.feature[name].int64_list.value) for example in examples]


def stored_pairs(data):
    sides = (data.vocabulary.decode(stored_ids(data.shards, n)) for n in ("inputs", "targets"))
    return list(zip(*sides, strict=True))


def test_any_text_round_trips_in_python_and_in_the_graph():
    vocabulary, rng = learn_bpe([side for pair in PAIRS for side in pair], 400, 0), random.Random(0)
    alphabet = "ab  ä\t\0\r我ế\u0301😀，２ﬁ"
    texts = ["</s> <pad> <unk>", *("x" + "".join(rng.choices(alphabet, k=12)) for _ in range(300))]
    ids = vocabulary.encode(texts)
    assert min(map(min, ids)) > 2
    assert vocabulary.decode(ids) == texts
    graph = vocabulary.in_graph()
    assert graph.tokenize(texts).to_list() == ids
    assert [text.decode() for text in graph.detokenize(graph.tokenize(texts)).numpy()] == texts


@pytest.mark.parametrize("file", ["iwslt15-zh-en/dev2010.zh", "iwslt15-en-vi/tst2012.vi"])
def test_chinese_and_vietnamese_survive(file, shared):
    lines = [line.strip() for line in read_lines(shared / "data" / file)]
    vocabulary = learn_bpe(lines[:500], None, sum(len(line.encode()) for line in lines[:500]))
    assert vocabulary.decode(vocabulary.encode(lines)) == lines


def test_vocabulary_size_is_lowered_or_refused(command):
    data, said = prepare(command, **write_corpus(PAIRS), vocab_size=50_000)
    assert data.vocabulary.size < 2000
    assert f"cannot fill 50000 pieces; lowered to {data.vocabulary.size}" in said
    outcome = command("datagen", **write_corpus(PAIRS), vocab_size=100)
    outcome.refused("--vocab_size=")
    least = int(outcome.err.split("--vocab_size=")[-1].split()[0])
    assert prepare(command, **write_corpus(PAIRS), vocab_size=least)[0].vocabulary.size == least


def test_dev_is_held_out_deterministically_and_wholly(command):
    doubled = PAIRS + [(source, f"{target} Ja.") for source, target in PAIRS]
    data, _ = prepare(command, **write_corpus(doubled))
    assert len(data.dev) == 10
    held = {source for source, _ in data.dev}
    assert sorted(stored_pairs(data)) == sorted(pair for pair in doubled if pair[0] not in held)
    assert prepare(command, **write_corpus(doubled), data_dir="other")[0].dev == data.dev


def test_bad_pairs_are_dropped_whole_and_counted_but_dev_pairs_never(command):
    bad = [("", "Ja."), ("Yes.", " "), ("dog " * 300, "Hund " * 300), ("No.", "Hund " * 40)]
    bad.append(("x" * 100_000, "y"))
    dev = [PAIRS[0], PAIRS[1], *bad]
    data, said = prepare(command, **write_corpus(bad + PAIRS), **write_corpus(dev, "dev"))
    assert sorted(stored_pairs(data)) == sorted(PAIRS)
    assert "2 empty on a side, 2 too long, 1 unbalanced" in said
    assert "2 training pairs also occur in dev" in said
    assert data.dev == [(source.strip(), target.strip()) for source, target in dev]


def test_an_invisible_side_is_empty(command):
    unseen = [("\u200b", "Ja."), ("Yes.", "\ufeff \u00ad"), ("\u3164\u200e", "Nein.")]
    data, said = prepare(command, **write_corpus(unseen + PAIRS), **write_corpus(PAIRS[:1], "dev"))
    assert sorted(stored_pairs(data)) == sorted(PAIRS) and "3 empty on a side" in said


def test_wrong_sides_and_leaks_are_told_at_every_start(command):
    train, dev = write_corpus(PAIRS[:150]), PAIRS[150:153]
    said = prepare(command, **train, **write_corpus(dev, "dev"))[1]
    assert "swapped" not in said and "occur" not in said and "copy" not in said
    leaked = [(PAIRS[0][0].upper().replace(" ", "  "), PAIRS[0][1]), (PAIRS[1][0], "Anders."), *dev]
    assert "2 dev sources occur in" in prepare(command, **train, **write_corpus(leaked, "dev"))[1]
    swapped = write_corpus([pair[::-1] for pair in dev], "dev")
    for _ in range(2):
        assert "dev set looks swapped" in prepare(command, **train, **swapped)[1]
    command("datagen", source="train.en", target="./train.en").refused("both the source and")
    copies = write_corpus([(source, source) for source, _ in PAIRS])
    assert "same text on both sides" in prepare(command, **copies)[1]


def test_data_of_earlier_readers_serves_its_runs_and_new_ones_only_if_alike(command, monkeypatch):
    def by_earlier_readers(pairs):
        with monkeypatch.context() as patch:
            patch.setattr("t2t_sbd.data.store._READERS_VERSION", 1)
            patch.setattr(FilesProblem, "train_pairs", lambda *_: pairs)
            return prepare(command, **flags)[0]

    flags = write_corpus(PAIRS)
    alike = by_earlier_readers(PAIRS)
    for _ in range(2):
        assert prepare(command, **flags)[0].folder == alike.folder

    flags = write_corpus([*PAIRS, ("A <b>dog</b>.", "Ein <b>Hund</b>.")])
    stale = by_earlier_readers([*PAIRS, ("A dog.", "Ein Hund.")])
    fresh, said = prepare(command, **flags)
    assert "now give other pairs" in said
    assert ("A <b>dog</b>.", "Ein <b>Hund</b>.") in stored_pairs(fresh) + fresh.dev
    assert prepare(command, **flags)[0].folder == fresh.folder
    store = DataStore(Path("t2t_data"))
    resumed = store.get(store.origins()[0], stale.vocabulary, used_before=stale.folder.name)
    assert resumed.digest == stale.digest != fresh.digest


def test_columns_are_part_of_what_names_prepared_data(command):
    write_text("a.tsv", [f"{n}\t{s}\t{t}" for n, (s, t) in enumerate(PAIRS[1:])])
    flags = {"corpus": "a.tsv", "dev_corpus": write_text("dev.tsv", ["\t".join(PAIRS[0])])}
    command("datagen", **flags).refused("--columns", PAIRS[1][0])
    command("datagen", **flags, columns="0,1").refused("numbers from 1")
    command("datagen", **write_corpus(PAIRS), columns="1,2").refused("--corpus")
    data, _ = prepare(command, **flags, columns="2,3")
    assert (sorted(stored_pairs(data)), data.dev) == (sorted(PAIRS[1:]), PAIRS[:1])
    data, _ = prepare(command, **flags, columns="3,2")
    assert (sorted(stored_pairs(data)), data.dev) == (
        sorted(p[::-1] for p in PAIRS[1:]),
        [PAIRS[0][::-1]],
    )


def test_messy_files_give_the_same_shards(command):
    clean, _ = prepare(command, **write_corpus(PAIRS))
    folder = Path("mes données é")
    folder.mkdir()
    lines = [f"{source} \t{target}" for source, target in PAIRS]
    lines[50:50] = ["", "\t"]
    (folder / "a b.tsv").write_text("\ufeff" + "\r\n".join(lines), encoding="utf-8", newline="")
    messy, _ = prepare(command, corpus=folder / "a b.tsv", data_dir=folder / "[data]")
    assert messy.vocabulary.pieces == clean.vocabulary.pieces
    assert (messy.dev, messy.shards[0].read_bytes()) == (clean.dev, clean.shards[0].read_bytes())


def test_a_refusal_leaves_nothing_behind(command):
    flags = write_corpus(PAIRS)
    write_text(flags["target"], [pair[1] for pair in PAIRS[1:]])
    command("datagen", **flags).refused("200 lines", "199 lines")
    command("datagen", source="nowhere", target="nothing").refused("nowhere", "No such file")
    command("datagen", **write_corpus([])).refused("no pair")
    assert [path.name for path in Path("t2t_data").iterdir() if path.name != ".lock"] == []


def test_prepared_data_is_reused_only_while_the_text_is_the_same(command):
    first, _ = prepare(command, **write_corpus(PAIRS), vocab_size=400)
    again, said = prepare(command, **write_corpus(PAIRS))
    assert (again.folder, said) == (
        first.folder,
        "Using the data prepared with --vocab_size=400.\n",
    )
    changed = [(source.replace("dog", "fox"), target) for source, target in PAIRS]
    flags = write_corpus(changed)
    second, _ = prepare(command, **flags, vocab_size=400)
    assert set(stored_pairs(second)) <= set(changed)
    assert first.folder.exists()
    flags["source"].unlink()
    command("datagen", **flags).refused("train.en", "No such file")
    flags["target"].unlink()
    assert prepare(command, **flags)[0].folder == second.folder


def test_newer_formats_and_damaged_shards_are_refused(command):
    flags = write_corpus(PAIRS)
    data, _ = prepare(command, **flags)
    data.shards[0].write_bytes(data.shards[0].read_bytes()[:-9])
    command("datagen", **flags).refused(data.shards[0].name, "damaged")
    manifest = read_manifest(data.folder) | {"format_version": 99}
    (data.folder / "manifest.json").write_text(json.dumps(manifest))
    command("datagen", **flags).refused("newer")
    (data.folder / "manifest.json").write_text("{")
    command("datagen", **flags).refused("manifest.json is damaged")


def test_a_run_finds_its_own_folder_among_later_preparations(command):
    flags = write_corpus([*PAIRS, ("dog " * 300, "Hund " * 300)])
    own, _ = prepare(command, **flags)
    assert prepare(command, **flags, max_length=512)[0].digest != own.digest
    prepare(command, **flags, vocab_size=400)
    store = DataStore(Path("t2t_data"))
    (origin,) = store.origins()
    assert store.get(origin, own.vocabulary, used_before=own.folder.name).digest == own.digest
    assert store.get(origin).vocabulary.size == own.vocabulary.size != 400


def test_shards_are_a_shuffle_of_the_whole_corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "_PAIRS_PER_SHARD", 500)
    paths = shards.write_shards(tmp_path, ({"inputs": [n]} for n in range(4000)), 4000, seed=0)
    order = np.ravel(stored_ids(paths))
    assert len(paths) == 8 and sorted(order) == list(range(4000))
    assert abs(np.corrcoef(order, np.arange(4000))[0, 1]) < 0.06
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.06


def test_a_users_problem_is_found_and_never_stale(command):
    Path("usr").mkdir()
    Path("usr/__init__.py").write_text("from . import mine\n")
    Path("usr/mine.py").write_text(
        "from t2t_sbd.data.problem import Problem\n"
        "from t2t_sbd.data.sentence_files import read_pairs\n"
        "from t2t_sbd.registry import register_problem\n"
        "@register_problem\n"
        "class MyOwnCorpus(Problem):\n"
        "    def train_pairs(self, tmp_dir):\n"
        "        return read_pairs(tmp_dir / 'train.en', tmp_dir / 'train.de')\n"
    )
    flags = {"problem": "my_own_corpus", "t2t_usr_dir": "usr"}
    write_corpus(PAIRS[:100])
    assert len(stored_pairs(prepare(command, **flags, tmp_dir=".")[0])) == 95
    write_corpus(PAIRS)
    assert len(stored_pairs(prepare(command, **flags)[0])) == 190
    command("datagen", problem="my_own_corpsu").refused("'my_own_corpus'")


def test_generated_problem_has_distinct_splits_with_reordering_and_agreement():
    train, dev = dict(GENERATED.train_pairs(None)), dict(GENERATED.dev_pairs(None))
    assert len(train) == 3000 and not train.keys() & dev.keys()
    german = " ".join(train.values())
    for phrase in [
        "mit den Kindern",
        "mit der Frau",
        "meinen großen",
        "gesehen hat.",
        "Vielleicht",
    ]:
        assert phrase in german
    for mistake in ["mit die", "mit das", "den Kinder ", "der Kind ", "die Mann"]:
        assert mistake not in german
