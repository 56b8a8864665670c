"""--task=summarization, and ROUGE."""

import json
import random

import pytest
from rouge_score.rouge_scorer import RougeScorer
from tiny import GENERATED, TINY_RUN, events, write_corpus, write_text

import t2t_sbd
from t2t_sbd.evaluation.rouge import rouge
from t2t_sbd.export.saved_model import SavedTranslator
from t2t_sbd.runs.folder import RunFolder

SENTENCES = [source for source, _ in GENERATED.train_pairs(None)]


def test_rouge_is_the_librarys_on_ascii_and_knows_other_scripts():
    ours, theirs = SENTENCES[:50], ["Don't_2 " + text.upper() for text in SENTENCES[25:75]]
    scores = list(map(RougeScorer(["rouge1", "rouge2", "rougeL"]).score, theirs, ours))
    expected = {name: 2 * sum(each[name].fmeasure for each in scores) for name in scores[0]}
    assert rouge(ours, [theirs]) == pytest.approx(expected) and expected["rouge2"] > 0
    assert rouge(["我爱猫"], [["我爱狗"]]) == pytest.approx(
        {"rouge1": 200 / 3, "rouge2": 50, "rougeL": 200 / 3}
    )
    assert rouge(["für Öl"], [["fär Öl"], [None], ["nichts"]])["rougeL"] == 50


def test_the_scorer_gives_rouge(command):
    files = {
        "translation": write_text("a", ["a b c d", ""]),
        "reference": write_text("b", ["a c", "x"]),
    }
    assert "ROUGE-L = 33.33" in command("bleu", **files, metric="rouge", check=True).out
    assert json.loads(command("bleu", "--json", **files, metric="rouge").out)["rouge2"] == 0
    command("bleu", **files, metric="rouge", tokenize="zh").refused("--metric=rouge")


def test_a_summariser_reads_long_texts_whole_copies_nothing_and_is_chosen_by_rouge(command):
    generator = random.Random(0)

    def pair(sentences):
        name = generator.choice(["Anna", "Ben"])
        text = " ".join(generator.sample(SENTENCES, sentences))
        return f"{name} wrote at 1830. {text}", f"{name} tells a story."

    pairs, dev = [pair(3) for _ in range(200)] + [pair(60)], [pair(3) for _ in range(10)]
    flags = write_corpus(pairs) | write_corpus(dev, "dev") | {"output_dir": "run"}
    flags["hparams"] = f"transformer_cpu,{TINY_RUN},learning_rate_warmup_steps=10"
    said = command("trainer", **flags, task="summarization", train_steps=100, check=True).err
    assert "Kept 201 training pairs" in said and "Left out" not in said and "BLEU" not in said
    assert "dev ROUGE-L 100.00" in said and events("run/eval")["rouge_l"] == [(100, 100)]
    assert RunFolder("run").checkpoints.ranked()[0].info.dev_score == ("ROUGE-L", 100)

    run = t2t_sbd.Run("run")
    texts = [dev[0][0] + "\nSee {0} at www.example.org.", "", pairs[-1][0], "…"]
    assert len(run.vocabulary.encode(texts)[2]) > 256
    found = [best for (best,) in run.translator().search(texts, words=False)]
    assert [best.text for best in found[:2]] == [dev[0][1], ""] and found[2].parts == 1
    served = SavedTranslator(run.export()).search(texts)
    assert [best.text for (best,) in served] == [best.text for best in found]
    command("trainer", **flags, task="translation").refused("--task=summarization")
    assert "is finished" in command("trainer", **flags, check=True).err
