"""t2t-sbd-bleu: score translations with sacreBLEU, and compare them with a baseline's."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from t2t_sbd.cli.command import execute
from t2t_sbd.data.lines import aligned
from t2t_sbd.data.sentence_files import read_sentences
from t2t_sbd.errors import UserError
from t2t_sbd.evaluation import comparison
from t2t_sbd.evaluation.metrics import default_tokenizer, make_bleu
from t2t_sbd.evaluation.plots import plot_by_length
from t2t_sbd.settings import Options, setting


@dataclasses.dataclass(frozen=True)
class Flags(Options):
    """This command's flags."""

    REMEDIES: ClassVar[Mapping[str, str]] = {
        "bleu_variant": "add --lowercase for an uncased score; --tokenize=intl is t2t-bleu's",
        "translations_dir": "the trainer writes each checkpoint's dev BLEU to TensorBoard",
    }

    translation: Path = setting(None, "The system's output, one sentence a line.", required=True)
    reference: tuple[Path, ...] = setting((), "A reference; repeat it for more.", required=True)
    tokenize: str | None = setting(
        None,
        "13a, intl (tensor2tensor's), zh, none, or Moses' for a language, as in moses-de. "
        "Default: zh for Chinese references, else 13a.",
    )
    lowercase: bool = setting(False, "Ignore case.")
    baseline: Path | None = setting(None, "Another system's output, for a paired bootstrap test.")
    source: Path | None = setting(None, "The source sentences, for BLEU by their length.")
    plot: Path | None = setting(None, "Draw that into this .png, .svg or .pdf file.")
    json: bool = setting(False, "Print one JSON object, whose `bleu` is the score.")


def _run(flags: Flags) -> None:
    if flags.plot and not flags.source:
        raise UserError("--plot draws BLEU by source length. Add --source.")
    systems = {"translation": flags.translation, "baseline": flags.baseline}
    lines = _read([*systems.values(), *flags.reference, flags.source], flags.plot)
    references = [lines[path] for path in flags.reference]
    bleu = make_bleu(flags.tokenize or default_tokenizer(references[0]), flags.lowercase)

    results, groups = {}, {}
    for name, path in systems.items():
        if path is None:
            continue
        translations = lines[path]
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
    """Run the command and return its exit status."""
    return execute(__doc__, Flags, _run, arguments)
