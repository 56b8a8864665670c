"""The manual agrees with the code."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import reference
from tiny import GENERATED, ROOT, TINY_RUN, events, write_text

from t2t_sbd import registry

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page, language="python"):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"))


def run_examples(page, monkeypatch):
    """Runs a page's Python as one notebook, and returns its variables."""
    for entries in (registry.models, registry.hparams_sets, registry.problems):
        entries.names()
        monkeypatch.setattr(entries, "_entries", dict(entries._entries))
    variables = {"__name__": "__main__"}
    for code in examples(page):
        exec(code, variables)
    return variables


def test_the_python_page_runs(monkeypatch):
    found = run_examples("docs/python.md", monkeypatch)
    assert found["translations"][0] and (found["folder"] / "saved_model.pb").is_file()
    assert found["logits"].shape == (*found["target"].shape, found["run"].vocabulary.size)
    first, second = found["history"].history["loss"]
    assert second < first


def test_the_example_model_learns_its_term_and_leaves_it_out_of_translation(monkeypatch):
    model = run_examples("docs/extending.md", monkeypatch)["run"].model()
    (_, first), (_, last) = events("ahead")["losses/ahead"]
    assert last < first
    assert model.named_weights().keys() - model.translation_weights() == {"ahead/0", "ahead/1"}


def test_the_examples_that_use_a_run_work(sbd_run, command, monkeypatch, capsys):
    shutil.copytree(sbd_run, "run")
    assert run_examples("docs/translating.md", monkeypatch)["translator"].options.beam_size == 5
    command("exporter", output_dir="run", format="ctranslate2", export_dir="ct2", check=True)
    run_examples("docs/serving.md", monkeypatch)
    assert capsys.readouterr().out.strip().endswith(".")


def test_the_readmes_commands_go_from_text_to_an_export(command):
    for side, name in enumerate(["train.en", "train.de"]):
        write_text(name, [pair[side] for pair in GENERATED.train_pairs(None)[:50]])
    lines = re.findall(
        r"t2t-sbd-(trainer|exporter) ([^#\n]*)", "".join(examples("README.md", "sh"))
    )
    assert [name for name, _ in lines] == ["trainer", "exporter"]
    for name, flags in lines:
        brief = [f"--hparams={TINY_RUN}", "--train_steps=12"] * (name == "trainer")
        command(name, *shlex.split(flags), *brief, check=True)
    assert list(Path("export").glob("*/saved_model.pb"))


def test_the_reference_is_the_declarations():
    for page, text in reference.pages():
        assert page.read_text("utf-8") == text, "run: python -m tests.reference"
    page = (ROOT / "docs/hparams.md").read_text("utf-8")
    for name in registry.hparams_sets.names():
        if not registry.hparams_sets[name].__module__.startswith("t2t_usr"):
            assert f"`{name}`" in page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_have_their_flags_and_links_their_targets(page):
    text = page.read_text("utf-8")
    for command, rest in re.findall(r"t2t-sbd-([a-z-]+)([^`|)\n]*)", text.replace("\\\n", " ")):
        known = {*reference.flags_of(command).declared(), "help", "version"}
        assert set(re.findall(r"--(\w+)", rest)) <= known, command
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)$", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_no_library_code_outside_the_models_knows_a_method():
    for path in (ROOT / "t2t_sbd").rglob("*.py"):
        code = re.sub("t2t.sbd", "", path.read_text("utf-8"))
        found = re.findall(r"(?i)sbd|\bbd_|two-stage|backward_decoder|\bseer", code)
        assert path.parent.name == "models" or not found, path
