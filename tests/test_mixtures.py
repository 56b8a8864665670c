"""Several corpora and dev sets in one run."""

import collections
from pathlib import Path

import pytest
from tiny import GENERATED, TINY_RUN, events, write_corpus, write_text

import t2t_sbd
from t2t_sbd import UserError
from t2t_sbd.data.options import DataOptions
from t2t_sbd.evaluation.metrics import make_bleu

PAIRS = list(GENERATED.train_pairs(None))


def tsv(name, pairs):
    return write_text(name, ["\t".join(pair) for pair in pairs])


def read(**options):
    return list(DataOptions.of(**options).origin().make_problem().train_pairs(Path()))


@pytest.mark.parametrize(
    ("weights", "counts"),
    [((), (90, 10)), ("3,1", (90, 30)), ("1,99", (90, 8910)), ("20,1", (200, 10))],
)
def test_weights_are_shares_and_lose_no_pair(weights, counts):
    parts = [[(f"{name} {i}", "x") for i in range(n)] for name, n in [("a", 90), ("b", 10)]]
    found = read(**write_corpus(parts[0]), corpus=tsv("b.tsv", parts[1]), corpus_weights=weights)
    shares = collections.Counter(source[0] for source, _ in found)
    assert (shares["a"], shares["b"]) == pytest.approx(counts, abs=1)
    assert set(found) == {*parts[0], *parts[1]}


def test_every_corpus_is_read_in_the_direction_of_the_first():
    backwards = tsv("b.tsv", [("de", "en"), ("Katze", "cat")])
    firsts = [
        write_corpus([("dog", "Hund")]),
        {"corpus": [tsv("a.tsv", [("en", "de"), ("dog", "Hund")])]},
    ]
    for first in firsts:
        options = first | {"corpus": [*first.get("corpus", []), backwards]}
        assert read(**options) == [("dog", "Hund"), ("cat", "Katze")]


def test_mistakes_are_refused(command):
    a, b, empty = tsv("a.tsv", PAIRS[:5]), tsv("b.tsv", PAIRS[5:9]), tsv("c.tsv", [("a", "")])
    for weights in ("1", "1,0", "1,x", "1,nan", "1,2,3", "1,1e9"):
        with pytest.raises(UserError, match="--corpus_weights"):
            read(corpus=[a, b], corpus_weights=weights)
    with pytest.raises(UserError, match=r"c\.tsv holds no sentences"):
        read(corpus=[a, empty])
    command("datagen", "--source=a", "--source=b", "--target=c").refused("as many of each")
    command("decoder", "--glossary=a", "--glossary=b").refused("--glossary takes one path")


def test_a_mixture_trains_resumes_and_has_a_curve_for_each_dev_set(command):
    devs = [PAIRS[400:410], PAIRS[410:425]]
    flags = [f"--{k}={v}" for n in (0, 1) for k, v in write_corpus(PAIRS[n:400:2], f"t{n}").items()]
    flags += [f"--dev_corpus={tsv(f'd{n}.tsv', dev)}" for n, dev in enumerate(devs)]
    flags += [
        "--corpus_weights=1,2",
        f"--hparams=transformer_cpu,{TINY_RUN}",
        "--bleu_tokenize=char",
    ]
    err = command("trainer", *flags, output_dir="run", train_steps=30, check=True).err
    assert "t1.en is 66.7% of the mixture: 200 pairs, 2 times each" in err
    for path in Path().glob("[td]*.*"):
        path.unlink()
    command("trainer", output_dir="run", train_steps=60, check=True)
    curves, bleu = events("run/eval"), make_bleu("char")
    translator = t2t_sbd.Run("run").translator("update-60")
    for tag, dev in zip(["bleu", "bleu/2-d1.tsv"], devs, strict=True):
        sources, references = zip(*dev, strict=True)
        expected = bleu.corpus_score(translator.translate(sources), [references]).score
        assert expected > 0 and curves[tag][1:] == [(60, pytest.approx(expected))]
    command("trainer", output_dir="run", bleu_tokenize="13a").refused("--bleu_tokenize=char")
