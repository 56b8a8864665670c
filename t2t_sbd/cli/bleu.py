"""t2t-sbd-bleu: score translations with sacreBLEU, and compare them with a baseline's."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from t2t_sbd.cli.command import Flags, execute
from t2t_sbd.data.lines import aligned
from t2t_sbd.data.sentence_files import read_sentences
from t2t_sbd.errors import UserError
from t2t_sbd.evaluation import comparison
from t2t_sbd.evaluation.bleu import default_tokenizer, make_bleu
from t2t_sbd.evaluation.plots import plot_by_length

_LEFT_OUT = {
    "bleu_variant": "scores are cased unless you give --lowercase; --tokenize=intl is t2t-bleu's",
    "translations_dir": "the trainer writes each checkpoint's dev BLEU to TensorBoard",
}


def define(flags: Flags) -> None:
    flags.add_path("translation", "The system's output, one sentence a line.", required=True)
    flags.add("multi_string", "reference", None, "A reference; repeat it for more.", required=True)
    flags.add(
        "string",
        "tokenize",
        None,
        "13a, intl (tensor2tensor's), zh, none, or Moses' for a language, as in moses-de. "
        "Default: zh for Chinese references, else 13a.",
    )
    flags.add("bool", "lowercase", False, "Ignore case.")
    flags.add_path("baseline", "Another system's output, for a paired bootstrap test.")
    flags.add_path("source", "The source sentences, for BLEU by their length.")
    flags.add_path("plot", "Draw that into this .png, .svg or .pdf file.")
    flags.add("bool", "json", False, "Print one JSON object, whose `bleu` is the score.")


def run(flags: Flags) -> None:
    if flags.plot and not flags.source:
        raise UserError("--plot draws BLEU by source length. Add --source.")
    reference_paths = [Path(path).expanduser() for path in flags.reference]
    systems = {"translation": flags.translation, "baseline": flags.baseline}
    lines = _read([*systems.values(), *reference_paths, flags.source], flags.plot)
    references = [lines[path] for path in reference_paths]
    bleu = make_bleu(flags.tokenize or default_tokenizer(references[0]), flags.lowercase)

    results, groups = {}, {}
    for name in filter(systems.get, systems):
        translations = lines[systems[name]]
        results[name] = comparison.summarize(translations, references, bleu)
        if flags.source:
            sources = lines[flags.source]
            groups[name] = comparison.by_source_length(translations, references, sources, bleu)
            results[name]["by_length"] = [group._asdict() for group in groups[name]]
    report = results["translation"]
    if flags.baseline:
        pair = (lines[flags.translation], lines[flags.baseline])
        report["baseline"] = results["baseline"]
        report["p_value"] = comparison.paired_bootstrap(*pair, references, bleu)
    if flags.plot:
        plot_by_length(groups, flags.plot)
    print(json.dumps(report) if flags.json else "\n".join(_describe(report)))


def _read(given: Sequence[Path | None], output: Path | None) -> dict[Path, Sequence[str]]:
    paths = [path for path in given if path]
    if output and output.exists() and any(map(output.samefile, paths)):
        raise UserError(f"{output} is an input. Choose another --plot.")
    rows = list(aligned(paths, [read_sentences(path) for path in paths]))
    if not rows:
        raise UserError(f"{paths[0]} is empty.")
    return dict(zip(paths, zip(*rows, strict=True), strict=True))


def _describe(report: dict[str, Any]) -> Iterator[str]:
    yield f"{report['details']}\n  {report['signature']}"
    yield f"chrF2 = {report['chrf']:.2f}\n  {report['chrf_signature']}"
    yield (
        f"Right in place: {report['first_words']:.1f}% of the first {comparison.EDGE_WORDS} words, "
        f"{report['last_words']:.1f}% of the last"
    )
    for group in report.get("by_length", ()):
        yield "Source length {lengths} ({sentences} sentences): BLEU {bleu:.2f}".format(**group)
    if baseline := report.get("baseline"):
        yield "\nThe baseline:"
        yield from _describe(baseline)
        gain = report["bleu"] - baseline["bleu"]
        yield f"\nDifference: {gain:+.2f} BLEU, p = {report['p_value']:.3f} (paired bootstrap)"


def main(arguments: Sequence[str] | None = None) -> int:
    return execute(__doc__, define, run, arguments, _LEFT_OUT)
