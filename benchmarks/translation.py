"""Translation speed through each interface, beside CTranslate2 with the same weights.

    python -m benchmarks.translation RUN FILE [FILE ...] [--rounds=3]

Everything is text to text, with beam 4 and, on our side, the text pipeline. Each system has a
process of its own and is warm. A ratio above 1 means faster than the better float32 CTranslate2.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.process import measure, ours
from t2t_sbd.data.lines import read_lines, write_lines
from t2t_sbd.runtime import start_tensorflow, usable_cores

Translate = Callable[[list[str]], list[str]]

_CPU_ONLY = {"CUDA_VISIBLE_DEVICES": ""}
_PEERS = ["CTranslate2, a worker a core", "CTranslate2, one worker"]
_NARROW = "Translator in bfloat16"
_SYSTEMS = [*_PEERS, "CTranslate2 in int8", "Translator", "SavedModel", "decoder", _NARROW]
_SMALL = 160  # sentences of the first file, for the small requests


def _ctranslate2(run: Path, work: Path, workers: int, kind: str) -> Translate:
    import ctranslate2
    import sentencepiece

    search = json.loads((run / "run.json").read_bytes())["decode_defaults"]
    folder, threads = work / "ctranslate2", usable_cores() // workers
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(folder / "vocabulary.model"))
    model = ctranslate2.Translator(
        str(folder), inter_threads=workers, intra_threads=threads, compute_type=kind
    )

    def translate(texts: list[str]) -> list[str]:
        """Each batch has our own length limit, so that a loop costs the peer no more than us."""
        tokens = pieces.encode(texts, out_type=str, num_threads=1)
        order = sorted(range(len(texts)), key=lambda index: -len(tokens[index]))
        size, waiting = min(32, -(-len(texts) // workers)), []
        for batch in ([tokens[i] for i in order[n : n + size]] for n in range(0, len(order), size)):
            limit = int(search["length_ratio"] * len(batch[0])) + search["extra_length"]
            options = {"length_penalty": search["alpha"], "max_decoding_length": limit}
            waiting += model.translate_batch(batch, beam_size=4, asynchronous=True, **options)
        found = dict(zip(order, (each.result().hypotheses[0] for each in waiting), strict=True))
        return [pieces.decode(found[index]) for index in range(len(texts))]

    return translate


def _load(system: str, run: Path, work: Path) -> Translate:
    if system.startswith("CTranslate2"):
        workers = 1 if system == _PEERS[1] else usable_cores()
        return _ctranslate2(run, work, workers, "int8" if "int8" in system else "float32")
    start_tensorflow()
    if system.startswith("Translator"):
        from t2t_sbd import Translator

        precision = "bfloat16" if system == _NARROW else "float32"
        return Translator.load(run, precision=precision).translate
    from t2t_sbd.export.saved_model import SavedTranslator

    model = SavedTranslator(work / "saved_model")
    return lambda texts: [best.text for (best,) in model.search(texts)]


def _time_system(system: str, run: Path, work: Path, files: list[Path]) -> dict[str, list[float]]:
    """Return for each piece of work its sentences a second, and the characters written."""
    translate, first = _load(system, run, work), list(read_lines(files[0]))[:_SMALL]
    requests = {file.name: [list(read_lines(file))] for file in files}
    requests["32 at a time"] = [first[n : n + 32] for n in range(0, len(first), 32)]
    requests["1 at a time"] = [[text] for text in first[:50]]
    for size in (1, 32, _SMALL):
        translate(first[-size:])
    results = {}
    for name, each in requests.items():
        started = time.perf_counter()
        lines = [line for texts in each for line in translate(texts)]
        results[name] = [len(lines) / (time.perf_counter() - started), sum(map(len, lines))]
    return results


def _time_decoder(run: Path, work: Path, files: list[Path]) -> dict[str, list[float]]:
    """Time whole processes, less that of a process which translates one sentence."""

    def seconds(file: Path) -> float:
        flags = {"output_dir": run, "decode_from_file": file, "decode_to_file": work / "out"}
        return measure(ours("decoder", **flags), _CPU_ONLY).seconds

    write_lines(work / "one", [next(read_lines(files[0]))])
    start_up, results = seconds(work / "one"), {}
    for file in files:
        taken, lines = seconds(file) - start_up, list(read_lines(work / "out"))
        results[file.name] = [len(lines) / taken, sum(map(len, lines))]
    return results


def compare(run: Path, files: list[Path], rounds: int, work: Path) -> None:
    for kind in ("saved_model", "ctranslate2"):
        measure(ours("exporter", output_dir=run, format=kind, export_dir=work / kind))

    def once(system: str) -> dict[str, list[float]]:
        if system == "decoder":
            return _time_decoder(run, work, files)
        line = [sys.executable, "-m", __spec__.name, run, *files, "--one", system, work]
        return json.loads(measure(line, _CPU_ONLY).output.splitlines()[-1])

    results = [{system: once(system) for system in _SYSTEMS} for _ in range(rounds)]
    print(f"| work | CTranslate2, sentences/s | {' | '.join(_SYSTEMS[2:])} | our output's length |")
    print("|---" * (len(_SYSTEMS) + 1) + "|")
    for name in results[0][_PEERS[0]]:
        best = [max(each[peer][name][0] for peer in _PEERS) for each in results]
        cells = [name, f"{statistics.median(best):.0f}"]
        for system in _SYSTEMS[2:]:
            speeds = (each[system][name][0] for each in results if name in each[system])
            ratios = [a / b for a, b in zip(speeds, best, strict=False)]
            cells.append(f"{statistics.median(ratios):.2f}" if ratios else "")
        length = results[0]["Translator"][name][1] / results[0][_PEERS[0]][name][1]
        print(f"| {' | '.join(cells)} | {length:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("files", type=Path, nargs="+", help="sources, one sentence a line")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.one:
        system, work = given.one
        return print(json.dumps(_time_system(system, given.run, Path(work), given.files)))
    with tempfile.TemporaryDirectory() as work:
        compare(given.run, given.files, given.rounds, Path(work))


if __name__ == "__main__":
    main()
