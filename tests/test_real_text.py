"""Real text through a model: search's constraints, the interfaces, words, MBR and teaching."""

import itertools
import json
import random
import re
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
import tensorflow as tf
from tiny import FIXTURES, GENERATED, TINY_RUN, tiny_model, write_text

import t2t_sbd
from t2t_sbd import Translator, UserError
from t2t_sbd.data.word_links import word_links
from t2t_sbd.decoding.constraints import Constraints
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.decoding.selectors import pairwise_chrf
from t2t_sbd.export.saved_model import SavedTranslator

SOURCES, REFERENCES = zip(*GENERATED.test_pairs(None)[:40], strict=True)
MESSY = [
    " ".join(SOURCES[:3]) + "\n\n" + SOURCES[3].upper(),
    "The <b>dog</b> sees {0}, 4817 cats 🙂 and https://example.org/x.",
    "the dog " * 200,
    " ".join(SOURCES * 5),
    "12:45",
    "",
    "\u200b出口",
]


@pytest.fixture(scope="module")
def taught(made_once, data_dir):
    flags = {"data_dir": data_dir, "train_steps": 700, "local_eval_frequency": 700}
    flags["hparams"] = f"transformer_cpu,{TINY_RUN},num_hidden_layers=2,copy_examples=0.5"
    return t2t_sbd.Run(made_once("taught", "trainer", "output_dir", **flags))


def allowed(constraints, tokens, source=(9, 8, 1)):
    """Whether search could write these tokens, and its state after them."""
    allowance = constraints.allowance(tf.constant([source]))
    state = constraints.start(tf.constant([source]), allowance, 1, tf.constant([False]))
    for token in tokens:
        if constraints.forbids(state[:, 0], tf.constant([[token]]), tf.constant(False)):
            return False, state
        state = constraints.advance(state, tf.constant([[token]]), allowance)
    return True, state


@pytest.mark.parametrize("backward", [False, True])
def test_the_bytes_that_search_may_write_are_exactly_utf8(backward):
    edges = [0x41, 0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC1, 0xC2, 0xDF, 0xE0, 0xED, 0xEE]
    edges += [0xF0, 0xF3, 0xF4, 0xF5]
    texts = np.array(list(itertools.product(edges, repeat=4)), "int32")
    constraints = Constraints([*range(256), -1], [])
    allowance = tf.fill([len(texts), 16], 99)
    state = constraints.start(0 * allowance, allowance, 1, tf.fill([len(texts)], backward))
    refused, written = np.zeros(len(texts), bool), texts[:, ::-1] if backward else texts
    for tokens in np.pad(written, [(0, 0), (0, 1)], constant_values=256).T[:, :, None]:
        refused |= constraints.forbids(state[:, 0], tokens, tf.constant(False))[:, 0]
        state = constraints.advance(state, tf.constant(tokens), allowance)
    valid = [bytes(row).decode(errors="ignore").encode() == bytes(row) for row in texts.tolist()]
    np.testing.assert_array_equal(~refused, valid)


@pytest.mark.parametrize(("unit", "times"), [(1, 3), (2, 3), (3, 2), (7, 2), (16, 1)])
def test_a_unit_repeats_only_so_often_unless_the_source_does(unit, times):
    constraints, tokens = Constraints([-1] * 30, [0]), list(range(10, 10 + unit))
    assert allowed(constraints, tokens * times)[0]
    assert not allowed(constraints, tokens * (times + 1))[0]
    assert allowed(constraints, tokens * 4, source=[*tokens * 4, 1])[0]


def test_a_placeholder_may_come_once_if_the_source_has_it():
    constraints = Constraints([-1] * 20 + list(range(10)), [0])
    assert allowed(constraints, [22, 10, 21], source=[21, 9, 22, 1])[0]
    assert not allowed(constraints, [22, 10, 22], source=[21, 9, 22, 1])[0]
    assert not allowed(constraints, [23], source=[21, 9, 22, 1])[0]


def test_zeros_may_run_longer_and_a_hypothesis_that_keeps_looping_must_end():
    constraints = Constraints([-1] * 30, [0], zeros=[5])
    assert allowed(constraints, [5] * 7)[0] and not allowed(constraints, [5] * 12)[0]
    stubborn = [10, 10, 10, 11, 11, 11, 12, 12, 12]
    assert allowed(constraints, [*stubborn, 1])[0] and not allowed(constraints, [*stubborn, 13])[0]


@pytest.mark.parametrize("search", [{"beam_size": 1}, {}, {"sampling_temp": 1.0}])
def test_even_a_random_model_neither_loops_nor_breaks_a_character(search):
    vocabulary = t2t_sbd.Run(FIXTURES / "format_1/run").vocabulary
    model = tiny_model(vocab=vocabulary.size)
    faults = []
    for flag in (False, True):
        options = DecodeOptions(extra_length=30, process_text=flag, **search)
        lines = Translator(model, vocabulary, options).translate(SOURCES)
        faults.append(sum(bool(re.search(r"\ufffd|(.{3,}?)\1{4}", line)) for line in lines))
    assert faults[0] > 0 == faults[1]


def test_a_paragraph_and_capitals_translate_as_their_sentences_do(taught):
    each = taught.translate(SOURCES[:4])
    assert taught.translate(MESSY[:1]) == [
        " ".join(each[:3]) + "\n\n" + each[3].replace("ß", "ẞ").upper()
    ]
    assert taught.translate([SOURCES[0].title()]) == each[:1]
    assert taught.translate(MESSY[:1], process_text=False) != taught.translate(MESSY[:1])


def test_a_taught_model_puts_tags_and_terms_on_the_right_word(taught, sbd_run):
    chosen = [s for s, _ in GENERATED.test_pairs(None) if " dog " in s]
    tagged = [source.replace(" dog ", " <b>dog</b> ") for source in chosen]
    lines = taught.translate(tagged)
    assert len(chosen) > 10 and all(re.search("<b>.*</b>", line) for line in lines)
    assert np.mean(["<b>Hund</b>" in line for line in lines]) > 0.75  # The place is only learnt.
    with_term = taught.translate(chosen, glossary={"dog": "Köter"})
    assert all("Köter" in line and "Hund " not in line for line in with_term)
    untaught = t2t_sbd.Run(sbd_run).translate(chosen, glossary={"dog": "Köter"})
    assert [line.count("Köter") for line in untaught] == [
        len(re.findall(r"\bdog\b", source)) for source in chosen
    ]


@pytest.mark.parametrize("name", ["taught", "format 1"])
def test_the_export_equals_the_decoder_on_any_text(name, taught, command):
    run = taught if name == "taught" else t2t_sbd.Run(FIXTURES / "format_1/run")
    glossary = write_text("terms.tsv", ["cats\tMiezen", ""])
    flags = {"output_dir": run.path, "glossary": glossary}
    folder = command("exporter", **flags, export_dir="export", check=True).out.strip()
    expected = run.translator(glossary=glossary).search(MESSY, words=False)
    found = SavedTranslator(Path(folder)).search(MESSY)
    for (ours,), (theirs,) in zip(found, expected, strict=True):
        assert (ours.text, ours.truncated) == (theirs.text, theirs.truncated)
        assert ours.score == pytest.approx(theirs.score, rel=1e-4)
    spans = ["<b>", "</b>", "{0}", "4817", "Miezen", "🙂", "https://example.org/x"]
    assert [found[1][0].text.count(span) for span in spans] == [1] * 7
    lines = write_text("in", MESSY[1:])
    assert command("decoder", **flags, decode_from_file=lines, check=True).out.splitlines() == [
        best.text for (best,) in expected[1:]
    ]
    command(
        "decoder", **flags, decode_hparams="process_text=False", decode_from_file=lines
    ).refused("process_text=True")


def test_jsonl_aligns_the_users_own_words_and_scores_each(taught, command):
    lines = [*SOURCES, f"{SOURCES[0]}  {SOURCES[1]} {{0}}", ""]
    flags = {"output_dir": taught.path, "decode_from_file": write_text("in", lines)}
    out = command("decoder", **flags, output_format="jsonl", check=True).out
    *found, both, blank = map(json.loads, out.splitlines())
    assert blank == {
        "translation": "",
        "score": 0,
        "alignment": [],
        "word_scores": [],
        "truncated": False,
    }
    nouns, right = {"dog": "Hund", "cat": "Katze", "child": "Kind", "woman": "Frau"}, []
    scores = taught.translator().score(SOURCES, [each["translation"] for each in found])
    for source, each, score in zip(SOURCES, found, scores, strict=True):
        ours, theirs = (text.replace(".", "").split() for text in (source, each["translation"]))
        assert len(each["word_scores"]) == len(theirs)
        # What is left is the end token, to which label smoothing leaves about 0.9.
        assert 0 < np.log(each["word_scores"]).sum() - score.log_prob < 0.2
        right += [
            nouns.get(ours[i]) == theirs[j]
            for i, j in each["alignment"]
            if theirs[j] in nouns.values()
        ]
    assert len(right) > 10 and np.mean(right) > 0.8
    first = len(found[0]["word_scores"])
    assert both["alignment"][: len(found[0]["alignment"])] == found[0]["alignment"]
    assert all(i >= len(SOURCES[0].split()) for i, j in both["alignment"] if j >= first)
    assert both["alignment"][-1] == [len(lines[-2].split()) - 1, len(both["word_scores"]) - 1]


def test_chrf_of_all_pairs_is_sacrebleus():
    texts = [*REFERENCES[:5], "", "Ja", "ä ä ä ä ä ä ä"]
    expected = [[sacrebleu.sentence_chrf(a, [b]).score / 100 for b in texts] for a in texts]
    np.testing.assert_allclose(pairwise_chrf(texts), expected, atol=1e-9)


def test_mbr_chooses_the_sample_that_agrees_most_with_the_others(sbd_run):
    search = {"sampling_temp": 1.5, "beam_size": 6, "process_text": False}
    samples = Translator.load(sbd_run, return_beams=True, **search).search(SOURCES, words=False)
    chosen = Translator.load(sbd_run, mbr=True, **search).translate(SOURCES)
    for text, beams in zip(chosen, samples, strict=True):
        gains = {
            a.text: sum(sacrebleu.sentence_chrf(a.text, [b.text]).score for b in beams)
            for a in beams
        }
        assert gains[text] == pytest.approx(max(gains.values()))
    assert chosen != [beams[0].text for beams in samples]
    with pytest.raises(UserError, match="Drop mbr"):
        t2t_sbd.Run(sbd_run).export("export", mbr=True)


def test_words_that_translate_each_other_are_linked_in_any_script(taught):
    rng, words = (
        random.Random(0),
        dict(zip("abcdefghijklmnop", "一二三四五六七八九十百千上下左右", strict=True)),
    )
    sources = [rng.sample(list(words), 3) for _ in range(300)]
    pairs = [(" ".join(source), "".join(words[w] for w in source[::-1])) for source in sources]
    for (source, target), links in zip(pairs, word_links(pairs, taught.vocabulary), strict=True):
        assert [target[slice(*link.target)] for link in links] == [words[w] for w in source.split()]


def test_an_imported_run_keeps_the_originals_output(untied_run):
    for run in (untied_run, FIXTURES / "format_1/more_runs/imported"):
        assert not Translator.load(run).options.process_text
    translator = Translator.load(untied_run, process_text=True)
    (found,) = translator.translate(["the dog sees {0}. the cat sees the dog."])
    assert found.count("{0}") == 1
