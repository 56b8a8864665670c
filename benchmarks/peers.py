"""Other toolkits, each installed once in an environment of its own under .peers/."""

import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.process import ROOT

PEERS = ROOT / ".peers"


def opennmt() -> Path:
    """The bin/ of OpenNMT-tf. Its TensorFlow needs Python 3.11 or older."""
    return _environment("opennmt", _venv("opennmt"), ["OpenNMT-tf==2.32.0", "tensorflow==2.13.1"])


def serving_generation() -> Path:
    """The bin/ of the TensorFlow and TF-Text that TensorFlow Serving 2.20 is built from."""
    return _environment("tf220", _venv("tf220"), ["tensorflow==2.20.0", "tensorflow-text==2.20.1"])


def tensor2tensor(requirements: Path) -> Path:
    """The bin/ of the original. It needs Python 3.7, which micromamba fetches."""
    if not (PEERS / "t2t").exists() and not shutil.which("micromamba"):
        raise SystemExit("tensor2tensor needs Python 3.7. Put micromamba on PATH to get it.")
    create = ["micromamba", "create", "-qy", "-p", str(PEERS / "t2t"), "-c", "conda-forge"]
    return _environment("t2t", [*create, "python=3.7", "pip"], ["--no-deps", f"-r{requirements}"])


def _venv(name: str) -> list[str]:
    return [sys.executable, "-m", "venv", str(PEERS / name)]


def _environment(name: str, create: list[str], packages: list[str]) -> Path:
    folder = PEERS / name
    if not (folder / "installed").exists():
        subprocess.run(create, check=True)
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "-q", *packages], check=True)
        (folder / "installed").touch()
    return folder / "bin"
