"""Decoding speed against CTranslate2 and tensor2tensor, and the time to a first translation."""

import json
import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import peers, workload
from benchmarks.process import measure, ours
from t2t_sbd.data.lines import read_lines, write_lines

BEAM, BATCH = 4, 32
_CPU_ONLY = {"CUDA_VISIBLE_DEVICES": ""}

_T2T_PROBLEM = """from tensor2tensor.data_generators import text_problems
from tensor2tensor.utils import registry

@registry.register_problem
class TranslateEndeMulti30k(text_problems.Text2TextProblem):
    approx_vocab_size = 4096
"""


def against_ctranslate2(multi30k: Path, work: Path, rounds: int) -> None:
    """Text to text, with the workload's model after 600 updates, each system warm."""
    run = work / "trained"
    recipe = "learning_rate_warmup_steps=300,learning_rate_constant=0.5,optimizer_adam_beta2=0.98"
    data_dir = workload.prepare(multi30k, work).parent
    flags = {"hparams": f"{workload.HPARAMS},{recipe}", "data_dir": data_dir, "output_dir": run}
    measure(ours("trainer", **flags, train_steps=600, eval_steps=1))
    shutil.rmtree(run / "ctranslate2", ignore_errors=True)
    for kind in ("saved_model", "ctranslate2"):
        measure(ours("exporter", output_dir=run, format=kind))

    cores = os.cpu_count() or 1
    systems = {
        "CTranslate2, a worker a core": ("ctranslate2", cores, 1),
        "CTranslate2, one worker": ("ctranslate2", 1, cores),
        "SavedModel, requests of 32 from a client a core": ("requests", cores, 1),
        "SavedModel, requests of 32 from one client": ("requests", 1, cores),
    }
    speeds: dict[str, list[float]] = {name: [] for name in systems}
    outputs, memory = {}, {}
    for _ in range(rounds):
        for name, setting in systems.items():
            test = multi30k / "test_2016_flickr.en"
            done = measure([sys.executable, "-m", __name__, run, test, *setting], _CPU_ONLY)
            speed, outputs[name] = json.loads(done.output.splitlines()[-1])
            speeds[name].append(speed)
            memory[name] = done.peak_gib
    peer = max(list(systems)[:2], key=lambda name: statistics.median(speeds[name]))
    print("| system | sentences/s | to the best CTranslate2 | same output | GiB |")
    print("|---|---|---|---|---|")
    for name in systems:
        ratio = statistics.median(a / b for a, b in zip(speeds[name], speeds[peer], strict=True))
        same = statistics.mean(a == b for a, b in zip(outputs[name], outputs[peer], strict=True))
        speed = statistics.median(speeds[name])
        print(f"| {name} | {speed:.0f} | {ratio:.2f} | {same:.1%} | {memory[name]:.1f} |")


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


def _ctranslate2(run: Path, workers: int, threads: int) -> Callable[[list[str]], list[str]]:
    import ctranslate2
    import sentencepiece

    folder = run / "ctranslate2"
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(folder / "vocabulary.model"))
    model = ctranslate2.Translator(str(folder), inter_threads=workers, intra_threads=threads)

    def translate(texts: list[str]) -> list[str]:
        tokens = pieces.encode(texts, out_type=str)
        found = model.translate_batch(
            tokens, beam_size=BEAM, max_batch_size=BATCH, length_penalty=0.6
        )
        return pieces.decode([result.hypotheses[0] for result in found])

    return translate


def _saved_model(run: Path, clients: int, threads: int) -> Callable[[list[str]], list[str]]:
    from concurrent.futures import ThreadPoolExecutor

    from t2t_sbd.runtime import start_tensorflow

    os.environ["TF_NUM_INTRAOP_THREADS"] = str(threads)
    start_tensorflow()
    from t2t_sbd.export.saved_model import SavedTranslator

    model = SavedTranslator(run / "export")

    def translate(texts: list[str]) -> list[str]:
        """CTranslate2 sorts a list by length before it makes batches, and so does this."""
        ordered = sorted(texts, key=len)
        requests = [ordered[start : start + BATCH] for start in range(0, len(texts), BATCH)]
        with ThreadPoolExecutor(clients) as pool:
            found = [best.text for reply in pool.map(model.request, requests) for (best,) in reply]
        by_text = dict(zip(ordered, found, strict=True))
        return [by_text[text] for text in texts]

    return translate


def _time_one(run: str, test: str, system: str, workers: str, threads: str) -> None:
    if system == "ctranslate2":
        translate = _ctranslate2(Path(run), int(workers), int(threads))
    else:
        translate = _saved_model(Path(run), int(workers), int(threads))
    texts = list(read_lines(Path(test)))
    translate(texts[::4])
    start = time.perf_counter()
    translations = translate(texts)
    print(json.dumps([len(texts) / (time.perf_counter() - start), translations]))


if __name__ == "__main__":
    _time_one(*sys.argv[1:])
