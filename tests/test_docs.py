"""The manual agrees with the code."""

import importlib
import re

import pytest
from tiny import ROOT

from t2t_sbd import registry
from t2t_sbd.cli.command import Flags
from t2t_sbd.decoding.options import DecodeOptions
from t2t_sbd.hyperparameters import HParams

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_reference_is_the_declarations():
    page = (ROOT / "docs/hparams.md").read_text("utf-8")
    for settings in (HParams, DecodeOptions):
        assert settings.reference_table() in page, f"paste in {settings.__name__}.reference_table()"
    for name in registry.hparams_sets.names():
        if not registry.hparams_sets[name].__module__.startswith("t2t_usr"):
            assert f"`{name}`" in page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_have_their_flags_and_links_their_targets(page):
    text = page.read_text("utf-8")
    for command, rest in re.findall(r"t2t-sbd-([a-z-]+)([^`|)\n]*)", text.replace("\\\n", " ")):
        module = {"import": "importer"}.get(command, command.replace("-", "_"))
        flags = Flags()
        importlib.import_module(f"t2t_sbd.cli.{module}").define(flags)
        assert set(re.findall(r"--(\w+)", rest)) <= set(flags.values), command
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)$", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
