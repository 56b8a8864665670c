"""t2t-sbd-bleu."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
import sacrebleu
from tiny import GENERATED, write_text

from t2t_sbd.data.lines import read_lines
from t2t_sbd.errors import UserError
from t2t_sbd.evaluation import comparison
from t2t_sbd.evaluation.metrics import make_bleu


def test_bleu_is_sacrebleus(command):
    system = ["The cat sat on the mat today.", "", "It\x85is A dog, not a fox."]
    references = [["The cat sat on a mat today.", "Hi.", "It is a dog, not a fox."], system[::-1]]
    Path("system").write_bytes(("\ufeff" + "\r\n".join(system)).encode())
    given = [f"--reference={write_text(f'ref{i}', lines)}" for i, lines in enumerate(references)]
    for lowercase in (False, True):
        outcome = command("bleu", *given, "--json", translation="system", lowercase=lowercase)
        expected = sacrebleu.corpus_bleu(system, references, lowercase=lowercase).score
        assert 0 < json.loads(outcome.out)["bleu"] == expected < 100
    assert "nrefs:2|case:mixed|eff:no|tok:13a" in command("bleu", *given, translation="system").out
    outcome = command("bleu", translation=write_text("short", system[:2]), reference="ref0")
    outcome.refused("short has 2 lines", "ref0 has 3 lines")


def test_bleu_tokenisers(command):
    def score(system, reference, **flags):
        flags |= {
            "translation": write_text("a", [system]),
            "reference": write_text("b", [reference]),
        }
        return json.loads(command("bleu", "--json", **flags).out)

    assert "tok:zh" in score("两个孩子在公园里玩", "两个孩子在花园里玩")["signature"]
    raw = score("It's a dog's life, they say.", "It's a dog's life, we say.", tokenize="moses-en")
    split = "It &apos;s a dog &apos;s life , {} say ."
    assert raw["bleu"] == score(split.format("they"), split.format("we"), tokenize="none")["bleu"]


@pytest.mark.parametrize(
    ("reference", "tokenize"),
    [
        ("東京都知事選挙の結果が発表された。", "char"),
        ("これはペンです。", "char"),
        ("วันนี้อากาศดีมาก", "char"),
        ("ខ្ញុំស្រឡាញ់អ្នក", "char"),
        ("他在2019年买了一部iPhone手机。", "zh"),
        ("오늘은 날씨가 좋습니다.", "13a"),
        ("The word 猫 means cat.", "13a"),
    ],
)
def test_the_script_chooses_the_tokeniser(reference, tokenize, command):
    system = reference[:-2] + reference[-1]
    flags = {"translation": write_text("a", [system]), "reference": write_text("b", [reference])}
    expected = sacrebleu.corpus_bleu([system], [[reference]], tokenize=tokenize).score
    for more in ({}, {"tokenize": tokenize}):
        report = json.loads(command("bleu", "--json", **flags, **more).out)
        assert f"tok:{tokenize}" in report["signature"] and report["bleu"] == expected


def test_a_tokeniser_that_lacks_a_part_names_it(monkeypatch, tmp_path):
    def offline(*_):
        raise OSError("no network")

    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_ja_mecab.MeCab", None)
    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_spm.SACREBLEU_DIR", str(tmp_path))
    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_spm.download_file", offline)
    with pytest.raises(UserError, match=r"Install sacrebleu\[ja\]"):
        make_bleu("ja-mecab")
    with pytest.raises(UserError, match=r"flores200 needs a model .*no network"):
        make_bleu("flores200")


def test_all_published_scores(command, shared, monkeypatch):
    # chrF takes most of the command's time, and has no published score here.
    monkeypatch.setattr(comparison, "CHRF", lambda **_: sacrebleu.CHRF(char_order=1))
    folder = shared / "data/bleu-check"
    rows = list(csv.DictReader(read_lines(folder / "scores.tsv"), delimiter="\t"))
    assert len(rows) == 24
    for row in rows:
        references = [f"--reference={folder / name}" for name in row["reference"].split(",")]
        flags = {"translation": folder / row["hypothesis"], "tokenize": row["tokenize"]}
        score = json.loads(command("bleu", "--json", *references, **flags).out)["bleu"]
        digits = max(2, len(row["published"].partition(".")[2]))
        assert round(score, digits) == float(row["published"]), row["hypothesis"]


def test_accuracy_at_both_ends():
    pair = ["a b x d e f g y.", "Ja"], ["a b c d e f g h.", "Ja, gut"]
    assert comparison.edge_accuracy(*pair, make_bleu("13a"), False) == pytest.approx(100 * 4 / 6)
    assert comparison.edge_accuracy(*pair, make_bleu("13a"), True) == pytest.approx(100 * 3 / 6)


def test_a_comparison_agrees_with_sacrebleus_own_command(command):
    sources, references = zip(*GENERATED.test_pairs(None), strict=True)
    system = [text.replace("meine", "die") for text in references]
    baseline = [text.replace(" die", " der") for text in references]
    files = {
        "translation": system,
        "baseline": baseline,
        "reference": references,
        "source": sources,
    }
    flags = {name: write_text(name, lines) for name, lines in files.items()}
    report = json.loads(command("bleu", "--json", **flags, plot="lengths.svg", check=True).out)

    line = [sys.executable, "-m", "sacrebleu", "reference", "-i", "baseline", "translation"]
    line += ["-m", "bleu", "chrf", "--paired-bs", "-f", "text", "-w", "3"]
    table = subprocess.run(line, capture_output=True, encoding="utf-8", check=True).stdout
    assert f"p = {report['p_value']:.4f}" in table
    for score in (report["chrf"], report["bleu"], report["baseline"]["bleu"]):
        assert f"{score:.3f} (" in table
    short = [row for row, text in enumerate(sources) if len(text.split()) <= 10]
    expected = sacrebleu.corpus_bleu([system[i] for i in short], [[references[i] for i in short]])
    assert report["by_length"][0] == {
        "lengths": "1-10",
        "sentences": len(short),
        "bleu": expected.score,
    }
    assert "11-20" in Path("lengths.svg").read_text()
    assert "+0.00 BLEU, p = 1.000" in command("bleu", **flags | {"baseline": "translation"}).out
    command("bleu", **flags, plot="source").refused("is an input")
