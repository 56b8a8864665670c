"""A wheel holds all that the commands need, and nothing under a name that is not ours."""

import configparser
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from tiny import ROOT


def test_a_wheel_works_away_from_the_checkout():
    shutil.copytree(
        ROOT, "source", ignore=shutil.ignore_patterns(".*", "t2t_runs", "t2t_data", "build")
    )
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd="source", check=True, capture_output=True)
    (wheel,) = Path().glob("*.whl")
    zipfile.ZipFile(wheel).extractall("site")
    (info,) = Path("site").glob("*.dist-info")
    assert {path.name for path in Path("site").iterdir()} == {"t2t_sbd", info.name}
    for folder, installed in [("t2t_sbd", ""), ("problems", "problems"), ("hparams", "hparams")]:
        for file in [*(ROOT / folder).rglob("*.py"), *(ROOT / folder).rglob("*.txt")]:
            assert Path("site/t2t_sbd", installed, file.relative_to(ROOT / folder)).is_file()

    entries = configparser.ConfigParser()
    entries.read(info / "entry_points.txt")
    assert set(entries["console_scripts"]) == {path.name for path in (ROOT / "bin").iterdir()}
    script = (
        "import t2t_sbd.cli.trainer as t, t2t_sbd.problems as p; t.main(['--registry_help']);"
        "print(p.__file__)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd="site", capture_output=True, text=True
    )
    for name in ("translate_ende_generated", "transformer_big_sbd", "site/t2t_sbd/problems"):
        assert name in done.stdout, done.stderr
