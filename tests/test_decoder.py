"""t2t-sbd-decoder, Translator and t2t-sbd-bleu."""

import gzip
import json
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
import sacrebleu
from tiny import GENERATED, ROOT, write_text

from t2t_sbd import Translator, UserError
from t2t_sbd.decoding.streaming import read_chunks
from t2t_sbd.decoding.text import split_to_fit, tidy

SOURCES = [source for source, _ in GENERATED.test_pairs(None)][:40]


@pytest.fixture(scope="module")
def translator(sbd_run):
    return Translator.load(sbd_run)


def test_a_translation_does_not_depend_on_its_neighbours(translator):
    together = translator.translate(["", *SOURCES, " \t"])
    assert together == ["", *(translator.translate([text])[0] for text in SOURCES), ""]
    assert translator.translate([]) == []


@pytest.mark.parametrize("texts", ["One string.", [None], ["\ud800"], ["x" * 100_001]])
def test_translator_refuses_what_is_no_list_of_sentences(translator, texts):
    with pytest.raises(UserError, match="texts"):
        translator.translate(texts)


def test_a_moved_run_gives_one_line_for_each_line_of_a_messy_file(command, sbd_run, translator):
    shutil.copytree(sbd_run, "moved é")
    odd = "The dog\rsees\x85my\u2028cat\f."
    lines = [SOURCES[0], "", odd, f"  {SOURCES[1]} "]
    Path("in.gz").write_bytes(gzip.compress(("\ufeff" + "\r\n".join(lines)).encode()))
    outcome = command("decoder", output_dir="moved é", decode_from_file="in.gz", check=True)
    assert outcome.out.splitlines() == translator.translate([SOURCES[0], "", odd, SOURCES[1]])
    assert "Using the " in outcome.err and "dev BLEU" in outcome.err


def test_long_lines_are_split_or_refused_in_place(command, sbd_run, translator):
    write_text("in", [SOURCES[0], " ".join(SOURCES), "word " * 30_000, SOURCES[1]])
    outcome = command("decoder", output_dir=sbd_run, decode_from_file="in", decode_to_file="out")
    each = translator.translate(SOURCES)
    assert Path("out").read_text().split("\n") == [each[0], " ".join(each), "", each[1], ""]
    assert "Line 2 is long: translated in 40 parts" in outcome.err
    outcome.refused("Line 3 has over 100,000 bytes")


def test_an_endless_line_is_read_in_bounded_memory():
    Path("in").write_bytes(b"x" * 30_000_000 + b"\nnext\n")
    tracemalloc.start()
    with Path("in").open("rb") as stream:
        lines = [line for chunk in read_chunks(stream, "in") for line in chunk]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert lines == [(1, None), (2, "next")] and peak < 2_000_000


@pytest.mark.parametrize(
    "text", ["word " * 99 + "end", "字" * 500, "One. Two! " + "x" * 70 + " 三。四"]
)
def test_splitting_loses_nothing(text):
    parts = split_to_fit(text, lambda part: len(part) <= 30)
    assert max(map(len, parts)) <= 30
    assert "".join(parts).replace(" ", "") == text.replace(" ", "")


def test_no_translation_holds_a_line_break():
    assert len(tidy("".join(map(chr, range(0x3000)))).splitlines()) == 1


def test_a_pipe_gets_each_answer_as_it_goes_and_no_noise(sbd_run, translator, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    line = [sys.executable, ROOT / "bin/t2t-sbd-decoder", f"--output_dir={sbd_run}"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(line, **pipes, encoding="utf-8") as process:
        for source in SOURCES[:2]:
            print(source, file=process.stdin, flush=True)
            assert process.stdout.readline() == translator.translate([source])[0] + "\n"
        out, err = process.communicate()
    assert (process.returncode, out, len(err.splitlines())) == (0, "", 1)


def test_refusals_lose_nothing(command, sbd_run):
    shutil.copytree(sbd_run, "run")
    flags = {"output_dir": "run", "decode_from_file": write_text("in", SOURCES)}
    command("decoder", **flags, decode_to_file="./in").refused("is the input")
    command("decoder", **flags, decode_to_file="run/run.json").refused("part of the run")
    command("decoder", **flags, decode_hparams="beam=2").refused("'beam_size'")
    command("decoder", **flags, model="transformer").refused("another model")
    command("decoder", **flags, checkpoint_path="update-150").refused("sbd_warm_steps")
    command("exporter", output_dir="run", checkpoint_path="update-150").refused("sbd_warm_steps")
    command("decoder", output_dir=".").refused("not a run folder")
    Path("in").write_bytes(b"The dog.\nM\xe4dchen\n")
    Path("out").write_text("earlier")
    command("decoder", **flags, decode_to_file="out").refused("in, line 2, is not UTF-8")
    assert Path("out").read_text() == "earlier" and len(list(Path().iterdir())) == 3


def test_n_best_lists_and_scores_of_given_pairs_agree(command, sbd_run):
    flags = {"output_dir": sbd_run, "decode_hparams": "return_beams=True,write_beam_scores=True"}
    found = command("decoder", **flags, decode_from_file=write_text("in", SOURCES[:1]), check=True)
    fields = found.out.rstrip("\n").split("\t")
    texts, scores = fields[::2], [float(field) for field in fields[1::2]]
    assert len(set(texts)) == 4 and scores == sorted(scores, reverse=True)
    write_text("pairs", [f"{SOURCES[0]}\t{texts[0]}", ""])
    scored, blank = command("decoder", **flags, score_file="pairs", check=True).out.splitlines()
    assert float(scored.split("\t")[1]) == pytest.approx(scores[0], abs=1e-4) and blank == ""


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


@pytest.mark.parametrize("launcher", sorted(path.name for path in (ROOT / "bin").iterdir()))
def test_help_does_not_import_tensorflow(launcher):
    line = [sys.executable, "-X", "importtime", ROOT / "bin" / launcher, "--help"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert done.stdout.startswith(f"{launcher}: ") and "\n  --" in done.stdout
    assert "absl" in done.stderr and "tensorflow" not in done.stderr
