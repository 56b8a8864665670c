"""t2t-sbd-bleu: score translations with sacreBLEU, and compare them with a baseline's."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from t2t_sbd.cli.command import execute
from t2t_sbd.data.formats.wmt_xml import Side
from t2t_sbd.data.lines import aligned
from t2t_sbd.data.sentence_files import read_versions
from t2t_sbd.errors import UserError
from t2t_sbd.evaluation import comparison, rouge
from t2t_sbd.evaluation.metrics import default_tokenizer, make_bleu
from t2t_sbd.evaluation.plots import plot_by_length
from t2t_sbd.logs import log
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
    metric: str = setting(
        "bleu", "bleu also gives chrF. rouge is for summaries.", choices=("bleu", "rouge")
    )
    tokenize: str | None = setting(
        None,
        "Any of sacreBLEU's, as 13a, intl (tensor2tensor's), zh, char or none; or Moses' for a "
        "language, as in moses-de. Default: zh, char or 13a, by the references' script.",
    )
    lowercase: bool = setting(False, "Ignore case.")
    baseline: Path | None = setting(None, "Another system's output, for a paired bootstrap test.")
    source: Path | None = setting(None, "The source sentences, for BLEU by their length.")
    plot: Path | None = setting(None, "Draw that into this .png, .svg or .pdf file.")
    json: bool = setting(False, "Print one JSON object, with `bleu` or `rougeL` among its keys.")


def _run(flags: Flags) -> None:
    (_score_summaries if flags.metric == "rouge" else _score_translations)(flags)


def _score_summaries(flags: Flags) -> None:
    if flags.tokenize or flags.baseline or flags.source or flags.plot:
        raise UserError("--metric=rouge takes only --translation, --reference and --json.")
    lines = _read(flags)
    references = [version for path in flags.reference for version in lines[path, "ref"]]
    scores = rouge.rouge(lines[flags.translation, "hyp"][0], references)
    shown = (f"{rouge.NAMES[name]} = {score:.2f}" for name, score in scores.items())
    print(json.dumps(scores) if flags.json else "\n".join(shown))


def _score_translations(flags: Flags) -> None:
    if flags.plot and not flags.source:
        raise UserError("--plot draws BLEU by source length. Add --source.")
    systems = {"translation": flags.translation, "baseline": flags.baseline}
    lines = _read(flags)
    references = [version for path in flags.reference for version in lines[path, "ref"]]
    bleu = make_bleu(flags.tokenize or default_tokenizer(references[0]), flags.lowercase)

    results, groups = {}, {}
    for name, path in systems.items():
        if path is None:
            continue
        translations = lines[path, "hyp"][0]
        results[name] = comparison.summarize(translations, references, bleu)
        if flags.source:
            sources = lines[flags.source, "src"][0]
            groups[name] = comparison.by_source_length(translations, references, sources, bleu)
            results[name]["by_length"] = [group._asdict() for group in groups[name]]
    report = results["translation"]
    if flags.baseline:
        pair = (lines[flags.translation, "hyp"][0], lines[flags.baseline, "hyp"][0])
        report["baseline"] = results["baseline"]
        report["p_value"] = comparison.paired_bootstrap(*pair, references, bleu)
    if flags.plot:
        plot_by_length(groups, flags.plot)
    print(json.dumps(report) if flags.json else "\n".join(_describe(report)))


def _read(flags: Flags) -> dict[tuple[Path, Side], list[Sequence[str]]]:
    """Return the versions of each side that is asked of a file, for the rows with a reference."""
    wanted: list[tuple[Path | None, Side]] = [(flags.translation, "hyp"), (flags.baseline, "hyp")]
    wanted += [*((path, "ref") for path in flags.reference), (flags.source, "src")]
    files = [(path, side) for path, side in dict.fromkeys(wanted) if path]
    if flags.plot and flags.plot.exists() and any(flags.plot.samefile(path) for path, _ in files):
        raise UserError(f"{flags.plot} is an input. Choose another --plot.")
    columns = [(file, list(version)) for file in files for version in read_versions(*file)]
    texts = ([text or "" for text in version] for _, version in columns)
    count = sum(1 for _ in aligned([path for (path, _), _ in columns], list(texts)))
    if not count:
        raise UserError(f"{flags.translation} is empty.")
    first = next(version for (_, side), version in columns if side == "ref")
    rows = [row for row in range(count) if first[row] is not None]
    if len(rows) < count:
        log.warning("%d sentences have no reference, and are not scored.", count - len(rows))
    found: dict[tuple[Path, Side], list[Any]] = {file: [] for file in files}
    for file, version in columns:
        # sacreBLEU takes None for a reference that one translator left out.
        missing = None if file[1] == "ref" else ""
        found[file].append([missing if version[row] is None else version[row] for row in rows])
    return found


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
