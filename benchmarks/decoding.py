"""Decoding speed against tensor2tensor, and the time to a first translation."""

import shutil
import statistics
import sys
from pathlib import Path

from benchmarks import peers
from benchmarks.process import measure, ours
from t2t_sbd.data.lines import read_lines, write_lines

_CPU_ONLY = {"CUDA_VISIBLE_DEVICES": ""}

_T2T_PROBLEM = """from tensor2tensor.data_generators import text_problems
from tensor2tensor.utils import registry

@registry.register_problem
class TranslateEndeMulti30k(text_problems.Text2TextProblem):
    approx_vocab_size = 4096
"""


def against_tensor2tensor(reference: Path, work: Path, rounds: int) -> None:
    """Whole processes, on the recorded model and its 1,014 validation sentences."""
    vocabulary = reference / "subwords/vocab.translate_ende_multi30k.4096.subwords"
    original, run = work / "t2t", work / "imported"
    for folder in (original, run):
        shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(reference / "checkpoint", original, copy_function=shutil.copyfile)
    (original / "usr").mkdir()
    (original / "usr/__init__.py").write_text(_T2T_PROBLEM)
    measure(ours("import", t2t_dir=original, vocab_file=vocabulary, output_dir=run))
    source = reference / "text/val.en"
    theirs = [
        peers.tensor2tensor(reference / "t2t-requirements.txt") / "t2t-decoder",
        *("--model=transformer", "--hparams_set=transformer_base"),
        *("--problem=translate_ende_multi30k", f"--t2t_usr_dir={original / 'usr'}"),
        *(f"--data_dir={vocabulary.parent}", f"--output_dir={original}"),
        *(f"--decode_from_file={source}", f"--decode_to_file={work / 'theirs.de'}"),
    ]
    mine = ours("decoder", output_dir=run, decode_from_file=source, decode_to_file=work / "ours.de")
    times = [
        (
            measure(theirs, _CPU_ONLY | {"NO_GCE_CHECK": "True"}).seconds,
            measure(mine, _CPU_ONLY).seconds,
        )
        for _ in range(rounds)
    ]
    lines = zip(read_lines(work / "theirs.de"), read_lines(work / "ours.de"), strict=True)
    slow, fast = map(statistics.median, zip(*times, strict=True))
    print(
        f"t2t-decoder {slow:.1f} s, t2t-sbd-decoder {fast:.1f} s: "
        f"{statistics.median(a / b for a, b in times):.2f}x, "
        f"{sum(a != b for a, b in lines)} lines differ"
    )


def start_up(work: Path, rounds: int) -> None:
    """A whole process that translates one sentence, against one that imports TensorFlow."""
    flags = {"output_dir": work / "cpu", "data_dir": work / "generated", "train_steps": 200}
    measure(ours("trainer", hparams="transformer_cpu", **flags))
    write_lines(work / "one.en", ["The dog sees my cat."])
    decoder = ours("decoder", output_dir=work / "cpu", decode_from_file=work / "one.en")
    bare = [sys.executable, "-c", "import tensorflow"]
    times = [(measure(bare).seconds, measure(decoder).seconds) for _ in range(2 * rounds)]
    print(
        f"Importing TensorFlow {statistics.median(a for a, _ in times):.1f} s; "
        f"a first translation {statistics.median(b - a for a, b in times):.1f} s more"
    )
