"""t2t-sbd-decoder and Translator."""

import gzip
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
from tiny import GENERATED, ROOT, write_text

from t2t_sbd import Translator, UserError
from t2t_sbd.cli.line_reader import read_chunks
from t2t_sbd.data.bpe import learn_bpe
from t2t_sbd.text.checks import split_to_fit, tidy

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


@pytest.mark.parametrize("process_text", [True, False])
def test_long_lines_are_split_or_refused_in_place(command, sbd_run, translator, process_text):
    write_text("in", [SOURCES[0], " ".join(SOURCES), "word " * 30_000, SOURCES[1]])
    flags = {"decode_from_file": "in", "decode_hparams": f"process_text={process_text}"}
    outcome = command("decoder", output_dir=sbd_run, **flags, decode_to_file="out")
    each = translator.translate(SOURCES)
    assert Path("out").read_text().split("\n") == [each[0], " ".join(each), "", each[1], ""]
    assert ("Line 2 is long: translated in 40 parts" in outcome.err) != process_text
    outcome.refused("Line 3 has over 100,000 bytes")


def test_a_cut_names_its_side_and_its_limit(command, sbd_run):
    flags = {"decode_from_file": write_text("in", SOURCES[:1]), "output_dir": sbd_run}
    said = command("decoder", **flags, decode_hparams="length_ratio=0.2,extra_length=1").err
    assert "its translation was cut at 0.2 pieces for each" in said and "1 more" in said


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
    outcome = command("decoder", **flags, decode_to_file="out")
    outcome.refused("in, line 2, is not UTF-8")
    assert "Using" not in outcome.err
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


@pytest.mark.parametrize("launcher", sorted(path.name for path in (ROOT / "bin").iterdir()))
def test_help_does_not_start_tensorflow(launcher):
    line = [sys.executable, "-X", "importtime", ROOT / "bin" / launcher, "--help"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert done.stdout.startswith(f"{launcher}: ") and "\n  --" in done.stdout
    assert "absl" in done.stderr and "tensorflow" not in done.stderr


def test_sentences_keep_their_closing_marks():
    parts = split_to_fit('He said "No." Then 他说：“好。”走！！ 了', lambda _: True)
    assert parts == ['He said "No."', "Then 他说：“好。”", "走！！", "了"]


def test_writing_to_an_open_log_keeps_it():
    log = write_text("log", ["earlier"])
    script = (
        "from t2t_sbd.cli.streams import *\nwith writing(Path('/dev/stdout')) as w: w.write(b'new')"
    )
    with log.open("ab") as stream:
        subprocess.run([sys.executable, "-c", script], stdout=stream, check=True)
    assert log.read_text() == "earlier\nnew"


def test_a_separate_accent_is_the_same_text(translator):
    composed, decomposed = translator.search(["The m\xe4n sees.", "The ma\u0308n sees."])
    assert composed[0] == decomposed[0]._replace(score=pytest.approx(decomposed[0].score))


def test_a_space_that_the_model_never_met_is_a_plain_one(translator):
    odd = [SOURCES[0].replace(" ", space) for space in "\xa0\t\u202f\u3000"]
    assert translator.translate(odd) == translator.translate(SOURCES[:1]) * 4
    french = learn_bpe(["Bonjour\xa0! Ça va\xa0?"], 300, 0)
    assert "\xa0" not in french.unknown_whitespace and "\t" in french.unknown_whitespace
