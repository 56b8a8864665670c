"""A warm start that is given no other setting."""

import numpy as np
import pytest
from tiny import GENERATED, events, write_corpus

import t2t_sbd
from t2t_sbd.data.bpe import grow_bpe
from t2t_sbd.runs.folder import RunFolder
from t2t_sbd.schedules import learning_rate
from t2t_sbd.training.fine_tuning import writes_another_language

PAIRS = list(GENERATED.train_pairs(None))[:400]
CYRILLIC = str.maketrans("abcdefghijklmnopqrstuvwxyz", "абцдефгхийклмнопщрстувшжыз")


def tune(command, parent, pairs, name="tuned", **flags):
    corpus = write_corpus(pairs[30:]) | write_corpus(pairs[:30], "dev")
    return command(
        "trainer", warm_start_from=parent, output_dir=name, **corpus, **flags, check=True
    )


def test_replay_keeps_the_parents_text_while_the_new_is_learnt(command, sbd_run):
    shouted = [(f"{source} now", target.replace(".", " dann dann.")) for source, target in PAIRS]
    flags = {"train_steps": 100, "log_step_count_steps": 100}
    assert "Replaying pairs" in tune(command, sbd_run, shouted, **flags).err
    tune(command, sbd_run, shouted, "forgetful", hparams="replay=0", **flags)
    ours, theirs = (events(f"{name}/eval") for name in ("tuned", "forgetful"))
    parent = RunFolder(sbd_run)
    assert ours["bleu/parent"][0] == (0, pytest.approx(parent.choose()[0].info.dev_bleu))
    assert ours["loss"][-1][1] < ours["loss"][0][1] / 2
    assert ours["loss/parent"][-1][1] < 0.7 * theirs["loss/parent"][-1][1]
    # The teacher goes on fading from where the parent's 750 updates left it.
    assert events("tuned")["sbd/lambda"] == [(n, pytest.approx(150 / (750 + n))) for n in (1, 100)]
    peaks = [learning_rate(run.hparams, 101) for run in (parent, RunFolder("tuned"))]
    assert 0 < peaks[1] < peaks[0] / 2


def test_it_ends_with_the_parents_weights_if_nothing_does_better(command, sbd_run):
    corpus = write_corpus([(source, "Hund") for source, _ in PAIRS if len(source) < 40])
    corpus |= write_corpus(PAIRS[:30], "dev")
    flags = {"hparams": "replay=0", "output_dir": "tuned", **corpus}
    err = command("trainer", warm_start_from=sbd_run, **flags, check=True).err
    assert "Those are the parent's weights" in err
    ours, theirs = (RunFolder(path).choose()[1] for path in ("tuned", sbd_run))
    np.testing.assert_equal(ours, theirs)
    assert "is finished" in command("trainer", output_dir="tuned", check=True).err


def test_a_new_script_gets_pieces_and_no_replay(command, sbd_run):
    russian = [(source, target.lower().translate(CYRILLIC)) for source, target in PAIRS]
    err = tune(command, sbd_run, russian, train_steps=1).err
    assert "Kept 370 " in err and "new language" in err and "Replaying" not in err
    old, new = t2t_sbd.Run(sbd_run), t2t_sbd.Run("tuned")
    assert new.vocabulary.pieces[: old.vocabulary.size] == old.vocabulary.pieces
    texts = [side for pair in PAIRS for side in pair]
    assert new.vocabulary.encode(texts) == old.vocabulary.encode(texts)
    assert grow_bpe(old.vocabulary, texts, 10_000) is old.vocabulary
    ids = new.vocabulary.encode([russian[0][1]])
    assert new.vocabulary.decode(ids) == [russian[0][1]] and len(ids[0]) < len(russian[0][1]) / 2
    assert new.vocabulary.in_graph().tokenize([russian[0][1]]).to_list() == ids
    weights = RunFolder("tuned").choose("update-0")[1]
    for name, theirs in RunFolder(sbd_run).choose()[1].items():
        np.testing.assert_array_equal(weights[name][: len(theirs)], theirs)
    command("trainer", output_dir="tuned", train_steps=2, check=True)


def test_the_length_limit_grows_for_longer_targets():
    tiny = {"hparams": "hidden_size=16,filter_size=16", "train_steps": 1}
    parent = t2t_sbd.train(**tiny, corpus=PAIRS[:60], output_dir="parent")
    longer = [(source, " ".join([target] * 3)) for source, target in PAIRS[:60]]
    t2t_sbd.train(warm_start_from="parent", corpus=longer, output_dir="tuned", train_steps=1)
    source, target = (
        np.array([len(ids) + 1 for ids in parent.vocabulary.encode(side)])
        for side in zip(*longer, strict=True)
    )

    def share_within_limit(run):
        search = RunFolder(run).record.decode_defaults
        return np.mean(target <= np.ceil(search["length_ratio"] * source) + search["extra_length"])

    assert share_within_limit("parent") < 0.5 and share_within_limit("tuned") > 0.95


def test_another_domain_is_not_taken_for_another_language(shared):
    def dev(name):
        return [("", line) for line in (shared / "data" / name).read_text().split("\n")[:500]]

    captions, talks = dev("multi30k/val.de"), dev("iwslt14-de-en/valid.de")
    assert not writes_another_language(captions, talks)
    assert not writes_another_language(talks, captions)
    for other in ("multi30k/val.en", "iwslt14-de-en/valid.en", "iwslt15-en-vi/tst2012.vi"):
        assert writes_another_language(talks, dev(other))
